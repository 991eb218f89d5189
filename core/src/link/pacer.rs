//! How much payload a link may have in flight: a few milliseconds of what it drains (rule S2).

use core::cmp::Ordering;

use super::goodput::Measured;
use crate::snapshot::stored;
use crate::time::Nanos;

const FIRST_BUDGET: u64 = 256 << 10;
const LEAST_BUDGET: u64 = 16 << 10;

/// While the processes wait for a processor, no sample shows a link's rate. Its budget may then grow
/// to this, so that the link has work until they run again.
const BLIND_BUDGET: u64 = 2 << 20;

/// A link that has been found slow can be left with this, which is just enough for a sample.
/// Such a *trial* can show that it is still slow, but not that it is sound: a traffic shaper lets
/// so little pass at once.
const LEAST_TRIAL: u64 = 4 << 10;

/// The kinds of post that carry payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    Envelope,
    Chunk,
    Read,
}

/// The post whose time in flight is being measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timed {
    Frame(u64),
    Read(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Sample {
    what: Timed,
    posted: Nanos,
    /// The bytes that had to drain for the post to finish.
    bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pacer {
    in_flight: u64,
    /// The posts in flight, by [`Load`].
    posts: [u32; 3],
    budget: u64,
    limit: u64,
    /// The bytes posted since the last frame that asked for a prompt acknowledgement.
    since_urgent: u64,
    sample: Option<Sample>,
    /// The link has been found slow. Its first small chunk may still pass quickly, so the last of
    /// the posts that leave together is timed.
    suspect: bool,
}

impl Pacer {
    pub fn new(limit: u32) -> Self {
        let limit = u64::from(limit);
        Self { budget: FIRST_BUDGET.min(limit), limit, ..Self::default() }
    }

    /// Starts a new epoch, with a smaller budget in case the link was merely slow.
    pub fn restart(&mut self) {
        (self.since_urgent, self.sample) = (0, None);
        self.set_budget((self.budget / 2).min(FIRST_BUDGET));
    }

    fn set_budget(&mut self, budget: u64) {
        self.budget =
            budget.max(if self.suspect { LEAST_TRIAL } else { LEAST_BUDGET }).min(self.limit);
    }

    pub fn chunk_size(&self) -> u64 {
        self.budget.div_ceil(4).max(if self.suspect { LEAST_TRIAL.min(self.budget) } else { 0 })
    }

    pub fn bytes_in_flight(&self) -> u64 {
        self.in_flight
    }

    #[inline]
    pub fn posts(&self, load: Load) -> u32 {
        self.posts[load as usize]
    }

    /// Returns how many chunks are in flight, whether they are sent or read.
    pub fn depth(&self) -> u32 {
        self.posts(Load::Chunk) + self.posts(Load::Read)
    }

    /// Compares the shares of their budgets that two links use, each over its weight.
    pub fn compare_load(&self, weight: u8, other: &Self, other_weight: u8) -> Ordering {
        let scaled = |a: &Self, b: &Self, weight| {
            u128::from(a.in_flight) * u128::from(b.budget) * u128::from(weight)
        };
        scaled(self, other, other_weight).cmp(&scaled(other, self, weight))
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.in_flight >= self.budget
    }

    /// Whether a post of `len` bytes needs a prompt acknowledgement to keep the link busy.
    #[inline]
    pub fn is_urgent(&self, len: u64) -> bool {
        self.since_urgent + len >= self.budget / 4
    }

    /// Notes a post, and says whether it [is urgent](Self::is_urgent).
    #[inline]
    pub fn post(&mut self, load: Load, len: u64, what: Timed, now: Nanos) -> bool {
        let urgent = self.is_urgent(len);
        self.book(load, len);
        if urgent {
            self.on_urgent(what, now);
        }
        urgent
    }

    /// Notes a post. If that was urgent, [`Self::on_urgent`] must follow.
    #[inline]
    pub fn book(&mut self, load: Load, len: u64) {
        self.in_flight += len;
        self.posts[load as usize] += 1;
        self.since_urgent += len;
    }

    /// Stops counting the posts that have been acknowledged along with others.
    pub fn discount_released(&mut self) {
        self.since_urgent = self.since_urgent.min(self.in_flight);
    }

    /// Times the post that was booked last, unless another is being timed.
    #[inline]
    pub fn on_urgent(&mut self, what: Timed, now: Nanos) {
        self.since_urgent = 0;
        if self.sample.is_none_or(|sample| self.suspect && sample.posted == now) {
            self.sample = Some(Sample { what, posted: now, bytes: self.in_flight });
        }
    }

    /// Notes that some posts are no longer in flight.
    #[inline]
    pub fn release(&mut self, load: Load, posts: u32, bytes: u64) {
        self.posts[load as usize] -= posts;
        self.in_flight -= bytes;
    }

    #[inline]
    pub fn timed(&self) -> Option<Timed> {
        self.sample.map(|sample| sample.what)
    }

    pub fn is_underused(&self) -> bool {
        self.in_flight < self.budget / 2
    }

    /// Whether the link has been found slow, and has yet to deliver a whole burst in good time.
    pub fn is_suspect(&self) -> bool {
        self.suspect
    }

    /// Whether more is in flight than even the slowest link is given.
    pub fn has_backlog(&self) -> bool {
        self.in_flight > 2 * LEAST_BUDGET
    }

    /// Returns what the timed post would measure if it finished now.
    pub fn measure(&self, now: Nanos) -> Option<Measured> {
        let Sample { posted, bytes, .. } = self.sample?;
        Some(Measured { bytes, took: (now - posted).max(1), ended_at: now })
    }

    /// Returns the budget that suits a measured rate.
    fn drains(Measured { bytes, took, .. }: Measured, target: Nanos) -> u64 {
        bytes.saturating_mul(target + target / 2) / took
    }

    /// Cuts the budget at once to what a slow link has been measured to drain (rule H10).
    pub fn cut(&mut self, measured: Measured, target: Nanos) {
        self.suspect = true;
        self.set_budget(Self::drains(measured, target).min(self.budget));
    }

    /// Adjusts the budget when the timed post has finished. A full budget should take from
    /// `target` to twice that to drain. It shrinks only for the time that is `blamed` on the link.
    ///
    /// A budget also grows while it is not used up. Chunks are shared out by budget, so
    /// one that grew only when full would stay small beside a large one for good.
    pub fn adjust(&mut self, measured: Measured, blamed: Nanos, target: Nanos) {
        let was_trial = self.budget < LEAST_BUDGET.min(self.limit);
        (self.sample, self.suspect) = (None, false);
        let at_best = Self::drains(Measured { took: blamed, ..measured }, target);
        let drains = Self::drains(measured, target).max(at_best.min(BLIND_BUDGET));
        self.set_budget(match blamed / target {
            0 | 1 => drains.clamp(self.budget, self.budget * 2),
            // With so little in flight, the link's rate cannot have caused the delay.
            _ if measured.bytes < self.budget / 2 => self.budget,
            2 | 3 => self.budget / 4 * 3,
            _ => self.budget / 2,
        });
        self.suspect = was_trial;
    }
}

stored!(enum Timed as Timed { Frame(number), Read(read) });
stored!(struct Sample as Sample { what, posted, bytes });
stored!(struct Pacer as Pacer { in_flight, posts, budget, limit, since_urgent, sample, suspect });

#[cfg(test)]
mod tests {
    use super::*;

    fn finish(pacer: &mut Pacer, now: Nanos, target: Nanos) {
        let measured = pacer.measure(now).unwrap();
        pacer.adjust(measured, measured.took, target);
    }

    #[test]
    fn s2_the_budget_settles_at_a_few_milliseconds_of_the_rate() {
        const TARGET: Nanos = 2_000_000;
        for bytes_per_ms in [10_000, 125_000, 1_250_000] {
            let mut pacer = Pacer::new(64 << 20);
            for _ in 0..20 {
                while !pacer.is_full() {
                    pacer.post(Load::Chunk, pacer.chunk_size(), Timed::Frame(0), 0);
                }
                // The last post is the one that is timed.
                pacer.sample = None;
                pacer.post(Load::Chunk, pacer.chunk_size(), Timed::Frame(0), 0);
                let drained = core::mem::take(&mut pacer.in_flight) * 1_000_000 / bytes_per_ms;
                finish(&mut pacer, drained, TARGET);
            }
            assert!((2..4).contains(&(pacer.budget / bytes_per_ms)), "{bytes_per_ms}: {pacer:?}");
        }
    }

    #[test]
    fn h10_a_quick_trial_leaves_a_link_suspect_until_it_has_delivered_a_whole_burst() {
        let mut pacer = Pacer::new(64 << 20);
        pacer.cut(Measured { bytes: 16 << 10, took: 130_000_000, ended_at: 0 }, 2_000_000);
        let bursts = [(); 2].map(|()| {
            while !pacer.is_full() {
                pacer.post(Load::Chunk, pacer.chunk_size(), Timed::Frame(0), 0);
            }
            let timed = pacer.measure(0).unwrap().bytes;
            pacer.in_flight = 0;
            finish(&mut pacer, 100_000, 2_000_000);
            (timed, pacer.is_suspect())
        });
        assert_eq!(bursts, [(4 << 10, true), (16 << 10, false)]);
    }

    #[test]
    fn h10_a_link_that_was_cut_has_a_whole_burst_timed() {
        let mut pacer = Pacer::new(64 << 20);
        pacer.cut(Measured { bytes: 4 << 20, took: 512_000_000, ended_at: 0 }, 2_000_000);
        let burst = 4 * pacer.chunk_size();
        while !pacer.is_full() {
            pacer.post(Load::Chunk, pacer.chunk_size(), Timed::Frame(0), 7);
        }
        assert_eq!(pacer.measure(9).map(|measured| measured.bytes), Some(burst));
    }

    #[test]
    fn s2_a_budget_that_is_never_used_up_grows_to_what_its_link_drains() {
        let mut pacer = Pacer::new(64 << 20);
        (0..9).for_each(|_| pacer.restart());
        for _ in 0..20 {
            pacer.post(Load::Chunk, pacer.chunk_size(), Timed::Frame(0), 0);
            // A byte a nanosecond, after 50 µs.
            let took = 50_000 + core::mem::take(&mut pacer.in_flight);
            finish(&mut pacer, took, 2_000_000);
        }
        assert!((2_000_000..4_000_000).contains(&pacer.budget), "{pacer:?}");
    }
}
