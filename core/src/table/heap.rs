//! One deadline for each of a growing set of owners, earliest first.

use core::marker::PhantomData;

use super::Key;
use crate::storage::Table;

/// Timer `i` holds both place `i` of the heap and the place of owner `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Timer {
    due: u64,
    owner: u32,
    place: u32,
}

/// A binary min-heap that always holds every owner. One with no deadline is due at [`u64::MAX`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Heap<K, V> {
    timers: V,
    key: PhantomData<K>,
}

impl<K: Key, V: Table<Timer>> Heap<K, V> {
    pub const EMPTY: Self = Self { timers: V::EMPTY, key: PhantomData };

    /// Makes sure that there is a timer for `owner`.
    #[must_use]
    pub fn reserve(&mut self, owner: K) -> bool {
        (self.timers.len() as u32..=owner.raw())
            .all(|next| self.timers.try_push(Timer { due: u64::MAX, owner: next, place: next }))
    }

    /// Returns the earliest deadline and its owner.
    #[inline]
    pub fn first(&self) -> Option<(u64, K)> {
        self.timers
            .first()
            .filter(|timer| timer.due != u64::MAX)
            .map(|timer| (timer.due, K::new(timer.owner)))
    }

    /// Returns every deadline and its owner, in an order in which [`Self::restore`] takes them.
    pub fn iter(&self) -> impl Iterator<Item = (u64, K)> {
        self.timers.iter().map(|timer| (timer.due, K::new(timer.owner)))
    }

    /// Puts a deadline at a place of the heap, so that equal deadlines keep their order.
    #[must_use]
    pub fn restore(&mut self, place: u32, due: u64, owner: K) -> bool {
        let room = self.reserve(K::new(place.max(owner.raw())));
        if room {
            self.put(place as usize, owner.raw(), due);
        }
        room
    }

    /// Moves a deadline to `due` if that is earlier.
    pub fn hasten(&mut self, owner: K, due: u64) {
        if due < self.timers[self.timers[owner.get()].place as usize].due {
            self.set(owner, due);
        }
    }

    pub fn set(&mut self, owner: K, due: u64) {
        let mut place = self.timers[owner.get()].place as usize;
        while place > 0 && self.timers[(place - 1) / 2].due > due {
            place = self.fill(place, (place - 1) / 2);
        }
        while let Some(left) = self.timers.get(2 * place + 1) {
            let right = self.timers.get(2 * place + 2).map_or(u64::MAX, |right| right.due);
            if left.due.min(right) >= due {
                break;
            }
            place = self.fill(place, 2 * place + 1 + usize::from(right < left.due));
        }
        self.put(place, owner.raw(), due);
    }

    /// Moves the deadline at `from` into an empty place, and returns the place that this empties.
    fn fill(&mut self, place: usize, from: usize) -> usize {
        let Timer { due, owner, .. } = self.timers[from];
        self.put(place, owner, due);
        from
    }

    fn put(&mut self, place: usize, owner: u32, due: u64) {
        (self.timers[place].owner, self.timers[place].due) = (owner, due);
        self.timers[owner as usize].place = place as u32;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::table::SessionIndex;

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn yields_the_earliest(steps in prop::collection::vec((0..12u32, prop::option::of(0..50u64)), 0..100)) {
            let mut heap = Heap::<SessionIndex, heapless::Vec<Timer, 12>>::default();
            let mut model = [None; 12];
            for (owner, due) in steps {
                let owner = SessionIndex::new(owner);
                prop_assert!(heap.reserve(owner));
                heap.set(owner, due.unwrap_or(u64::MAX));
                model[owner.get()] = due;
                prop_assert_eq!(heap.first().map(|first| first.0), model.iter().flatten().min().copied());
                if let Some((due, owner)) = heap.first() {
                    prop_assert_eq!(model[owner.get()], Some(due));
                }
            }
        }
    }
}
