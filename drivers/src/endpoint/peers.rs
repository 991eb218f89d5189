//! An endpoint's peers: adding them, pairing rails with them, removing them, and closing.

use std::time::Duration;

use rerail_core::{CallError, PeerEnd, PeerId, Suspension};

use super::Endpoint;
use crate::tcp::Tcp;
use crate::{Card, Error};

impl Endpoint {
    /// What a peer needs to reach this endpoint.
    pub fn card(&self) -> Card {
        Card::new(self.host.engine.identity(), &self.host.directory.own)
    }

    /// Makes a peer known, or finds it if it is, and takes the card's addresses as its present ones.
    /// Its links are made on first use. A peer that connects to us first is added by that.
    /// Our own card gives the peer for sends to ourselves.
    ///
    /// # Errors
    /// If no rail can reach it, a later incarnation of it is known, or this endpoint has closed.
    pub fn add_peer(&mut self, card: &Card) -> Result<PeerId, Error> {
        let (engine, routes) = (&self.host.engine, card.routes());
        let needs_rail =
            card.identity() != engine.identity() && engine.suspension() == Suspension::Running;
        if needs_rail && self.tcp.pair(&self.host, &routes).is_empty() {
            return Err(Error::Unreachable {
                ours: Tcp::names(&self.host.directory.own),
                theirs: Tcp::names(&routes),
            });
        }
        let peer = self.host.engine.add_peer(card.identity(), true)?;
        if card.identity() == self.host.engine.identity() {
            self.own = Some(peer);
        }
        // A hello brings more ways than a card holds.
        let known = self.host.directory.of(peer);
        if !known.is_some_and(|known| {
            known.same_host(&routes)
                && routes.ways().all(|way| known.ways().any(|other| other == way))
        }) {
            self.host.directory.set(peer, routes);
            if self.host.engine.is_in_use(peer) {
                self.add_links(peer);
            }
        }
        Ok(peer)
    }

    pub(super) fn add_links(&mut self, peer: PeerId) {
        let pairs = self.host.directory.of(peer).map(|routes| self.tcp.pair(&self.host, routes));
        for (local, remote) in pairs.unwrap_or_default() {
            if let Err(error) = self.host.engine.add_link(peer, local, remote) {
                tracing::debug!(%error, rail = self.rail_name(local), "left a pair of rails without a link");
            }
        }
    }

    /// Begins to close to one peer, as [`close`](Self::close) does to all, and returns at once. When
    /// that has ended, its unmatched messages are dropped and its links freed. If both ends remove
    /// and [add](Self::add_peer) each other, they start afresh under new names.
    ///
    /// # Errors
    /// If the peer is unknown.
    pub fn remove_peer(&mut self, peer: PeerId, timeout: Duration) -> Result<(), CallError> {
        self.read_clock();
        self.host.engine.remove_peer(peer, timeout).map(|()| self.flush())
    }

    /// Delivers what is under way, tells every peer, and ends all links, within `timeout`.
    /// A suspended endpoint resumes for that. All requests are then complete, and reports can still be read.
    ///
    /// # Errors
    /// If the time ran out with sends undelivered, or a send with no handle has ever failed.
    pub fn close(&mut self, timeout: Duration) -> Result<(), PeerEnd> {
        self.begin_close(timeout);
        let peers: Vec<_> = self.peers().collect();
        for peer in peers {
            if !self.has_ended(peer) {
                self.wait_until(None, |endpoint| endpoint.has_ended(peer));
            }
            if self.peer(peer).is_some_and(|peer| peer.end == Some(PeerEnd::CloseTimedOut)) {
                self.unheard_failure.get_or_insert(PeerEnd::CloseTimedOut);
            }
        }
        self.flush();
        self.unheard_failure.map_or(Ok(()), Err)
    }

    /// A removed peer that has been freed has ended too.
    pub(super) fn has_ended(&self, peer: PeerId) -> bool {
        self.peer(peer).is_none_or(|peer| peer.end.is_some())
    }

    /// The part of [`close`](Self::close) before it waits.
    pub(crate) fn begin_close(&mut self, timeout: Duration) {
        if self.host.engine.suspension() != Suspension::Running
            && let Err(error) = self.resume(None)
        {
            tracing::warn!("cannot resume to tell the peers that this end closes: {error}");
        }
        self.flush();
        self.read_clock();
        self.host.engine.close_all(timeout);
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.flush();
        self.host.engine.close_all(Duration::ZERO);
        self.flush();
    }
}
