//! Watching a covered peer with no frames of our own, and letting its acknowledgements wait for
//! traffic to ride on (rules L6 and N3).

use super::Delivery;
use super::paths::Standing;
use super::session::Life;
use crate::event::Transit;
use crate::link::{Link, Owed};
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::time::Nanos;

/// A transport that stays in doubt is asked again after so many stall timeouts.
const STALLS_TO_LAST_CHECK: u64 = 10;

impl<S: Storage> Delivery<S> {
    /// Asks for prompt acknowledgements from every peer, for one keepalive interval or more. Says
    /// whether they had not just been asked.
    pub fn hurry(&mut self) -> bool {
        let until = self.clock.now + 2 * self.clock.keepalive;
        let is_new = self.hurry_until + self.clock.keepalive <= until;
        if is_new {
            self.hurry_until = until;
            self.for_each_session(|delivery, session| {
                if delivery.any_link(session, |link| link.is_lazy() && link.is_waiting()) {
                    delivery.fire_timer_now(session);
                }
            });
        }
        is_new
    }

    /// Sends the acknowledgements that we hold back for any peer.
    pub fn flush_all_acks(&mut self) {
        self.for_each_session(Self::flush_acks);
    }

    /// Whether a session has nothing under way that calls for prompt acknowledgements.
    pub(super) fn is_at_ease(&self, session: SessionIndex) -> bool {
        let state = &self.sessions[session];
        self.is_covered(session)
            && state.life == Life::Live
            && state.suspension.is_running()
            && self.clock.now >= self.hurry_until
            && !state.vigil.is_alert(&self.clock)
            && !state.vigil.moves_bulk(&self.clock)
    }

    /// Tells the peer how soon to acknowledge, on each link where that has changed.
    pub(super) fn set_lazy(&mut self, session: SessionIndex, lazy: bool) {
        for link in self.links_of(session) {
            if self.link(link).is_up() && self.link_mut(link).set_lazy(lazy) {
                self.owe(link, Owed::STATUS);
            }
        }
    }

    /// Whether a covered session's own links must be tested, as a Status that was lost could leave
    /// their recovery waiting for ever.
    pub(super) fn awaits_recovery(&self, session: SessionIndex) -> bool {
        self.any_link(session, Link::awaits_recovery)
    }

    /// Finds out whether a link's frames have reached the far host, and returns when to look again.
    /// The transport is asked first, and the sentry if that cannot tell.
    pub(super) fn watch_quietly(&mut self, index: LinkIndex) -> Option<Nanos> {
        let (clock, session) = (self.clock, self.session_of(index));
        let lull = self.link_mut(index).watch_lull(&clock)?;
        // The peer owes an acknowledgement by half of this.
        let overdue_at = lull.began + clock.idle;
        let Some(since) = lull.in_doubt_since.filter(|_| clock.now < overdue_at) else {
            if clock.now >= overdue_at {
                self.alert(session);
            }
            return Some(overdue_at);
        };
        let link = self.link(index);
        let [doubt_at, last_at] =
            [link.health().least_wait(&clock), STALLS_TO_LAST_CHECK * clock.stall]
                .map(|wait| since + wait);
        let give_up_at = (since + clock.keepalive).max(doubt_at);
        let is_lost = match link.inquiry().transit() {
            Some(Transit::Stuck) => true,
            Some(Transit::Due) if link.inquiry().was_asked_since(doubt_at) => true,
            _ => clock.now >= doubt_at && self.standing(index) == Standing::Down,
        };
        if is_lost || clock.now >= give_up_at {
            self.alert(session);
            return Some(clock.now);
        }
        let checks = [since, doubt_at, last_at];
        let was_asked = link.inquiry().was_asked_since(since);
        if checks.iter().any(|&at| at <= clock.now && !link.inquiry().was_asked_since(at)) {
            self.check(index);
        }
        let in_doubt = was_asked && clock.now >= doubt_at;
        let retry = in_doubt.then(|| self.have_path_tested(index, since)).flatten();
        checks.into_iter().chain(retry).chain([give_up_at]).filter(|&at| at > clock.now).min()
    }
}
