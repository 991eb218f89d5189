//! What a host keeps of each connection on its driver's behalf.

use std::collections::HashMap;

use rerail_core::{Connection, Span};

/// An inline frame that a driver has handed back, with its number.
pub(in crate::endpoint) type Returned = (u64, Box<[u8]>);

#[derive(Debug, Default)]
pub(in crate::endpoint) struct Connections {
    /// By [`LinkId::index`](rerail_core::LinkId::index): the place of each link's driver, and
    /// where the rest of the chunk goes that is coming on its connection.
    owners: Vec<u8>,
    landings: Vec<Option<(Connection, Span)>>,
    /// The inline frames of connections that are over, until the engine asks for them.
    returned: HashMap<Connection, Vec<Returned>>,
}

impl Connections {
    pub fn set_owner(&mut self, connection: Connection, owner: u8) {
        let link = connection.link.index();
        self.owners.resize(self.owners.len().max(link + 1), 0);
        self.landings.resize(self.owners.len(), None);
        self.owners[link] = owner;
    }

    #[inline]
    pub fn owner(&self, connection: Connection) -> u8 {
        let link = connection.link.index();
        if link < self.owners.len() { self.owners[link] } else { 0 }
    }

    pub fn landing(&self, connection: Connection) -> Option<Span> {
        let (on, span) = (*self.landings.get(connection.link.index())?)?;
        (on == connection).then_some(span)
    }

    /// Notes where the rest of a connection's chunk goes. With `None`, it has no chunk any more.
    pub fn set_landing(&mut self, connection: Connection, span: Option<Span>) {
        if span.is_some() || self.landing(connection).is_some() {
            self.landings[connection.link.index()] = span.map(|span| (connection, span));
        }
    }

    pub fn hand_back(&mut self, connection: Connection, number: u64, frame: &[u8]) {
        self.returned.entry(connection).or_default().push((number, frame.into()));
    }

    /// Returns the frames of a connection from the one numbered `acked` on, newest first.
    pub fn take_lost(&mut self, connection: Connection, acked: u64) -> Vec<Returned> {
        let mut frames = self.returned.remove(&connection).unwrap_or_default();
        frames.retain(|&(number, _)| number >= acked);
        frames.sort_by_key(|&(number, _)| std::cmp::Reverse(number));
        frames
    }
}
