//! An endpoint's peers: adding them, removing them, and closing.

use std::time::Duration;

use rerail_core::{CallError, PeerEnd, PeerId, Suspension};

use super::{Driver, Endpoint};
use crate::{Card, Error};

/// How long an endpoint that is dropped goes on delivering the sends that it has reported complete.
const LINGER: Duration = Duration::from_secs(1);

impl Endpoint {
    /// What a peer needs to reach this endpoint. Whoever has it may connect.
    pub fn card(&self) -> Card {
        Card::new(self.host.engine.identity(), self.host.secret, self.host.directory.own())
    }

    /// Makes a peer known, or finds it if it is, and takes the card's addresses as its present ones.
    /// Its links are made on first use. A peer that connects to us first is added by that.
    /// Our own card gives the peer for sends to ourselves.
    ///
    /// # Errors
    /// If no rail of ours fits any of its, a later incarnation of it is known, or this endpoint has closed.
    pub fn add_peer(&mut self, card: &Card) -> Result<PeerId, Error> {
        let (engine, routes) = (&self.host.engine, card.routes());
        // The rail that would do may be away for now, or not on the card.
        let needs_rail = card.identity() != engine.identity()
            && engine.suspension() == Suspension::Running
            && !(self.host.rails.is_any_away() || routes.is_partial());
        let lists = [<dyn Driver>::pair, <dyn Driver>::spare_pairs];
        let has_none = |list| self.drivers.pairs(&mut self.host, &routes, list).is_empty();
        if needs_rail && lists.into_iter().all(has_none) {
            return Err(Error::Unreachable {
                ours: self.drivers.names(self.host.directory.own()),
                theirs: self.drivers.names(&routes),
            });
        }
        let peer = self.host.engine.add_peer(card.identity(), true)?;
        if card.identity() == self.host.engine.identity() {
            self.own = Some(peer);
        }
        // A hello brings more than a short card holds.
        let known = self.host.directory.of(peer);
        if !known.is_some_and(|known| {
            known.same_host(&routes)
                && routes.addresses().all(|it| known.addresses().any(|other| other == it))
        }) {
            self.host.directory.set(peer, card.secret(), routes);
            self.hosts.place(&mut self.host, &self.drivers, peer);
            if self.host.engine.is_in_use(peer) {
                self.add_first_links(peer);
            }
        }
        Ok(peer)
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

    /// Goes on delivering the sends that were complete at once, for a short time, and logs a warning
    /// if any may be lost. Dropping does this. Call it before the process exits without that.
    pub fn linger(&mut self) {
        let (can_run, failed_before) =
            (!self.in_turn && !std::thread::panicking(), self.unheard_failure);
        if can_run && self.host.engine.suspension() == Suspension::Running {
            // Peers that linger too wait for the acknowledgements that this end holds back.
            self.host.engine.hurry();
            self.flush();
            self.host.is_lingering = true;
            self.drain(Some(LINGER));
            self.host.is_lingering = false;
        }
        let sends = self.host.memory.copies.sends() + self.usage().inline_frames as usize;
        if sends > 0 {
            tracing::warn!(
                "up to {sends} sends that were complete may be lost: their peers have not acknowledged them"
            );
        } else if let Some(end) = self.unheard_failure.filter(|_| failed_before.is_none()) {
            tracing::warn!("some sends that were complete are lost: {end}");
        }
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
        self.linger();
        self.failure_log.poll(&self.host, &self.drivers, Duration::MAX);
        self.save_if_failed();
        self.flush();
        self.host.engine.close_all(Duration::ZERO);
        self.flush();
    }
}
