//! Recording observations. While that is off, each costs one test of a flag.

use serde::{Deserialize, Serialize};

use super::Engine;

use crate::observe::{Observation, Step};

use crate::storage::{Storage, Table};
use crate::time::Instant;

/// The most observations that wait to be polled, if the storage holds as many.
const MOST: usize = 1 << 16;

/// A queue that starts over whenever it has been emptied.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Observations<S: Storage> {
    pub on: bool,
    queue: S::Requests<Observation>,
    polled: usize,
    pub lost: u64,
    len: usize,
    /// Kept here so that a snapshot behaves the same in any storage.
    most: usize,
}

impl<S: Storage> Observations<S> {
    pub fn new() -> Self {
        let most = MOST.min(S::Requests::<Observation>::CAPACITY);
        Self { on: false, queue: Default::default(), polled: 0, lost: 0, len: 0, most }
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

    #[cfg(feature = "alloc")]
    pub(crate) fn observe_afresh(&mut self) {
        self.observations = Observations { on: true, ..Observations::new() };
    }

    #[inline]
    pub(crate) fn has_observations(&self) -> bool {
        self.observations.len > 0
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
        let Observations { queue, len, most, .. } = &mut self.observations;
        if *len < queue.len() || (*len < *most && queue.try_push(observation)) {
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
