//! The virtual clock and its timers.

use std::time::Duration;

use super::time::Nanos;

/// The kinds of timer. Each timer also has the index of the process, end or fault that it is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Timer {
    /// A process runs its event loop.
    Turn,
    /// A process's next local completion is due.
    Completion,
    /// An end can put its next packet on the wire.
    Transmit,
    /// A packet on an end's wire reaches the remote end.
    Deliver,
    /// An end's transport gives up retransmitting.
    RetriesExhausted,
    /// An end's transport has had no answer to its own keepalives.
    KeepaliveFailed,
    /// An end's fence is over.
    FenceEnd,
    FaultStart,
    FaultEnd,
}

/// Timers that are due at the same time fire in the order in which they were set.
#[derive(Debug, Default)]
pub(super) struct Clock {
    now: Nanos,
    /// The earliest timer is last. Nearly all go in close to that end, so this is quicker than a heap.
    timers: Vec<(Nanos, Timer, u32)>,
    timers_set: u64,
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.now)
    }

    #[inline]
    pub fn advance_to(&mut self, now: Nanos) {
        self.now = now;
    }

    /// Returns how many timers have been set in this run.
    pub fn timers_set(&self) -> u64 {
        self.timers_set
    }

    #[inline]
    pub fn schedule(&mut self, at: Nanos, timer: Timer, index: usize) {
        self.timers_set += 1;
        let mut slot = self.timers.len();
        self.timers.push((at, timer, 0));
        while slot > 0 && self.timers[slot - 1].0 <= at {
            self.timers[slot] = self.timers[slot - 1];
            slot -= 1;
        }
        self.timers[slot] = (at, timer, index as u32);
    }

    /// Removes the earliest timer, if it is due by `until`. The clock does not move.
    #[inline]
    pub fn pop_due(&mut self, until: Nanos) -> Option<(Nanos, Timer, usize)> {
        let (at, timer, index) = self.timers.pop_if(|timer| timer.0 <= until)?;
        Some((at, timer, index as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_by_time_and_then_in_the_order_of_their_setting() {
        let mut clock = Clock::default();
        for (index, at) in [20, 10, 20, 10, 30].into_iter().enumerate() {
            clock.schedule(at, Timer::Turn, index);
        }
        let fired: Vec<_> = std::iter::from_fn(|| clock.pop_due(20)).map(|timer| timer.2).collect();
        assert_eq!(fired, [1, 3, 0, 2]);
    }
}
