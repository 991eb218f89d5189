//! The input that waits for a process, and the timer that wakes the process for it.

use std::collections::VecDeque;

use rerail_core::{Event, Fault, ReadId};

use super::clock::{Clock, Timer};
use super::packet::Piece;
use super::time::Nanos;

/// Something that the fabric reports to a driver. A `usize` is the index of an end.
#[derive(Debug)]
pub(super) enum Input {
    Event(Event),
    Connected(usize),
    Failed(usize, Fault),
    Hello(usize, Vec<u8>),
    Piece(usize, Piece),
    /// The end's posts up to this number are complete.
    Sent(usize, u64),
    Read(usize, ReadId),
}

pub(super) struct Inbox {
    process: usize,
    /// The process takes this long to notice input or a deadline.
    reaction: Nanos,
    ready: VecDeque<Input>,
    /// These local completions are not due yet. The earliest is first.
    delayed: VecDeque<(Nanos, Input)>,
    next_turn: Option<Nanos>,
    /// A timer is set for this deadline already. Turn after turn, an engine asks for the same one.
    last_deadline: Nanos,
}

impl Inbox {
    pub fn new(process: usize, reaction: Nanos) -> Self {
        Self {
            process,
            reaction: reaction.max(1),
            ready: VecDeque::new(),
            delayed: VecDeque::new(),
            next_turn: None,
            last_deadline: 0,
        }
    }

    /// Makes sure that the process takes a turn once it has noticed what happens at `at`.
    #[inline]
    pub fn wake_at(&mut self, clock: &mut Clock, at: Nanos) {
        let at = at.max(clock.now()) + self.reaction;
        if self.next_turn.is_none_or(|planned| at < planned) {
            self.next_turn = Some(at);
            if at != self.last_deadline {
                if at > clock.now() + self.reaction {
                    self.last_deadline = at;
                }
                clock.schedule(at, Timer::Turn, self.process);
            }
        }
    }

    /// Returns whether a turn is due now. It is not if an earlier turn has superseded the timer.
    #[inline]
    pub fn start_turn(&mut self, now: Nanos) -> bool {
        self.next_turn.take_if(|at| *at == now).is_some()
    }

    #[inline]
    pub fn push(&mut self, clock: &mut Clock, input: Input) {
        self.ready.push_back(input);
        self.wake_at(clock, clock.now());
    }

    /// Holds a local completion back until `due`.
    #[inline]
    pub fn push_at(&mut self, clock: &mut Clock, due: Nanos, input: Input) {
        if due == clock.now() {
            return self.push(clock, input);
        }
        clock.schedule(due, Timer::Completion, self.process);
        match self.delayed.back() {
            Some(last) if last.0 > due => {
                let index = self.delayed.partition_point(|other| other.0 <= due);
                self.delayed.insert(index, (due, input));
            }
            _ => self.delayed.push_back((due, input)),
        }
    }

    /// Releases the earliest completion that was held back.
    pub fn on_completion_due(&mut self, clock: &mut Clock) {
        if let Some((_, input)) = self.delayed.pop_front() {
            self.push(clock, input);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Input> {
        self.ready.pop_front()
    }
}
