//! Whether another carrier answers keepalives sooner than the preferred one (rule H9).

use crate::link::Backlog;
use crate::snapshot::stored;
use crate::table::LinkIndex;
use crate::time::Nanos;

/// The leader is outrun when the heats that it has lost in a row add up to this.
const POINTS: u8 = 9;

/// A heat is lost clearly if it took twice as long, and this much more. That is worth three points.
const CLEAR_MARGIN: Nanos = 100_000;

/// It is lost narrowly if it took an eighth longer, and this much more. That is worth one.
const NARROW_MARGIN: Nanos = 2_000;

/// A carrier that has answered before the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Challenger {
    pub link: LinkIndex,
    pub took: Nanos,
    /// It has failed of late, so a narrow win is not worth the risk.
    pub flapping: bool,
}

/// The preferred link, while its keepalive is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Leader {
    link: LinkIndex,
    backlog: Backlog,
}

/// How one round of keepalives has ended for the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Heat {
    Held,
    /// It was slower, but that may be chance.
    Lost,
    Outrun(LinkIndex),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Race {
    leader: Option<Leader>,
    challenger: Option<Challenger>,
    points: u8,
}

impl Race {
    /// Notes that a keepalive leaves on the preferred link, behind this backlog.
    pub fn start(&mut self, link: LinkIndex, backlog: Backlog) {
        (self.leader, self.challenger) = (Some(Leader { link, backlog }), None);
    }

    pub fn on_challenger(&mut self, challenger: Challenger) {
        if self.leader.is_some() {
            self.challenger.get_or_insert(challenger);
        }
    }

    /// Takes the answer on the preferred link. `backlog` was ahead of that at the peer.
    pub fn on_leader(&mut self, link: LinkIndex, took: Nanos, backlog: Backlog) -> Heat {
        let Self { leader, challenger, points } = core::mem::take(self);
        let leader = leader.filter(|leader| leader.link == link);
        let Some((leader, rival)) = leader.zip(challenger) else { return Heat::Held };
        // Time that a keepalive spends behind our own messages says nothing against its link.
        let lost = match leader.backlog.max(backlog) {
            Backlog::Heavy => return Heat::Held,
            _ if took > 2 * rival.took + CLEAR_MARGIN => 3,
            Backlog::Negligible
                if took > rival.took + rival.took / 8 + NARROW_MARGIN && !rival.flapping =>
            {
                1
            }
            _ => return Heat::Held,
        };
        if points + lost >= POINTS {
            return Heat::Outrun(rival.link);
        }
        self.points = points + lost;
        Heat::Lost
    }
}

stored!(struct Challenger as Challenger { link, took, flapping });
stored!(struct Leader as Leader { link, backlog });
stored!(struct Race as Race { leader, challenger, points });

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Key;

    /// Runs heats against a challenger that takes 100 µs. Returns after how many the leader is outrun.
    fn heats(micros: &[Nanos], backlogs: [Backlog; 2], flapping: bool) -> Option<usize> {
        let (mut race, [leader, link]) = (Race::default(), [0, 1].map(LinkIndex::new));
        let outrun = micros.iter().position(|micros| {
            race.start(leader, backlogs[0]);
            race.on_challenger(Challenger { link, took: 100_000, flapping });
            race.on_leader(leader, micros * 1000, backlogs[1]) == Heat::Outrun(link)
        });
        outrun.map(|place| place + 1)
    }

    #[test]
    fn h9_three_clear_losses_in_a_row_decide_or_nine_narrow_ones() {
        let quiet = [Backlog::Negligible; 2];
        assert_eq!(heats(&[301; 20], quiet, false), Some(3));
        assert_eq!(heats(&[115; 20], quiet, false), Some(9));
        assert_eq!(heats(&[114; 20], quiet, false), None);
        assert_eq!(heats(&[301, 301, 100, 301, 301], quiet, false), None);
    }

    #[test]
    fn h9_a_backlog_at_either_end_or_a_flapping_challenger_excuses_the_leader() {
        use Backlog::*;
        for (backlogs, flapping, clear) in [
            ([Light, Negligible], false, Some(3)),
            ([Negligible, Light], false, Some(3)),
            ([Negligible, Negligible], true, Some(3)),
            ([Heavy, Negligible], false, None),
            ([Negligible, Heavy], false, None),
        ] {
            assert_eq!(heats(&[301; 20], backlogs, flapping), clear);
            assert_eq!(heats(&[299; 20], backlogs, flapping), None);
        }
    }
}
