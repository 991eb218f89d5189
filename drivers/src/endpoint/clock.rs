//! An endpoint's time, and how its polls share out the cost of reading it.

use std::time::Duration;

use libc::{CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE};

/// How many fast polls may follow one whole turn.
const FAST_POLLS: u32 = 64;

/// Reading the time takes longer than looking for input. So when a caller spins, most polls are
/// *fast polls*: they keep the time of the last whole turn, and only take input.
#[derive(Debug)]
pub(super) struct Clock {
    origin: u64,
    fast_polls: u32,
    /// The kernel's tick when those were allowed. It is cheap to read, and moves every few milliseconds.
    tick: u64,
}

/// Returns a clock's nanoseconds. This goes through libc, as rustix finds the vDSO in a way that crashes under valgrind.
#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Clock {
    pub fn new() -> Self {
        Self { origin: read(CLOCK_MONOTONIC), fast_polls: 0, tick: 0 }
    }

    /// Nanoseconds since it was made.
    #[inline]
    pub fn nanos(&self) -> u64 {
        read(CLOCK_MONOTONIC).saturating_sub(self.origin)
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    #[inline]
    pub fn allow_fast_polls(&mut self) {
        (self.fast_polls, self.tick) = (FAST_POLLS, read(CLOCK_MONOTONIC_COARSE));
    }

    #[inline]
    pub fn end_fast_polls(&mut self) {
        self.fast_polls = 0;
    }

    /// Says whether this poll can be a fast one. It cannot if the caller has been away.
    #[inline]
    pub fn take_fast_poll(&mut self) -> bool {
        let Some(left) = self.fast_polls.checked_sub(1) else { return false };
        self.fast_polls = left;
        read(CLOCK_MONOTONIC_COARSE) == self.tick
    }
}
