//! Slots that are reused, and names for them that are not.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use super::list::{Hook, Hooks};
use super::{Id, Key, NONE, some};
use crate::storage::Table;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slot<T> {
    /// This is odd while the slot is in use.
    generation: u32,
    /// A free slot is on the free list by its first hook.
    hooks: [Hook; 2],
    item: T,
}

impl<T> Slot<T> {
    #[inline]
    fn in_use(&self) -> bool {
        self.generation & 1 == 1
    }
}

/// Indexing is for the indices that the engine itself keeps.
/// Whatever comes from outside goes through [`Slab::find`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slab<K, T, V> {
    slots: V,
    free: u32,
    len: u32,
    limit: u32,
    item: PhantomData<(K, T)>,
}

impl<K: Key, T: Default, V: Table<Slot<T>>> Slab<K, T, V> {
    pub const EMPTY: Self =
        Self { slots: V::EMPTY, free: NONE, len: 0, limit: Self::CAPACITY, item: PhantomData };

    const CAPACITY: u32 = if V::CAPACITY < NONE as usize { V::CAPACITY as u32 } else { NONE };

    /// Lets an empty slab hold this many items, or as many as its storage can.
    pub fn set_limit(&mut self, limit: u32) {
        self.limit = limit.min(Self::CAPACITY);
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Returns how many more items fit.
    #[inline]
    pub fn room(&self) -> u32 {
        self.limit - self.len
    }

    #[inline]
    pub fn insert(&mut self, item: T) -> Option<Id<K>> {
        if self.free == NONE && !self.grow() {
            return None;
        }
        self.reuse(|old| *old = item)
    }

    /// Takes a slot that has been freed, if there is one. `fill` is shown its last item.
    #[inline]
    pub fn reuse(&mut self, fill: impl FnOnce(&mut T)) -> Option<Id<K>> {
        let index = self.free;
        let slot = self.slots.get_mut(index as usize)?;
        let generation = slot.generation.wrapping_add(1);
        self.free = slot.hooks[0].next;
        self.len += 1;
        slot.generation = generation;
        fill(&mut slot.item);
        Some(Id { index: K::new(index), generation })
    }

    /// Adds a free slot to a slab that has none.
    #[cold]
    fn grow(&mut self) -> bool {
        let mut slot = Slot::default();
        slot.hooks[0].next = NONE;
        let grown = self.len < self.limit && self.slots.try_push(slot);
        if grown {
            self.free = self.len;
        }
        grown
    }

    /// Frees a slot that is on no list.
    #[inline]
    pub fn remove(&mut self, key: K) {
        self.take(key);
    }

    /// Frees a slot that is on no list, and gives a last look at its name and its item.
    #[inline]
    pub fn take(&mut self, key: K) -> (Id<K>, &T) {
        let slot = &mut self.slots[key.get()];
        debug_assert!(slot.in_use());
        let generation = slot.generation;
        slot.generation = generation.wrapping_add(1);
        slot.hooks[0].next = self.free;
        self.free = key.raw();
        self.len -= 1;
        (Id { index: key, generation }, &slot.item)
    }

    #[inline]
    pub fn id(&self, key: K) -> Id<K> {
        Id { index: key, generation: self.slots[key.get()].generation }
    }

    #[inline]
    pub fn find(&self, id: Id<K>) -> Option<&T> {
        let slot = self.slots.get(id.index.get())?;
        (id.generation & 1 == 1 && slot.generation == id.generation).then_some(&slot.item)
    }

    /// Returns the indices of the items in use.
    pub fn indices(&self) -> impl Iterator<Item = K> {
        (0..).zip(self.slots.iter()).filter(|(_, slot)| slot.in_use()).map(|(raw, _)| K::new(raw))
    }

    /// Returns the first item in use after `previous`. A loop over this may change the slab.
    pub fn next(&self, previous: Option<K>) -> Option<K> {
        self.next_where(previous, |_| true)
    }

    /// Returns the first item in use after `previous` that is `wanted`.
    pub fn next_where(&self, previous: Option<K>, wanted: impl Fn(&T) -> bool) -> Option<K> {
        let from = previous.map_or(0, |key| key.get() + 1);
        let rest = self.slots.get(from..)?;
        let found = rest.iter().position(|slot| slot.in_use() && wanted(&slot.item))?;
        some((from + found) as u32)
    }
}

/// Snapshots. A restored slab gives out the same names, in the same order, as the saved one would.
impl<K: Key, T: Default, V: Table<Slot<T>>> Slab<K, T, V> {
    /// Returns the vacant slots in the order of their reuse, each with the one that follows it.
    pub fn vacancies(&self) -> impl Iterator<Item = (Id<K>, Option<K>)> {
        let next = |key: K| some(self.slots[key.get()].hooks[0].next);
        core::iter::successors(some(self.free), move |&key| next(key))
            .map(move |key| (self.id(key), next(key)))
    }

    pub fn restore_head(&mut self, limit: u32, first_vacant: Option<K>) {
        self.set_limit(limit);
        self.free = first_vacant.map_or(NONE, K::raw);
    }

    pub fn restore_vacancy(&mut self, id: Id<K>, next: Option<K>) -> Option<()> {
        self.restore_slot(id)?.hooks[0].next = next.map_or(NONE, K::raw);
        Some(())
    }

    pub fn restore(&mut self, id: Id<K>, item: T) -> Option<K> {
        self.restore_slot(id)?.item = item;
        self.len += 1;
        Some(id.index)
    }

    fn restore_slot(&mut self, id: Id<K>) -> Option<&mut Slot<T>> {
        while self.slots.len() <= id.index.get() {
            (id.index.raw() < self.limit && self.slots.try_push(Slot::default())).then_some(())?;
        }
        let slot = &mut self.slots[id.index.get()];
        slot.generation = id.generation;
        Some(slot)
    }
}

impl<K: Key, T, V: Table<Slot<T>>> Index<K> for Slab<K, T, V> {
    type Output = T;

    #[inline]
    fn index(&self, key: K) -> &T {
        let slot = &self.slots[key.get()];
        debug_assert!(slot.in_use());
        &slot.item
    }
}

impl<K: Key, T, V: Table<Slot<T>>> IndexMut<K> for Slab<K, T, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut T {
        let slot = &mut self.slots[key.get()];
        debug_assert!(slot.in_use());
        &mut slot.item
    }
}

impl<K: Key, T, V: Table<Slot<T>>> Hooks<K> for Slab<K, T, V> {
    #[inline]
    fn hooks(&self, key: K) -> &[Hook; 2] {
        &self.slots[key.get()].hooks
    }

    #[inline]
    fn hooks_mut(&mut self, key: K) -> &mut [Hook; 2] {
        &mut self.slots[key.get()].hooks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::SendIndex;

    type Small = Slab<SendIndex, u8, heapless::Vec<Slot<u8>, 2>>;

    #[test]
    fn a_full_slab_refuses_until_a_slot_is_freed() {
        let mut slab = Small::EMPTY;
        slab.set_limit(9);
        let first = slab.insert(1).unwrap();
        slab.insert(2).unwrap();
        assert_eq!((slab.insert(3), slab.room()), (None, 0));
        slab.remove(first.index);
        assert_eq!(slab.insert(3).unwrap().index, first.index);
    }

    #[test]
    fn an_old_name_finds_nothing_even_across_the_wrap() {
        let mut slab = Small::EMPTY;
        slab.set_limit(1);
        let mut old = slab.insert(0).unwrap();
        old.generation = u32::MAX - 2;
        slab.slots[0].generation = old.generation;
        for item in 1..5 {
            slab.remove(old.index);
            assert_eq!(slab.find(old), None);
            assert_eq!(slab.find(slab.id(old.index)), None);
            let new = slab.insert(item).unwrap();
            assert_eq!((slab.find(old), slab.find(new)), (None, Some(&item)));
            old = new;
        }
        assert_eq!(old.generation, 5);
    }
}
