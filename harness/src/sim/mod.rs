//! The simulator: a driver on a virtual clock, with a checker that holds each run to the promise.
//!
//! ```
//! use rerail_harness::sim::Scenario;
//!
//! let outcome = Scenario::random(7).run().expect("the promise holds");
//! assert!(outcome.steps > 0);
//! ```

mod application;
mod check;
mod clock;
mod driver;
mod expect;
mod faults;
mod file;
mod input;
mod map;
mod meetings;
mod network;
mod operator;
mod outcome;
mod phases;
mod posts;
mod probes;
mod random;
mod recording;
mod scenario;
mod shrink;
mod triggers;
mod world;

pub(crate) use check::{Checked, ensure};
pub use check::{Rule, Violation};
pub use expect::Verdict;
pub use file::FileError;
pub use outcome::{Coverage, Outcome};
pub use scenario::{
    Among, Call, Direction, Fault, FaultKind, Frame, Lie, Network, Peer, Port, Rails, Receive,
    Request, Scenario, Send, Step, Tables, Trigger,
};
pub use shrink::Shrunk;

/// Virtual time, and lengths of it.
type Nanos = u64;

const NEVER: Nanos = Nanos::MAX;

#[inline]
fn nanos(duration: std::time::Duration) -> Nanos {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}
