//! An endpoint's peers: adding them, pairing rails with them, removing them, and closing.

use std::time::Duration;

use rerail_core::{CallError, LinkId, LinkState, MAX_LINKS, PeerEnd, PeerId, Suspension};

use super::Endpoint;

use crate::{Card, Error};

/// How many links an end makes before a hello has come. A card may lack some rails, so the two ends
/// may choose different pairs, and a link works only if both have room for it.
const FIRST_LINKS: usize = MAX_LINKS / 2;

impl Endpoint {
    /// What a peer needs to reach this endpoint.
    pub fn card(&self) -> Card {
        Card::new(self.host.engine.identity(), self.host.directory.own())
    }

    /// Makes a peer known, or finds it if it is, and takes the card's addresses as its present ones.
    /// Its links are made on first use. A peer that connects to us first is added by that.
    /// Our own card gives the peer for sends to ourselves.
    ///
    /// # Errors
    /// If no rail can reach it, a later incarnation of it is known, or this endpoint has closed.
    pub fn add_peer(&mut self, card: &Card) -> Result<PeerId, Error> {
        let (engine, routes) = (&self.host.engine, card.routes());
        // A rail that is away for now may be the one that reaches it.
        let needs_rail = card.identity() != engine.identity()
            && engine.suspension() == Suspension::Running
            && !self.host.rails.is_any_away();
        if needs_rail && self.drivers.pair(&mut self.host, &routes).is_empty() {
            return Err(Error::Unreachable {
                ours: self.drivers.names(self.host.directory.own()),
                theirs: self.drivers.names(&routes),
            });
        }
        let peer = self.host.engine.add_peer(card.identity(), true)?;
        if card.identity() == self.host.engine.identity() {
            self.own = Some(peer);
        }
        // A hello brings more addresses than a card holds.
        let known = self.host.directory.of(peer);
        if !known.is_some_and(|known| {
            known.same_host(&routes)
                && routes.addresses().all(|it| known.addresses().any(|other| other == it))
        }) {
            self.host.directory.set(peer, routes);
            if self.host.engine.is_in_use(peer) {
                self.add_first_links(peer);
            }
        }
        Ok(peer)
    }

    pub(super) fn add_first_links(&mut self, peer: PeerId) {
        self.add_best_links(peer, FIRST_LINKS);
        self.add_links_if_first_fail(peer);
    }

    pub(super) fn on_dial_failed(&mut self, link: LinkId) {
        self.failed_dials.resize(self.failed_dials.len().max(link.index() + 1), None);
        self.failed_dials[link.index()] = Some(link);
    }

    /// If none of the first links brings a hello, the other pairs are tried too.
    pub(super) fn add_links_if_first_fail(&mut self, peer: PeerId) {
        let all_fail = self.links(peer).all(|link| {
            matches!(link.state, LinkState::MappedOut | LinkState::Fencing)
                || self.failed_dials.get(link.link.index()) == Some(&Some(link.link))
        });
        if all_fail && self.links(peer).count() == FIRST_LINKS {
            self.add_links(peer);
        }
    }

    pub(super) fn add_links(&mut self, peer: PeerId) {
        self.add_best_links(peer, usize::MAX);
    }

    fn add_best_links(&mut self, peer: PeerId, most: usize) {
        let Some(routes) = self.host.directory.of(peer).cloned() else { return };
        for (local, remote) in self.drivers.pair(&mut self.host, &routes).into_iter().take(most) {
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

    /// Delivers what is under way, tells every peer, and ends all links, within `timeout`. A
    /// suspended endpoint resumes for that. All requests are then complete, and reports can still
    /// be read.
    ///
    /// A send above the eager limit is delivered only once the peer receives it. A peer that closes
    /// first ends our sends to it, so agree on when to close.
    ///
    /// # Errors
    /// [`PeerEnd::CloseTimedOut`] if the time ran out with sends undelivered. Or the cause, if a
    /// send that could not say so has ever failed: one that was copied, or whose request was
    /// dropped. The endpoint is closed all the same.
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
        if self.is_forked() {
            return self.drivers.forget();
        }
        self.handles.close();
        if std::thread::panicking() {
            self.trace_failure(true);
        }
        self.save_if_failed();
        self.flush();
        self.host.engine.close_all(Duration::ZERO);
        self.flush();
    }
}
