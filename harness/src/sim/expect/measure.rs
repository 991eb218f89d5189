//! The measures that can be taken of a run. Their names are part of the file format.

use std::sync::LazyLock;

use rerail_core::{Engine, Growable, Identity, LinkCounters, PeerEnd, RailId, Settings};

use crate::sim::outcome::{FrameCounts, MARK_NAMES, Outcome};
use crate::sim::step::{Frame, STEPS, Step};
use crate::sim::time::nanos;
use crate::sim::units::Unit;

#[derive(Clone, Copy, Debug)]
enum Source {
    Run(fn(&Outcome) -> Option<u64>),
    Links(fn(&LinkCounters) -> u64),
    Frames(Frame, fn(&FrameCounts) -> u64),
    Ended(PeerEnd),
    Fault,
    Path,
}

#[derive(Debug)]
pub(in crate::sim) struct Measure {
    name: String,
    unit: Unit,
    source: Source,
}

impl PartialEq for Measure {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Measure {}

const FIXED: &[(&str, Unit, Source)] = {
    use Source::{Ended, Links, Run};
    use Unit::{Count, Size, Time};
    &[
        ("received", Count, Run(|run| Some(run.own.received as u64))),
        ("sent", Count, Run(|run| Some(run.own.sent))),
        ("failed", Count, Run(|run| Some(run.own.failed))),
        ("first_received", Time, Run(|run| Some(nanos(run.own_receives().first()?.0)))),
        ("last_received", Time, Run(|run| Some(nanos(run.own_receives().last()?.0)))),
        (
            "longest_gap",
            Time,
            Run(|run| run.own_receives().windows(2).map(|two| nanos(two[1].0 - two[0].0)).max()),
        ),
        ("finished", Time, Run(|run| run.own.finished)),
        ("last_restored", Time, Run(|run| Some(nanos(run.restored.last()?.0)))),
        ("first_unreachable", Time, Run(|run| run.unreachable.first().copied().map(nanos))),
        ("first_ended", Time, Run(|run| run.first_ended.map(nanos))),
        ("most_messages", Count, Run(|run| Some(run.most_messages.into()))),
        ("most_stashed", Size, Run(|run| Some(run.most_stashed))),
        ("backlog_sends", Count, Run(|run| Some(run.backlog?.sends))),
        ("backlog_receives", Count, Run(|run| Some(run.backlog?.receives))),
        ("backlog_links", Count, Run(|run| Some(run.backlog?.links))),
        ("carried", Size, Links(|link| link.bytes_received)),
        ("resent", Size, Links(|link| link.bytes_resent)),
        ("restarts", Count, Links(|link| link.restarts)),
        ("dials", Count, Links(|link| link.dials)),
        ("ended", Count, Run(|run| Some(run.ended.len() as u64))),
        ("ended_closed", Count, Ended(PeerEnd::Closed)),
        ("ended_closed_here", Count, Ended(PeerEnd::ClosedHere)),
        ("ended_close_timed_out", Count, Ended(PeerEnd::CloseTimedOut)),
        ("ended_replaced", Count, Ended(PeerEnd::Replaced)),
        ("ended_rejected", Count, Ended(PeerEnd::Rejected)),
        ("ended_refused", Count, Ended(PeerEnd::Refused)),
        ("ended_silent", Count, Ended(PeerEnd::Silent)),
    ]
};

pub(in crate::sim) fn catalogue() -> &'static [Measure] {
    static ALL: LazyLock<Vec<Measure>> = LazyLock::new(|| {
        let mut all: Vec<_> =
            FIXED.iter().map(|&(name, unit, source)| (name.to_owned(), unit, source)).collect();
        let mut count = |name: String, source| all.push((name, Unit::Count, source));
        for &(name, step) in STEPS {
            let Step::Frame(frame) = step else { continue };
            count(format!("posted_{name}"), Source::Frames(frame, |frames| frames.own));
            count(
                format!("lost_{name}"),
                Source::Frames(frame, |frames| frames.posted.saturating_sub(frames.received)),
            );
            count(
                format!("unconfirmed_{name}"),
                Source::Frames(frame, |frames| frames.unconfirmed),
            );
        }
        MARK_NAMES.iter().for_each(|&name| count(name.into(), Source::Fault));
        let engine =
            Engine::<Growable>::new(Identity { id: 0, incarnation: 0 }, Settings::default());
        engine
            .iter()
            .flat_map(Engine::detours)
            .for_each(|(name, _)| count(name.into(), Source::Path));
        let measure = |(name, unit, source)| Measure { name, unit, source };
        all.into_iter().map(measure).collect()
    });
    &ALL
}

impl Measure {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// Returns whether the measure is a sum over links, and so can be taken for one peer or rail.
    pub fn is_per_link(&self) -> bool {
        matches!(self.source, Source::Links(_))
    }

    /// Returns `None` for the time of something that never happened. A sum over links includes those
    /// that `selects` accepts, given a link's peer and that peer's number for the rail.
    pub fn take(&self, outcome: &Outcome, selects: impl Fn(usize, RailId) -> bool) -> Option<u64> {
        match self.source {
            Source::Run(take) => take(outcome),
            Source::Links(counter) => {
                let links = outcome.links.iter().filter(|(peer, link)| selects(*peer, link.local));
                Some(links.map(|(_, link)| counter(&link.counters)).sum())
            }
            Source::Frames(frame, count) => Some(count(&outcome.frames[frame as usize])),
            Source::Ended(end) => {
                Some(outcome.ended.iter().filter(|ended| ended.1 == end).count() as u64)
            }
            Source::Fault => outcome.coverage.faults.get(self.name.as_str()).copied(),
            Source::Path => outcome.coverage.paths.get(self.name.as_str()).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_name_is_taken_twice() {
        let mut names = BTreeSet::from(["peer", "rail", "tags"]);
        catalogue().iter().for_each(|measure| assert!(names.insert(&measure.name), "{measure:?}"));
    }
}
