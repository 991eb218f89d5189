//! Adding peers, their sessions and their links.

use core::cmp::Ordering;

use super::Engine;
use crate::names::{Identity, LinkId, PeerId, RailId};
use crate::request::{CallError, PeerEnd};
use crate::state::{Link, Pace, Peer, PeerNotices, Rest, Session};
use crate::storage::Storage;
use crate::table::{NONE, hash, some};

impl<S: Storage> Engine<S> {
    /// Makes a peer known, or finds it if it is. Nothing is dialled before its first use.
    /// `listens` is its [setting](crate::Settings::listens). A lower incarnation of it is given up.
    /// Our own identity gives the peer for sends to ourselves.
    ///
    /// # Errors
    /// If the table is full, a higher incarnation is known, or we have closed.
    pub fn add_peer(&mut self, identity: Identity, listens: bool) -> Result<PeerId, CallError> {
        let known = self
            .latest_incarnation(identity.id)
            .filter(|&peer| self.peers[peer].identity == identity);
        let meeting = known.map_or(0, |peer| {
            let peer = &mut self.peers[peer];
            if peer.removed && !peer.used && !self.closed {
                (peer.removed, peer.end) = (false, None);
            }
            peer.meeting.saturating_add(peer.removed.into())
        });
        self.meet(identity, listens, meeting)
    }

    /// Finds or adds a peer. Incarnations only rise, and so do the meetings of one (rules C2 and E6).
    pub(super) fn meet(
        &mut self,
        identity: Identity,
        listens: bool,
        meeting: u32,
    ) -> Result<PeerId, CallError> {
        if identity.id == self.identity.id && identity != self.identity {
            return Err(CallError::OwnIdentity);
        }
        let known = self.latest_incarnation(identity.id);
        let age = |peer: u32| {
            (self.peers[peer].identity.incarnation, self.peers[peer].meeting)
                .cmp(&(identity.incarnation, meeting))
        };
        match known.map(|peer| (peer, age(peer))) {
            Some((peer, Ordering::Equal)) => return Ok(PeerId(self.peers.id(peer))),
            Some((peer, Ordering::Greater)) => {
                let same = self.peers[peer].identity == identity;
                let end = if same { PeerEnd::ClosedHere } else { PeerEnd::Replaced };
                return Err(CallError::PeerEnded(end));
            }
            _ if self.closed => return Err(CallError::PeerEnded(PeerEnd::ClosedHere)),
            _ => {}
        }
        let new = Peer {
            identity,
            listens,
            session: NONE,
            meeting,
            used: false,
            removed: false,
            end: None,
        };
        // What is left of a removed peer makes way.
        let known = known.filter(|&old| {
            let spent = self.peers[old].removed && self.peers[old].session == NONE;
            if spent {
                self.peer_index.remove(old);
                self.peers.remove(old);
            }
            !spent
        });
        let peer = self.peers.insert(new).ok_or(CallError::Full)?;
        if !self.peer_index.insert(peer.index, hash(identity.id, 0, 0), |_| false) {
            self.peers.remove(peer.index);
            return Err(CallError::Full);
        }
        if let Some(old) = known {
            self.peer_index.remove(old);
            let end = match self.peers[old] {
                Peer { identity: other, .. } if other != identity => PeerEnd::Replaced,
                Peer { removed: false, .. } => PeerEnd::Closed,
                Peer { session, .. } => self.sessions[session].end_of_close(),
            };
            self.end_peer(old, end);
        }
        Ok(PeerId(peer))
    }

    pub(super) fn latest_incarnation(&self, id: u64) -> Option<u32> {
        self.peer_index.first(hash(id, 0, 0), |peer| self.peers[peer].identity.id == id)
    }

    /// Pairs one of our rails with one of a peer's, or finds the link if they are paired.
    /// It is enough that one end does this.
    ///
    /// The engine has no addresses. `remote` is the number that the peer gave its rail, and
    /// [`Action::Connect`](crate::Action::Connect) hands it back for the embedder to look up. A
    /// peer can have [`MAX_LINKS`](crate::MAX_LINKS).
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
        Ok(self.link_id(link))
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
        if self.sessions[session].own {
            return Err(CallError::OwnIdentity);
        }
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
    #[inline(always)]
    pub(super) fn open_session(
        &mut self,
        peer: PeerId,
        notices: PeerNotices,
    ) -> Result<u32, CallError> {
        let live = self.peers.find(peer.0).filter(|peer| peer.end.is_none());
        match live.and_then(|peer| some(peer.session)) {
            Some(session) => Ok(session),
            None => self.start_session(peer, notices),
        }
    }

    #[cold]
    fn start_session(&mut self, peer: PeerId, notices: PeerNotices) -> Result<u32, CallError> {
        let &Peer { identity, listens, end, .. } =
            self.peers.find(peer.0).ok_or(CallError::UnknownPeer)?;
        if let Some(end) = end {
            return Err(CallError::PeerEnded(end));
        }
        // Rule R6.
        let dials =
            if listens == self.settings.listens { self.identity.id < identity.id } else { listens };
        let own = identity == self.identity;
        let rest = if self.suspend_by.is_some() { Rest::Rested } else { Rest::Awake };
        let session = Session {
            peer: peer.0,
            dials,
            own,
            rest,
            mapped_out: self.mapped_out,
            ..Session::default()
        };
        let session = self.sessions.insert(session).ok_or(CallError::Full)?.index;
        if !self.timers.reserve(session) {
            self.sessions.remove(session);
            return Err(CallError::Full);
        }
        let peer = &mut self.peers[peer.0.index];
        (peer.session, peer.used) = (session, true);
        self.unended += 1;
        if !own {
            self.notify_peer(session, notices);
        }
        Ok(session)
    }
}
