//! When a link is dialled, and what its dials have shown of the far host (rules R6, R7, R10, R11 and H5).

use crate::clock::Clock;
use crate::event::Fault;
use crate::names::KNOCK;
use crate::snapshot::stored;
use crate::time::{Nanos, backoff};

/// A peer that has answered so many keepalives, or finished so many knocks, has had the turns that
/// a handshake takes.
const TURNS: u8 = 3;

/// A peer that has answered so many dials or knocks, and still has no link, is not merely busy.
const ANSWERS: u8 = 6;

/// A dial that nothing waits for is given so many dial timeouts. The peer may have accepted it, and
/// would take its end for a fault.
const IDLE_DIALS: u64 = 8;

/// How soon one dial follows another. At each pace the pauses double up to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Work may be waiting for this dial.
    Quick,
    /// The peer answers on other links, and will most likely dial this one itself (rule R7).
    Slow,
    /// No work of ours waits, but the peer may have some and be unable to say so (rule R11).
    Idle,
}

/// A dial or a knock that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Dial {
    epoch: u64,
    began: Nanos,
    /// The far host has taken the connection, although the peer has not answered yet.
    reached: bool,
    /// The signs since then that the peer is running.
    turns: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Dialer {
    dial: Option<Dial>,
    redial_at: Nanos,
    /// The moment from which the pauses of the slower paces count.
    paused_at: Nanos,
    /// The dials since the link was last trusted. Each doubles the pause before the next.
    attempts: u8,
    /// How the far host turned the last dial down, if it did.
    refusal: Option<Fault>,
    /// Some dial or connection has reached the far host.
    ever_reached: bool,
    /// Our last dial had no answer from the peer, or has made way for the peer's.
    unanswered: bool,
    /// When to take up the peer's invitation, if it has made one (rule R10).
    invited_at: Option<Nanos>,
    /// The invitations since our last knock. Each doubles the pause before the dial that follows it.
    invitations: u8,
    /// A dial or a knock of the peer's has arrived on this link.
    dialled_by_peer: bool,
    /// The peer has knocked since the link was last up.
    knocked: bool,
    /// Our last dial or knock had no answer from the peer.
    failed: bool,
    /// It had one, but made no link.
    was_answered: bool,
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

    /// Returns how long the knock that is under way has lasted, or 0 if there is none.
    pub fn knock_time(&self, clock: &Clock) -> Nanos {
        self.dial.filter(|dial| dial.epoch == KNOCK).map_or(0, |dial| clock.now - dial.began)
    }

    /// Returns when a dial began that has not reached the far host yet.
    pub fn unreached_since(&self) -> Option<Nanos> {
        self.dial.filter(|dial| !dial.reached).map(|dial| dial.began)
    }

    /// Returns the link's place among those that take turns to dial, the least first. That is by
    /// its attempts plus `handicap`, and after many of them by the time of its last.
    pub fn place_in_line(&self, handicap: u8) -> (u8, Nanos) {
        const MANY: u8 = 8;
        match self.attempts.saturating_add(handicap) {
            attempts @ ..MANY => (attempts, 0),
            _ => (MANY, self.paused_at),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn was_knocked(&self) -> bool {
        self.knocked
    }

    pub fn has_ever_reached(&self) -> bool {
        self.ever_reached
    }

    pub fn refusal(&self) -> Option<Fault> {
        self.refusal
    }

    /// Whether the peer has answered our last attempt, and may yet be on its way to a link.
    pub fn awaits_peer(&self) -> bool {
        self.dial.is_none() && self.was_answered && self.attempts < ANSWERS
    }

    /// Whether a dial has only just begun, after one that was refused, and so is likely to be
    /// refused as well.
    pub fn expects_refusal(&self, clock: &Clock) -> bool {
        self.refusal.is_some()
            && self.dial.is_some_and(|dial| clock.now - dial.began < clock.dial / 2)
    }

    pub fn was_dialled_by_peer(&self) -> bool {
        self.dialled_by_peer
    }

    pub fn invited_at(&self) -> Option<Nanos> {
        self.invited_at
    }

    /// Returns when the next dial may begin.
    pub fn redial_at(&self, pace: Pace, clock: &Clock) -> Nanos {
        let longest = match pace {
            Pace::Quick => return self.redial_at,
            // The peer's dials have got through before, so only a change to the path can stop them.
            Pace::Slow if self.dialled_by_peer => return self.paused_at + 4 * clock.dial,
            Pace::Slow => 2 * clock.dial,
            Pace::Idle => 10 * clock.silence,
        };
        self.redial_at.max(self.paused_at + backoff(4 * clock.stall, self.attempts, longest))
    }

    fn pause(&self, clock: &Clock) -> Nanos {
        backoff(2 * clock.tick, self.attempts, clock.dial)
    }

    pub fn begin(&mut self, epoch: u64, clock: &Clock) {
        self.dial = Some(Dial { epoch, began: clock.now, reached: false, turns: 0 });
        (self.redial_at, self.paused_at) = (clock.now + self.pause(clock), clock.now);
        self.attempts = self.attempts.saturating_add(1);
        self.invited_at = None;
        if epoch == KNOCK {
            self.invitations = 0;
        }
    }

    /// Starts the pause of the slower paces again, which gives the peer time to dial first.
    pub fn postpone(&mut self, clock: &Clock) {
        self.paused_at = clock.now;
    }

    /// Whether our dials seem not to get through, now that a knock of the peer's has (rule R10).
    pub fn seems_blocked(&self, clock: &Clock) -> bool {
        match self.dial {
            Some(dial) if dial.reached => {
                dial.turns >= TURNS && clock.now - dial.began >= clock.dial
            }
            Some(dial) => self.unanswered || clock.now - dial.began >= clock.tick,
            None => self.unanswered,
        }
    }

    /// Holds our dials back, as each would use up the epoch that the peer is about to dial.
    pub fn make_way(&mut self, clock: &Clock) {
        (self.redial_at, self.unanswered) = (clock.now + 2 * clock.dial, true);
    }

    pub fn on_dialled_by_peer(&mut self, epoch: u64) {
        self.dialled_by_peer = true;
        self.knocked |= epoch == KNOCK;
        self.on_peer_turn();
    }

    /// Notes a sign that the peer is running.
    pub fn on_peer_turn(&mut self) {
        if let Some(dial) = self.dial.as_mut().filter(|dial| dial.reached) {
            dial.turns = dial.turns.saturating_add(1);
        }
    }

    /// Notes that the peer itself has turned our last dial down, so that dial did get through.
    /// After a knock the peer dials, which takes as long as the knock did.
    pub fn on_answered(&mut self, knock_took: Nanos, clock: &Clock) {
        (self.unanswered, self.failed, self.was_answered) = (false, false, true);
        self.redial_at = self.redial_at.max(clock.now + (2 * knock_took).min(clock.silence));
    }

    /// Takes an invitation. The first after a knock is followed at once.
    pub fn on_invited(&mut self, clock: &Clock) {
        if self.invited_at.is_some() {
            return;
        }
        let earlier = self.invitations.checked_sub(1);
        let pause = earlier.map_or(0, |earlier| backoff(clock.tick, earlier, clock.dial));
        self.invited_at = Some(clock.now + pause);
        self.invitations = self.invitations.saturating_add(1);
    }

    /// Takes an invitation that may have been lost. It does so once after a knock, or else the two
    /// ends could cross their dials for ever.
    pub fn on_overtaken(&mut self, clock: &Clock) {
        if self.invitations == 1 {
            self.on_invited(clock);
        }
    }

    /// Returns when the dial is overdue. A busy peer's host takes a dial long before the peer
    /// answers it, so a dial that has got that far has a deadline only once the peer has had its
    /// turns, or if nothing `waits` for it.
    pub fn deadline(&self, waits: bool, clock: &Clock) -> Option<Nanos> {
        let dial = self.dial?;
        let timeouts = match dial.reached {
            false => 1,
            true if dial.turns >= TURNS => 2,
            true if !waits => IDLE_DIALS,
            true => return None,
        };
        Some(dial.began + timeouts * clock.dial)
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
        (self.refusal, self.failed, self.was_answered) = (refusal, true, false);
        self.unanswered |= dial.epoch != KNOCK;
        Some(dial.epoch)
    }

    /// Forgets the dial, and keeps what the one before showed.
    pub fn abandon(&mut self) {
        self.dial = None;
    }

    /// Notes that the link is up, and returns when our dial began if it was ours.
    pub fn succeed(&mut self, clock: &Clock) -> Option<Nanos> {
        (self.refusal, self.ever_reached, self.unanswered) = (None, true, false);
        (self.invited_at, self.invitations) = (None, 0);
        (self.knocked, self.failed, self.was_answered) = (false, false, false);
        // This ends the wait that `make_way` began.
        self.redial_at = self.redial_at.min(clock.now + self.pause(clock));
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

stored!(struct Dial as Dial { epoch, began, reached, turns });
stored!(struct Dialer as Dialer {
    dial, redial_at, paused_at, attempts, refusal, ever_reached, unanswered, invited_at, invitations, dialled_by_peer,
    knocked, failed, was_answered
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn r6_pauses_double_up_to_the_dial_timeout() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        let pauses = [(); 10].map(|()| {
            dialer.begin(2, &clock);
            dialer.redial_at(Pace::Quick, &clock) / 1_000_000
        });
        assert_eq!(pauses, [2, 4, 8, 16, 32, 64, 128, 256, 500, 500]);
        dialer.reset_backoff();
        dialer.begin(2, &clock);
        assert_eq!(dialer.redial_at(Pace::Quick, &clock), 2 * clock.tick);
    }

    #[test]
    fn r11_the_slower_paces_begin_later_and_grow_longer() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        let pauses = |dialer: &Dialer| {
            [Pace::Slow, Pace::Idle].map(|pace| dialer.redial_at(pace, &clock) / 1_000_000)
        };
        assert_eq!(pauses(&dialer), [20, 20]);
        (0..300).for_each(|_| dialer.begin(KNOCK, &clock));
        assert_eq!(pauses(&dialer), [1000, 10_000]);
        dialer.reset_backoff();
        dialer.on_dialled_by_peer(2);
        assert_eq!(pauses(&dialer)[0], 2000);
    }

    #[test]
    fn r10_dials_seem_blocked_once_one_has_failed_or_hangs() {
        let (mut dialer, start) = (Dialer::default(), Clock::at(0));
        let blocked = |dialer: &Dialer| [0, 1, 500].map(|ms| dialer.seems_blocked(&Clock::at(ms)));
        assert_eq!(blocked(&dialer), [false; 3]);
        dialer.begin(2, &start);
        assert_eq!(blocked(&dialer), [false, true, true]);
        dialer.on_reached(2);
        // A busy peer's first knocks may well end before it has had time for our dial.
        for _ in 0..TURNS {
            assert_eq!(blocked(&dialer), [false; 3]);
            dialer.on_dialled_by_peer(KNOCK);
        }
        assert_eq!(blocked(&dialer), [false, false, true]);
        dialer.fail(None);
        assert_eq!(blocked(&dialer), [true; 3]);
        dialer.on_answered(0, &start);
        assert_eq!(blocked(&dialer), [false; 3]);
    }

    #[test]
    fn r10_an_invitation_is_for_one_dial_and_repeated_ones_back_off() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        let pauses = [2, 3, 4, KNOCK, 5].map(|epoch| {
            dialer.on_invited(&clock);
            let pause = dialer.invited_at().unwrap() / 1_000_000;
            dialer.begin(epoch, &clock);
            assert_eq!(dialer.invited_at(), None);
            pause
        });
        assert_eq!(pauses, [0, 1, 2, 4, 0]);
    }

    #[test]
    fn r10_dials_are_held_back_until_the_link_is_up() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        dialer.make_way(&clock);
        assert_eq!(dialer.redial_at(Pace::Quick, &clock), 2 * clock.dial);
        dialer.succeed(&clock);
        assert_eq!(dialer.redial_at(Pace::Quick, &clock), 2 * clock.tick);
    }

    #[test]
    fn h5_a_dial_that_reached_a_busy_peer_is_spared() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        dialer.begin(2, &clock);
        dialer.on_reached(3);
        assert_eq!(dialer.deadline(true, &clock), Some(clock.dial));
        dialer.on_reached(2);
        let deadlines = [(); 3].map(|()| {
            dialer.on_peer_turn();
            dialer.deadline(true, &clock)
        });
        assert_eq!(deadlines, [None, None, Some(2 * clock.dial)]);
    }

    #[test]
    fn a_refusal_stands_until_a_dial_ends_otherwise() {
        let (mut dialer, clock) = (Dialer::default(), Clock::at(0));
        dialer.begin(2, &clock);
        assert_eq!(dialer.fail(Some(Fault::Refused)), Some(2));
        assert_eq!(dialer.fail(None), None);
        dialer.begin(3, &clock);
        assert_eq!(dialer.refusal(), Some(Fault::Refused));
        dialer.succeed(&clock);
        assert_eq!(dialer.refusal(), None);
    }
}
