//! Compares the outcome of a run with what its scenario expects.

use super::expect::{Expectation, Measure, catalogue};
use super::outcome::Outcome;
use super::scenario::Scenario;

/// The result of checking one expectation.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The name of the measure.
    pub name: String,
    /// The value or bound that was expected.
    pub expected: String,
    /// The value that was found.
    pub found: String,
    /// Whether the expectation holds.
    pub holds: bool,
}

impl Scenario {
    /// Returns a verdict for each expectation, and one for each fault that had to strike and did not.
    pub fn judge(&self, outcome: &Outcome) -> Vec<Verdict> {
        let unfired =
            outcome.unfired.iter().filter(|_| !self.optional_faults).map(|index| Verdict {
                name: format!("fault {} of {}", index + 1, self.faults.len()),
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
                let selects = |owner, local| {
                    peer.is_none_or(|peer| peer == owner)
                        && rail.is_none_or(|rail| self.port(owner, rail) == Some(local))
                };
                let (mut name, value) = (measure.name().to_owned(), measure.take(outcome, selects));
                name.extend(peer.map(|peer| format!(" at peer {peer}")));
                name.extend(rail.map(|rail| format!(" on rail {rail}")));
                Verdict {
                    name,
                    expected: bound.show(measure.unit()),
                    found: value.map_or("never".into(), |value| measure.unit().show(value)),
                    holds: value.is_some_and(|value| bound.admits(value)),
                }
            }
        }
    }

    /// Returns the name and the value of every measure that is not zero, as a file would write them.
    pub fn measures(&self, outcome: &Outcome) -> Vec<(&'static str, String)> {
        let shown = |measure: &'static Measure| {
            let value = measure.take(outcome, |_, _| true).filter(|&value| value > 0)?;
            Some((measure.name(), measure.unit().show(value)))
        };
        catalogue().iter().filter_map(shown).collect()
    }
}
