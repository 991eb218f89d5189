//! The expectations that a scenario has of its run, beyond the promise.

mod bound;
mod measure;

pub(super) use bound::Bound;
pub(super) use measure::{Measure, catalogue};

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
