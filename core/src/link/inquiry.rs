//! What a link's transport has said of the bytes that it was given (rules H10, H13 and N3).

use super::goodput::Measured;
use crate::clock::Clock;
use crate::event::Transit;
use crate::snapshot::stored;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Inquiry {
    /// The last answer, and when the driver was last asked.
    transit: Option<Transit>,
    asked_at: Option<Nanos>,
    /// The questions since the driver last answered. One that cannot tell never does.
    unanswered: u8,
    /// The far host has so many of the link's frames.
    delivered: u64,
    /// Since when a lazy link has had later ones.
    in_doubt_since: Option<Nanos>,
    /// When we last looked at the link, and had no sign that its bytes had arrived.
    pending_at: Nanos,
}

impl Inquiry {
    pub fn transit(&self) -> Option<Transit> {
        self.transit
    }

    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    /// Whether the driver has been asked at this time or later.
    pub fn was_asked_since(&self, time: Nanos) -> bool {
        self.asked_at.is_some_and(|at| at >= time)
    }

    /// Notes a question, and says whether it may be put: they come at most once a tick.
    pub fn ask(&mut self, clock: &Clock) -> bool {
        if self.asked_at.is_some_and(|at| clock.now < at + clock.tick) {
            return false;
        }
        if self.unanswered > 0 {
            self.transit = None;
        }
        self.unanswered = self.unanswered.saturating_add(1);
        self.asked_at = Some(clock.now);
        true
    }

    /// Takes an answer about a link that has sent so many frames, and says whether it is a new one.
    pub fn on_answer(&mut self, transit: Transit, sent: u64) -> bool {
        let is_first = core::mem::take(&mut self.unanswered) <= 1 && self.transit.is_none();
        if transit == Transit::Delivered {
            (self.delivered, self.in_doubt_since) = (sent, None);
            // They may have been there all along.
            if is_first {
                self.pending_at = 0;
            }
        }
        self.transit.replace(transit) != Some(transit)
    }

    /// Notes that the link's timer has fired, `elapsed` after it last did. One that is late may
    /// come before the input that has waited as long, so it vouches only for that earlier time.
    pub fn on_timer(&mut self, elapsed: Nanos, clock: &Clock) {
        if self.transit != Some(Transit::Delivered) {
            self.pending_at = clock.now - if elapsed > 2 * clock.tick { elapsed } else { 0 };
        }
    }

    /// Returns the part of a sample that its link must answer for. The rest was spent waiting for
    /// the peer to read, or for our own process to run (rule H10).
    pub fn blame(&self, sample: Measured, clock: &Clock) -> Measured {
        let pending_at = self.pending_at.max(sample.ended_at.saturating_sub(sample.took));
        match sample.ended_at.saturating_sub(pending_at) {
            unseen if unseen <= 2 * clock.tick => sample,
            unseen => Measured { took: (sample.took - unseen).max(1), ..sample },
        }
    }

    /// Drops an answer that was about earlier frames.
    pub fn forget(&mut self) {
        (self.transit, self.in_doubt_since) = (None, None);
    }

    /// Notes that there are frames which no answer covers, and returns since when.
    pub fn doubt(&mut self, clock: &Clock) -> Nanos {
        self.transit.take_if(|transit| *transit == Transit::Delivered);
        *self.in_doubt_since.get_or_insert(clock.now)
    }
}

stored!(struct Inquiry as Inquiry { transit, asked_at, unanswered, delivered, in_doubt_since, pending_at });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn h10_a_link_answers_only_for_the_time_in_which_its_bytes_were_seen_underway() {
        const MS: Nanos = 1_000_000;
        // The sample lasts from 10 to 30 ms. The timer fires each tick up to `last`, and at the end.
        let blamed = |last: u64, arrival: u64| {
            let mut inquiry = Inquiry::default();
            for now in 11..=last {
                inquiry.on_timer(MS, &Clock::at(now));
                if now >= 12 {
                    let has_arrived = now >= arrival;
                    let transit = if has_arrived { Transit::Delivered } else { Transit::Underway };
                    inquiry.on_answer(transit, 1);
                }
            }
            inquiry.on_timer((30 - last) * MS, &Clock::at(30));
            let sample = Measured { bytes: 4096, took: 20 * MS, ended_at: 30 * MS };
            inquiry.blame(sample, &Clock::at(30)).took / MS
        };
        assert_eq!([blamed(29, 30), blamed(15, 30), blamed(29, 17), blamed(29, 10)], [20, 5, 7, 0]);
    }

    #[test]
    fn h13_an_answer_stands_until_a_later_question_has_gone_unanswered() {
        let mut inquiry = Inquiry::default();
        assert!(inquiry.ask(&Clock::at(1)) && !inquiry.ask(&Clock::at(1)));
        assert!(inquiry.on_answer(Transit::Delivered, 7));
        assert!(inquiry.ask(&Clock::at(2)));
        assert_eq!(inquiry.transit(), Some(Transit::Delivered));
        assert!(inquiry.ask(&Clock::at(3)));
        assert_eq!((inquiry.transit(), inquiry.delivered()), (None, 7));
    }
}
