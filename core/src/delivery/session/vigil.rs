//! What calls for closer attention to a peer than its host's sentry gives (rules N1 to N4).

use crate::clock::Clock;
use crate::snapshot::stored;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Vigil {
    /// Until when the peer counts as one that this end has requests for.
    needed_until: Nanos,
    alert_until: Nanos,
    /// A chunk has moved since the timer last fired, and until when that calls for more links.
    bulk: bool,
    bulk_until: Nanos,
    /// The peer has said that it keeps all our links up.
    is_watched: bool,
}

impl Vigil {
    /// `needed` says that requests or the services wait for the peer.
    pub fn on_timer(&mut self, needed: bool, clock: &Clock) {
        let idle_at = clock.now + clock.idle;
        self.needed_until = if needed { Nanos::MAX } else { self.needed_until.min(idle_at) };
        if core::mem::take(&mut self.bulk) {
            self.bulk_until = idle_at;
        }
    }

    /// Whether something waited for the peer when its timer last fired.
    pub fn is_awaited(&self) -> bool {
        self.needed_until == Nanos::MAX
    }

    /// Whether something has waited for the peer within the idle timeout.
    pub fn is_needed(&self, clock: &Clock) -> bool {
        clock.now < self.needed_until
    }

    /// Returns when the peer will no longer be needed, if that is known.
    pub fn needed_until(&self, clock: &Clock) -> Option<Nanos> {
        (self.is_needed(clock) && !self.is_awaited()).then_some(self.needed_until)
    }

    /// Has the peer watched closely for one keepalive interval from now.
    pub fn alert(&mut self, clock: &Clock) {
        self.alert_until = clock.now + clock.keepalive;
    }

    pub fn is_alert(&self, clock: &Clock) -> bool {
        clock.now < self.alert_until
    }

    #[inline]
    pub fn on_bulk(&mut self) {
        self.bulk = true;
    }

    pub fn moves_bulk(&self, clock: &Clock) -> bool {
        clock.now < self.bulk_until
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// Says whether that is news.
    pub fn set_watched(&mut self, is_watched: bool) -> bool {
        core::mem::replace(&mut self.is_watched, is_watched) != is_watched
    }
}

stored!(struct Vigil as Vigil { needed_until, alert_until, bulk, bulk_until, is_watched });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn n1_a_peer_is_needed_while_it_is_awaited_and_for_the_idle_timeout_after() {
        let mut vigil = Vigil::default();
        let needed =
            [(1, false), (2, true), (9000, true), (9001, false), (9500, false), (11_001, false)]
                .map(|(millis, needed)| {
                    vigil.on_timer(needed, &Clock::at(millis));
                    vigil.is_needed(&Clock::at(millis))
                });
        assert_eq!(needed, [false, true, true, true, true, false]);
    }
}
