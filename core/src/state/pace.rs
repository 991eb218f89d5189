//! How much payload a link may have in flight: a few milliseconds of what it drains (rule S2).

use serde::{Deserialize, Serialize};

use crate::time::Nanos;

const FIRST_BUDGET: u64 = 256 << 10;
const LEAST_BUDGET: u64 = 16 << 10;

/// The post whose time in flight is being measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Timed {
    Frame(u64),
    Read(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Sample {
    what: Timed,
    posted: Nanos,
    /// The bytes that had to drain for it to finish.
    bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Pace {
    pub in_flight: u64,
    budget: u64,
    limit: u64,
    /// Bytes posted since the last frame that asked for a prompt count.
    unasked: u64,
    sample: Option<Sample>,
}

impl Pace {
    pub fn new(limit: u32) -> Self {
        let limit = u64::from(limit);
        Self { in_flight: 0, budget: FIRST_BUDGET.min(limit), limit, unasked: 0, sample: None }
    }

    /// Starts a new epoch, with less than before in case the link was merely slow.
    pub fn restart(&mut self) {
        (self.unasked, self.sample) = (0, None);
        self.set_budget((self.budget / 2).min(FIRST_BUDGET));
    }

    fn set_budget(&mut self, budget: u64) {
        self.budget = budget.max(LEAST_BUDGET).min(self.limit);
    }

    pub fn chunk_size(&self) -> u64 {
        self.budget.div_ceil(4)
    }

    /// Compares the shares of their budgets that two links use, each over its weight.
    pub fn compare_load(&self, weight: u8, other: &Self, other_weight: u8) -> core::cmp::Ordering {
        let scaled = |a: &Self, b: &Self, weight| {
            u128::from(a.in_flight) * u128::from(b.budget) * u128::from(weight)
        };
        scaled(self, other, other_weight).cmp(&scaled(other, self, weight))
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.in_flight >= self.budget
    }

    /// Notes a post, and says whether its count is needed promptly to keep the link busy.
    #[inline]
    pub fn post(&mut self, len: u64, what: Timed, now: Nanos) -> bool {
        self.in_flight += len;
        self.unasked += len;
        let urgent = self.unasked >= self.budget / 4;
        if urgent {
            self.unasked = 0;
            self.sample.get_or_insert(Sample { what, posted: now, bytes: self.in_flight });
        }
        urgent
    }

    #[inline]
    pub fn timed(&self) -> Option<Timed> {
        self.sample.map(|sample| sample.what)
    }

    /// The timed post has finished. The aim is that a full budget drains in from `target` to twice that.
    ///
    /// A budget also grows while it is not used up. Chunks are shared out by budget, so
    /// one that grew only when full would stay small beside a large one for good.
    pub fn adjust(&mut self, now: Nanos, target: Nanos) {
        let Some(Sample { posted, bytes, .. }) = self.sample.take() else { return };
        let took = (now - posted).max(1);
        let drains = bytes.saturating_mul(target + target / 2) / took;
        match took / target {
            0 | 1 => self.set_budget(drains.clamp(self.budget, self.budget * 2)),
            // With little in flight, the time went elsewhere.
            _ if bytes < self.budget / 2 => {}
            2 | 3 => self.set_budget(self.budget / 4 * 3),
            _ => self.set_budget(self.budget / 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s2_the_budget_settles_at_a_few_milliseconds_of_the_rate() {
        const TARGET: Nanos = 2_000_000;
        for bytes_per_ms in [10_000, 125_000, 1_250_000] {
            let mut pace = Pace::new(64 << 20);
            for _ in 0..20 {
                while !pace.is_full() {
                    pace.post(pace.chunk_size(), Timed::Frame(0), 0);
                }
                // The last post is the one that is timed.
                pace.sample = None;
                pace.post(pace.chunk_size(), Timed::Frame(0), 0);
                let drained = core::mem::take(&mut pace.in_flight) * 1_000_000 / bytes_per_ms;
                pace.adjust(drained, TARGET);
            }
            assert!((2..4).contains(&(pace.budget / bytes_per_ms)), "{bytes_per_ms}: {pace:?}");
        }
    }

    #[test]
    fn s2_a_budget_that_is_never_used_up_grows_to_what_its_link_drains() {
        let mut pace = Pace::new(64 << 20);
        (0..9).for_each(|_| pace.restart());
        for _ in 0..20 {
            pace.post(pace.chunk_size(), Timed::Frame(0), 0);
            // A byte a nanosecond, after 50 µs.
            let took = 50_000 + core::mem::take(&mut pace.in_flight);
            pace.adjust(took, 2_000_000);
        }
        assert!((2_000_000..4_000_000).contains(&pace.budget), "{pace:?}");
    }
}
