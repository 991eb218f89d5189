//! End-to-end tests of the `rerail` command, over real processes and sockets.
//!
//! Those marked `#[ignore]` need root or take long. `.ci/run root` runs them.

mod changes;
mod cuts;
mod failures;
mod keys;
mod memory;
mod process;
mod reports;
mod settings;
mod strangers;
mod stream;
mod targets;
mod traces;
mod transfers;
mod usage;
