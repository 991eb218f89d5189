//! [`Endpoint`]: its state, and opening one. Each module beside this one adds the methods for one concern.

mod acting;
mod batch;
mod clock;
mod drivers;
mod examining;
mod handles;
mod host;
mod hosts;
mod inspect;
mod log;
mod pairing;
mod peers;
mod persistent;
mod progress;
mod rails;
mod receive;
mod recording;
mod request;
mod scout;
mod send;
mod sharing;
mod throttle;
mod tokens;
mod wait;

use std::cell::Cell;

use rerail_core::{CallError, Engine, HostId, Identity, PeerEnd, PeerId};

use self::batch::Batch;
use self::clock::Clock;
pub(crate) use self::drivers::Drivers;
use self::handles::Handles;
pub use self::host::{
    Driver, Handshake, Host, Inlet, Inlined, Intake, Interest, Next, RailOffer, Reach, Role,
};
pub(crate) use self::host::{HangUp, is_out_of_descriptors};
use self::hosts::Hosts;
pub use self::inspect::Observer;
use self::log::{FailureLog, RedundancyLog, Repeats, SlownessLog};
pub use self::log::{Path, PathLog};
pub use self::persistent::Persistent;
use self::recording::Recording;
pub use self::request::{Completed, Refused, Request};
use self::scout::Scout;
pub(crate) use self::sharing::Progress;
use self::throttle::EpollThrottle;
pub use self::tokens::Started;
use crate::card::Secret;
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
/// | go without handles | [`start_send`](Self::start_send), [`start_receive`](Self::start_receive), [`completions`](Self::completions) |
/// | make progress | [`poll`](Self::poll), [`sleep`](Self::sleep), [`flush`](Self::flush), [`drain`](Self::drain), or its [descriptor](#impl-AsFd-for-Endpoint) |
/// | take rails away | [`map_out`](Self::map_out), [`suspend`](Self::suspend) |
/// | see inside | [`explain`](Self::explain), [`dump`](Self::dump), [`peer`](Self::peer), [`links`](Self::links), [`set_observer`](Self::set_observer), [`set_trace`](Self::set_trace) |
///
/// Dropping it waits up to a second for the delivery of sends that were complete at once, and logs
/// a warning if it must give one up. To deliver all that is under way, and to hear of a loss,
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
    min_rails: u32,
    label: String,
    clock: Clock,
    /// How many polls of every kind there have been.
    polls: u64,
    /// The [`private::generation`] of the process that opened it.
    generation: usize,
    throttle: EpollThrottle,
    events: Events,
    handles: Handles,
    eager_limit: usize,
    copy_limit: usize,
    batch: Batch,
    /// A driver has inline frames that wait for a flush.
    queued: bool,
    failure_log: FailureLog,
    redundancy_log: RedundancyLog,
    slowness_log: SlownessLog,
    /// What has been said of hosts that no rail reaches, and of slow paths.
    unreachable_log: Repeats<HostId>,
    slow_paths_log: Repeats<Path>,
    hosts: Hosts,
    scout: Scout,
    /// A request was started, and the engine's output has not been run dry since.
    unflushed: bool,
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
    pub(crate) fn new(
        identity: Identity,
        secret: Secret,
        config: Config,
        drivers: Drivers,
    ) -> Result<Self, Error> {
        let (eager_limit, settings) = (config.settings.eager_limit, config.settings);
        if !settings.listens {
            return Err(Error::MustListen);
        }
        let engine = Core::new(Engine::new(identity, settings)?);
        let poller = Poller::new().map_err(Error::system("make a poller"))?;
        let key = config.key.unwrap_or_default();
        let host = Host::new(engine, poller, drivers.labels(), (key, secret), config.tuning);
        let mut endpoint = Self {
            drivers,
            host,
            specs: Vec::new(),
            min_rails: config.min_rails,
            label: config.label.unwrap_or_else(|| format!("pid {}", std::process::id())),
            clock: Clock::new(),
            polls: 0,
            generation: private::generation(),
            throttle: EpollThrottle::new(),
            events: Events::new(),
            handles: Handles::new(),
            eager_limit: eager_limit as usize,
            copy_limit: config.copy_limit,
            batch: Batch::default(),
            queued: false,
            failure_log: FailureLog::default(),
            redundancy_log: RedundancyLog::default(),
            slowness_log: SlownessLog::default(),
            unreachable_log: Repeats::default(),
            slow_paths_log: Repeats::default(),
            hosts: Hosts::new(config.processes_per_host),
            scout: Scout::new(),
            unflushed: false,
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
