//! How a replay went.

use serde::Serialize;

/// The first step of an end that did not go as it was recorded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Its number.
    pub step: u64,
    /// The call.
    pub call: String,
    /// What it returned then.
    pub recorded: String,
    /// What it returns now.
    pub replayed: String,
}

/// How the replay of one end went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EndReport {
    /// What the trace calls it, or else its number.
    pub name: String,
    /// The release that recorded it.
    pub release: String,
    /// How many of the steps that were read are its.
    pub steps: u64,
    /// Its recording was ended in good order.
    pub finished: bool,
    /// Its snapshot has another layout than this release's, so it was read but not replayed.
    pub other_layout: bool,
    /// Where it stopped going as recorded.
    pub difference: Option<Difference>,
    /// The step at which the recorded engine panicked, as the replayed one does, and why.
    pub panic: Option<(u64, String)>,
}

/// How a replay went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// How many steps were read.
    pub steps: u64,
    /// The trace stops without its ending, as after a crash.
    pub cut_short: bool,
    /// Each end, in the order of the trace.
    pub ends: Vec<EndReport>,
}

impl Report {
    /// Whether every end could be replayed, and every step that was went as recorded.
    pub fn is_faithful(&self) -> bool {
        self.ends.iter().all(|end| !end.other_layout && end.difference.is_none())
    }
}
