//! How long a peer has been silent on all its links (rules H4, H5 and H8).

use crate::clock::Clock;
use crate::snapshot::stored;
use crate::time::Nanos;

/// At most this many rounds pass between two reports that a peer is unreachable.
const MOST_ROUNDS_UNREPORTED: u32 = 512;

/// Silence is measured in *rounds* of one silence timeout. Halfway through a round the drivers are
/// asked about their paths, and at its end one link is restarted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Silence {
    /// Something has arrived since the timer last fired.
    heard: bool,
    /// The peer owed us an answer when the timer last fired.
    expecting: bool,
    /// The silence while requests waited for the peer.
    total: Nanos,
    /// The silence in this round.
    round: Nanos,
    /// The silence since a link was last restarted because of it.
    since_restart: Nanos,
    /// The drivers have been asked in this round.
    checked: bool,
    /// The place among the peer's links of the next to be restarted.
    turn: u8,
    /// How long the peer has refused every dial.
    refused_for: Nanos,
    /// The rounds of this silence in which nothing led to the peer.
    unreachable_rounds: u32,
}

/// What a silence calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SilenceStep {
    Wait,
    CheckPaths,
    /// Restart a link, starting the search at `turn`. If `patient`, spare those whose path is alive.
    Restart {
        turn: usize,
        patient: bool,
    },
}

impl Silence {
    #[inline]
    pub fn on_heard(&mut self) {
        self.heard = true;
    }

    pub fn set_expecting(&mut self, expecting: bool) {
        self.expecting = expecting;
    }

    /// Stops measuring, as nothing is expected of the peer.
    pub fn pause(&mut self) {
        (self.expecting, self.heard, self.refused_for) = (false, true, 0);
    }

    /// Gives a link that has just come up a whole round.
    pub fn restart_round(&mut self) {
        (self.round, self.checked) = (0, false);
    }

    /// Adds `elapsed` to the silence. `awaited` says that requests wait for the peer.
    pub fn on_timer(&mut self, elapsed: Nanos, awaited: bool, clock: &Clock) -> SilenceStep {
        if core::mem::take(&mut self.heard) {
            self.restart_round();
            (self.total, self.since_restart, self.unreachable_rounds) = (0, 0, 0);
        } else if self.expecting {
            self.total = if awaited { self.total + elapsed } else { 0 };
            self.round += elapsed;
            self.since_restart += elapsed;
        }
        if self.round < clock.silence / 2 {
            SilenceStep::Wait
        } else if !core::mem::replace(&mut self.checked, true) {
            SilenceStep::CheckPaths
        } else if self.round < clock.silence {
            SilenceStep::Wait
        } else {
            self.restart_round();
            SilenceStep::Restart {
                turn: self.turn.into(),
                patient: self.since_restart < clock.patience,
            }
        }
    }

    /// Notes that the link at this place has been restarted for the silence.
    pub fn on_restart(&mut self, place: usize) {
        (self.turn, self.since_restart) = (place as u8 + 1, 0);
    }

    /// Counts a round in which nothing led to the peer, and says whether to report it (rule H8).
    pub fn on_unreachable(&mut self) -> bool {
        self.unreachable_rounds = self.unreachable_rounds.wrapping_add(1);
        self.unreachable_rounds.is_power_of_two()
            || self.unreachable_rounds.is_multiple_of(MOST_ROUNDS_UNREPORTED)
    }

    /// Whether the peer has been silent for the peer timeout while requests waited.
    pub fn is_timed_out(&self, clock: &Clock) -> bool {
        !self.heard && clock.peer.is_some_and(|limit| self.total >= limit)
    }

    /// Adds `elapsed` to the time that the peer has refused dials, and returns that. Time in which
    /// nothing was expected of the peer does not count (rule R11).
    pub fn on_refusing(&mut self, elapsed: Nanos) -> Nanos {
        self.refused_for += if self.expecting { elapsed } else { 0 };
        self.refused_for
    }

    pub fn end_refusal(&mut self) {
        self.refused_for = 0;
    }
}

stored!(struct Silence as Silence {
    heard, expecting, total, round, since_restart, checked, turn, refused_for, unreachable_rounds
});

#[cfg(test)]
mod tests {
    use super::SilenceStep::*;
    use super::*;

    #[test]
    fn h4_a_round_checks_the_paths_and_then_restarts_the_next_link() {
        let (mut silence, clock) = (Silence::default(), Clock::at(0));
        silence.set_expecting(true);
        for turn in [0, 1] {
            let steps = [(); 4].map(|()| silence.on_timer(clock.silence / 4, true, &clock));
            assert_eq!(steps, [Wait, CheckPaths, Wait, Restart { turn, patient: true }]);
            silence.on_restart(turn);
        }
    }

    #[test]
    fn h8_reports_come_at_doubling_intervals_and_start_over_when_the_peer_is_heard() {
        let mut silence = Silence::default();
        let reported = (1..=2000).filter(|_| silence.on_unreachable());
        assert!(reported.eq([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1536]));
        silence.on_heard();
        silence.on_timer(0, true, &Clock::at(0));
        assert!(silence.on_unreachable());
    }

    #[test]
    fn h5_patience_runs_out_and_any_frame_restores_it() {
        let (mut silence, clock) = (Silence::default(), Clock::at(0));
        silence.set_expecting(true);
        assert_eq!(silence.on_timer(clock.patience, true, &clock), CheckPaths);
        assert_eq!(silence.on_timer(0, true, &clock), Restart { turn: 0, patient: false });
        silence.on_heard();
        assert_eq!(silence.on_timer(clock.patience, true, &clock), Wait);
    }
}
