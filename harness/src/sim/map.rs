//! A map for a handful of entries, among which a scan is quicker than a tree.

/// The entries are sorted by their keys.
#[derive(Debug)]
pub(super) struct Map<K, V>(Vec<(K, V)>);

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + Ord, V: Copy> Map<K, V> {
    #[inline]
    pub fn get(&self, key: K) -> Option<V> {
        self.0.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    /// Returns the value that the key had before, if any.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let old = self.remove(key);
        self.0.insert(self.0.partition_point(|entry| entry.0 < key), (key, value));
        old
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let index = self.0.iter().position(|entry| entry.0 == key)?;
        Some(self.0.remove(index).1)
    }

    pub fn entries(&self) -> &[(K, V)] {
        &self.0
    }
}
