//! The inside of the `rerail` command: its simulator, model checker, replay and timelines.
//!
//! **This crate has no Rust interface.** Install it for the command, whose options and file formats
//! are kept. Its modules are public only so that the command, its tests and the fuzzers can reach
//! them. They are outside the compatibility promise, and may change in any release.
//!
//! To send messages or to write a driver, see `rerail-drivers` and `rerail-core`.

#[doc(hidden)]
pub mod command;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod trace;
#[doc(hidden)]
pub mod view;
