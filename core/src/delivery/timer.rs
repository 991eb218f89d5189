//! Each session has one timer. When it fires, it does whatever is due, in three steps, between
//! which the services have their turn.

use super::dial::Need;
use super::log::Control;
use super::session::Life;
use super::{Client, Delivery, Want};
use crate::link::{DelayedAck, Link, Owed};
use crate::storage::Storage;
use crate::table::SessionIndex;
use crate::time::{Instant, Nanos};

/// A sentry with no traffic sends keepalives at so many times their usual interval.
const IDLE_SENTRY_INTERVALS: u64 = 8;

/// How closely a peer that is wanted is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Watch {
    /// It is covered, and nothing is amiss (rule N3).
    Quiet,
    /// It is covered, but its links are watched for stalls and silence (rule N4).
    Close,
    /// Its links also carry regular keepalives (rule H2).
    Full,
}

/// A timer that has fired.
pub(crate) struct Firing {
    pub session: SessionIndex,
    /// The time since it last fired, as far as that counts against the peer.
    elapsed: Nanos,
    /// The rest of that time, in which this end may not have been running (rule H7).
    pub away: Nanos,
    /// When it must fire again.
    due: Option<Nanos>,
    /// Until then, receives and arrivals need not arm it.
    stands_by: bool,
}

impl Firing {
    /// Has the timer fire again by `due`, if that is a time.
    pub fn again_by(&mut self, due: Option<Nanos>) {
        self.due = self.due.into_iter().chain(due).min();
    }
}

impl<S: Storage> Delivery<S> {
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| Instant::from_nanos(due))
    }

    /// Returns a session whose timer is due.
    #[inline]
    pub fn due_session(&self) -> Option<SessionIndex> {
        self.timers.first().filter(|&(due, _)| due <= self.clock.now).map(|(_, session)| session)
    }

    /// Takes the first step: it moves a close or a suspension on.
    pub fn begin_timer(&mut self, session: SessionIndex, client: &impl Client) -> Firing {
        let state = &mut self.sessions[session];
        state.activity.set_armed(true);
        let gap = self.clock.now - state.activity.fired_at();
        let elapsed = state.activity.on_timer(&self.clock);
        let away = gap - elapsed;
        if elapsed >= self.clock.tick {
            state.greeting.on_turn();
        }
        // Timeouts pause while this end is suspended (rule O4).
        let elapsed = if state.suspension.is_running() { elapsed } else { 0 };
        self.advance_life(session, elapsed, client);
        self.advance_suspension(session);
        let mut firing = Firing { session, elapsed, away, due: None, stands_by: false };
        if self.end(session).is_none() && !self.needs_links(session) {
            let state = &mut self.sessions[session];
            state.silence.pause();
            firing.again_by(
                state.life.deadline().map(|due| due.min(self.clock.now + self.clock.tick)),
            );
        }
        firing
    }

    /// Whether a session can use links now. If not, its timer skips the second step.
    pub fn needs_links(&self, session: SessionIndex) -> bool {
        self.end(session).is_none()
            && !self.is_loopback(session)
            && self.sessions[session].suspension.allows_links()
    }

    /// Whether messages have moved to or from a peer within the idle timeout.
    pub fn is_active(&self, session: SessionIndex) -> bool {
        self.sessions[session].activity.is_active(&self.clock)
    }

    /// Whether a Credit frame has yet to reach the peer, and we can do anything about that.
    /// `queued` says that one waits for a link.
    pub fn is_credit_outstanding(&self, session: SessionIndex, queued: bool) -> bool {
        (queued || self.awaits_ack_of(session, Control::Credit))
            && (self.sessions[session].links.has_carrier() || self.peer_listens(session))
    }

    /// Takes the second step: it acknowledges, dials and watches the links.
    pub fn service_links(&mut self, firing: &mut Firing, want: Want, client: &impl Client) {
        let (session, clock, needed) = (firing.session, self.clock, want != Want::Nothing);
        let (state, pending) = (&self.sessions[session], client.pending(session));
        let awaited = pending.sends > 0
            || pending.transfers > 0
            || pending.posted > 0
            || state.order.early() > 0
            || self.inline_frames(session) > 0;
        let closing = state.life != Life::Live || !state.suspension.is_running();
        // An idle peer gets no keepalives, unless we do not listen (rule H2).
        let engaged =
            awaited || needed || closing || self.is_active(session) || !self.settings.listens;
        let wanted =
            engaged || state.greeting.is_announcing() || state.activity.is_prompted(&clock);
        let watch = self.choose_watch(firing, (awaited, want), pending.transfers > 0);

        let mut busy = closing;
        for link in self.links_of(session) {
            match self.link_mut(link).on_timer(firing.elapsed, &clock) {
                DelayedAck::None => {}
                DelayedAck::Held => busy = true,
                DelayedAck::Overdue => self.owe(link, Owed::ACK),
                DelayedAck::Until(due) => firing.again_by(Some(due)),
            }
        }
        if !wanted {
            self.rest(firing);
        } else if watch == Watch::Quiet {
            self.watch_covered(firing);
        } else {
            self.watch_for_silence(session, firing.elapsed, awaited, awaited || needed);
            busy |= self.watch_links(firing, engaged && watch == Watch::Full);
        }
        firing.again_by(busy.then_some(clock.now + clock.tick));
    }

    /// Settles who is the sentry, and how closely a session is watched. `awaited` says that requests
    /// wait for the peer.
    fn choose_watch(
        &mut self,
        firing: &mut Firing,
        (awaited, want): (bool, Want),
        has_transfers: bool,
    ) -> Watch {
        let session = firing.session;
        if self.hosts.of(session).is_none() {
            return Watch::Full;
        }
        let is_troubled = self.any_link(session, |link| link.health().is_stalled());
        let is_full = self.any_link(session, |link| link.pacer().is_full());
        // A frame on its way is not worth a sentry's links, so with no sentry it is watched alone.
        let goes_alone = want == Want::Arrival && self.sentry_of(session).is_none();
        let vigil = &mut self.sessions[session].vigil;
        if is_full {
            vigil.on_bulk();
        }
        vigil.on_timer(awaited || (want != Want::Nothing && !goes_alone), &self.clock);
        if is_troubled || has_transfers {
            vigil.alert(&self.clock);
        }
        self.review_sentry(session);
        firing.again_by(self.unsettled_until(session));
        if self.is_sentry(session) {
            // It must hand the role on then, as the others have no timers of their own.
            firing.again_by(self.sessions[session].vigil.needed_until(&self.clock));
        }
        self.follow_sentry(session);
        // Only an answer of its own shows that a peer has not been silent for too long (rule E4).
        // And a host whose peers are all suspended or refuse has no sentry to rely on.
        let is_unguarded = self.clock.peer.is_some() || self.sentry_of(session).is_none();
        let has_own_tests =
            goes_alone || self.awaits_recovery(session) || (awaited && is_unguarded);
        let is_lazy = self.is_at_ease(session) && !has_own_tests;
        self.set_lazy(session, is_lazy);
        let state = &self.sessions[session];
        if !self.is_covered(session) || has_own_tests || state.life != Life::Live {
            Watch::Full
        } else if is_lazy && state.links.has_carrier() && !state.greeting.is_announcing() {
            Watch::Quiet
        } else {
            Watch::Close
        }
    }

    /// Leaves an idle peer alone, unless it has lost all its links (rule R11).
    fn rest(&mut self, firing: &mut Firing) {
        let session = firing.session;
        self.sessions[session].silence.pause();
        let met = self.sessions[session].greeting.has_met();
        let cut_off = met && !self.any_link(session, Link::is_up);
        for link in self.links_of(session) {
            self.link_mut(link).health_mut().on_idle();
        }
        firing.again_by(
            self.poll_dials(session, if cut_off { Need::Reachability } else { Need::None }),
        );
    }

    /// Watches a covered peer that has a link, and nothing amiss (rule N3).
    fn watch_covered(&mut self, firing: &mut Firing) {
        let session = firing.session;
        self.sessions[session].silence.pause();
        for link in self.links_of(session) {
            firing.again_by(self.watch_quietly(link));
            firing.again_by(self.poll_probation(link));
        }
        firing.again_by(self.poll_dials(session, Need::Redundancy));
        firing.again_by(self.sessions[session].activity.active_until(&self.clock));
        // A dial that waits for a busy peer must end once the peer is not wanted any more.
        let is_dialling = self.any_link(session, |link| link.dialer().has_reached());
        firing.again_by(is_dialling.then_some(self.clock.now + self.clock.dial));
        // More messages are likely to follow, and one firing can see to them all.
        firing.stands_by = self.sessions[session].activity.had_traffic(&self.clock)
            && !self.any_link(session, |link| link.is_up() && !link.window().is_peer_lazy());
        firing.again_by(firing.stands_by.then_some(self.clock.now + 2 * self.clock.keepalive));
    }

    /// Keeps the links of a peer that is wanted up and tested, with regular keepalives if it `probes`.
    /// Says whether they need watching again in a tick.
    fn watch_links(&mut self, firing: &mut Firing, probes: bool) -> bool {
        let (session, links) = (firing.session, self.links_of(firing.session));
        links.iter().for_each(|&link| self.watch_for_stall(link));
        let responsive = self.any_link(session, Link::is_responsive);
        let stalled = self.any_link(session, |link| link.health().is_stalled());
        for &link in &links {
            firing.again_by(self.poll_probation(link));
        }
        let keepalive_due = probes && self.poll_keepalive(firing);
        firing.again_by(Some(self.clock.now + self.clock.keepalive));
        firing.again_by(self.sessions[session].life.deadline());
        if keepalive_due || stalled {
            self.send_keepalives(session);
        }
        let need = if responsive { Need::Redundancy } else { Need::Contact };
        firing.again_by(self.poll_dials(session, need));
        let expecting = !responsive || self.any_link(session, Link::is_waiting);
        self.sessions[session].silence.set_expecting(expecting);
        (stalled && responsive)
            || self.any_link(session, |link| link.is_responsive() && link.is_waiting())
    }

    /// Says whether a peer's regular keepalives are due. A sentry sends fewer while no message moves,
    /// and visits its neighbours in turn (rule N6).
    fn poll_keepalive(&mut self, firing: &mut Firing) -> bool {
        let (session, clock) = (firing.session, self.clock);
        let is_sentry = self.is_sentry(session);
        let is_waiting_only = is_sentry && !self.is_active(session) && clock.peer.is_none();
        let interval = clock.keepalive * if is_waiting_only { IDLE_SENTRY_INTERVALS } else { 1 };
        let activity = &mut self.sessions[session].activity;
        let (due, next) = activity.poll_keepalive(interval, &clock);
        firing.again_by(Some(next));
        if due && is_sentry && activity.poll_visit(&clock) {
            self.visit_neighbour(session);
        }
        due
    }

    /// Takes the last step: it sets the timer again. `released` says that the session is
    /// [removed](Self::is_removed), and that the services hold nothing of it.
    pub fn end_timer(&mut self, Firing { session, due, stands_by, .. }: Firing, released: bool) {
        let now = self.clock.now;
        let mut due = due.map_or(u64::MAX, |due| due.max(now + 1));
        self.observe_links(session);
        let activity = &mut self.sessions[session].activity;
        activity.set_armed(due <= now + self.clock.tick);
        if stands_by {
            activity.stand_by();
        }
        // What holds a removed session back is polled in this turn, unless it is a claim.
        if self.is_removed(session) && !(released && self.free_session(session)) {
            due = now + self.clock.keepalive;
        }
        self.timers.set(session, due);
    }
}
