//! End-to-end tests of the `rerail` command, over real processes and sockets.
//!
//! Those marked `#[ignore]` need root or take long. `.ci/run root` runs them.

mod cuts;
mod failures;
mod memory;
mod process;
mod reports;
mod strangers;
mod stream;
mod traces;
mod transfers;
mod usage;
