//! Adding, closing and removing peers (rules C2, E1 and E6).

use super::session::Life;
use super::{Client, Delivery};
use crate::limit::Limit;
use crate::names::{HostId, Identity, PeerId};
use crate::request::{CallError, PeerEnd};
use crate::storage::Storage;
use crate::table::SessionIndex;
use crate::time::Nanos;

impl<S: Storage> Delivery<S> {
    pub fn add_peer(
        &mut self,
        identity: Identity,
        listens: bool,
        client: &impl Client,
    ) -> Result<PeerId, CallError> {
        let session_generation = self.peers.prepare_add(identity);
        self.admit_peer(identity, listens, session_generation, client)
    }

    /// Finds or adds a peer, and ends the one that it supersedes.
    pub(super) fn admit_peer(
        &mut self,
        identity: Identity,
        listens: bool,
        session_generation: u32,
        client: &impl Client,
    ) -> Result<PeerId, CallError> {
        if identity.id == self.identity.id && identity != self.identity {
            return Err(CallError::OwnIdentity);
        }
        let (peer, superseded) = self.peers.insert(identity, listens, session_generation)?;
        if let Some(index) = superseded {
            let old = self.peers[index];
            let end = match old.session {
                _ if old.identity != identity => PeerEnd::Replaced,
                // We were closing to it, and it has cut that short.
                Some(session) if old.removed => {
                    self.evidence(session, false, client).end_of_close()
                }
                _ => PeerEnd::Closed,
            };
            self.peers.stop_sends(index, end);
            if let Some(session) = old.session {
                self.give_up(session, end);
            }
        }
        Ok(peer)
    }

    pub fn close(
        &mut self,
        peer: PeerId,
        timeout: Nanos,
        client: &impl Client,
    ) -> Result<(), CallError> {
        self.peers.find(peer).ok_or(CallError::UnknownPeer)?;
        self.close_peer(peer.0.index, timeout, client);
        Ok(())
    }

    pub fn close_all(&mut self, timeout: Nanos, client: &impl Client) {
        self.peers.close();
        let mut previous = None;
        while let Some(peer) = self.peers.next_open(previous) {
            self.close_peer(peer, timeout, client);
            previous = Some(peer);
        }
    }

    /// Closes to a peer. When it has ended, its timer frees its session.
    pub fn remove_peer(
        &mut self,
        peer: PeerId,
        timeout: Nanos,
        client: &impl Client,
    ) -> Result<(), CallError> {
        self.close(peer, timeout, client)?;
        if let Some(session) = self.peers[peer.0.index].session {
            self.fire_timer_now(session);
        }
        self.peers.remove(peer.0.index);
        Ok(())
    }

    /// Whether a session has ended and is to be freed.
    pub fn is_removed(&self, session: SessionIndex) -> bool {
        let state = &self.sessions[session];
        matches!(state.life, Life::Ended(_)) && self.peers[state.peer.index].removed
    }

    /// Frees a removed session that the services have let go of, unless a list still has it.
    /// Says whether it did.
    pub(super) fn free_session(&mut self, session: SessionIndex) -> bool {
        let state = &self.sessions[session];
        let listed = |&link: &_| self.links[link].ready || !self.links[link].notices.is_empty();
        if state.links.all().iter().any(listed)
            || !state.notices.is_empty()
            || state.suspension.is_under_way()
        {
            return false;
        }
        self.peers.detach(state.peer.index);
        for link in self.links_of(session) {
            self.links.remove(link);
        }
        self.sessions.remove(session);
        true
    }

    pub fn set_host(&mut self, peer: PeerId, host: HostId) -> Result<(), CallError> {
        let known = *self.peers.find(peer).ok_or(CallError::UnknownPeer)?;
        if known.host.is_some_and(|known| known != host) {
            return Err(CallError::Busy);
        }
        if !self.hosts.reserve(host) {
            return Err(CallError::Full(Limit::Peers));
        }
        self.peers.set_host(peer.0.index, host);
        if let Some(session) = self.session_in_use(peer).filter(|_| known.host.is_none()) {
            self.hosts.join(session, host);
            self.fire_timer_now(session);
        }
        Ok(())
    }
}
