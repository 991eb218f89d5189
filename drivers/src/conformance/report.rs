//! What a run of the suite found.

use std::fmt;
use std::time::Duration;

use super::rig::Verdict;

/// How one case ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Its name.
    pub case: String,
    /// Why it failed, if it did. The text is for people, and may change.
    pub failure: Option<String>,
    /// How long it took.
    pub time: Duration,
}

impl Outcome {
    pub(super) fn new(case: &str, verdict: Verdict, time: Duration) -> Self {
        Self { case: case.into(), failure: verdict.err(), time }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (case, seconds) = (&self.case, self.time.as_secs_f64());
        match &self.failure {
            None => write!(f, "{case}: passed in {seconds:.2} s"),
            Some(cause) => write!(f, "{case}: FAILED after {seconds:.2} s: {cause}"),
        }
    }
}

/// The outcome of each case that ran. It displays as a line for each.
#[derive(Clone, Debug)]
#[must_use]
pub struct Report(pub(super) Vec<Outcome>);

impl Report {
    /// Whether some case ran, and none failed.
    pub fn passed(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|outcome| outcome.failure.is_none())
    }

    /// In the order in which they ran.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|outcome| writeln!(f, "{outcome}"))
    }
}
