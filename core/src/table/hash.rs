//! A hash index over the items of a slab: for each key, a queue of the items that have it.

use core::marker::PhantomData;

use super::{Key, NONE, some};
use crate::storage::Table;

/// Mixes a key's three words into a hash whose high bits are good.
#[inline]
pub(crate) fn hash(a: u64, b: u64, c: u64) -> u32 {
    let fold = |x: u64, y: u64| {
        let wide = u128::from(x) * u128::from(y);
        (wide >> 64) as u64 ^ wide as u64
    };
    let rest = fold(b ^ 0x243f_6a88_85a3_08d3, c ^ 0x1319_8a2e_0370_7344);
    ((a ^ rest).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// Element `i` holds both item `i`'s links and bucket `i`, so the two grow together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bucket {
    /// The oldest item of this bucket's first key.
    bucket: u32,
    hash: u32,
    /// In the oldest item of a key: the oldest item of the bucket's next key.
    chain: u32,
    /// The ring of items with this key.
    prev: u32,
    next: u32,
}

const VACANT: Bucket = Bucket { bucket: NONE, hash: 0, chain: NONE, prev: NONE, next: NONE };

/// The keys stay in the items: callers pass a key's hash and a test for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct HashIndex<K, V> {
    entries: V,
    key: PhantomData<K>,
}

impl<K: Key, V: Table<Bucket>> HashIndex<K, V> {
    pub const EMPTY: Self = Self { entries: V::EMPTY, key: PhantomData };

    #[inline]
    fn at(&mut self, index: u32) -> &mut Bucket {
        &mut self.entries[index as usize]
    }

    #[inline]
    fn bucket(&self, hash: u32) -> u32 {
        ((u64::from(hash) * self.entries.len() as u64) >> 32) as u32
    }

    /// Returns the oldest item that has the key.
    #[inline]
    pub fn first(&self, hash: u32, has_key: impl Fn(K) -> bool) -> Option<K> {
        let mut item = self.entries.get(self.bucket(hash) as usize)?.bucket;
        while let Some(entry) = self.entries.get(item as usize) {
            if entry.hash == hash && has_key(K::new(item)) {
                return Some(K::new(item));
            }
            item = entry.chain;
        }
        None
    }

    /// Adds `item` as the newest with its key. Fails only for lack of memory.
    #[must_use]
    #[inline]
    pub fn insert(&mut self, item: K, hash: u32, has_key: impl Fn(K) -> bool) -> bool {
        let item = item.raw();
        if item as usize >= self.entries.len() && !self.grow(item as usize + 1) {
            return false;
        }
        let (prev, next) = match self.first(hash, has_key).map(K::raw) {
            Some(oldest) => {
                let newest = core::mem::replace(&mut self.at(oldest).prev, item);
                self.at(newest).next = item;
                (newest, oldest)
            }
            None => {
                self.chain_in(item, hash);
                (item, item)
            }
        };
        let entry = self.at(item);
        (entry.hash, entry.prev, entry.next) = (hash, prev, next);
        true
    }

    #[inline]
    fn chain_in(&mut self, item: u32, hash: u32) {
        let bucket = self.bucket(hash);
        self.at(item).chain = core::mem::replace(&mut self.at(bucket).bucket, item);
    }

    /// Takes out an item that is in the index.
    #[inline]
    pub fn remove(&mut self, item: K) {
        let item = item.raw();
        let Bucket { hash, chain, prev, next, .. } = *self.at(item);
        self.at(prev).next = next;
        self.at(next).prev = prev;
        let bucket = self.bucket(hash);
        let (mut before, mut at) = (NONE, self.at(bucket).bucket);
        while at != item {
            let Some(entry) = self.entries.get(at as usize) else {
                return; // The item was not the oldest of its key.
            };
            (before, at) = (at, entry.chain);
        }
        let heir = if next == item {
            chain
        } else {
            self.at(next).chain = chain;
            next
        };
        match some::<K>(before) {
            Some(before) => self.at(before.raw()).chain = heir,
            None => self.at(bucket).bucket = heir,
        }
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> bool {
        let mut keys = NONE;
        for bucket in 0..self.entries.len() as u32 {
            let mut at = core::mem::replace(&mut self.at(bucket).bucket, NONE);
            while let Some(item) = some(at).map(K::raw) {
                at = core::mem::replace(&mut self.at(item).chain, keys);
                keys = item;
            }
        }
        while self.entries.len() < needed.saturating_mul(2) && self.entries.try_push(VACANT) {}
        while let Some(item) = some(keys).map(K::raw) {
            let entry = *self.at(item);
            keys = entry.chain;
            self.chain_in(item, entry.hash);
        }
        self.entries.len() >= needed
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::table::SendIndex;

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn finds_the_oldest_of_each_key(steps in prop::collection::vec((0..32u32, 0..8u64), 0..200)) {
            // Pairs of keys share a hash, to exercise the chains.
            let hash_of = |key: u64| hash(key / 2, 0, 0);
            let mut index = HashIndex::<SendIndex, heapless::Vec<Bucket, 32>>::default();
            let (mut keys, mut model) = ([0; 32], Vec::new());
            for (item, key) in steps {
                let item = SendIndex::new(item);
                if let Some(at) = model.iter().position(|&other| other == item) {
                    model.remove(at);
                    index.remove(item);
                } else {
                    keys[item.get()] = key;
                    model.push(item);
                    prop_assert!(index.insert(item, hash_of(key), |other| keys[other.get()] == key));
                }
                for key in 0..8 {
                    let has_key = |item: SendIndex| keys[item.get()] == key;
                    let oldest = model.iter().copied().find(|&item| has_key(item));
                    prop_assert_eq!(index.first(hash_of(key), has_key), oldest);
                }
            }
        }
    }
}
