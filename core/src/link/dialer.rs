//! When a link is dialled, and what its dials have shown of the far host (rules R6, R7 and H5).

use crate::clock::Clock;
use crate::event::Fault;
use crate::names::KNOCK;
use crate::snapshot::stored;
use crate::time::{Nanos, backoff};

/// A dial or a knock that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Dial {
    epoch: u64,
    began: Nanos,
    /// The far host has taken the connection, although the peer has not answered yet.
    reached: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Dialer {
    dial: Option<Dial>,
    redial_at: Nanos,
    /// The dials since the link was last trusted. Each doubles the pause before the next.
    attempts: u8,
    /// How the far host turned the last dial down, if it did.
    refusal: Option<Fault>,
    /// Some dial or connection has reached the far host.
    ever_reached: bool,
}

impl Dialer {
    /// Returns the epoch of the dial or the knock that is under way.
    pub fn epoch(&self) -> Option<u64> {
        self.dial.map(|dial| dial.epoch)
    }

    pub fn is_knocking(&self) -> bool {
        self.epoch() == Some(KNOCK)
    }

    /// Whether a dial is under way that has reached the far host.
    pub fn has_reached(&self) -> bool {
        self.dial.is_some_and(|dial| dial.reached)
    }

    pub fn has_ever_reached(&self) -> bool {
        self.ever_reached
    }

    pub fn refusal(&self) -> Option<Fault> {
        self.refusal
    }

    pub fn redial_at(&self) -> Nanos {
        self.redial_at
    }

    pub fn begin(&mut self, epoch: u64, clock: &Clock) {
        self.dial = Some(Dial { epoch, began: clock.now, reached: false });
        self.redial_at = clock.now + backoff(2 * clock.tick, self.attempts, clock.dial);
        self.attempts = self.attempts.saturating_add(1);
    }

    /// Returns when the dial is overdue. A busy peer's host takes a dial long before the peer
    /// answers it, so a dial that has got that far has a deadline only if we are `impatient`.
    pub fn deadline(&self, impatient: bool, clock: &Clock) -> Option<Nanos> {
        let dial = self.dial.filter(|dial| impatient || !dial.reached)?;
        Some(dial.began + clock.dial * if dial.reached { 2 } else { 1 })
    }

    pub fn on_reached(&mut self, epoch: u64) {
        self.ever_reached = true;
        if let Some(dial) = self.dial.as_mut().filter(|dial| dial.epoch == epoch) {
            dial.reached = true;
        }
    }

    /// Ends the dial without a link, and returns its epoch if there was one.
    pub fn fail(&mut self, refusal: Option<Fault>) -> Option<u64> {
        let dial = self.dial.take()?;
        self.refusal = refusal;
        Some(dial.epoch)
    }

    /// Forgets the dial, and keeps what the one before showed.
    pub fn abandon(&mut self) {
        self.dial = None;
    }

    /// Notes that the link is up, and returns when our dial began if it was ours.
    pub fn succeed(&mut self) -> Option<Nanos> {
        (self.refusal, self.ever_reached) = (None, true);
        self.dial.take().map(|dial| dial.began)
    }

    pub fn forget_refusal(&mut self) {
        self.refusal = None;
    }

    /// Lets the next dial begin at once.
    pub fn skip_pause(&mut self) {
        self.redial_at = 0;
    }

    /// Makes the pauses start again from the shortest.
    pub fn reset_backoff(&mut self) {
        self.attempts = 0;
    }
}

stored!(struct Dial as Dial { epoch, began, reached });
stored!(struct Dialer as Dialer { dial, redial_at, attempts, refusal, ever_reached });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn r6_pauses_double_up_to_the_dial_timeout() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        let pauses = [(); 10].map(|()| {
            dialer.begin(2, &clock);
            dialer.redial_at() / 1_000_000
        });
        assert_eq!(pauses, [2, 4, 8, 16, 32, 64, 128, 256, 500, 500]);
        dialer.reset_backoff();
        dialer.begin(2, &clock);
        assert_eq!(dialer.redial_at(), 2 * clock.tick);
    }

    #[test]
    fn h5_a_dial_that_reached_a_busy_peer_is_spared() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        dialer.begin(2, &clock);
        dialer.on_reached(3);
        assert_eq!(dialer.deadline(false, &clock), Some(clock.dial));
        dialer.on_reached(2);
        assert_eq!(dialer.deadline(false, &clock), None);
        assert_eq!(dialer.deadline(true, &clock), Some(2 * clock.dial));
    }

    #[test]
    fn a_refusal_stands_until_a_dial_ends_otherwise() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        dialer.begin(2, &clock);
        assert_eq!(dialer.fail(Some(Fault::Refused)), Some(2));
        assert_eq!(dialer.fail(None), None);
        dialer.begin(3, &clock);
        assert_eq!(dialer.refusal(), Some(Fault::Refused));
        dialer.succeed();
        assert_eq!(dialer.refusal(), None);
    }
}
