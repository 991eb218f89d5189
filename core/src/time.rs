//! Time, as the embedder reports it.

use core::ops::Add;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// A moment on the embedder's monotonic clock, within 36 years of its origin.
///
/// ```
/// # use rerail_core::*;
/// # let mut engine = Engine::<Fixed<1, 1, 8, 8>>::new(Identity::default(), Settings::default())?;
/// let origin = std::time::Instant::now();
/// let now = Instant::ZERO + origin.elapsed();
/// engine.set_time(now);
/// let sleep = engine.deadline().map(|due| due.saturating_duration_since(now));
/// assert_eq!(sleep, None);
/// # Ok::<(), SettingError>(())
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Instant(u64);

impl Instant {
    /// The origin, where a new engine's clock stands.
    pub const ZERO: Self = Self(0);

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

    /// How long after `earlier` it is, or zero if it is not.
    #[inline]
    pub const fn saturating_duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The sum saturates.
impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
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
