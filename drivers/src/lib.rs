//! Drivers for the rerail core.
