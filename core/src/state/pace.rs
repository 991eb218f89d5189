//! How much payload a link may have in flight: a few milliseconds of what it drains (rule S2).

use crate::time::Nanos;

const FIRST_BUDGET: u64 = 256 << 10;
const LEAST_BUDGET: u64 = 16 << 10;

/// The post whose time in flight is being measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timed {
    Frame(u64),
    Read(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pace {
    pub in_flight: u64,
    budget: u64,
    limit: u64,
    /// Bytes posted since the last frame that asked for a prompt count.
    unasked: u64,
    sample: Option<(Timed, Nanos)>,
    /// Whether the budget has held work back since it last changed.
    held_back: bool,
}

impl Pace {
    pub fn new(limit: u32) -> Self {
        let limit = u64::from(limit);
        Self {
            in_flight: 0,
            budget: FIRST_BUDGET.min(limit),
            limit,
            unasked: 0,
            sample: None,
            held_back: false,
        }
    }

    /// Starts a new epoch, with less than before in case the link was merely slow.
    pub fn restart(&mut self) {
        (self.unasked, self.sample) = (0, None);
        self.set_budget((self.budget / 2).min(FIRST_BUDGET));
    }

    fn set_budget(&mut self, budget: u64) {
        self.budget = budget.max(LEAST_BUDGET).min(self.limit);
        self.held_back = false;
    }

    /// Whether more may be posted.
    #[inline]
    pub fn admits(&mut self) -> bool {
        self.held_back |= self.is_full();
        !self.is_full()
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
            if self.sample.is_none() && self.in_flight >= self.budget / 2 {
                self.sample = Some((what, now));
            }
        }
        urgent
    }

    #[inline]
    pub fn timed(&self) -> Option<Timed> {
        self.sample.map(|(what, _)| what)
    }

    /// The timed post has finished. The aim is that posts take from `target` to twice that.
    pub fn adjust(&mut self, now: Nanos, target: Nanos) {
        let Some((_, posted)) = self.sample.take() else { return };
        match (now - posted) / target {
            0 if self.held_back => self.set_budget(self.budget * 2),
            0 | 1 => {}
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
                while pace.admits() {
                    pace.post(pace.chunk_size(), Timed::Frame(0), 0);
                }
                let drained = core::mem::take(&mut pace.in_flight) * 1_000_000 / bytes_per_ms;
                pace.adjust(drained, TARGET);
            }
            assert!((2..4).contains(&(pace.budget / bytes_per_ms)), "{bytes_per_ms}: {pace:?}");
        }
    }
}
