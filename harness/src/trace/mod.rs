//! Traces: writing one of several ends, reading one, and replaying it. See `docs/scenarios.md`.
//!
//! ```
//! use std::ops::ControlFlow;
//!
//! use rerail_core::trace::{Note, Recorder};
//! use rerail_core::{Engine, Growable, Identity, Instant, Settings};
//! use rerail_harness::trace::{Mode, Writer, replay};
//!
//! let writer = Writer::default();
//! for (id, name) in [(0, "left"), (1, "right")] {
//!     let identity = Identity { id, incarnation: 0 };
//!     let mut end = Recorder::new(Engine::<Growable>::new(identity, Settings::default())?);
//!     writer.record(&mut end, name);
//!     end.add_context(7)?;
//!     let (from, until) = (Instant::from_nanos(10), Instant::from_nanos(20));
//!     end.note(Note::Fault { from, until, rail: None, text: "port down" });
//! }
//! let report = replay(&writer.bytes()[..], Mode::Check, |_| ControlFlow::Continue(()))?;
//! assert!(report.is_faithful());
//! assert_eq!((report.ends.len(), report.steps), (2, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod guard;
mod names;
mod reader;
mod recordable;
mod replay;
mod report;
mod snapshot;
mod words;
mod writer;

pub use guard::Replayed;
pub(crate) use names::connection_of;
pub use names::{Concerns, Names, Request};
pub use reader::{Item, TraceError, read};
pub(crate) use recordable::Recordable;
pub use replay::{Event, Happening, Mode, Step, replay};
pub use report::{Difference, EndReport, Report};
pub use snapshot::Snapshot;
pub use words::Words;
pub use writer::{EndSink, Traced, Writer};
