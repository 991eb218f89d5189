//! Doubly linked lists, threaded through the items of a table.

use core::marker::PhantomData;

use super::{Key, NONE, some};

/// An item's place on one list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Hook {
    /// This means nothing in the first item of a list.
    prev: u32,
    pub(super) next: u32,
}

/// A table whose items can be on two lists at once.
pub(crate) trait Hooks<K> {
    fn hooks(&self, key: K) -> &[Hook; 2];

    fn hooks_mut(&mut self, key: K) -> &mut [Hook; 2];
}

/// A queue of one table's items. An item is on at most one list of each `HOOK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct List<K, const HOOK: usize = 0> {
    head: u32,
    /// This means nothing in an empty list.
    tail: u32,
    key: PhantomData<K>,
}

impl<K, const HOOK: usize> List<K, HOOK> {
    pub const EMPTY: Self = Self { head: NONE, tail: NONE, key: PhantomData };
}

impl<K, const HOOK: usize> Default for List<K, HOOK> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<K: Key, const HOOK: usize> List<K, HOOK> {
    #[inline]
    fn hook(table: &mut impl Hooks<K>, raw: u32) -> &mut Hook {
        &mut table.hooks_mut(K::new(raw))[HOOK]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    #[inline]
    pub fn front(&self) -> Option<K> {
        some(self.head)
    }

    pub fn back(&self) -> Option<K> {
        self.front().map(|_| K::new(self.tail))
    }

    /// Returns the item that `key` follows.
    pub fn before(&self, table: &impl Hooks<K>, key: K) -> Option<K> {
        (key.raw() != self.head).then(|| K::new(table.hooks(key)[HOOK].prev))
    }

    /// Returns the item that follows `key`.
    #[inline]
    pub fn after(&self, table: &impl Hooks<K>, key: K) -> Option<K> {
        some(table.hooks(key)[HOOK].next)
    }

    pub fn iter(self, table: &impl Hooks<K>) -> impl Iterator<Item = K> {
        core::iter::successors(self.front(), move |&key| self.after(table, key))
    }

    #[inline]
    pub fn push_back(&mut self, table: &mut impl Hooks<K>, key: K) {
        let Self { head, tail, .. } = *self;
        *Self::hook(table, key.raw()) = Hook { prev: tail, next: NONE };
        if head == NONE {
            self.head = key.raw();
        } else {
            Self::hook(table, tail).next = key.raw();
        }
        self.tail = key.raw();
    }

    pub fn push_front(&mut self, table: &mut impl Hooks<K>, key: K) {
        Self::hook(table, key.raw()).next = self.head;
        if self.is_empty() {
            self.tail = key.raw();
        } else {
            Self::hook(table, self.head).prev = key.raw();
        }
        self.head = key.raw();
    }

    #[inline]
    pub fn pop_front(&mut self, table: &mut impl Hooks<K>) -> Option<K> {
        let key = self.front()?;
        self.head = Self::hook(table, key.raw()).next;
        Some(key)
    }

    pub fn pop_back(&mut self, table: &mut impl Hooks<K>) -> Option<K> {
        let key = self.back()?;
        self.remove(table, key);
        Some(key)
    }

    /// Takes out an item that is on this list.
    #[inline]
    pub fn remove(&mut self, table: &mut impl Hooks<K>, key: K) {
        let Hook { prev, next } = *Self::hook(table, key.raw());
        if key.raw() == self.head {
            self.head = next;
            return;
        }
        Self::hook(table, prev).next = next;
        if next == NONE {
            self.tail = prev;
        } else {
            Self::hook(table, next).prev = prev;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::table::{SendIndex, Slab, Slot};

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn acts_as_a_deque(steps in prop::collection::vec((0..5u8, 0..8u32), 0..80)) {
            let mut slab = Slab::<SendIndex, (), heapless::Vec<Slot<()>, 8>>::EMPTY;
            while slab.insert(()).is_some() {}
            let (mut list, mut model) = (List::<SendIndex, 1>::default(), VecDeque::new());
            for (step, item) in steps {
                let item = SendIndex::new(item);
                match (step, model.iter().position(|&other| other == item)) {
                    (0, _) => prop_assert_eq!(list.pop_front(&mut slab), model.pop_front()),
                    (1, _) => prop_assert_eq!(list.pop_back(&mut slab), model.pop_back()),
                    (_, Some(at)) => {
                        list.remove(&mut slab, item);
                        model.remove(at);
                    }
                    (2, None) => {
                        list.push_front(&mut slab, item);
                        model.push_front(item);
                    }
                    (_, None) => {
                        list.push_back(&mut slab, item);
                        model.push_back(item);
                    }
                }
                prop_assert_eq!(&model, &list.iter(&slab).collect::<Vec<_>>());
            }
        }
    }
}
