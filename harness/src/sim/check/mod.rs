//! The checker. It keeps its own record of every request, and shares no code with the core.

mod completions;
mod inline;
mod lives;
mod matching;
mod memory;
mod payload;
mod probes;
mod progress;
mod records;

use std::collections::{BTreeMap, VecDeque};

pub(super) use self::lives::{Exhaustion, Lives, Remote};
pub(super) use self::records::{RequestId, RequestSummary};

use self::records::{ReceiveRecord, SendRecord};
use super::scenario::Scenario;
use super::time::Nanos;

/// The messages from one process to another in one session.
#[derive(Debug, Default)]
struct Channel {
    /// The indices of the sends are in the order of their calls.
    messages: Vec<usize>,
    /// The messages before this position have reached matching.
    next: usize,
}

/// The two lists by which a process matches. They hold indices of receives and of sends, oldest first.
#[derive(Debug, Default)]
struct Queues {
    posted: VecDeque<usize>,
    unmatched: VecDeque<usize>,
}

#[derive(Debug)]
pub(super) struct Checker<'a> {
    lives: Lives<'a>,
    sends: Vec<SendRecord>,
    receives: Vec<ReceiveRecord>,
    /// Each process has the queues at its own index.
    queues: Vec<Queues>,
    channels: BTreeMap<(usize, Remote), Channel>,
    completions: u64,
    completed_at: Nanos,
}

impl<'a> Checker<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            lives: Lives::new(scenario),
            sends: Vec::new(),
            receives: Vec::new(),
            queues: Vec::new(),
            channels: BTreeMap::new(),
            completions: 0,
            completed_at: 0,
        }
    }

    pub fn add_process(&mut self, peer: usize) {
        self.lives.add_process(peer);
        self.queues.push(Queues::default());
    }

    #[inline]
    pub fn lives(&self) -> &Lives<'a> {
        &self.lives
    }

    pub fn lives_mut(&mut self) -> &mut Lives<'a> {
        &mut self.lives
    }

    /// Returns how many requests have completed.
    #[inline]
    pub fn completions(&self) -> u64 {
        self.completions
    }

    /// Returns when a request last completed.
    pub fn completed_at(&self) -> Nanos {
        self.completed_at
    }

    /// Returns every request of the run so far, the sends first.
    pub fn requests(&self) -> impl Iterator<Item = RequestSummary> {
        let sends =
            self.sends.iter().filter_map(|it| Some(it.request.summary(RequestId::Send(it.id?))));
        sends.chain(self.receives.iter().map(|it| it.request.summary(RequestId::Receive(it.id))))
    }
}
