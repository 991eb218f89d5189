//! What an endpoint asks of a driver, and what it lends one.
//!
//! To add a transport, implement [`Driver`], give it to
//! [`Endpoint::open_with`](crate::Endpoint::open_with), and run the
//! [`conformance`](crate::conformance) suite. The endpoint does the rest: matching, recovery, the
//! secrets, sleeping and traces.
//!
//! A *connection* carries messages in order, with no gap, and may stop at any point. The driver
//! keeps their bounds. Retries, sequence numbers and the choice of rail are the engine's.
//!
//! 1. One end is told to [`connect`](Driver::connect), and the other accepts by itself.
//! 2. Both pass the messages of a [`Handshake`], which names the connection when it is up.
//! 3. After that each message is a frame, from [`Host::pull`] at one end to [`Host::take`] at the
//!    other.
//! 4. On any error, the far end's close included, the driver [reports](Host::report)
//!    [`Event::Failed`].
//! 5. Failed or not, each connection ends with a [`restart`](Driver::restart).
//!
//! For a transport of byte streams, [`Streams`] does 2 to 5. If those have no descriptors, a
//! [`Stream`] does 2 and 3 for one of them.
//!
//! # A whole driver
//!
//! ```
#![doc = include_str!("../../examples/unix_sockets/driver.rs")]
//! fn main() {
//!     use rerail_drivers::{Endpoint, conformance};
//!
//!     let mut options = conformance::Options::default();
//!     options.only = vec!["order".into(), "close".into()]; // Leave this out to run all.
//!     let report = conformance::run(&options, |_number, mut config| {
//!         config.rails = vec!["x-unix".parse()?];
//!         Endpoint::open_with(config, vec![Box::new(UnixSockets::default())])
//!     });
//!     assert!(report.passed(), "{report}");
//! }
//! ```

mod by_connection;
mod callers;
mod stream;
mod streams;
pub(crate) mod sweep;

#[doc(no_inline)]
pub use rerail_core::{
    Access, Buffer, Cause, Connection, Event, Fault, InlineFrame, MAX_HEADER, Methods, Post, Rail,
    ReadId, RegionId, RemoteKey, Span, Transit,
};

#[cfg(any(feature = "verbs", feature = "udapl"))]
pub(crate) use self::by_connection::ByConnection;
#[cfg(any(feature = "verbs", feature = "udapl"))]
pub(crate) use self::callers::{Callers, FAIR_CHANCE};
pub(crate) use self::stream::after;
pub use self::stream::{Medium, Stream};
pub use self::streams::Streams;
pub use crate::card::Routes;
pub use crate::endpoint::{
    Driver, Handshake, Host, Inlet, Inlined, Intake, Interest, Next, RailOffer, Reach, Role,
};
pub use crate::rail::selects;
