//! Adding peers, their sessions and their links.

use super::Engine;
use crate::names::{Identity, LinkId, PeerId, RailId};
use crate::request::{CallError, PeerEnd};
use crate::state::{Link, Pace, Peer, PeerNotices, Session};
use crate::storage::Storage;
use crate::table::{NONE, hash, some};

impl<S: Storage> Engine<S> {
    /// Makes a peer known, or finds it if it is. Nothing is dialled before its first use.
    /// `listens` is its [setting](crate::Settings::listens). A lower incarnation of it is given up.
    ///
    /// # Errors
    /// If the table is full, the identity is our own, a higher incarnation is known, or we have closed.
    pub fn add_peer(&mut self, identity: Identity, listens: bool) -> Result<PeerId, CallError> {
        if identity.id == self.identity.id {
            return Err(CallError::OwnIdentity);
        }
        let known = self.latest_incarnation(identity.id);
        match known.map(|peer| (peer, self.peers[peer].identity.incarnation)) {
            Some((peer, incarnation)) if incarnation == identity.incarnation => {
                return Ok(PeerId(self.peers.id(peer)));
            }
            Some((_, incarnation)) if incarnation > identity.incarnation => {
                return Err(CallError::PeerEnded(PeerEnd::Replaced));
            }
            _ if self.closed => return Err(CallError::PeerEnded(PeerEnd::ClosedHere)),
            _ => {}
        }
        let peer = self
            .peers
            .insert(Peer { identity, listens, session: NONE, end: None })
            .ok_or(CallError::Full)?;
        if !self.peer_index.insert(peer.index, hash(identity.id, 0, 0), |_| false) {
            self.peers.remove(peer.index);
            return Err(CallError::Full);
        }
        if let Some(old) = known {
            self.peer_index.remove(old);
            self.end_peer(old, PeerEnd::Replaced);
        }
        Ok(PeerId(peer))
    }

    fn latest_incarnation(&self, id: u64) -> Option<u32> {
        self.peer_index.first(hash(id, 0, 0), |peer| self.peers[peer].identity.id == id)
    }

    /// Pairs one of our rails with one of a peer's, or finds the link if they are paired.
    /// It is enough that one end does this.
    ///
    /// # Errors
    /// If the peer or our rail is unknown, the peer is gone, or there is no room for the link.
    pub fn add_link(
        &mut self,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    ) -> Result<LinkId, CallError> {
        let session = self.open_session(peer, PeerNotices::empty())?;
        let link = self.link_between(session, local, remote)?;
        Ok(LinkId(self.links.id(link)))
    }

    pub(super) fn find_link(&self, session: u32, local: RailId, remote: RailId) -> Option<u32> {
        let paired =
            |&link: &u32| (self.links[link].local, self.links[link].remote) == (local, remote);
        self.sessions[session].links.iter().copied().find(paired)
    }

    pub(super) fn link_between(
        &mut self,
        session: u32,
        local: RailId,
        remote: RailId,
    ) -> Result<u32, CallError> {
        if let Some(link) = self.find_link(session, local, remote) {
            return Ok(link);
        }
        self.rail(local).ok_or(CallError::UnknownRail)?;
        let link = Link::new(session, local, remote, Pace::new(self.settings.flight_limit));
        let link = self.links.insert(link).ok_or(CallError::Full)?.index;
        let Session { links, dials, .. } = &mut self.sessions[session];
        if links.push(link).is_err() {
            self.links.remove(link);
            return Err(CallError::Full);
        }
        // Both ends prefer the same link, so that counts can ride on replies.
        links.sort_unstable_by_key(|&link| {
            let Link { local, remote, .. } = self.links[link];
            if *dials { (local, remote) } else { (remote, local) }
        });
        self.elect(session);
        self.tend_now(session);
        Ok(link)
    }

    /// The session of a peer that takes new sends.
    #[inline]
    pub(super) fn open_session(
        &mut self,
        peer: PeerId,
        notices: PeerNotices,
    ) -> Result<u32, CallError> {
        match *self.peers.find(peer.0).ok_or(CallError::UnknownPeer)? {
            Peer { end: Some(end), .. } => Err(CallError::PeerEnded(end)),
            Peer { session, .. } => {
                some(session).map_or_else(|| self.start_session(peer, notices), Ok)
            }
        }
    }

    #[cold]
    fn start_session(&mut self, peer: PeerId, notices: PeerNotices) -> Result<u32, CallError> {
        let Peer { identity, listens, .. } = self.peers[peer.0.index];
        // Rule R6.
        let dials =
            if listens == self.settings.listens { self.identity.id < identity.id } else { listens };
        let session =
            self.sessions.insert(Session::new(peer.0, dials)).ok_or(CallError::Full)?.index;
        if !self.timers.reserve(session) {
            self.sessions.remove(session);
            return Err(CallError::Full);
        }
        self.peers[peer.0.index].session = session;
        self.notify_peer(session, notices);
        Ok(session)
    }
}
