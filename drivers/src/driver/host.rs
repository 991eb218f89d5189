//! What a driver works with.

use std::time::Duration;

use rerail_core::{Connection, PeerId, RailId};

use super::Rails;
use crate::JobKey;
use crate::card::Routes;
use crate::memory::Memory;
use crate::poller::Poller;
use crate::trace::Core;

/// The parts of an endpoint that are not a driver's own: its engine, its buffers and its poller.
///
/// It knows which [`Driver`](super::Driver) it is lent to. Rails, addresses and tokens are that
/// driver's alone.
#[derive(Debug)]
pub struct Host {
    pub(crate) engine: Core,
    pub(crate) memory: Memory,
    pub(crate) poller: Poller,
    pub(crate) key: JobKey,
    pub(crate) directory: Directory,
    /// The time of this turn, since the endpoint was opened.
    pub(crate) now: Duration,
    pub(crate) rails: Rails,
    /// By link: the place of its driver.
    pub(crate) owners: Vec<u8>,
    /// By place: the name and the number of each driver.
    pub(crate) drivers: Vec<(&'static str, u8)>,
}

impl Host {
    /// Makes a connection the running driver's.
    pub(crate) fn adopt(&mut self, connection: Connection) {
        let link = connection.link.index();
        self.owners.resize(self.owners.len().max(link + 1), 0);
        self.owners[link] = self.poller.owner;
    }

    #[inline]
    pub(crate) fn owner_of(&self, connection: Connection) -> u8 {
        self.owners.get(connection.link.index()).copied().unwrap_or(0)
    }
}

/// Our ways in, and each peer's.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    pub own: Routes,
    peers: Vec<Routes>,
    /// Peers whose hello has brought all their ways, which are yet to be paired.
    pub changed: Vec<PeerId>,
}

impl Directory {
    pub fn of(&self, peer: PeerId) -> Option<&Routes> {
        self.peers.get(peer.index()).filter(|routes| !routes.as_bytes().is_empty())
    }

    /// The address of one of a peer's rails, if it is that driver's.
    pub fn address(&self, peer: PeerId, driver: u8, rail: RailId) -> Option<&[u8]> {
        let way = self.of(peer)?.ways().find(|way| (way.driver, way.rail) == (driver, rail));
        way.map(|way| way.address)
    }

    pub fn set(&mut self, peer: PeerId, routes: Routes) {
        if peer.index() >= self.peers.len() {
            self.peers.resize_with(peer.index() + 1, Routes::default);
        }
        self.peers[peer.index()] = routes;
    }

    pub fn learn(&mut self, peer: PeerId, routes: &[u8]) {
        self.set(peer, Routes::from_bytes(routes));
        self.changed.push(peer);
    }
}
