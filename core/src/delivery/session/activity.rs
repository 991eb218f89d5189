//! Whether a peer is in use, and so needs its timer, dials and keepalives (rule H2).

use crate::clock::Clock;
use crate::snapshot::stored;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Activity {
    /// The session's timer fires within a tick.
    armed: bool,
    /// It fires within two keepalive intervals, and no receive or arrival needs it sooner (rule N3).
    /// This also holds while it is armed.
    stands_by: bool,
    /// An envelope or a chunk has moved since the timer last fired.
    traffic: bool,
    fired_at: Nanos,
    active_until: Nanos,
    /// Until when we dial because the peer has work.
    prompted_until: Nanos,
    keepalive_at: Nanos,
    /// When a sentry next visits one of its neighbours.
    visit_at: Nanos,
}

impl Activity {
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.armed
    }

    pub fn set_armed(&mut self, armed: bool) {
        (self.armed, self.stands_by) = (armed, armed);
    }

    #[inline]
    pub fn stands_by(&self) -> bool {
        self.stands_by
    }

    pub fn stand_by(&mut self) {
        self.stands_by = true;
    }

    #[inline]
    pub fn on_traffic(&mut self) {
        self.traffic = true;
    }

    /// Returns the time since the timer last fired. A long gap means that we were not running,
    /// which must not count against the peer (rule H7).
    pub fn on_timer(&mut self, clock: &Clock) -> Nanos {
        if core::mem::take(&mut self.traffic) {
            self.active_until = clock.now + clock.idle;
        }
        (clock.now - core::mem::replace(&mut self.fired_at, clock.now)).min(2 * clock.keepalive)
    }

    /// Returns when the timer last fired, and so when we are last known to have been running.
    pub fn fired_at(&self) -> Nanos {
        self.fired_at
    }

    /// Whether messages have moved within the idle timeout.
    pub fn is_active(&self, clock: &Clock) -> bool {
        clock.now < self.active_until
    }

    /// Whether messages have moved within a keepalive interval.
    pub fn had_traffic(&self, clock: &Clock) -> bool {
        self.is_active(clock) && self.active_until + clock.keepalive > clock.now + clock.idle
    }

    /// Returns when the peer will stop being active, if it is.
    pub fn active_until(&self, clock: &Clock) -> Option<Nanos> {
        self.is_active(clock).then_some(self.active_until)
    }

    /// Notes that the peer has work, so that we dial for it for a while.
    pub fn prompt(&mut self, clock: &Clock) {
        self.prompted_until = clock.now + 2 * clock.dial.max(clock.keepalive);
    }

    pub fn is_prompted(&self, clock: &Clock) -> bool {
        clock.now < self.prompted_until
    }

    pub fn hasten_keepalive(&mut self, due: Nanos) {
        self.keepalive_at = self.keepalive_at.min(due);
    }

    /// Says whether keepalives are due now, and when the next are.
    pub fn poll_keepalive(&mut self, interval: Nanos, clock: &Clock) -> (bool, Nanos) {
        let due = clock.now >= self.keepalive_at;
        self.keepalive_at =
            (clock.now + interval).min(if due { Nanos::MAX } else { self.keepalive_at });
        (due, self.keepalive_at)
    }

    /// Says whether a visit is due, which it is once in an idle timeout (rule N6).
    pub fn poll_visit(&mut self, clock: &Clock) -> bool {
        let due = clock.now >= self.visit_at;
        if due {
            self.visit_at = clock.now + clock.idle;
        }
        due
    }
}

stored!(struct Activity as Activity {
    armed, stands_by, traffic, fired_at, active_until, prompted_until, keepalive_at, visit_at
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn h2_a_peer_is_active_for_the_idle_timeout_after_its_traffic() {
        let mut activity = Activity::default();
        activity.on_traffic();
        let active = [1, 2000, 2001].map(Clock::at).map(|clock| {
            activity.on_timer(&clock);
            activity.is_active(&clock)
        });
        assert_eq!(active, [true, true, false]);
    }

    #[test]
    fn h7_an_hour_asleep_counts_as_two_keepalive_intervals() {
        let clock = Clock::at(3_600_000);
        assert_eq!(Activity::default().on_timer(&clock), 2 * clock.keepalive);
    }
}
