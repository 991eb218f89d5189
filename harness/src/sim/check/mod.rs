//! The checker. It keeps its own account of every request, and shares no code with the core.

mod engines;
mod lives;
mod memory;
mod probes;
mod progress;
mod requests;
mod steps;

use std::collections::{BTreeMap, VecDeque};
use std::panic::Location;
use std::time::Duration;

use rerail_core::{PeerReport, ReceiveId, SendId};

pub(super) use steps::Steps;

use self::memory::Filled;
use super::Nanos;
use super::scenario::{Receive, Scenario, Send};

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
    Terms,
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
    /// What should hold.
    pub rule: Rule,
    /// What happened.
    pub detail: String,
    /// When, on the virtual clock.
    pub at: Duration,
    /// If something failed to happen: the dumps of the living engines.
    pub dump: String,
    /// The check that failed.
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

    /// Whether the same check failed. Panics have only their words to tell them apart.
    pub fn is_like(&self, other: &Self) -> bool {
        let words = |violation: &Self| violation.detail.replace(|c: char| c.is_ascii_digit(), "");
        (self.rule, self.site) == (other.rule, other.site)
            && (self.rule != Rule::NoPanic || words(self) == words(other))
    }
}

/// Boxed, so that the answer of a check that holds is small.
pub(crate) type Checked<T = ()> = Result<T, Box<Violation>>;

macro_rules! ensure {
    ($holds:expr, $rule:ident, $($detail:tt)*) => {
        if !$holds {
            return Err($crate::sim::Violation::new($crate::sim::Rule::$rule, format!($($detail)*)));
        }
    };
}
pub(crate) use ensure;

/// Another process, in one of our meetings with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Far {
    pub process: usize,
    pub meeting: u32,
}

impl Far {
    pub fn of(report: &PeerReport) -> Self {
        Self { process: report.identity.incarnation as usize, meeting: report.meeting }
    }

    /// The same meeting, as its other end sees `process` in it.
    fn back_to(self, process: usize) -> Self {
        Self { process, ..self }
    }
}

/// What sends and receives have in common.
#[derive(Debug)]
struct Request {
    process: usize,
    len: u64,
    /// Posts, landings and regions that may still touch its buffer.
    pins: u32,
    /// Whether it succeeded, once it is complete.
    result: Option<bool>,
    cancelled: bool,
}

#[derive(Debug)]
struct Sending {
    request: Request,
    id: SendId,
    to: Far,
    send: Send,
    arrived: bool,
    claimed: bool,
    receive: Option<usize>,
}

impl Sending {
    /// Its sender, as its receiver sees it.
    fn source(&self) -> Far {
        self.to.back_to(self.request.process)
    }
}

#[derive(Debug)]
struct Receiving {
    request: Request,
    id: ReceiveId,
    from: Option<Far>,
    receive: Receive,
    message: Option<usize>,
    filled: Filled,
}

/// The messages from one process to another in send order, and how many have reached matching.
#[derive(Debug, Default)]
struct Channel {
    messages: Vec<usize>,
    next: usize,
}

/// A process, as the checker knows it.
#[derive(Debug, Default)]
struct Life {
    peer: usize,
    dead: bool,
    posted: VecDeque<usize>,
    unmatched: VecDeque<usize>,
    /// Whom it has closed to (`None` is all), and by when that must be over.
    closes: BTreeMap<Option<Far>, Nanos>,
    /// The processes that it has reported as ended, and as held up by its full table.
    ended: Vec<Far>,
    exhausted: Vec<Far>,
    removed: Vec<Far>,
    /// While it is suspended: since when, and who has heard that.
    suspended: Option<(Nanos, Vec<Far>)>,
}

/// The checker's account of a run.
#[derive(Debug)]
pub(super) struct Ledger<'a> {
    scenario: &'a Scenario,
    pub now: Nanos,
    /// When a request last completed.
    pub completed_at: Nanos,
    /// The lengths of all faults so far, added up.
    pub disturbed: Nanos,
    lives: Vec<Life>,
    sends: Vec<Sending>,
    receives: Vec<Receiving>,
    channels: BTreeMap<(usize, Far), Channel>,
    /// The latest meeting that either of two processes has begun, by the lower and the higher.
    meetings: BTreeMap<(usize, usize), u32>,
}

impl<'a> Ledger<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            now: 0,
            completed_at: 0,
            disturbed: 0,
            lives: Vec::new(),
            sends: Vec::new(),
            receives: Vec::new(),
            channels: BTreeMap::new(),
            meetings: BTreeMap::new(),
        }
    }
}
