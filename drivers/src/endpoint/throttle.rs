//! How often a spinning endpoint calls `epoll_wait`, which is a system call.

use std::time::Duration;

/// Every poll calls it until the descriptors have been quiet for this long.
const BUSY: Duration = Duration::from_millis(1);

/// The pause between calls then grows from the first of these to the second, but stays a small
/// part of the time for which they have been quiet.
const SHORT_PAUSE: Duration = Duration::from_micros(20);
const LONG_PAUSE: Duration = Duration::from_micros(100);

/// Where system calls are slow, as in a sandbox or an emulator, a pause is at least so many times
/// one of them. It stays within the engine's usual tick.
const PAUSE_IN_CALLS: u32 = 128;
const LONGEST_PAUSE: Duration = Duration::from_micros(500);

#[derive(Debug)]
pub(super) struct EpollThrottle {
    busy_until: Duration,
    due: Duration,
    /// The shortest pause. It follows the quickest call so far.
    least_pause: Duration,
}

impl EpollThrottle {
    pub fn new() -> Self {
        Self { busy_until: Duration::ZERO, due: Duration::ZERO, least_pause: LONGEST_PAUSE }
    }

    #[inline]
    pub fn are_quiet(&self, now: Duration) -> bool {
        now >= self.busy_until
    }

    #[inline]
    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.due
    }

    /// Polls that are closer together than this come from a caller that spins.
    #[inline]
    pub fn least_pause(&self) -> Duration {
        self.least_pause
    }

    /// Notes a call that has just ended, and took at most `took`.
    pub fn note(&mut self, now: Duration, took: Duration, found: bool) {
        if found {
            self.busy_until = now + BUSY;
            return;
        }
        self.least_pause = took.saturating_mul(PAUSE_IN_CALLS).clamp(SHORT_PAUSE, self.least_pause);
        let quiet = now.saturating_sub(self.busy_until);
        self.due = now + (quiet / 128).min(LONG_PAUSE).max(self.least_pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_follows_the_quiet_time_and_the_quickest_call() {
        let pause = |quiet_ms: u64, took_ns: &[u64]| {
            let (mut throttle, now) = (EpollThrottle::new(), Duration::from_millis(quiet_ms));
            took_ns.iter().for_each(|&took| throttle.note(now, Duration::from_nanos(took), false));
            (throttle.due - now).as_micros()
        };
        assert_eq!([pause(0, &[100]), pause(8, &[100]), pause(900, &[100])], [20, 62, 100]);
        assert_eq!([pause(0, &[2000]), pause(900, &[9000])], [256, 500]);
        assert_eq!(pause(0, &[9000, 100, 9000]), 20);
    }
}
