//! Who the peers are, and which incarnation of each is the latest (rules C2 and E6).

use core::cmp::Ordering;
use core::ops::Index;

use crate::limit::Limit;
use crate::names::{HostId, Identity, PeerId};
use crate::request::{CallError, PeerEnd};
use crate::snapshot::{Item, Out, Stored, Table, restore_table, save_table, stored};
use crate::storage::Storage;
use crate::table::{Bucket, HashIndex, Key, PeerIndex, PeerSlab, SessionIndex, Slab, hash};

/// All that is kept of a peer that has never been used. Only [`Peers`] can change one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub identity: Identity,
    pub listens: bool,
    pub host: Option<HostId>,
    pub session: Option<SessionIndex>,
    /// How often we have started afresh with this incarnation.
    pub session_generation: u32,
    /// It has had a session, or an answer to a dial.
    pub used: bool,
    pub removed: bool,
    /// Why it takes no new sends, if it does not.
    pub end: Option<PeerEnd>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Peers<S: Storage> {
    peers: PeerSlab<S, PeerIndex, Peer>,
    /// The latest incarnation of each identity.
    latest: HashIndex<PeerIndex, S::Peers<Bucket>>,
    /// This end has closed, and takes no new peers.
    closed: bool,
}

impl<S: Storage> Peers<S> {
    pub const EMPTY: Self = Self { peers: Slab::EMPTY, latest: HashIndex::EMPTY, closed: false };

    #[inline]
    pub fn len(&self) -> u32 {
        self.peers.len()
    }

    #[inline]
    pub fn find(&self, id: PeerId) -> Option<&Peer> {
        self.peers.find(id.0)
    }

    pub fn ids(&self) -> impl Iterator<Item = PeerId> {
        self.peers.indices().map(|peer| PeerId(self.peers.id(peer)))
    }

    /// Returns the session of a peer that has one and takes new sends.
    #[inline]
    pub fn open_session(&self, id: PeerId) -> Option<SessionIndex> {
        self.find(id).filter(|peer| peer.end.is_none())?.session
    }

    /// Returns the first peer after `previous` that takes new sends.
    pub fn next_open(&self, previous: Option<PeerIndex>) -> Option<PeerIndex> {
        self.peers.next_where(previous, |peer| peer.end.is_none())
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    fn latest(&self, id: u64) -> Option<PeerIndex> {
        self.latest.first(hash(id, 0, 0), |peer| self.peers[peer].identity.id == id)
    }

    /// Returns the session generation in which the embedder adds a peer. A removed peer starts
    /// afresh in the next one, unless it cannot know of the last, and is simply brought back.
    pub fn prepare_add(&mut self, identity: Identity) -> u32 {
        let known = self.latest(identity.id).filter(|&peer| self.peers[peer].identity == identity);
        known.map_or(0, |peer| {
            let peer = &mut self.peers[peer];
            if peer.removed && !peer.used && !self.closed {
                (peer.removed, peer.end) = (false, None);
            }
            peer.session_generation.saturating_add(peer.removed.into())
        })
    }

    /// Finds or adds a peer. Also returns the peer that it supersedes, which the caller must end.
    pub fn insert(
        &mut self,
        identity: Identity,
        listens: bool,
        session_generation: u32,
    ) -> Result<(PeerId, Option<PeerIndex>), CallError> {
        let known = self.latest(identity.id);
        let age = |peer: &Peer| {
            (peer.identity.incarnation, peer.session_generation)
                .cmp(&(identity.incarnation, session_generation))
        };
        match known.map(|peer| (peer, age(&self.peers[peer]))) {
            Some((peer, Ordering::Equal)) => return Ok((PeerId(self.peers.id(peer)), None)),
            Some((peer, Ordering::Greater)) => {
                let same = self.peers[peer].identity == identity;
                let end = if same { PeerEnd::ClosedHere } else { PeerEnd::Replaced };
                return Err(CallError::PeerEnded(end));
            }
            _ if self.closed => return Err(CallError::PeerEnded(PeerEnd::ClosedHere)),
            _ => {}
        }
        // What is left of a removed peer makes way first, so that a full table can still take this one.
        let known = known.filter(|&old| {
            let spent = self.peers[old].removed && self.peers[old].session.is_none();
            if spent {
                self.latest.remove(old);
                self.peers.remove(old);
            }
            !spent
        });
        let new = Peer { identity, listens, session_generation, ..Peer::default() };
        let peer = self.peers.insert(new).ok_or(CallError::Full(Limit::Peers))?;
        if !self.latest.insert(peer.index, hash(identity.id, 0, 0), |_| false) {
            self.peers.remove(peer.index);
            return Err(CallError::Full(Limit::Peers));
        }
        if let Some(old) = known {
            self.latest.remove(old);
        }
        Ok((PeerId(peer), known))
    }

    pub fn set_host(&mut self, peer: PeerIndex, host: HostId) {
        self.peers[peer].host = Some(host);
    }

    pub fn mark_used(&mut self, peer: PeerIndex) {
        self.peers[peer].used = true;
    }

    pub fn attach(&mut self, peer: PeerIndex, session: SessionIndex) {
        (self.peers[peer].session, self.peers[peer].used) = (Some(session), true);
    }

    pub fn detach(&mut self, peer: PeerIndex) {
        self.peers[peer].session = None;
        self.forget_if_superseded(peer);
    }

    /// Refuses new sends to a peer. An earlier reason stands.
    pub fn stop_sends(&mut self, peer: PeerIndex, end: PeerEnd) {
        self.peers[peer].end.get_or_insert(end);
    }

    /// Refuses new sends to a peer, for a reason that outranks any earlier one.
    pub fn set_end(&mut self, peer: PeerIndex, end: PeerEnd) {
        self.peers[peer].end = Some(end);
    }

    pub fn remove(&mut self, peer: PeerIndex) {
        self.peers[peer].removed = true;
        self.forget_if_superseded(peer);
    }

    /// Frees a removed peer that no longer stands for its identity.
    fn forget_if_superseded(&mut self, index: PeerIndex) {
        let peer = self.peers[index];
        if peer.removed && peer.session.is_none() && self.latest(peer.identity.id) != Some(index) {
            self.peers.remove(index);
        }
    }
}

impl<S: Storage> Index<PeerIndex> for Peers<S> {
    type Output = Peer;

    fn index(&self, peer: PeerIndex) -> &Peer {
        &self.peers[peer]
    }
}

stored!(struct Peer as Peer { identity, listens, host, session, session_generation, used, removed, end });

/// Snapshots.
impl<S: Storage> Peers<S> {
    pub fn save(&self, out: Out) {
        if self.closed {
            out(Item::Closed);
        }
        save_table(Table::Peers, &self.peers, out, |id, peer| {
            let latest = self.latest(peer.identity.id) == Some(Key::new(id.index));
            Item::Peer { id, peer: peer.save(), latest }
        });
    }

    pub fn restore(&mut self, item: &Item) -> Option<()> {
        match item {
            Item::Closed => self.close(),
            Item::Peer { id, peer, latest } => {
                let index = self.peers.restore(Stored::load(id), Peer::load(peer))?;
                if *latest {
                    self.latest
                        .insert(index, hash(peer.identity.id, 0, 0), |_| false)
                        .then_some(())?;
                }
            }
            _ => restore_table(Table::Peers, &mut self.peers, item)?,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Fixed;

    type Small = Peers<Fixed<2, 1, 2, 1>>;

    fn incarnation(incarnation: u64) -> Identity {
        Identity { id: 7, incarnation }
    }

    #[test]
    fn c2_incarnations_only_rise() {
        let mut peers = Small::EMPTY;
        let (old, _) = peers.insert(incarnation(1), true, 0).unwrap();
        assert_eq!(peers.insert(incarnation(1), true, 0), Ok((old, None)));
        assert_eq!(peers.insert(incarnation(2), true, 0).unwrap().1, Some(old.0.index));
        let replaced = CallError::PeerEnded(PeerEnd::Replaced);
        assert_eq!(peers.insert(incarnation(1), true, 0), Err(replaced));
    }

    #[test]
    fn e6_only_a_removed_peer_that_was_used_starts_a_new_generation() {
        let mut peers = Small::EMPTY;
        let (peer, _) = peers.insert(incarnation(1), true, 0).unwrap();
        peers.remove(peer.0.index);
        assert_eq!(peers.prepare_add(incarnation(1)), 0);
        peers.mark_used(peer.0.index);
        peers.remove(peer.0.index);
        assert_eq!(peers.prepare_add(incarnation(1)), 1);
        peers.insert(incarnation(1), true, 1).unwrap();
        assert_eq!((peers.find(peer), peers.len()), (None, 1));
    }
}
