//! Opening a peer's session on its first use, and adding links to it.

use super::session::{PeerNotices, Role, Session, SuspendState};
use super::{Client, Delivery, Member};
use crate::limit::Limit;
use crate::link::Link;
use crate::names::{LinkId, PeerId, RailId};
use crate::report::Suspension;
use crate::request::CallError;
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};

impl<S: Storage> Delivery<S> {
    /// Returns the session of a peer that takes new sends. If this is the peer's first use, the
    /// embedder is told.
    #[inline]
    pub fn use_peer(
        &mut self,
        peer: PeerId,
        client: &mut impl Client,
    ) -> Result<SessionIndex, CallError> {
        match self.peers.open_session(peer) {
            Some(session) => Ok(session),
            None => self.on_first_use(peer, client),
        }
    }

    #[cold]
    fn on_first_use(
        &mut self,
        peer: PeerId,
        client: &mut impl Client,
    ) -> Result<SessionIndex, CallError> {
        let session = self.start_session(peer, client)?;
        if !self.is_loopback(session) {
            self.notify_peer(session, PeerNotices::FIRST_USE);
        }
        Ok(session)
    }

    fn start_session(
        &mut self,
        id: PeerId,
        client: &mut impl Client,
    ) -> Result<SessionIndex, CallError> {
        let peer = self.peers.find(id).ok_or(CallError::UnknownPeer)?;
        if let Some(end) = peer.end {
            return Err(CallError::PeerEnded(end));
        }
        // If both ends listen, or neither, the one with the lower id dials first (rule R6).
        let dials = match peer.listens == self.settings.listens {
            true => self.identity.id < peer.identity.id,
            false => peer.listens,
        };
        let role = match dials {
            _ if peer.identity == self.identity => Role::Loopback,
            true => Role::Dialler,
            false => Role::Listener,
        };
        let host = peer.host.filter(|_| role != Role::Loopback);
        let mut session =
            Session { peer: id.0, role, mapped_out: self.rails.mapped_out(), ..Session::default() };
        if self.suspender.report() != Suspension::Running {
            session.suspension.set_state(SuspendState::Suspended);
        }
        let session = self.sessions.insert(session).ok_or(CallError::Full(Limit::Peers))?.index;
        if !(self.timers.reserve(session)
            && self.hosts.open_session(session)
            && client.open_session(session))
        {
            self.sessions.remove(session);
            return Err(CallError::Full(Limit::Peers));
        }
        self.peers.attach(id.0.index, session);
        self.unended += 1;
        if let Some(host) = host {
            self.hosts.join(session, host);
        }
        Ok(session)
    }

    pub fn add_link(
        &mut self,
        peer: PeerId,
        rails: (RailId, RailId),
        client: &mut impl Client,
    ) -> Result<LinkId, CallError> {
        let open = self.peers.open_session(peer);
        let session = open.map_or_else(|| self.start_session(peer, client), Ok)?;
        let link = self.open_link(session, rails, client)?;
        Ok(self.link_id(link))
    }

    /// Finds or adds the link between a rail of ours and one of the peer's.
    pub(super) fn open_link(
        &mut self,
        session: SessionIndex,
        (local, remote): (RailId, RailId),
        client: &mut impl Client,
    ) -> Result<LinkIndex, CallError> {
        if let Some(link) = self.link_between(session, (local, remote)) {
            return Ok(link);
        }
        self.rails.get(local).ok_or(CallError::UnknownRail)?;
        if self.is_loopback(session) {
            return Err(CallError::OwnIdentity);
        }
        let mut link = Link::new(local, remote, self.settings.flight_limit);
        link.dialer_mut().postpone(&self.clock);
        let member = Member { link, session, ..Member::default() };
        let link = self.links.insert(member).ok_or(CallError::Full(Limit::Links))?.index;
        if !self.enlist(link, client) {
            self.links.remove(link);
            return Err(CallError::Full(Limit::Links));
        }
        self.elect(session);
        self.fire_timer_now(session);
        Ok(link)
    }

    /// Makes a new link one of its session's, and says whether there was room.
    pub(super) fn enlist(&mut self, link: LinkIndex, client: &mut impl Client) -> bool {
        let Session { links, role, .. } = &mut self.sessions[self.links[link].session];
        if links.is_full() || !(self.logs.open(link) && client.open_link(link)) {
            return false;
        }
        // Both ends sort by the dialler's rail first.
        links.insert(link, |link| {
            let (local, remote) = self.links[link].link.rails();
            if *role == Role::Dialler { (local, remote) } else { (remote, local) }
        });
        true
    }
}
