//! Virtual time.

use std::time::Duration;

/// A point on the virtual clock, or a length of time, in nanoseconds.
pub(super) type Nanos = u64;

pub(super) const NEVER: Nanos = Nanos::MAX;

#[inline]
pub(super) fn nanos(duration: Duration) -> Nanos {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}
