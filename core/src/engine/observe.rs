//! Recording observations. While that is off, each costs one test of a flag.

use super::Engine;

use crate::observe::{Observation, Step};

use crate::storage::{Storage, Table};
use crate::time::Instant;

/// The most observations that wait to be polled, if the storage holds as many.
const MOST: usize = 1 << 16;

/// A queue that starts over whenever it has been emptied.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Observations<S: Storage> {
    on: bool,
    queue: S::Requests<Observation>,
    polled: usize,
    pub lost: u64,
    len: usize,
}

impl<S: Storage> Observations<S> {
    pub fn new() -> Self {
        Self { on: false, queue: Default::default(), polled: 0, lost: 0, len: 0 }
    }
}

impl<S: Storage> Engine<S> {
    /// Turns [observations](Self::poll_observation) on or off. They are off at first.
    pub fn set_observing(&mut self, on: bool) {
        self.observations.on = on;
    }

    /// The oldest observation not yet polled. Poll them all in each turn: beyond 65,536, or the
    /// storage's room for requests, new ones are lost, and counted in [`usage`](Self::usage).
    #[inline]
    pub fn poll_observation(&mut self) -> Option<Observation> {
        let Observations { queue, polled, len, .. } = &mut self.observations;
        let observation = *queue[..*len].get(*polled)?;
        *polled += 1;
        if polled == len {
            (*polled, *len) = (0, 0);
        }
        Some(observation)
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, step: impl FnOnce(&Self) -> Step) {
        if self.observations.on {
            self.record(step(self));
        }
    }

    #[cold]
    fn record(&mut self, step: Step) {
        let observation = Observation { time: Instant::from_nanos(self.now), step };
        let Observations { queue, len, .. } = &mut self.observations;
        if *len < queue.len() || (*len < MOST && queue.try_push(observation)) {
            queue[*len] = observation;
            *len += 1;
        } else {
            self.observations.lost += 1;
        }
    }

    /// Observes the links of a session whose state has changed.
    pub(super) fn observe_links(&mut self, session: u32) {
        if !self.observations.on {
            return;
        }
        for link in self.links_of(session) {
            let state = self.link_state(link);
            if self.links[link].observed.replace(state) != Some(state) {
                self.record(Step::Link(self.link_id(link), state));
            }
        }
    }
}
