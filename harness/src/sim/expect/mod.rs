//! What a scenario expects of its run, beyond the promise.

mod bound;
mod measure;

pub(super) use bound::Bound;
pub(super) use measure::{Measure, catalogue};

use super::{Outcome, Scenario};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Expectation {
    /// The tags of the messages received, in the order of their completions.
    Tags(Vec<u64>),
    Measure {
        measure: &'static Measure,
        peer: Option<usize>,
        rail: Option<usize>,
        bound: Bound,
    },
}

/// Whether one expectation held.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// What was measured.
    pub name: String,
    /// What it had to be.
    pub expected: String,
    /// What it was.
    pub found: String,
    /// Whether they agree.
    pub holds: bool,
}

impl Scenario {
    /// A verdict for each expectation of its file, and one for each fault that had to strike and did not.
    pub fn judge(&self, outcome: &Outcome) -> Vec<Verdict> {
        let unfired =
            outcome.unfired.iter().filter(|_| !self.optional_faults).map(|place| Verdict {
                name: format!("fault {} of {}", place + 1, self.faults.len()),
                expected: "to strike".into(),
                found: "never triggered".into(),
                holds: false,
            });
        unfired
            .chain(self.expectations.iter().map(|expected| self.verdict(expected, outcome)))
            .collect()
    }

    fn verdict(&self, expectation: &Expectation, outcome: &Outcome) -> Verdict {
        match *expectation {
            Expectation::Tags(ref tags) => {
                let found: Vec<_> = outcome.own_receives().iter().map(|&(_, tag)| tag).collect();
                let holds = found == *tags;
                Verdict {
                    name: "tags".into(),
                    expected: format!("{tags:?}"),
                    found: format!("{found:?}"),
                    holds,
                }
            }
            Expectation::Measure { measure, peer, rail, bound } => {
                let (mut name, value) =
                    (measure.name.clone(), measure.take(self, outcome, peer, rail));
                name.extend(peer.map(|peer| format!(" at peer {peer}")));
                name.extend(rail.map(|rail| format!(" on rail {rail}")));
                Verdict {
                    name,
                    expected: bound.show(measure.unit),
                    found: value.map_or("never".into(), |value| measure.unit.show(value)),
                    holds: value.is_some_and(|value| bound.admits(value)),
                }
            }
        }
    }

    /// Everything that a file can have expectations of and that is not zero, by name and as a file writes it.
    pub fn measures(&self, outcome: &Outcome) -> Vec<(&'static str, String)> {
        let shown = |measure: &'static Measure| {
            let value = measure.take(self, outcome, None, None).filter(|&value| value > 0)?;
            Some((measure.name.as_str(), measure.unit.show(value)))
        };
        catalogue().iter().filter_map(shown).collect()
    }
}
