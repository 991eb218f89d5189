//! The rules that a run must keep, and the report of one that it breaks.

use std::panic::Location;
use std::time::Duration;

/// A part of the promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each has its text")]
pub enum Rule {
    #[error("a message arrives once, and a request completes once")]
    Once,
    #[error("a message arrives intact")]
    Intact,
    #[error("the oldest fitting receive gets the oldest fitting message")]
    Order,
    #[error("a send succeeds only after delivery, and a synchronous one after its match")]
    Delivered,
    #[error("only the buffers of incomplete requests are touched, within their bounds")]
    Memory,
    #[error("unmatched messages stay within their limits")]
    Bounded,
    #[error("a driver is asked only for what its link can do")]
    Capabilities,
    #[error("a request is either cancelled and untouched, or carried out")]
    Cancel,
    #[error("nothing moves on a rail that is mapped out, or at an end that is suspended")]
    Orders,
    #[error("an engine's account of a request is true and in order")]
    Account,
    #[error("no link is restarted and no peer given up without cause")]
    Cause,
    #[error("work is announced, and waits for no timer")]
    WakeUp,
    #[error("requests complete once the faults have healed")]
    Progress,
    #[error("no peer is starved of credit by another")]
    Starved,
    #[error("a mended link comes back")]
    Mended,
    #[error("an engine without work goes quiet")]
    Quiet,
    #[error("no slot, credit or region leaks")]
    NoLeak,
    #[error("nothing panics")]
    NoPanic,
    #[error("the scenario can be run")]
    Scenario,
}

/// A breach of the promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at {at:?}, {detail} (the rule: {rule})")]
#[non_exhaustive]
pub struct Violation {
    /// The rule that was broken.
    pub rule: Rule,
    /// A description of what happened.
    pub detail: String,
    /// The time of the breach on the virtual clock.
    pub at: Duration,
    /// The dumps of the living engines, if the breach is that something failed to happen.
    pub dump: String,
    /// The place in the source of the check that failed.
    site: &'static Location<'static>,
}

impl Violation {
    #[cold]
    #[track_caller]
    pub(crate) fn new(rule: Rule, detail: String) -> Box<Self> {
        Box::new(Self {
            rule,
            detail,
            at: Duration::ZERO,
            dump: String::new(),
            site: Location::caller(),
        })
    }

    /// Returns whether the same check failed. Only their messages tell two panics apart.
    pub fn is_like(&self, other: &Self) -> bool {
        let words = |violation: &Self| violation.detail.replace(|c: char| c.is_ascii_digit(), "");
        (self.rule, self.site) == (other.rule, other.site)
            && (self.rule != Rule::NoPanic || words(self) == words(other))
    }
}

/// The violation is boxed, so that the result of a check that passes is small.
pub(crate) type Checked<T = ()> = Result<T, Box<Violation>>;

/// Returns a violation of the rule, with a formatted detail, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $rule:ident, $($detail:tt)*) => {
        if !$holds {
            use $crate::sim::violation::{Rule, Violation};
            return Err(Violation::new(Rule::$rule, format!($($detail)*)));
        }
    };
}
pub(crate) use ensure;
