//! Reports on peers and links.

use core::time::Duration;

use super::session::Life;
use super::{Client, Delivery};
use crate::link::Link;
use crate::names::{HostId, LinkId, PeerId};
use crate::observe::Waiting;
use crate::report::{Credit, LinkReport, LinkState, PeerReport};
use crate::storage::Storage;
use crate::table::{Key, LinkIndex, SessionIndex};

impl<S: Storage> Delivery<S> {
    /// Returns a peer's report, without its credit.
    pub fn peer_report(&self, id: PeerId, client: &impl Client) -> Option<PeerReport> {
        let peer = self.peers.find(id)?;
        let state = peer.session.map(|session| &self.sessions[session]);
        let order = state.map(|state| state.order).unwrap_or_default();
        let pending = peer.session.map(|session| client.pending(session)).unwrap_or_default();
        Some(PeerReport {
            identity: peer.identity,
            host: peer.host,
            meeting: peer.session_generation,
            end: peer.end.filter(|_| state.is_none_or(|it| matches!(it.life, Life::Ended(_)))),
            suspended: state.is_some_and(|state| state.suspension.is_peer_suspended()),
            exhausted: false,
            messages_sent: order.next(),
            messages_received: order.expected(),
            sends: pending.sends + peer.session.map_or(0, |session| self.inline_frames(session)),
            posted: pending.posted,
            credit: Credit::default(),
            granted: Credit::default(),
            stored: Credit::default(),
            reserved: Credit::default(),
        })
    }

    pub fn sentry_report(&self, host: HostId) -> Option<PeerId> {
        self.hosts.sentry(host).map(|session| self.peer_id(session))
    }

    pub fn link_report(&self, index: LinkIndex) -> LinkReport {
        let link = self.link(index);
        let ((local, remote), window) = (link.rails(), link.window());
        LinkReport {
            link: self.link_id(index),
            peer: self.peer_id(self.session_of(index)),
            local,
            remote,
            state: self.link_state(index),
            epoch: link.epochs().current(),
            has_been_up: link.health().has_been_up(),
            frames_sent: window.sent(),
            frames_counted: window.acked(),
            frames_taken: window.received(),
            window: link.capabilities().window,
            bytes_in_flight: link.pacer().bytes_in_flight(),
            round_trip: link.health().rtt().map(Duration::from_nanos),
            counters: link.counters(),
        }
    }

    /// Returns what holds up everything to do with a peer.
    pub fn obstacle(&self, session: SessionIndex) -> Option<Waiting> {
        let state = &self.sessions[session];
        if self.is_loopback(session)
            || state.links.carriers().any(|link| self.link(link).is_responsive())
        {
            None
        } else if state.life.end().is_some() {
            Some(Waiting::Fence)
        } else if !state.suspension.is_running() {
            Some(Waiting::Resume)
        } else if self.any_link(session, Link::is_up) {
            Some(Waiting::Answer)
        } else {
            Some(Waiting::Link)
        }
    }

    /// Whether [`Self::poll_link_change`] has anything to look at.
    #[inline]
    pub fn may_have_link_change(&self) -> bool {
        self.changed.0.is_some()
    }

    /// Returns a link whose state is not the one that this last returned for it.
    pub fn poll_link_change(&mut self) -> Option<(LinkId, LinkState)> {
        let (low, high) = self.changed.0.take()?;
        let mut previous = low.raw().checked_sub(1).map(SessionIndex::new);
        while let Some(session) = self.next_session(previous).filter(|&session| session <= high) {
            for link in self.links_of(session) {
                let state = self.link_state(link);
                if self.links[link].recorded.0.replace(state) != Some(state) {
                    self.changed.0 = Some((session, high));
                    return Some((self.link_id(link), state));
                }
            }
            previous = Some(session);
        }
        None
    }
}
