//! Who an end's peers are, and what its messages to and from them are called.

use std::collections::HashMap;

use rerail_core::trace::read::schema::Item;
use rerail_core::trace::read::{Call, LinkName, Outcome, session_generation};
use rerail_core::{Connection, Identity, LinkId, PeerId};

use crate::trace::Step;
use crate::view::builder::{Key, Known};

/// A message's context, its tag and its length.
pub(super) type Label = (u32, u64, u64);

/// Returns the number with these low bits that is nearest to `near`.
pub(super) fn widen(low: u16, near: u64) -> u64 {
    near.wrapping_add_signed((low.wrapping_sub(near as u16) as i16).into())
}

#[derive(Debug, Default)]
struct Peer {
    identity: Option<Identity>,
    session_generation: u32,
}

#[derive(Debug)]
pub(super) struct Peers {
    end: u32,
    identity: Identity,
    peers: HashMap<PeerId, Peer>,
    links: HashMap<LinkId, PeerId>,
    /// The peers of the snapshot's sessions.
    sessions: HashMap<u32, PeerId>,
    serial: u64,
}

impl Peers {
    pub fn new(end: usize, identity: Identity) -> Self {
        let (peers, links, sessions) = Default::default();
        Self { end: end as u32, identity, peers, links, sessions, serial: 0 }
    }

    pub fn on_item(&mut self, item: &Item) {
        match item {
            Item::Peer { id, peer, .. } => {
                let (identity, session_generation) = (Some(peer.identity), peer.session_generation);
                self.peers.insert((*id).into(), Peer { identity, session_generation });
            }
            Item::Session(id, session) => _ = self.sessions.insert(id.index, session.peer.into()),
            _ => {}
        }
    }

    pub fn on_link(&mut self, name: &LinkName) {
        self.links.insert(name.link, name.peer);
        self.peers.entry(name.peer).or_default().identity = Some(name.identity);
    }

    pub fn on_step(&mut self, step: &Step) {
        let (peer, hello) = match (step.call, step.outcome) {
            (Call::AddPeer { identity, .. }, Some(Outcome::Peer(peer))) => {
                return self.peers.entry(peer).or_default().identity = Some(identity);
            }
            (Call::Accept { hello, .. }, Some(Outcome::Accepted(accepted, _))) => {
                (accepted.peer, hello)
            }
            (Call::Answered { connection, reply }, Some(Outcome::Holds(true))) => {
                (self.at(connection), reply)
            }
            _ => return,
        };
        if let Some((peer, generation)) = peer.zip(session_generation(hello.0)) {
            self.peers.entry(peer).or_default().session_generation = generation;
        }
    }

    /// Returns the peer at the far end of a connection.
    pub fn at(&self, connection: Connection) -> Option<PeerId> {
        self.links.get(&connection.link).copied()
    }

    pub fn of_session(&self, session: u32) -> Option<PeerId> {
        self.sessions.get(&session).copied()
    }

    fn identity_of(&self, peer: Option<PeerId>) -> Option<Identity> {
        self.peers.get(&peer?)?.identity
    }

    pub fn is_own(&self, peer: PeerId) -> bool {
        self.identity_of(Some(peer)) == Some(self.identity)
    }

    /// Names a message to a peer. Without its sequence number, only this end knows it by that name.
    pub fn outgoing(&mut self, peer: PeerId, sequence: Option<u64>, label: Label) -> Known {
        let mut known = self.incoming(Some(peer), sequence, label);
        known.route.reverse();
        known
    }

    /// Names a message from a peer, or from any.
    pub fn incoming(
        &mut self,
        peer: Option<PeerId>,
        sequence: Option<u64>,
        (context, tag, len): Label,
    ) -> Known {
        let key = match (peer.and_then(|peer| self.peers.get(&peer)), sequence) {
            (Some(&Peer { session_generation, .. }), Some(sequence)) => {
                Key::Wire { session_generation, sequence }
            }
            _ => {
                self.serial += 1;
                Key::Local { end: self.end, serial: self.serial }
            }
        };
        Known { route: [self.identity_of(peer), Some(self.identity)], key, context, tag, len }
    }
}
