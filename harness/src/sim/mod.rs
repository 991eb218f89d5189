//! The simulator. It runs engines on a virtual clock, and checks that each run keeps the promise.
//!
//! ```
//! use rerail_harness::sim::Scenario;
//!
//! let outcome = Scenario::random(7).run().expect("the promise holds");
//! assert!(outcome.steps > 0);
//! ```
//!
//! A run is built in layers, and each layer uses only those below it:
//!
//! | layer | modules |
//! | --- | --- |
//! | the course of a run | `run`, `at_rest`, `world` |
//! | one process around its engine | `process`, with `application`, `operator`, `driver`, `completion`, `peers`, `script`, `observer` and `inspector` |
//! | adapters and wires | `fabric` |
//! | what all of those share | `env`, with `clock`, `inbox`, `faults`, `triggers`, `check` and `stats` |
//! | plain data | `scenario`, `expect`, `outcome`, `violation` |

mod application;
mod at_rest;
mod check;
mod clock;
mod completion;
mod driver;
mod env;
mod expect;
mod fabric;
mod faults;
mod file;
mod host;
mod inbox;
mod inspector;
mod judge;
mod map;
mod observer;
mod operator;
mod outcome;
mod packet;
mod peers;
mod process;
mod random;
mod run;
mod scenario;
mod script;
mod shrink;
mod stats;
mod step;
mod time;
mod triggers;
mod units;
pub(crate) mod violation;
mod world;

pub use file::FileError;
pub use judge::Verdict;
pub use outcome::{Coverage, Outcome};
pub use scenario::{
    Among, Call, Direction, Fault, FaultKind, Lie, Network, Part, Peer, Port, Rails, Receive,
    Request, Scenario, Send, Tables, Trigger,
};
pub use shrink::Shrunk;
pub use step::{Frame, Step};
pub(crate) use violation::{Checked, ensure};
pub use violation::{Rule, Violation};
