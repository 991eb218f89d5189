//! How long the progress thread naps, and whether callers that do not poll have really stopped.
//!
//! On a host with more threads than cores, a caller that spins may wait long for its turn. A thread
//! that took over then would only make the others wait longer.

use std::time::Duration;

use super::primitives::{Usage, usage_of_other_threads};

const SHORTEST: Duration = Duration::from_millis(2);
const LONGEST: Duration = Duration::from_millis(64);

/// The thread waits no longer than this for a caller, which may also have ended.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Naps {
    len: Duration,
    /// The sum of the naps in which nobody has polled.
    waited: Duration,
    /// What the callers had used before their last poll, soon after it, and at the last look.
    before_poll: Usage,
    after_poll: Usage,
    last: Usage,
}

impl Naps {
    pub fn new() -> Self {
        let usage = Usage::default();
        Self {
            len: SHORTEST,
            waited: Duration::ZERO,
            before_poll: usage,
            after_poll: usage,
            last: usage,
        }
    }

    pub fn len(&self) -> Duration {
        self.len
    }

    /// Looks at the callers, which have `polled` since the last look or not. Says whether they have stopped.
    pub fn have_callers_stopped(&mut self, polled: bool) -> bool {
        self.weigh(polled, usage_of_other_threads())
    }

    fn weigh(&mut self, polled: bool, now: Usage) -> bool {
        let last = std::mem::replace(&mut self.last, now);
        if polled {
            (self.before_poll, self.after_poll) = (last, now);
        }
        self.waited = if polled { Duration::ZERO } else { self.waited + self.len };
        let is_crowded =
            now.blocked == self.before_poll.blocked && now.displaced > self.before_poll.displaced;
        let has_computed = now.time.saturating_sub(self.after_poll.time) >= SHORTEST / 2;
        let stopped = !polled && (has_computed || !is_crowded || self.waited >= PATIENCE);
        if stopped || !is_crowded || now.time.saturating_sub(last.time) >= self.len / 2 {
            self.len = SHORTEST;
        } else if !polled {
            self.len = LONGEST.min(2 * self.len);
        }
        stopped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After a poll, the callers use so many microseconds, block and are displaced in each nap.
    /// Returns the naps until the thread takes over, in milliseconds.
    fn naps(micros: u64, blocked: i64, displaced: i64) -> Vec<u128> {
        let (mut naps, mut usage, mut lens) = (Naps::new(), Usage::default(), Vec::new());
        loop {
            usage.time += Duration::from_micros(micros);
            (usage.blocked, usage.displaced) =
                (usage.blocked + blocked, usage.displaced + displaced);
            if naps.weigh(lens.is_empty(), usage) {
                return lens;
            }
            lens.push(naps.len().as_millis());
        }
    }

    #[test]
    fn the_thread_takes_over_from_callers_that_compute_or_block() {
        // A core with no timer tick reports no time for a thread that is running.
        for (micros, blocked, displaced) in [(2000, 0, 0), (0, 0, 0), (2000, 0, 1), (0, 1, 1)] {
            assert_eq!(naps(micros, blocked, displaced), [2]);
        }
    }

    #[test]
    fn it_waits_for_callers_that_have_no_core_until_they_have_computed() {
        assert_eq!(naps(0, 0, 1), [2, 4, 8, 16, 32, 64, 64, 64, 64, 64, 64, 64]);
        assert_eq!(naps(400, 0, 1), [2, 4, 8]);
    }
}
