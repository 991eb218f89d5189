//! The calls that a peer has yet to make. They pass from one of its incarnations to the next.

use std::collections::VecDeque;

use super::scenario::{Call, Request, Scenario};
use super::time::{NEVER, Nanos, nanos};

/// A call that must wait holds up only the calls in its own queue.
#[derive(Clone, Copy, Debug)]
pub(super) enum Queue {
    Sends,
    Receives,
    Others,
}

impl Queue {
    pub const ALL: [Self; 3] = [Self::Sends, Self::Receives, Self::Others];
}

#[derive(Debug)]
pub(super) struct Script {
    queues: [VecDeque<Call>; 3],
    /// The first call of each queue is due at this time.
    due: [Nanos; 3],
    receives_all: bool,
}

impl Script {
    pub fn new(scenario: &Scenario, peer: usize) -> Self {
        let mut calls: Vec<_> = scenario.calls.iter().filter(|call| call.peer == peer).collect();
        calls.sort_by_key(|call| call.at);
        let mut script = Self { queues: Default::default(), due: [NEVER; 3], receives_all: false };
        calls.into_iter().filter(|call| call.times > 0).for_each(|&call| script.push(call));
        script
    }

    pub fn push(&mut self, call: Call) {
        let queue = match call.request {
            Request::Send(_) => Queue::Sends,
            Request::Receive(_) => Queue::Receives,
            _ => Queue::Others,
        } as usize;
        if self.queues[queue].is_empty() {
            self.due[queue] = nanos(call.at);
        }
        self.queues[queue].push_back(call);
    }

    /// Returns the first call of a queue, if it is due.
    #[inline]
    pub fn due(&self, queue: Queue, now: Nanos) -> Option<Request> {
        (self.due[queue as usize] <= now).then(|| self.queues[queue as usize][0].request)
    }

    /// Records that the first call of a queue has been made once.
    pub fn advance(&mut self, queue: Queue) {
        let calls = &mut self.queues[queue as usize];
        calls[0].times -= 1;
        if calls[0].times == 0 {
            calls.pop_front();
        }
        self.due[queue as usize] = calls.front().map_or(NEVER, |call| nanos(call.at));
    }

    /// Returns when the next call comes due that is not due yet.
    #[inline]
    pub fn next_after(&self, now: Nanos) -> Nanos {
        self.due.iter().fold(NEVER, |next, &at| if at > now { next.min(at) } else { next })
    }

    pub fn has_sends(&self) -> bool {
        !self.queues[Queue::Sends as usize].is_empty()
    }

    /// Has the peer post a receive for every unmatched message from now on.
    pub fn start_receiving_all(&mut self) {
        self.receives_all = true;
    }

    #[inline]
    pub fn receives_all(&self) -> bool {
        self.receives_all
    }
}
