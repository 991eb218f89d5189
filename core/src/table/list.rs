//! Doubly linked lists threaded through the slots of a slab.

use serde::{Deserialize, Serialize};

use super::{NONE, Slot, some};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Hook {
    /// Means nothing in the first item of a list.
    prev: u32,
    pub next: u32,
}

/// A queue of one slab's items. An item is on at most one list of each `HOOK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct List<const HOOK: usize = 0> {
    head: u32,
    /// Means nothing in an empty list.
    tail: u32,
}

impl<const HOOK: usize> Default for List<HOOK> {
    fn default() -> Self {
        Self { head: NONE, tail: NONE }
    }
}

impl<const HOOK: usize> List<HOOK> {
    #[inline(always)]
    fn hook<T>(slots: &mut [Slot<T>], index: u32) -> &mut Hook {
        &mut slots[index as usize].hooks[HOOK]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    #[inline]
    pub fn front(&self) -> Option<u32> {
        some(self.head)
    }

    /// The item that follows `index`.
    #[inline]
    pub fn after<T>(&self, slab: &impl AsRef<[Slot<T>]>, index: u32) -> Option<u32> {
        some(slab.as_ref()[index as usize].hooks[HOOK].next)
    }

    pub fn iter<T>(self, slab: &impl AsRef<[Slot<T>]>) -> impl Iterator<Item = u32> {
        core::iter::successors(self.front(), move |&index| self.after(slab, index))
    }

    #[inline(always)]
    pub fn push_back<T>(&mut self, slab: &mut impl AsMut<[Slot<T>]>, index: u32) {
        let (slab, Self { head, tail }) = (slab.as_mut(), *self);
        *Self::hook(slab, index) = Hook { prev: tail, next: NONE };
        if head == NONE {
            self.head = index;
        } else {
            Self::hook(slab, tail).next = index;
        }
        self.tail = index;
    }

    pub fn push_front<T>(&mut self, slab: &mut impl AsMut<[Slot<T>]>, index: u32) {
        let slab = slab.as_mut();
        Self::hook(slab, index).next = self.head;
        if self.is_empty() {
            self.tail = index;
        } else {
            Self::hook(slab, self.head).prev = index;
        }
        self.head = index;
    }

    #[inline(always)]
    pub fn pop_front<T>(&mut self, slab: &mut impl AsMut<[Slot<T>]>) -> Option<u32> {
        let index = self.front()?;
        self.head = Self::hook(slab.as_mut(), index).next;
        Some(index)
    }

    pub fn pop_back<T>(&mut self, slab: &mut impl AsMut<[Slot<T>]>) -> Option<u32> {
        let index = self.front().map(|_| self.tail)?;
        self.remove(slab, index);
        Some(index)
    }

    /// Takes out an item that is on this list.
    #[inline(always)]
    pub fn remove<T>(&mut self, slab: &mut impl AsMut<[Slot<T>]>, index: u32) {
        let slab = slab.as_mut();
        let Hook { prev, next } = *Self::hook(slab, index);
        if index == self.head {
            self.head = next;
            return;
        }
        Self::hook(slab, prev).next = next;
        match some(next) {
            Some(next) => Self::hook(slab, next).prev = prev,
            None => self.tail = prev,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::table::Slab;

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn acts_as_a_deque(steps in prop::collection::vec((0..5u8, 0..8u32), 0..80)) {
            let mut slab = Slab::<(), heapless::Vec<Slot<()>, 8>>::new(8);
            while slab.insert(()).is_some() {}
            let (mut list, mut model) = (List::<1>::default(), VecDeque::new());
            for (step, item) in steps {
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
