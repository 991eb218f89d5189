//! Time, as the embedder reports it.

use core::time::Duration;

/// A moment on the embedder's monotonic clock, within 36 years of its origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// The moment `nanos` nanoseconds after the origin.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the origin.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

/// Inside the engine, moments and durations are both nanoseconds.
pub(crate) type Nanos = u64;

/// No moment or duration is above this (36 years), so sums of a few cannot overflow.
pub(crate) const FOREVER: Nanos = 1 << 60;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().min(FOREVER.into()) as Nanos
}

/// `base` doubled `times` times, up to `cap`.
pub(crate) fn backoff(base: Nanos, times: u8, cap: Nanos) -> Nanos {
    base.saturating_mul(1 << times.min(32)).min(cap)
}
