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
mod driver;
mod faults;
mod input;
mod meetings;
mod network;
mod operator;
mod outcome;
mod phases;
mod posts;
mod probes;
mod random;
mod scenario;
mod world;

pub use check::{Rule, Violation};
pub use outcome::{Coverage, Outcome};
pub use scenario::{
    Call, Direction, Fault, FaultKind, Frame, Lie, Network, Peer, Port, Rails, Receive, Request,
    Scenario, Send, Step, Tables, Trigger,
};

/// Virtual time, and lengths of it.
type Nanos = u64;

fn nanos(duration: std::time::Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
