//! [`Endpoint`]: its state, and opening one. Each module beside this one adds the methods for one concern.

mod acting;
mod clock;
mod drivers;
mod examining;
mod inspect;
mod looks;
mod peers;
mod persistent;
mod progress;
mod rails;
mod receive;
mod recording;
mod request;
mod send;
mod sharing;
mod wait;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rerail_core::{CallError, Engine, Identity, PeerEnd, PeerId};

use self::clock::Clock;
use self::drivers::Drivers;
pub use self::drivers::find_rails;
pub use self::inspect::Observer;
use self::looks::Looks;
pub use self::persistent::Persistent;
use self::recording::Recording;
use self::request::Abandoned;
pub use self::request::{Completed, Refused, Request};
pub(crate) use self::sharing::Progress;
use crate::driver::{Directory, Driver, Host, Rails};
use crate::memory::Memory;
use crate::poller::{Events, Poller};
use crate::trace::Core;

use crate::{Config, Error, RailSpec, private};

/// One process's end of all its links.
///
/// It has no thread of its own: messages move, and faults are mended, only inside its calls. So two
/// endpoints on one thread must be polled in turn, as a [`wait`](Self::wait) on one starves the
/// other. It is [`Send`], and takes no lock.
///
/// | To | Call |
/// | --- | --- |
/// | meet and part | [`card`](Self::card), [`add_peer`](Self::add_peer), [`remove_peer`](Self::remove_peer), [`close`](Self::close) |
/// | send | [`send`](Self::send), [`send_copy`](Self::send_copy), [`send_buffered`](Self::send_buffered), [`send_raw`](Self::send_raw) |
/// | receive | [`receive`](Self::receive), [`receive_raw`](Self::receive_raw), [`probe`](Self::probe), [`claim`](Self::claim) |
/// | finish a request | [`wait`](Self::wait), [`is_complete`](Self::is_complete), [`watch`](Self::watch), [`cancel`](Self::cancel) |
/// | make progress | [`poll`](Self::poll), [`sleep`](Self::sleep), [`flush`](Self::flush), [`drain`](Self::drain), or its [descriptor](#impl-AsFd-for-Endpoint) |
/// | take rails away | [`map_out`](Self::map_out), [`suspend`](Self::suspend) |
/// | see inside | [`explain`](Self::explain), [`dump`](Self::dump), [`peer`](Self::peer), [`links`](Self::links), [`set_observer`](Self::set_observer), [`set_trace`](Self::set_trace) |
///
/// Dropping it tells the peers and waits for nothing. To deliver what is under way,
/// [`close`](Self::close) first.
///
/// ```
/// use rerail_drivers::{Config, Endpoint, Message, Selector};
///
/// let mut config = Config::default();
/// config.rails = vec!["tcp:127.0.0.1".parse()?, "tcp:127.0.0.2".parse()?];
/// let (mut near, mut far) = (Endpoint::open(config.clone())?, Endpoint::open(config)?);
/// let peer = near.add_peer(&far.card())?;
///
/// let send = near.send(Message::new(peer, 7), vec![42; 1 << 20])?;
/// let receive = far.receive(Selector::any_source(7), vec![0; 1 << 20])?;
/// // The message takes whatever rails are left.
/// near.map_out(near.rail_named("tcp:127.0.0.1").expect("it was named above"), None)?;
/// while !(near.is_complete(&send) && far.is_complete(&receive)) {
///     near.poll();
///     far.poll();
/// }
/// let (sent, received) = (near.wait(send), far.wait(receive));
/// sent.result?;
/// assert!(received.bytes() == sent.buffer);
/// # Ok::<(), rerail_drivers::Error>(())
/// ```
///
/// # Panics
/// If a [`Layout`](crate::Layout), an observer or a driver panics while messages move, nothing more
/// moves, and later polls and waits panic too. So they do in the child of a fork. A method that
/// takes a [`Request`] panics if it is another endpoint's.
pub struct Endpoint {
    /// They come first, so that they are dropped before the memory that they may reach.
    drivers: Drivers,
    host: Host,
    specs: Vec<RailSpec>,
    clock: Clock,
    /// Counts polls of every kind.
    polls: u64,
    /// The [`private::generation`] of the process that opened it.
    generation: usize,
    looks: Looks,
    events: Events,
    abandoned: Arc<Abandoned>,
    /// Clones of that from collected requests. Reusing one spares two atomic operations.
    stubs: Vec<Arc<Abandoned>>,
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
    recording: Option<Box<Recording>>,
}

impl Endpoint {
    /// Listens on the configured rails.
    ///
    /// # Errors
    /// If a setting is out of range, a rail does not exist, or the system refuses a socket.
    pub fn open(config: Config) -> Result<Self, Error> {
        Self::open_with(config, Vec::new())
    }

    /// As [`open`](Self::open), with more [drivers](crate::driver). If the configuration names any
    /// rails, it must name theirs too for them to be used.
    ///
    /// # Errors
    /// As [`open`](Self::open); also if a driver's [name](Driver::name) or [number](Driver::number)
    /// is not allowed, or is taken.
    pub fn open_with(config: Config, more: Vec<Box<dyn Driver>>) -> Result<Self, Error> {
        let id = config
            .id
            .map_or_else(getrandom::u64, Ok)
            .map_err(|error| std::io::Error::other(error.to_string()));
        let identity = Identity {
            id: id.map_err(Error::system("choose an identity"))?,
            incarnation: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        };
        let mut drivers = Drivers::new(&config);
        more.into_iter().try_for_each(|driver| drivers.add(driver))?;
        let (eager_limit, settings) = (config.settings.eager_limit, config.settings);
        if !settings.listens {
            return Err(Error::MustListen);
        }
        if config.rdma.service_level >= 16 {
            let problem = "needs a `service_level` below 16";
            return Err(Error::Driver { name: "verbs", problem });
        }

        let host = Host {
            engine: Core::new(Engine::new(identity, settings)?),
            memory: Memory::default(),
            poller: Poller::new().map_err(Error::system("make a poller"))?,
            key: config.key.unwrap_or_default(),
            directory: Directory::default(),
            now: Duration::ZERO,
            rails: Rails::new(config.tuning),
            owners: Vec::new(),
            drivers: drivers.labels(),
        };
        let mut endpoint = Self {
            drivers,
            host,
            specs: Vec::new(),
            clock: Clock::new(),
            polls: 0,
            generation: private::generation(),
            looks: Looks::new(),
            events: Events::new(),
            abandoned: Arc::default(),
            stubs: Vec::new(),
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
            recording: None,
        };
        endpoint.set_observer(None);
        endpoint.acquire_rails(config.rails)?;
        endpoint.set_trace(config.trace)?;
        Ok(endpoint)
    }

    /// Lets calls use a context: a space of tags of its own, as a communicator is in MPI. Each end
    /// adds it for itself, and messages that came for it earlier have waited, in order. Context 0
    /// always exists, and adding one that exists changes nothing.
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
