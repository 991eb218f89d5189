//! Tools that put the rerail protocol to the test.

pub mod sim;
