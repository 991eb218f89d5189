//! Slots that are reused, and names for them that are not.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use super::list::Hook;
use super::{NONE, some};
use crate::storage::Table;

/// An index with a generation. It stops naming its slot once that is freed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Id {
    pub index: u32,
    pub generation: u32,
}

impl Id {
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.index)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { index: bits as u32, generation: (bits >> 32) as u32 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Slot<T> {
    /// Odd while the slot is in use.
    generation: u32,
    /// An item can be on two lists at once. A free slot is on the free list by the first.
    pub(super) hooks: [Hook; 2],
    item: T,
}

impl<T> Slot<T> {
    fn in_use(&self) -> bool {
        self.generation & 1 == 1
    }

    #[inline(always)]
    fn item(&self) -> &T {
        debug_assert!(self.in_use());
        &self.item
    }

    #[inline(always)]
    fn item_mut(&mut self) -> &mut T {
        debug_assert!(self.in_use());
        &mut self.item
    }
}

/// Indexing by a bare `u32` is for indices that the engine itself keeps.
/// Whatever comes from outside goes through [`Slab::find`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Slab<T, V> {
    slots: V,
    free: u32,
    len: u32,
    limit: u32,
    item: PhantomData<T>,
}

impl<T, V: Table<Slot<T>>> Slab<T, V> {
    pub fn new(limit: u32) -> Self {
        let limit = limit.min(u32::try_from(V::CAPACITY).unwrap_or(NONE));
        Self { slots: V::default(), free: NONE, len: 0, limit, item: PhantomData }
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// How many more items fit.
    pub fn room(&self) -> u32 {
        self.limit - self.len
    }

    pub fn insert(&mut self, item: T) -> Option<Id> {
        self.insert_with(|| item)
    }

    /// As [`Self::insert`], but the item is made in its slot.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> Option<Id> {
        let index = self.free;
        let Some(slot) = self.slots.get_mut(index as usize) else {
            return self.grow(make());
        };
        let generation = slot.generation.wrapping_add(1);
        self.free = slot.hooks[0].next;
        self.len += 1;
        slot.generation = generation;
        slot.item = make();
        Some(Id { index, generation })
    }

    #[cold]
    fn grow(&mut self, item: T) -> Option<Id> {
        let index = self.len;
        let slot = Slot { generation: 1, hooks: [Hook::default(); 2], item };
        (index < self.limit && self.slots.try_push(slot)).then(|| {
            self.len += 1;
            Id { index, generation: 1 }
        })
    }

    /// Frees a slot that is on no list.
    #[inline]
    pub fn remove(&mut self, index: u32) {
        self.take(index);
    }

    /// As [`Self::remove`], with a last look at the item and its name.
    #[inline(always)]
    pub fn take(&mut self, index: u32) -> (Id, &T) {
        let slot = &mut self.slots[index as usize];
        debug_assert!(slot.in_use());
        let generation = slot.generation;
        slot.generation = generation.wrapping_add(1);
        slot.hooks[0].next = self.free;
        self.free = index;
        self.len -= 1;
        (Id { index, generation }, &slot.item)
    }

    #[inline(always)]
    pub fn borrow(&mut self) -> Slots<'_, T> {
        Slots(&mut self.slots)
    }

    #[inline]
    pub fn id(&self, index: u32) -> Id {
        Id { index, generation: self.slots[index as usize].generation }
    }

    #[inline]
    pub fn find(&self, id: Id) -> Option<&T> {
        let slot = self.slots.get(id.index as usize)?;
        (slot.generation == id.generation && slot.in_use()).then_some(&slot.item)
    }

    /// The items in use.
    pub fn indices(&self) -> impl Iterator<Item = u32> {
        (0..).zip(self.slots.iter()).filter(|(_, slot)| slot.in_use()).map(|(index, _)| index)
    }

    /// The first item in use at or after `from` that is `wanted`.
    pub fn position(&self, from: u32, wanted: impl Fn(&T) -> bool) -> Option<u32> {
        let rest = self.slots.get(from as usize..)?;
        let found = rest.iter().position(|slot| slot.in_use() && wanted(&slot.item))?;
        some(from + found as u32)
    }
}

impl<T, V: Table<Slot<T>>> Index<u32> for Slab<T, V> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.slots[index as usize].item()
    }
}

impl<T, V: Table<Slot<T>>> IndexMut<u32> for Slab<T, V> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.slots[index as usize].item_mut()
    }
}

impl<T, V: Table<Slot<T>>> AsRef<[Slot<T>]> for Slab<T, V> {
    #[inline(always)]
    fn as_ref(&self) -> &[Slot<T>] {
        &self.slots
    }
}

impl<T, V: Table<Slot<T>>> AsMut<[Slot<T>]> for Slab<T, V> {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [Slot<T>] {
        &mut self.slots
    }
}

/// A slab's items, for the steps that every message takes. The compiler keeps this in registers,
/// whereas after any store it fetches a slab's address and length again.
pub(crate) struct Slots<'a, T>(&'a mut [Slot<T>]);

impl<T> Index<u32> for Slots<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.0[index as usize].item()
    }
}

impl<T> IndexMut<u32> for Slots<'_, T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.0[index as usize].item_mut()
    }
}

impl<T> AsRef<[Slot<T>]> for Slots<'_, T> {
    #[inline(always)]
    fn as_ref(&self) -> &[Slot<T>] {
        self.0
    }
}

impl<T> AsMut<[Slot<T>]> for Slots<'_, T> {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [Slot<T>] {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Small = Slab<u8, heapless::Vec<Slot<u8>, 2>>;

    #[test]
    fn a_full_slab_refuses_until_a_slot_is_freed() {
        let mut slab = Small::new(9);
        let first = slab.insert(1).unwrap();
        slab.insert(2).unwrap();
        assert_eq!((slab.insert(3), slab.room()), (None, 0));
        slab.remove(first.index);
        assert_eq!(slab.insert(3).unwrap().index, first.index);
    }

    #[test]
    fn an_old_name_finds_nothing_even_across_the_wrap() {
        let mut slab = Small::new(1);
        let mut old = slab.insert(0).unwrap();
        old.generation = u32::MAX - 2;
        slab.slots[0].generation = old.generation;
        for item in 1..5 {
            slab.remove(old.index);
            assert_eq!(slab.find(old), None);
            assert_eq!(slab.find(slab.id(0)), None);
            let new = slab.insert(item).unwrap();
            assert_eq!((slab.find(old), slab.find(new)), (None, Some(&item)));
            old = new;
        }
        assert_eq!(old.generation, 5);
    }
}
