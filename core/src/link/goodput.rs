//! How fast a link delivers payload, beside the peer's other links (rule H10).

use crate::clock::Clock;
use crate::snapshot::stored;
use crate::time::{Nanos, backoff};

/// A link is slow beside one that delivers this many times as fast.
const FACTOR: u128 = 20;

/// Fewer bytes than this measure a round trip, and not a rate.
const LEAST_BYTES: u64 = 4 << 10;

/// A link is set aside at this many strikes in a row.
const STRIKES: u8 = 3;

/// It then stays out for this many times as long as its last sample took.
const PAUSE_FACTOR: u64 = 100;

/// A link is stuck once the peer has answered this often on others during one stall of it.
const STUCK_REPORTS: u8 = 20;

/// How long some bytes took to be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Measured {
    pub bytes: u64,
    pub took: Nanos,
    pub ended_at: Nanos,
}

/// Another carrier, as a link is compared with it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rival {
    pub sample: Measured,
    /// How much shorter its round trip is.
    pub head_start: Nanos,
    /// It has less than half of its budget in flight.
    pub lacks_work: bool,
}

impl Rival {
    /// Whether it delivers many times as fast as a sample that took longer than `least`.
    pub fn outpaces(&self, sample: &Measured, least: Nanos) -> bool {
        let times =
            |one: &Measured, other: &Measured| u128::from(one.bytes) * u128::from(other.took);
        self.was_quicker(sample)
            && sample.took > least
            && times(&self.sample, sample) / FACTOR >= times(sample, &self.sample)
    }

    /// Whether it is short of work, and has a head start of over a tick, in which it could
    /// have delivered the sample's bytes as well.
    fn waits_for(&self, sample: &Measured, clock: &Clock) -> bool {
        let needs = sample.bytes.saturating_mul(self.sample.took) / self.sample.bytes.max(1);
        self.was_quicker(sample) && self.lacks_work && self.head_start > needs.max(clock.tick)
    }

    /// A peer that seldom polls delays all links alike. So a lower rate says nothing unless its
    /// sample also took longer, as it may only have had fewer bytes.
    fn was_quicker(&self, sample: &Measured) -> bool {
        sample.bytes >= LEAST_BYTES && sample.took > self.sample.took + self.sample.took / 2
    }
}

/// What a sample has shown of its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Sound,
    Slow,
    /// The link has been slow so often that it is to carry no data for this long.
    SetAside(Nanos),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Goodput {
    last: Option<Measured>,
    /// When the sample before the last ended.
    previous_at: Nanos,
    strikes: u8,
    /// The peer's answers on other links since this one stalled.
    reports: u8,
}

impl Goodput {
    pub fn last(&self) -> Option<Measured> {
        self.last
    }

    pub fn is_struck_out(&self) -> bool {
        self.strikes >= STRIKES
    }

    pub fn on_sample(&mut self, sample: Measured) {
        self.previous_at = self.last.replace(sample).map_or(0, |previous| previous.ended_at);
    }

    /// Compares what the link must answer for of its last sample with the last of each of the other carriers.
    /// A trial is too small to clear the strikes.
    pub fn judge(
        &mut self,
        sample: &Measured,
        is_trial: bool,
        rivals: &[Rival],
        clock: &Clock,
    ) -> Finding {
        // A strike cuts the budget, which makes the samples after it short.
        let least = if self.strikes == 0 { 2 * clock.tick } else { clock.tick / 2 };
        let is_better =
            |rival: &&Rival| rival.outpaces(sample, least) || rival.waits_for(sample, clock);
        let Some(latest) = rivals.iter().filter(is_better).map(|rival| rival.sample.ended_at).max()
        else {
            if !is_trial {
                self.strikes = 0;
            }
            return Finding::Sound;
        };
        // An older sample may date from before the peer became busy, so it is no evidence.
        if latest <= self.previous_at {
            return Finding::Slow;
        }
        self.strikes = self.strikes.saturating_add(1);
        self.strikes.checked_sub(STRIKES).map_or(Finding::Slow, |repeats| {
            let pause = sample.took.saturating_mul(PAUSE_FACTOR);
            Finding::SetAside(backoff(pause, repeats, clock.longest_probation()))
        })
    }

    pub fn on_stalled(&mut self) {
        self.reports = 0;
    }

    /// Counts an answer on another link while this one is stalled, and says whether it is stuck.
    pub fn on_report(&mut self) -> bool {
        self.reports = self.reports.saturating_add(1);
        self.reports >= STUCK_REPORTS
    }

    /// Notes that the link was too slow to wait for, so that one more strike sets it aside.
    pub fn on_given_up(&mut self) {
        self.strikes = self.strikes.max(STRIKES - 1);
    }
}

stored!(struct Measured as Measured { bytes, took, ended_at });
stored!(struct Goodput as Goodput { last, previous_at, strikes, reports });

#[cfg(test)]
mod tests {
    use super::Finding::*;
    use super::*;

    const MS: Nanos = 1_000_000;

    fn sample(kibibytes: u64, took: Nanos, ended_at: Nanos) -> Measured {
        Measured { bytes: kibibytes << 10, took: took * MS, ended_at: ended_at * MS }
    }

    fn rival(sample: Measured) -> Rival {
        Rival { sample, head_start: 0, lacks_work: false }
    }

    /// Judges a sample that ends at `now`, beside one of 1 MiB a millisecond that ended at `rival_at`.
    fn judge(goodput: &mut Goodput, took: Nanos, now: Nanos, rival_at: Nanos) -> Finding {
        goodput.on_sample(sample(16, took, now));
        goodput.judge(
            &sample(16, took, now),
            false,
            &[rival(sample(1024, 1, rival_at))],
            &Clock::at(now),
        )
    }

    #[test]
    fn h10_three_strikes_set_a_link_aside_and_each_further_one_for_twice_as_long() {
        let mut goodput = Goodput::default();
        let findings = [1, 2, 3, 4, 5, 6].map(|step| judge(&mut goodput, 15, 20 * step, 20 * step));
        let aside = [1500, 3000, 6000, 8000].map(|millis| SetAside(millis * MS));
        assert_eq!((&findings[..2], &findings[2..]), (&[Slow; 2][..], &aside[..]));
        assert_eq!(judge(&mut goodput, 1, 200, 200), Sound);
        assert_eq!(judge(&mut goodput, 15, 220, 220), Slow);
    }

    #[test]
    fn h10_a_quick_trial_clears_no_strike() {
        let mut goodput = Goodput { strikes: STRIKES - 1, ..Goodput::default() };
        let rivals = [rival(sample(1024, 1, 10))];
        assert_eq!(goodput.judge(&sample(4, 1, 10), true, &rivals, &Clock::at(10)), Sound);
        assert_eq!(judge(&mut goodput, 15, 30, 30), SetAside(1500 * MS));
    }

    #[test]
    fn h10_one_sample_of_a_rival_gives_one_strike() {
        let mut goodput = Goodput::default();
        assert!((1..9).all(|step| judge(&mut goodput, 15, 20 * step, 5) == Slow));
    }

    #[test]
    fn h10_a_sample_is_slow_only_if_it_is_long_and_its_rival_was_both_fast_and_sooner_done() {
        let is_slow = |ours, theirs| rival(theirs).outpaces(&ours, 2 * MS);
        assert!(is_slow(sample(64, 10, 0), sample(128, 1, 0)));
        assert!(!is_slow(sample(64, 10, 0), sample(127, 1, 0)));
        assert!(!is_slow(sample(16, 2, 0), sample(4096, 1, 0)));
        assert!(!is_slow(sample(16, 10, 0), sample(4096, 10, 0)));
        assert!(!is_slow(sample(1, 10, 0), sample(4096, 1, 0)));
    }

    #[test]
    fn h10_a_long_delay_counts_only_while_it_leaves_a_rival_short_of_work() {
        let waits = |kibibytes, lacks_work| {
            let rival = Rival { sample: sample(1024, 1, 0), head_start: 4 * MS, lacks_work };
            rival.waits_for(&sample(kibibytes, 8, 0), &Clock::at(0))
        };
        assert_eq!(
            [waits(2048, true), waits(2048, false), waits(4096, true)],
            [true, false, false]
        );
    }
}
