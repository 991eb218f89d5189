//! Closing, and giving a peer up (rules E1 to E5).

use super::log::Control;
use super::session::{Evidence, Life, LifeStep, PeerNotices, SessionEvents};
use super::{Client, Delivery};
use crate::action::Cause;
use crate::event::Fault;
use crate::link::{Link, Owed};
use crate::report::Detour;
use crate::request::PeerEnd;
use crate::storage::Storage;
use crate::table::{LinkIndex, PeerIndex, SessionIndex};
use crate::time::Nanos;

impl<S: Storage> Delivery<S> {
    pub(super) fn close_peer(&mut self, peer: PeerIndex, timeout: Nanos, client: &impl Client) {
        self.peers.stop_sends(peer, PeerEnd::ClosedHere);
        if let Some(session) = self.peers[peer].session
            && self.sessions[session].life.close(timeout, &self.clock)
        {
            self.advance_life(session, 0, client);
            self.fire_timer_now(session);
        }
    }

    pub(super) fn on_close(&mut self, session: SessionIndex) {
        let state = &mut self.sessions[session];
        if state.life.on_close(&self.clock) {
            self.peers.set_end(state.peer.index, PeerEnd::Closed);
        }
    }

    /// Returns how the peer's host turns our dials down, if nothing suggests that the peer is
    /// alive (rule E4).
    fn refusal(&self, session: SessionIndex) -> Option<Fault> {
        // Silence on a link that has led to the peer before leaves room for it to be alive.
        let may_be_alive = |&index: &LinkIndex| {
            let link = self.link(index);
            let could_refuse = self.rails.get(link.rails().0).is_some_and(|rail| rail.refuses);
            link.dialer().has_ever_reached()
                && link.dialer().refusal().is_none()
                && self.is_usable(index)
                && (could_refuse || link.is_connected())
        };
        let state = &self.sessions[session];
        let links = state.links.all();
        let refusals = links.iter().filter_map(|&link| self.link(link).dialer().refusal());
        let refusal = refusals.max_by_key(|&fault| fault == Fault::WrongKey)?;
        (!links.iter().any(may_be_alive) && !state.suspension.is_peer_suspended())
            .then_some(refusal)
    }

    /// Returns what a close is judged by. `refused` says that nobody takes our dials.
    pub(super) fn evidence(
        &self,
        session: SessionIndex,
        refused: bool,
        client: &impl Client,
    ) -> Evidence {
        let has_our_close = |&link: &LinkIndex| {
            let number = self.logs.last_control(link, Control::Close);
            number.is_some_and(|number| number < self.link(link).epochs().peer_received())
        };
        let (state, pending) = (&self.sessions[session], client.pending(session));
        Evidence {
            sending: pending.sends > 0 || self.inline_frames(session) > 0,
            receiving: pending.transfers > 0,
            close_settled: refused
                || !state.greeting.has_met()
                || state.links.all().iter().any(has_our_close),
        }
    }

    /// Moves a close on, and gives up a peer whose time has run out.
    pub(super) fn advance_life(
        &mut self,
        session: SessionIndex,
        elapsed: Nanos,
        client: &impl Client,
    ) {
        let refusal = self.refusal(session);
        let refused = refusal.is_some() && !self.any_link(session, Link::is_connected);
        let evidence = self.evidence(session, refused, client);
        let state = &mut self.sessions[session];
        if refusal.is_none() {
            state.silence.end_refusal();
        }
        let refused_for = refusal.map_or(0, |_| state.silence.on_refusing(elapsed));
        let end = match state.life.advance(evidence, &self.clock) {
            Some(LifeStep::SendClose) => return self.owe_on(session, Owed::CLOSE, Link::is_up),
            Some(LifeStep::End(end)) => end,
            None if refused && refused_for >= self.clock.refusal => match refusal {
                Some(Fault::WrongKey) => PeerEnd::WrongKey,
                _ => PeerEnd::Refused,
            },
            None if state.silence.is_timed_out(&self.clock) => {
                refusal.map_or(PeerEnd::Silent, |_| PeerEnd::Refused)
            }
            None => return,
        };
        self.give_up(session, end);
    }

    /// Fences every link of a peer. Its requests end only when that is done (rule E5).
    pub(super) fn give_up(&mut self, session: SessionIndex, end: PeerEnd) {
        let state = &mut self.sessions[session];
        let Some(end) = state.life.give_up(end) else { return };
        self.peers.set_end(state.peer.index, end);
        match end {
            PeerEnd::ClosedHere | PeerEnd::CloseTimedOut => {}
            PeerEnd::Closed => self.took(Detour::PeerClosed),
            _ => self.took(Detour::PeerGivenUp),
        }
        self.leave_host(session);
        for link in self.links_of(session) {
            self.hang_up(link, Cause::PeerEnded);
        }
        self.end_if_fenced(session);
    }

    pub(super) fn end_if_fenced(&mut self, session: SessionIndex) {
        let Life::Ending(end) = self.sessions[session].life else { return };
        if self.any_link(session, |link| !link.is_idle()) {
            return;
        }
        // What the peer is known to have received was delivered, so those sends succeed.
        for link in self.links_of(session) {
            self.recover(link);
        }
        self.sessions[session].life = Life::Ended(end);
        self.unended -= 1;
        self.raise(session, SessionEvents::ENDED);
        self.notify_peer(session, PeerNotices::ENDED);
        self.fire_timer_now(session);
    }
}
