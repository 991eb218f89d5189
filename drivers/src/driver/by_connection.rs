//! A driver's own name for each of its connections.

use rerail_core::Connection;

#[derive(Debug)]
pub(crate) struct ByConnection<T>(Vec<Option<(Connection, T)>>);

/// A link has two places, as a knock can overlap another connection.
#[inline]
fn place(connection: Connection) -> usize {
    2 * connection.link.index() + usize::from(connection.is_knock())
}

impl<T> Default for ByConnection<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> ByConnection<T> {
    pub fn insert(&mut self, connection: Connection, value: T) {
        self.0.resize(self.0.len().max(place(connection) + 1), None);
        self.0[place(connection)] = Some((connection, value));
    }

    #[inline]
    pub fn get(&self, connection: Connection) -> Option<T> {
        self.0.get(place(connection))?.filter(|entry| entry.0 == connection).map(|entry| entry.1)
    }

    pub fn remove(&mut self, connection: Connection) -> Option<T> {
        let entry = self.0.get_mut(place(connection))?.take_if(|entry| entry.0 == connection);
        entry.map(|entry| entry.1)
    }
}
