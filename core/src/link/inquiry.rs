//! What a link's transport has said of the bytes that it was given (rules H13 and N3).

use crate::clock::Clock;
use crate::event::Transit;
use crate::snapshot::stored;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Inquiry {
    /// The last answer, and when the driver was last asked.
    transit: Option<Transit>,
    asked_at: Option<Nanos>,
    /// The driver has not answered since. One that cannot tell never does.
    is_open: bool,
    /// The far host has so many of the link's frames.
    delivered: u64,
    /// Since when a lazy link has had later ones.
    in_doubt_since: Option<Nanos>,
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
        if core::mem::replace(&mut self.is_open, true) {
            self.transit = None;
        }
        self.asked_at = Some(clock.now);
        true
    }

    /// Takes an answer about a link that has sent so many frames, and says whether it is a new one.
    pub fn on_answer(&mut self, transit: Transit, sent: u64) -> bool {
        self.is_open = false;
        if transit == Transit::Delivered {
            (self.delivered, self.in_doubt_since) = (sent, None);
        }
        self.transit.replace(transit) != Some(transit)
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

stored!(struct Inquiry as Inquiry { transit, asked_at, is_open, delivered, in_doubt_since });

#[cfg(test)]
mod tests {
    use super::*;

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
