//! The simulator and its checker.
