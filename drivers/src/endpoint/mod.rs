//! [`Endpoint`]: its state, and opening one. Each module beside this one adds the methods for one concern.

mod inspect;
mod peers;
mod persistent;
mod progress;
mod rails;
mod receive;
mod request;
mod send;
mod sharing;
mod wait;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rerail_core::{CallError, Engine, Identity, PeerEnd, PeerId};

pub use self::inspect::Observer;
pub use self::persistent::Persistent;
use self::request::Abandoned;
pub use self::request::{Completed, Refused, Request};
use crate::host::{Directory, Host};
use crate::memory::Memory;
use crate::poller::{Events, Poller};
use crate::tcp::Tcp;
use crate::{Config, Error, RailSpec, RailTuning};

/// One process's end of all its links.
///
/// It has no thread of its own: messages move, and faults are mended, inside [`poll`](Self::poll),
/// [`sleep`](Self::sleep) and [`wait`](Self::wait). It is [`Send`], and takes no lock.
///
/// If a [`Layout`](crate::Layout) or an observer panics while messages move, nothing more moves, and later
/// polls and waits panic too. So they do in the child of a fork.
///
/// Dropping it tells the peers and waits for nothing. To deliver what is under way, [`close`](Self::close) first.
pub struct Endpoint {
    tcp: Tcp,
    host: Host,
    specs: Vec<RailSpec>,
    tuning: Vec<RailTuning>,
    opened: Instant,
    events: Events,
    abandoned: Arc<Abandoned>,
    eager_limit: usize,
    copy_limit: usize,
    /// The sends since the last poll, and the payload in their envelope frames.
    batch: (usize, usize),
    /// A request was started, and the engine's output has not been run dry since.
    unflushed: bool,
    /// Something has completed since the last poll.
    news: bool,
    /// Its descriptor is in another event loop.
    nested: Cell<bool>,
    /// Why a send failed that had no handle to say so.
    unheard_failure: Option<PeerEnd>,
    /// The peer that is this endpoint itself, once it is added.
    own: Option<PeerId>,
    /// A layout or an observer may be running. If it panics, this stays set.
    in_turn: bool,
    observing: bool,
    observer: Option<Observer>,
}

impl Endpoint {
    /// Listens on the configured rails.
    ///
    /// # Errors
    /// If a setting is out of range, a rail does not exist, or the system refuses a socket.
    pub fn open(config: Config) -> Result<Self, Error> {
        let id = config
            .id
            .map_or_else(getrandom::u64, Ok)
            .map_err(|error| std::io::Error::other(error.to_string()));
        let identity = Identity {
            id: id.map_err(Error::system("choose an identity"))?,
            incarnation: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        };
        let (eager_limit, settings) = (config.settings.eager_limit, config.settings);
        if !settings.listens {
            return Err(Error::MustListen);
        }
        let tcp = Tcp::new(&settings);
        let host = Host {
            engine: Engine::new(identity, settings)?,
            memory: Memory::default(),
            poller: Poller::new().map_err(Error::system("make a poller"))?,
            key: config.key.unwrap_or_default(),
            directory: Directory::default(),
            now: Duration::ZERO,
        };
        let mut endpoint = Self {
            tcp,
            host,
            specs: Vec::new(),
            tuning: config.tuning,
            opened: Instant::now(),
            events: Events::new(),
            abandoned: Arc::default(),
            eager_limit: eager_limit as usize,
            copy_limit: config.copy_limit,
            batch: (0, 0),
            unflushed: false,
            news: false,
            nested: Cell::new(false),
            unheard_failure: None,
            own: None,
            in_turn: false,
            observing: false,
            observer: None,
        };
        endpoint.set_observer(None);
        endpoint.acquire_rails(config.rails)?;
        Ok(endpoint)
    }

    /// Lets calls use a context. Messages that came for it earlier have waited, in order.
    /// Context 0 always exists, and adding one that exists changes nothing.
    ///
    /// # Errors
    /// If there are as many contexts as there can be requests.
    pub fn add_context(&mut self, context: u32) -> Result<(), CallError> {
        self.host.engine.add_context(context)
    }

    /// Refuses further calls in a context. Its requests go on, and its unmatched messages wait for it to be added again.
    ///
    /// # Errors
    /// If the context was not added.
    pub fn remove_context(&mut self, context: u32) -> Result<(), CallError> {
        self.host.engine.remove_context(context)
    }
}
