//! [`Endpoint`]: opening one, its peers, its reports, and closing it.

mod persistent;
mod progress;
mod receive;
mod request;
mod send;
mod sharing;
mod wait;

use std::cell::Cell;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rerail_core::{
    Engine, Identity, LinkReport, MAX_RAILS, PeerEnd, PeerId, PeerReport, RailId, Usage,
};
use sha2::{Digest, Sha256};

pub use self::persistent::Persistent;
use self::request::Abandoned;
pub use self::request::{Completed, Refused, Request};
use crate::card::{HostTag, Routes};
use crate::handshake::MAX_ROUTES;
use crate::host::{Directory, Host};
use crate::memory::Memory;
use crate::poller::{Events, Poller};
use crate::tcp::{self, Tcp};
use crate::{Card, Config, Error};

/// One process's end of all its links.
///
/// It has no thread of its own: messages move, and faults are mended, inside [`poll`](Self::poll),
/// [`sleep`](Self::sleep) and [`wait`](Self::wait). It is [`Send`], and takes no lock.
///
/// Dropping it tells the peers and waits for nothing. To deliver what is under way, [`close`](Self::close) first.
pub struct Endpoint {
    tcp: Tcp,
    host: Host,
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
}

/// Tells this network namespace, in this boot of this host, from all others.
fn host_tag() -> HostTag {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    let digest =
        Sha256::new().chain_update(boot).chain_update(namespace.as_os_str().as_bytes()).finalize();
    [digest[0], digest[1], digest[2], digest[3]]
}

impl Endpoint {
    /// Listens on the configured rails.
    ///
    /// # Errors
    /// If a setting is out of range, a rail does not exist, or the system refuses a socket.
    pub fn open(config: Config) -> Result<Self, Error> {
        let mut interfaces = tcp::find(&config.rails)?;
        interfaces.retain(|interface| interface.problem.is_none());
        if !(1..=MAX_RAILS).contains(&interfaces.len()) {
            return Err(Error::RailCount(interfaces.len()));
        }
        let id = config
            .id
            .map_or_else(getrandom::u64, Ok)
            .map_err(|error| std::io::Error::other(error.to_string()));
        let identity = Identity {
            id: id.map_err(Error::system("choose an identity"))?,
            incarnation: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        };
        let (eager_limit, mut settings) = (config.settings.eager_limit, config.settings);
        // A card cannot say otherwise.
        settings.listens = true;
        let mut host = Host {
            engine: Engine::new(identity, settings)?,
            memory: Memory::default(),
            poller: Poller::new().map_err(Error::system("make a poller"))?,
            key: config.key.unwrap_or_default(),
            directory: Directory::default(),
            now: Duration::ZERO,
        };
        let tcp = Tcp::open(&mut host, interfaces, eager_limit)?;
        host.directory.own = Routes::new(host_tag(), tcp.ways(), MAX_ROUTES);
        Ok(Self {
            tcp,
            host,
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
        })
    }

    /// What a peer needs to reach this endpoint.
    pub fn card(&self) -> Card {
        Card::new(self.host.engine.identity(), &self.host.directory.own)
    }

    /// Makes a peer known, or finds it if it is. Its links are made on first use.
    /// A peer that connects to us first is added by that.
    ///
    /// # Errors
    /// If no rail can reach it, the card is our own or an outdated one, or this endpoint has closed.
    pub fn add_peer(&mut self, card: &Card) -> Result<PeerId, Error> {
        let routes = card.routes();
        if self.tcp.pair(&self.host, &routes).is_empty() {
            return Err(Error::Unreachable {
                ours: Tcp::names(&self.host.directory.own),
                theirs: Tcp::names(&routes),
            });
        }
        let peer = self.host.engine.add_peer(card.identity(), true)?;
        if self.host.directory.of(peer).is_none() {
            self.host.directory.set(peer, routes);
        }
        Ok(peer)
    }

    fn add_links(&mut self, peer: PeerId) {
        let pairs = self.host.directory.of(peer).map(|routes| self.tcp.pair(&self.host, routes));
        for (local, remote) in pairs.unwrap_or_default() {
            if let Err(error) = self.host.engine.add_link(peer, local, remote) {
                tracing::debug!(%error, rail = self.rail_name(local), "left a pair of rails without a link");
            }
        }
    }

    /// Delivers what is under way, tells every peer, and ends all links, within `timeout`.
    /// Requests that name a peer are then complete, and reports can still be read.
    ///
    /// # Errors
    /// If the time ran out with sends undelivered, or a send with no handle has ever failed.
    pub fn close(&mut self, timeout: Duration) -> Result<(), PeerEnd> {
        self.read_clock();
        self.host.engine.close_all(timeout);
        let peers: Vec<_> = self.host.engine.peers().collect();
        for peer in peers {
            let end = |endpoint: &Self| endpoint.peer(peer).and_then(|peer| peer.end);
            if end(self).is_none() {
                self.wait_until(None, |endpoint| end(endpoint).is_some());
            }
            if end(self) == Some(PeerEnd::CloseTimedOut) {
                self.unheard_failure.get_or_insert(PeerEnd::CloseTimedOut);
            }
        }
        self.flush();
        self.unheard_failure.map_or(Ok(()), Err)
    }

    /// The state of a peer.
    pub fn peer(&self, peer: PeerId) -> Option<PeerReport> {
        self.host.engine.peer(peer)
    }

    /// The state and the counters of each link to a peer.
    pub fn links(&self, peer: PeerId) -> impl Iterator<Item = LinkReport> {
        self.host.engine.links(peer)
    }

    /// The name of a local rail, such as `tcp:10.0.0.1`.
    pub fn rail_name(&self, rail: RailId) -> Option<&str> {
        self.tcp.rail_name(rail)
    }

    /// How full the engine's tables are.
    pub fn usage(&self) -> Usage {
        self.host.engine.usage()
    }

    /// How often each path off the fast one was taken, by name.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.host.engine.paths()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.flush();
        self.host.engine.close_all(Duration::ZERO);
        self.flush();
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Endpoint")
            .field("identity", &self.host.engine.identity())
            .field("buffers", &self.host.memory.len())
            .field("usage", &self.usage())
            .finish_non_exhaustive()
    }
}
