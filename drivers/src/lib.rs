//! [`Endpoint`]: the rerail core, its drivers and an event loop, ready to use.
//!
//! Two endpoints swap their [`Card`]s by any means. From then on they exchange tagged messages over
//! every pair of rails that can reach each other, exactly once and in order, while rails fail and
//! return. A *rail* is one way out of this host, such as an address or shared memory, and a *link*
//! joins a rail of ours to one of a peer's.
//!
//! ```
//! use std::time::Duration;
//! use rerail_drivers::{Config, Endpoint, Error, Message, Selector};
//!
//! # fn main() -> Result<(), Error> {
//! let mut config = Config::default();
//! config.rails = vec!["tcp:127.0.0.1".parse()?, "tcp:127.0.0.2".parse()?];
//! let (mut sender, mut receiver) = (Endpoint::open(config.clone())?, Endpoint::open(config)?);
//!
//! // One card is enough: the receiver learns of the sender when that connects.
//! let peer = sender.add_peer(&receiver.card())?;
//! let sending = std::thread::spawn(move || -> Result<(), Error> {
//!     sender.send_copy(Message::new(peer, 7), b"hello")?;
//!     Ok(sender.close(Duration::from_secs(10))?)
//! });
//!
//! let request = receiver.receive(Selector::any_source(7), vec![0; 64])?;
//! let received = receiver.wait(request);
//! assert_eq!((received.result?.tag, received.bytes()), (7, &b"hello"[..]));
//! receiver.close(Duration::from_secs(10))?;
//! sending.join().expect("it does not panic")
//! # }
//! ```
//!
//! | For | See |
//! | --- | --- |
//! | one thread, or an event loop of your own | [`Endpoint`] |
//! | several threads, long computations or async tasks | [`SharedEndpoint`] |
//! | choosing rails, a key and timeouts | [`Config`] |
//! | buffers with gaps, in pieces or in another byte order | [`Layout`] |
//! | a transport of your own | [`driver`], [`conformance`] |
//!
//! # When things fail
//!
//! A rail that fails costs a pause, and no call reports it. With no rail left, requests wait for
//! one. They fail only when their peer is given up, with a [`PeerEnd`] that says why:
//!
//! | The peer | Is given up |
//! | --- | --- |
//! | closes, or drops its endpoint | when word of that arrives |
//! | dies, with a link in shared memory | at once |
//! | dies elsewhere, so that its host refuses our dials | after [`refusal_timeout`](Settings::refusal_timeout): 60 s |
//! | is silent: it does not poll, or its host is down or cut off | after [`peer_timeout`](Settings::peer_timeout): **by default never** |
//!
//! An idle peer that no request waits on is not watched. A receive for [any
//! source](Selector::any_source) names none, and does not fail with one. To hear of a peer's end,
//! keep a receive posted that names it, with a tag that it never sends. [`Endpoint::peer`] says
//! whether it has ended.
//!
//! Every error of this crate converts to [`Error`], so `?` serves for all. Rails and peers that
//! fail are logged with the `tracing` crate.
//!
//! # Features
//!
//! Shared memory and TCP are always built. `verbs` adds InfiniBand and RoCE, and `udapl` adds DAT
//! 2.0. Both need system packages, and neither adds to this interface.
//!
//! # Compatibility
//!
//! What these pages show is kept working. Hidden items are not, nor is the text of any error, log
//! or `Debug` form. Besides `rerail-core`, whose types are exported here, no other crate is part of
//! this interface.

#[cfg(not(target_os = "linux"))]
compile_error!("rerail's drivers need Linux");

mod card;
mod config;
pub mod conformance;
pub mod driver;
mod endpoint;
mod environment;
mod error;
mod key;
mod layout;
mod membarrier;
mod memory;
mod open;
mod poller;
mod private;
mod rail;
mod sync;
mod trace;
mod transport;

#[doc(hidden)]
pub use self::endpoint::{Path, PathLog};
pub use card::Card;
pub use config::{Config, RailTuning, RdmaSettings};
pub use endpoint::{Completed, Endpoint, Observer, Persistent, Refused, Request, Started};
pub use error::Error;
pub use key::JobKey;
pub use layout::{Layout, Scattered, Strided};
pub use memory::{Completion, Outcome, Piece, Token};
pub use open::find_rails;
pub use poller::Waker;
pub use rail::{FoundRail, RailSpec};
pub use rerail_core::{
    CallError, Claim, Credit, Envelope, HostId, Identity, Instant, Limit, LinkCounters, LinkId,
    LinkReport, LinkState, MAX_LINKS, MAX_MESSAGE, MAX_RAILS, Message, Methods, Observation,
    PeerEnd, PeerId, PeerReport, RailId, ReceiveId, RequestError, Selector, SendFlags, SendId,
    SettingError, Settings, Step, Usage, Waiting,
};
pub use sync::{Awaited, BiasedMutex, Pump, SharedEndpoint, Undriven};
pub use trace::TraceConfig;
