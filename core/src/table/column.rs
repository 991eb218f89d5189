//! What one layer keeps about the items of a slab that another layer owns.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use super::Key;
use super::list::{Hook, Hooks};
use crate::storage::Table;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cell<T> {
    hooks: [Hook; 2],
    item: T,
}

/// A table with an item for every index up to the highest that was reserved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Column<K, T, V> {
    cells: V,
    item: PhantomData<(K, T)>,
}

impl<K: Key, T: Default, V: Table<Cell<T>>> Column<K, T, V> {
    pub const EMPTY: Self = Self { cells: V::EMPTY, item: PhantomData };

    /// Makes sure that there is an item for `key`. Fails only for lack of memory.
    #[must_use]
    #[inline]
    pub fn reserve(&mut self, key: K) -> bool {
        key.get() < self.cells.len() || self.grow(key)
    }

    /// Gives `key` a default item. Fails only for lack of memory.
    #[must_use]
    pub fn reset(&mut self, key: K) -> bool {
        let room = self.reserve(key);
        if room {
            self[key] = T::default();
        }
        room
    }

    #[cold]
    fn grow(&mut self, key: K) -> bool {
        (self.cells.len()..=key.get()).all(|_| self.cells.try_push(Cell::default()))
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&T> {
        self.cells.get(key.get()).map(|cell| &cell.item)
    }

    pub fn iter<'a>(&'a self) -> impl Iterator<Item = (K, &'a T)>
    where
        T: 'a,
    {
        (0..).zip(self.cells.iter()).map(|(raw, cell)| (K::new(raw), &cell.item))
    }
}

impl<K: Key, T, V: Table<Cell<T>>> Index<K> for Column<K, T, V> {
    type Output = T;

    #[inline]
    fn index(&self, key: K) -> &T {
        &self.cells[key.get()].item
    }
}

impl<K: Key, T, V: Table<Cell<T>>> IndexMut<K> for Column<K, T, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.cells[key.get()].item
    }
}

impl<K: Key, T, V: Table<Cell<T>>> Hooks<K> for Column<K, T, V> {
    #[inline]
    fn hooks(&self, key: K) -> &[Hook; 2] {
        &self.cells[key.get()].hooks
    }

    #[inline]
    fn hooks_mut(&mut self, key: K) -> &mut [Hook; 2] {
        &mut self.cells[key.get()].hooks
    }
}
