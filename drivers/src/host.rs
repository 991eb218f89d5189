//! What a driver works with.

use std::time::Duration;

use rerail_core::{Engine, Growable, PeerId};

use crate::JobKey;
use crate::card::Routes;
use crate::memory::Memory;
use crate::poller::Poller;

/// The parts of an endpoint that are not a driver's own.
#[derive(Debug)]
pub(crate) struct Host {
    pub engine: Engine<Growable>,
    pub memory: Memory,
    pub poller: Poller,
    pub key: JobKey,
    pub directory: Directory,
    /// The time of this turn, since the endpoint was opened.
    pub now: Duration,
}

/// Our ways in, and each peer's.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    pub own: Routes,
    peers: Vec<Routes>,
    /// Peers whose hello has brought other ways than we knew.
    pub changed: Vec<PeerId>,
}

impl Directory {
    pub fn of(&self, peer: PeerId) -> Option<&Routes> {
        self.peers.get(peer.index()).filter(|routes| !routes.as_bytes().is_empty())
    }

    pub fn set(&mut self, peer: PeerId, routes: Routes) {
        if peer.index() >= self.peers.len() {
            self.peers.resize_with(peer.index() + 1, Routes::default);
        }
        self.peers[peer.index()] = routes;
    }

    pub fn learn(&mut self, peer: PeerId, routes: &[u8]) {
        if self.of(peer).is_none_or(|known| known.as_bytes() != routes) {
            self.set(peer, Routes::from_bytes(routes));
            self.changed.push(peer);
        }
    }
}
