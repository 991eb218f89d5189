//! Judging a path once for all the peers on a host (rules N1, N2 and N6).
//!
//! A *path* is a rail of ours and a rail of a far host. One of the host's peers is its *sentry*,
//! which has a link on every path and tests them all. The others are *covered*: each of their links
//! stands as its *twin* does, which is the sentry's link between the same rails.

use super::Delivery;
use super::session::Life;
use crate::link::{Company, Link, Owed};
use crate::names::HostId;
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex, hash};
use crate::time::Nanos;

/// What a sentry has shown of a path, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Down,
    /// It works, but another is quicker or loses less.
    Slow,
    Unknown,
    Up,
    /// The sentry's small messages take it.
    Preferred,
}

/// Sentries.
impl<S: Storage> Delivery<S> {
    /// Takes a session that has ended off its host.
    pub(super) fn leave_host(&mut self, session: SessionIndex) {
        if let Some(host) = self.hosts.leave(session) {
            self.appoint_sentry(host);
        }
    }

    /// Whether we need a peer, and expect it to answer.
    fn can_be_sentry(&self, session: SessionIndex) -> bool {
        let state = &self.sessions[session];
        let refuses = self.any_link(session, |link| link.dialer().refusal().is_some())
            && !self.any_link(session, Link::is_up);
        state.vigil.is_needed(&self.clock)
            && state.life == Life::Live
            && !state.suspension.is_peer_suspended()
            && !refuses
    }

    /// Both ends of a pair give it the same lot, and the lowest wins. So two processes tend to choose
    /// each other, and none is the choice of all.
    fn lot(&self, session: SessionIndex) -> u32 {
        let (us, them) =
            (self.identity.id, self.peers[self.sessions[session].peer.index].identity.id);
        hash(0, us.min(them), us.max(them))
    }

    /// Gives a session's host another sentry, if it needs one. A program often turns to many peers
    /// in turn, so for a dial timeout a lower lot still displaces the first choice.
    pub(super) fn review_sentry(&mut self, session: SessionIndex) {
        let Some(host) = self.hosts.of(session) else { return };
        match self.hosts.sentry(host).filter(|&sentry| self.can_be_sentry(sentry)) {
            None if self.is_sentry(session) || self.can_be_sentry(session) => {
                self.appoint_sentry(host)
            }
            Some(sentry)
                if self.unsettled_until(sentry).is_some()
                    && self.lot(session) < self.lot(sentry)
                    && self.can_be_sentry(session) =>
            {
                self.set_sentry(host, Some(session), self.hosts.settles_at(host));
            }
            _ => {}
        }
    }

    fn appoint_sentry(&mut self, host: HostId) {
        let fit = self.hosts.sessions(host).filter(|&session| self.can_be_sentry(session));
        let sentry = fit.min_by_key(|&session| self.lot(session));
        self.set_sentry(host, sentry, self.clock.now + self.clock.dial);
        // With no sentry, those that we wait for must test their own links.
        let mut previous = None;
        while let Some(session) = self.hosts.next(host, previous).filter(|_| sentry.is_none()) {
            previous = Some(session);
            if self.sessions[session].vigil.is_awaited() {
                self.arm_timer(session);
            }
        }
    }

    fn set_sentry(&mut self, host: HostId, sentry: Option<SessionIndex>, settles_at: Nanos) {
        if let Some(former) = self.hosts.sentry(host) {
            // Its peer must hear that it need not keep all their links up.
            if self.wants_all_links(former) {
                self.owe_on(former, Owed::STATUS, Link::is_up);
            }
            self.arm_timer(former);
        }
        self.hosts.set_sentry(host, sentry, settles_at);
        if let Some(sentry) = sentry {
            self.took(Detour::SentryAppointed);
            self.sessions[sentry].activity.hasten_keepalive(settles_at);
            self.fire_timer_now(sentry);
        }
    }

    /// Sends a keepalive to the next of a sentry's neighbours that we wait for. That finds a peer
    /// whose death went unheard (rule N6).
    pub(super) fn visit_neighbour(&mut self, sentry: SessionIndex) {
        let Some(host) = self.hosts.of(sentry) else { return };
        let is_awaited = |&it: &SessionIndex| it != sentry && self.sessions[it].vigil.is_awaited();
        let Some(session) = self.hosts.sessions(host).find(is_awaited) else { return };
        self.hosts.send_to_back(host, session);
        if let Some(link) = self.sessions[session].links.first_carrier() {
            self.took(Detour::Visited);
            // Posting would do this, but a driver that is stuck may never ask for the frame.
            self.arm_timer(session);
            self.send_keepalive(link);
        }
    }
}

/// What a sentry's links show, and what the others ask of them.
impl<S: Storage> Delivery<S> {
    fn twin(&self, link: LinkIndex) -> Option<LinkIndex> {
        let session = self.session_of(link);
        let sentry = self.sentry_of(session).filter(|&sentry| sentry != session)?;
        self.link_between(sentry, self.link(link).rails())
    }

    pub(super) fn standing(&self, link: LinkIndex) -> Standing {
        let Some(index) = self.twin(link) else { return Standing::Unknown };
        let (twin, sentry) = (self.link(index), self.session_of(index));
        if self.sessions[sentry].links.first_carrier() == Some(index) {
            Standing::Preferred
        } else if twin.is_up() {
            if twin.health().is_outdone() { Standing::Slow } else { Standing::Up }
        } else if twin.seems_cut(&self.clock) && self.any_link(sentry, Link::is_connected) {
            Standing::Down
        } else {
            Standing::Unknown
        }
    }

    pub(super) fn company(&self, link: LinkIndex) -> Company {
        match self.hosts.of(self.session_of(link)) {
            None => Company::None,
            Some(_) if self.standing(link) == Standing::Down => Company::Failed,
            Some(_) => Company::Sound,
        }
    }

    /// Gives a link its twin's round trip, if that is the shorter.
    pub(super) fn borrow_round_trip(&mut self, link: LinkIndex) {
        if let Some(rtt) = self.twin(link).and_then(|twin| self.link(twin).health().rtt()) {
            self.link_mut(link).health_mut().bound_rtt(rtt);
        }
    }

    /// Has the sentry test a link's path, unless it has done so `since` then. A path is tested at
    /// most once in a stall timeout, so this may return when to ask again (rule N3).
    pub(super) fn have_path_tested(&mut self, link: LinkIndex, since: Nanos) -> Option<Nanos> {
        let twin = self.twin(link)?;
        match self.link(twin).health().last_keepalive() {
            Some(last) if last >= since => None,
            Some(last) if self.clock.now < last + self.clock.stall => Some(last + self.clock.stall),
            _ => {
                self.send_keepalive(twin);
                None
            }
        }
    }

    /// Has a covered session watch its own links for a while, beginning with a keepalive on each (rule N4).
    pub(super) fn alert(&mut self, session: SessionIndex) {
        let state = &mut self.sessions[session];
        if !state.vigil.is_alert(&self.clock) {
            state.vigil.alert(&self.clock);
            self.took(Detour::Alerted);
            self.links_of(session).into_iter().for_each(|link| self.borrow_round_trip(link));
            self.send_keepalives(session);
            self.fire_timer_now(session);
        }
    }

    /// Passes it on if a sentry's link has failed, or has reached its host. Of the peers that we
    /// need, those that depend on a failed path are alerted, and those with no link choose anew.
    pub(super) fn spread_news(&mut self, link: LinkIndex) {
        let sentry = self.session_of(link);
        let Some(host) = self.hosts.of(sentry).filter(|_| self.is_sentry(sentry)) else { return };
        let failed = (!self.link(link).is_connected()).then(|| self.link(link).rails());
        let mut previous = None;
        while let Some(session) = self.hosts.next(host, previous) {
            previous = Some(session);
            let state = &self.sessions[session];
            if session == sentry || !state.vigil.is_needed(&self.clock) {
                continue;
            }
            match state.links.first_carrier().map(|first| self.link(first).rails()) {
                None => self.arm_timer(session),
                rails if rails == failed => self.alert(session),
                Some(_) => {}
            }
        }
    }
}
