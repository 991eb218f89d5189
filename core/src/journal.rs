//! What an engine notes of its own doings. None of it affects the protocol.

use crate::observe::{Observation, Step};
use crate::report::{DETOUR_NAMES, Detour, Unhashed};
use crate::snapshot::{Item, Out};
use crate::storage::{Storage, Table};
use crate::time::{Instant, Nanos};

/// The most observations that wait to be polled, if the storage holds as many.
const MOST: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Journal<S: Storage> {
    observing: bool,
    /// The observations from `polled` up to `len` wait. The queue starts over when it is emptied.
    queue: S::Requests<Observation>,
    polled: usize,
    len: usize,
    /// The queue's limit is kept here, so that a snapshot behaves the same in any storage.
    limit: usize,
    lost: u64,
    detours: Unhashed<[u64; DETOUR_NAMES.len()]>,
}

impl<S: Storage> Journal<S> {
    pub const EMPTY: Self = Self {
        observing: false,
        queue: Table::EMPTY,
        polled: 0,
        len: 0,
        limit: match S::Requests::<Observation>::CAPACITY {
            capacity @ ..MOST => capacity,
            _ => MOST,
        },
        lost: 0,
        detours: Unhashed([0; DETOUR_NAMES.len()]),
    };

    #[inline]
    pub fn is_observing(&self) -> bool {
        self.observing
    }

    pub fn set_observing(&mut self, on: bool) {
        self.observing = on;
    }

    #[cold]
    pub fn record(&mut self, now: Nanos, step: Step) {
        let observation = Observation { time: Instant::from_nanos(now), step };
        if self.len < self.queue.len()
            || (self.len < self.limit && self.queue.try_push(observation))
        {
            self.queue[self.len] = observation;
            self.len += 1;
        } else {
            self.lost += 1;
        }
    }

    #[inline]
    pub fn has_observations(&self) -> bool {
        self.len > 0
    }

    #[inline]
    pub fn poll(&mut self) -> Option<Observation> {
        let observation = *self.queue[..self.len].get(self.polled)?;
        self.polled += 1;
        if self.polled == self.len {
            (self.polled, self.len) = (0, 0);
        }
        Some(observation)
    }

    /// Returns how many observations found the queue full.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    #[inline]
    pub fn took(&mut self, detour: Detour) {
        self.detours.0[detour as usize] += 1;
    }

    pub fn detours(&self) -> impl Iterator<Item = (&'static str, u64)> {
        DETOUR_NAMES.iter().copied().zip(self.detours.0)
    }
}

/// Snapshots.
impl<S: Storage> Journal<S> {
    pub fn save(&self, out: Out) {
        out(Item::Journal { observing: self.observing, limit: self.limit as u64, lost: self.lost });
        self.queue[self.polled..self.len].iter().for_each(|&it| out(Item::Observation(it)));
    }

    pub fn restore(&mut self, item: &Item) {
        match *item {
            Item::Journal { observing, limit, lost } => {
                (self.observing, self.limit, self.lost) = (observing, limit as usize, lost);
            }
            Item::Observation(Observation { time, step }) => self.record(time.as_nanos(), step),
            _ => {}
        }
    }
}
