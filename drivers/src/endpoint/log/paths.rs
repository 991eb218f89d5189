//! One line for a path, however many peers a fault of it strikes. It does no I/O.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use rerail_core::{HostId, LinkReport, RailId};

/// The line for a failure waits this long, to count the peers that it has struck.
const GATHERING: Duration = Duration::from_millis(100);

/// A failure of a path that has not come back is news again after this long.
const REMINDER: Duration = Duration::from_secs(60);

/// One that struck a single peer may have been that peer's own, and so hides others only this long.
const LONE_REMINDER: Duration = Duration::from_secs(5);

/// For this long after a path is back, its old connections and dials may still be found to have failed.
pub(super) const AFTERMATH: Duration = Duration::from_secs(5);

/// While a path is down, its sentry's link is looked at no more often than this.
const REVIEW: Duration = Duration::from_millis(250);

/// A rail of ours, and a rail of a far host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// The far host.
    pub host: HostId,
    /// Our rail and the far one.
    pub rails: (RailId, RailId),
}

/// How many frames a connection on a path has carried.
#[derive(Clone, Copy, Debug)]
pub(super) struct Traffic {
    peer: usize,
    epoch: u64,
    sent: u64,
    acknowledged: u64,
    received: u64,
}

impl Traffic {
    pub(super) fn of(link: &LinkReport) -> Self {
        Self {
            peer: link.peer.index(),
            epoch: link.epoch,
            sent: link.frames_sent,
            acknowledged: link.frames_counted,
            received: link.frames_taken,
        }
    }

    fn is_same_connection(&self, other: &Self) -> bool {
        (self.peer, self.epoch) == (other.peer, other.epoch)
    }

    fn has_gone_both_ways(&self, since: &Self) -> bool {
        self.acknowledged > since.sent && self.received > since.received
    }
}

#[derive(Debug)]
enum Stage<Line> {
    Gathering { line: Line, peers: u32 },
    Told { until: Duration },
    Over { until: Duration },
}

#[derive(Debug)]
struct Outage<Line> {
    stage: Stage<Line>,
    /// The peers whose link it has struck, by index: no other peer's return ends it.
    /// Once it is over, the peers whose link is back: only a failure of one of them is a new cut.
    witnesses: HashSet<usize>,
    /// The traffic on the sentry's link, as it was first seen after the latest failure.
    baseline: Option<Traffic>,
}

impl<Line> Outage<Line> {
    /// Ends it on the evidence of a peer's link, and returns the stage that it had reached.
    fn end(&mut self, peer: usize, now: Duration) -> Stage<Line> {
        self.witnesses = HashSet::from([peer]);
        std::mem::replace(&mut self.stage, Stage::Over { until: now + AFTERMATH })
    }
}

/// Decides which failures and returns of links are worth a line of the log.
/// For the simulated cluster. It is outside the compatibility promise.
#[derive(Debug)]
pub struct PathLog<Line> {
    outages: HashMap<Path, Outage<Line>>,
    /// When each line that waits is due, the earliest first.
    due: VecDeque<(Duration, Path)>,
    /// It is `None` while no path is known to be down.
    next_review: Option<Duration>,
}

impl<Line> Default for PathLog<Line> {
    fn default() -> Self {
        Self { outages: HashMap::new(), due: VecDeque::new(), next_review: None }
    }
}

impl<Line> PathLog<Line> {
    /// Notes that a link to the peer with this index has failed.
    /// If it is the path's first, its line will be the path's.
    pub fn on_down(&mut self, path: Path, peer: usize, now: Duration, line: impl FnOnce() -> Line) {
        let outage = self.outages.entry(path).or_insert_with(|| Outage {
            stage: Stage::Over { until: now },
            witnesses: HashSet::new(),
            baseline: None,
        });
        outage.baseline = None;
        match &mut outage.stage {
            Stage::Gathering { peers, .. } => *peers += 1,
            Stage::Told { until } if now < *until => {}
            Stage::Over { until } if now < *until && !outage.witnesses.contains(&peer) => return,
            stage => {
                if let Stage::Over { .. } = stage {
                    outage.witnesses.clear();
                }
                *stage = Stage::Gathering { line: line(), peers: 1 };
                self.due.push_back((now + GATHERING, path));
            }
        }
        outage.witnesses.insert(peer);
    }

    /// Notes that a link is back in use. If that is news, it returns the line for the failure too,
    /// unless that has been written.
    pub fn on_back(
        &mut self,
        path: Path,
        peer: usize,
        now: Duration,
    ) -> Option<Option<(Line, u32)>> {
        let outage = self.outages.get_mut(&path)?;
        if let Stage::Over { .. } = outage.stage {
            outage.witnesses.insert(peer);
            return None;
        }
        if !outage.witnesses.contains(&peer) {
            return None;
        }
        let Stage::Gathering { line, peers } = outage.end(peer, now) else { return Some(None) };
        self.due.retain(|due| due.1 != path);
        Some(Some((line, peers)))
    }

    /// When [`Self::poll`] next has a line.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        self.due.front().map(|due| due.0)
    }

    /// Returns a line that is due by `now`, and how many peers it stands for.
    pub fn poll(&mut self, now: Duration) -> Option<(Line, u32)> {
        let (at, path) = self.due.front().copied().filter(|due| due.0 <= now)?;
        self.due.pop_front();
        let stage = &mut self.outages.get_mut(&path)?.stage;
        let is_lone = matches!(stage, Stage::Gathering { peers: 1, .. });
        let told = Stage::Told { until: at + if is_lone { LONE_REMINDER } else { REMINDER } };
        let Stage::Gathering { line, peers } = std::mem::replace(stage, told) else { return None };
        self.next_review = Some(now);
        Some((line, peers))
    }

    /// Whether it is time for [`Self::review`]. Nothing need wake for it, as it looks for traffic.
    #[inline]
    pub(super) fn needs_review(&self, now: Duration) -> bool {
        self.next_review.is_some_and(|at| at <= now)
    }

    /// Returns the paths that are back, though no link that failed on them is. Covered peers stay on
    /// the path that they have moved to, and the sentry's link may have outlasted a brief cut, or be
    /// a new sentry's. `traffic` reads that link, if it is in use.
    pub(super) fn review(
        &mut self,
        now: Duration,
        traffic: impl Fn(Path) -> Option<Traffic>,
    ) -> Vec<Path> {
        let mut back = Vec::new();
        self.next_review = None;
        for (&path, outage) in &mut self.outages {
            let Stage::Told { .. } = outage.stage else { continue };
            self.next_review = Some(now + REVIEW);
            let Some(traffic) = traffic(path) else { continue };
            let baseline = outage.baseline.filter(|it| it.is_same_connection(&traffic));
            if traffic.has_gone_both_ways(outage.baseline.insert(baseline.unwrap_or(traffic))) {
                outage.end(traffic.peer, now);
                back.push(path);
            }
        }
        back
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: Path = Path { host: HostId(0), rails: (RailId(0), RailId(0)) };

    fn at(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn a_cut_under_many_peers_is_one_line_and_its_end_another() {
        let mut log = PathLog::default();
        (0..64).for_each(|peer| log.on_down(PATH, peer, at(peer as u64), || peer));
        assert_eq!(
            [log.poll(at(99)), log.poll(at(100)), log.poll(at(100))],
            [None, Some((0, 64)), None]
        );
        log.on_down(PATH, 0, at(59_000), || 64);
        assert_eq!(log.deadline(), None);
        let returns = [0, 1].map(|peer| log.on_back(PATH, peer, at(59_500)));
        assert_eq!(returns, [Some(None), None]);
    }

    #[test]
    fn a_failure_that_is_found_after_the_mend_is_no_new_cut() {
        let mut log = PathLog::default();
        log.on_down(PATH, 0, at(0), || "cut");
        assert_eq!(log.on_back(PATH, 0, at(50)), Some(Some(("cut", 1))));
        log.on_down(PATH, 1, at(60), || "found late");
        assert_eq!((log.deadline(), log.on_back(PATH, 1, at(70))), (None, None));

        log.on_down(PATH, 1, at(80), || "cut again");
        assert_eq!(log.on_back(PATH, 2, at(85)), None, "it came back from the first cut");
        assert_eq!(log.on_back(PATH, 1, at(90)), Some(Some(("cut again", 1))));
        log.on_down(PATH, 2, at(5090), || "much later");
        assert_eq!(log.poll(at(5190)), Some(("much later", 1)));
    }

    #[test]
    fn a_brief_failure_is_told_before_its_end_and_one_peers_does_not_hide_the_next() {
        let mut log = PathLog::default();
        log.on_down(PATH, 0, at(0), || "brief");
        assert_eq!(log.on_back(PATH, 0, at(50)), Some(Some(("brief", 1))));
        assert_eq!(log.deadline(), None);
        for (millis, line) in [(1000, "first"), (6100, "again")] {
            log.on_down(PATH, 0, at(millis), || line);
            assert_eq!(log.poll(at(millis + 100)), Some((line, 1)));
        }
    }

    #[test]
    fn a_path_is_back_once_its_sentry_has_had_traffic_both_ways_since_the_last_failure() {
        let mut log = PathLog::default();
        log.on_down(PATH, 0, at(0), || "cut");
        assert_eq!(log.poll(at(100)), Some(("cut", 1)));
        let mut now = at(100);
        let mut is_back = |log: &mut PathLog<_>, peer, [sent, acknowledged, received]: [u64; 3]| {
            now += REVIEW;
            assert!(log.needs_review(now));
            let traffic = Traffic { peer, epoch: 2, sent, acknowledged, received };
            log.review(now, |_| Some(traffic)) == [PATH]
        };
        assert!(!is_back(&mut log, 7, [10, 8, 10]));
        assert!(!is_back(&mut log, 7, [11, 10, 20]), "only older frames have arrived");
        assert!(!is_back(&mut log, 8, [50, 50, 50]), "it is another connection");
        assert!(!is_back(&mut log, 8, [51, 51, 50]), "nothing has come back");
        log.on_down(PATH, 1, at(1200), || "found late");
        assert!(!is_back(&mut log, 8, [52, 52, 52]), "that may be from before the failure");
        assert!(is_back(&mut log, 8, [53, 53, 53]));
        assert!(!is_back(&mut log, 8, [54, 54, 54]), "it is said once");
        assert!(!log.needs_review(at(60_000)));

        assert_eq!(log.on_back(PATH, 0, at(2000)), None);
        log.on_down(PATH, 8, at(3000), || "cut again");
        assert_eq!(log.poll(at(3100)), Some(("cut again", 1)));
    }
}
