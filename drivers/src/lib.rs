//! [`Endpoint`]: the rerail core, its drivers and an event loop, ready to use.
//!
//! Two endpoints swap their [`Card`]s by any means. From then on they exchange tagged messages over
//! every pair of rails that can reach each other, exactly once and in order, while rails fail and return.
//!
//! ```
//! use std::time::Duration;
//! use rerail_drivers::{Config, Endpoint, Message, Selector};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut config = Config::default();
//! config.rails = vec!["tcp:127.0.0.1".parse()?, "tcp:127.0.0.2".parse()?];
//! let (mut sender, mut receiver) = (Endpoint::open(config.clone())?, Endpoint::open(config)?);
//!
//! let peer = sender.add_peer(&receiver.card())?;
//! let sending = std::thread::spawn(move || {
//!     sender.send_copy(Message::new(peer, 7), b"hello").expect("the peer is new");
//!     sender.close(Duration::from_secs(10))
//! });
//!
//! let request = receiver.receive(Selector::any_source(7), vec![0; 64])?;
//! assert_eq!(receiver.wait(request).bytes(), b"hello");
//! receiver.close(Duration::from_secs(10))?;
//! sending.join().expect("it does not panic")?;
//! # Ok(())
//! # }
//! ```

#[cfg(not(target_os = "linux"))]
compile_error!("rerail's drivers need Linux");

mod card;
mod config;
mod endpoint;
mod environment;
mod error;
mod handshake;
mod host;
mod key;
mod layout;
mod memory;
mod poller;
mod private;
mod rail;
mod shared;
mod tcp;

pub use card::Card;
pub use config::{Config, RailTuning};
pub use endpoint::{Completed, Endpoint, Observer, Persistent, Refused, Request};
pub use error::Error;
pub use key::JobKey;
pub use layout::{Layout, Scattered, Strided};
pub use poller::Waker;
pub use rail::{FoundRail, RailSpec, find_rails};
pub use rerail_core::{
    CallError, Claim, Credit, Envelope, Identity, Instant, LinkCounters, LinkId, LinkReport,
    LinkState, Message, Observation, PeerEnd, PeerId, PeerReport, RailId, ReceiveId, RequestError,
    Selector, SendFlags, SendId, SettingError, Settings, Step, Usage, Waiting,
};
pub use shared::{Awaited, Driver, SharedEndpoint, Undriven};
