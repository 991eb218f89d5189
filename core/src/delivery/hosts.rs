//! Which peers share a host, and which of them is that host's sentry (rule N1).

use crate::names::HostId;
use crate::snapshot::{Item, Out, Queue, Stored, save_queue};
use crate::storage::Storage;
use crate::table::{Column, HostColumn, Key, List, SessionColumn, SessionIndex};
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Host {
    /// Its peers that are in use. The one that is to be visited next comes first (rule N6).
    sessions: List<SessionIndex>,
    sentry: Option<SessionIndex>,
    /// Until then its sentry may still be displaced.
    settles_at: Nanos,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Hosts<S: Storage> {
    hosts: HostColumn<S, Host>,
    members: SessionColumn<S, Option<HostId>>,
}

impl<S: Storage> Hosts<S> {
    pub const EMPTY: Self = Self { hosts: Column::EMPTY, members: Column::EMPTY };

    /// Makes sure that a host has its record. Fails only for lack of room.
    #[must_use]
    pub fn reserve(&mut self, host: HostId) -> bool {
        self.hosts.reserve(host)
    }

    /// Makes sure that a session can join a host. Fails only for lack of memory.
    #[must_use]
    pub fn open_session(&mut self, session: SessionIndex) -> bool {
        self.members.reset(session)
    }

    pub fn of(&self, session: SessionIndex) -> Option<HostId> {
        self.members[session]
    }

    pub fn join(&mut self, session: SessionIndex, host: HostId) {
        self.members[session] = Some(host);
        self.hosts[host].sessions.push_back(&mut self.members, session);
    }

    /// Takes a session off its host, and returns that if it has lost its sentry.
    pub fn leave(&mut self, session: SessionIndex) -> Option<HostId> {
        let id = self.members[session].take()?;
        let host = &mut self.hosts[id];
        host.sessions.remove(&mut self.members, session);
        host.sentry.take_if(|sentry| *sentry == session).map(|_| id)
    }

    pub fn sentry(&self, host: HostId) -> Option<SessionIndex> {
        self.hosts.get(host)?.sentry
    }

    pub fn settles_at(&self, host: HostId) -> Nanos {
        self.hosts[host].settles_at
    }

    pub fn set_sentry(&mut self, host: HostId, sentry: Option<SessionIndex>, settles_at: Nanos) {
        (self.hosts[host].sentry, self.hosts[host].settles_at) = (sentry, settles_at);
    }

    pub fn sessions(&self, host: HostId) -> impl Iterator<Item = SessionIndex> {
        self.hosts[host].sessions.iter(&self.members)
    }

    /// Returns a host's first session after `previous`. A loop over this may change the sessions.
    pub fn next(&self, host: HostId, previous: Option<SessionIndex>) -> Option<SessionIndex> {
        let sessions = self.hosts[host].sessions;
        previous.map_or(sessions.front(), |previous| sessions.after(&self.members, previous))
    }

    /// Moves one of a host's sessions behind all the others.
    pub fn send_to_back(&mut self, host: HostId, session: SessionIndex) {
        let sessions = &mut self.hosts[host].sessions;
        sessions.remove(&mut self.members, session);
        sessions.push_back(&mut self.members, session);
    }
}

/// Snapshots.
impl<S: Storage> Hosts<S> {
    pub fn save(&self, out: Out) {
        for (id, host) in self.hosts.iter() {
            out(Item::Host { id, sentry: host.sentry.save(), settles_at: host.settles_at });
            save_queue(Queue::PeersOfHost, self.sessions(id), out);
        }
    }

    /// `host_of` gives the host of a session's peer.
    pub fn restore(
        &mut self,
        item: &Item,
        host_of: impl Fn(SessionIndex) -> Option<HostId>,
    ) -> Option<()> {
        match *item {
            Item::Host { id, ref sentry, settles_at } => {
                self.reserve(id).then_some(())?;
                self.set_sentry(id, Stored::load(sentry), settles_at);
            }
            Item::Queued { queue: Queue::PeersOfHost, item } => {
                self.join(Key::new(item), host_of(Key::new(item))?);
            }
            _ => {}
        }
        Some(())
    }
}
