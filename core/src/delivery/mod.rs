//! The delivery layer: frames reach a peer exactly once, over whichever of its links work.
//!
//! [`Delivery`] owns the peers, their sessions and their links. It chooses the links that carry
//! data, logs each frame until it is acknowledged, recovers a failed link's log, and puts envelopes
//! back in order. It knows nothing of tags or of regions: the services tell it what to post, and
//! take back each [`Entry`] when its frame has been delivered or lost.
//!
//! The state is in parts, such as [`Peers`], [`Logs`] and those of a [`Session`]. The procedures
//! that span several parts are in the modules below. Each calls only those listed before it.

// The parts.
mod hosts;
mod log;
mod member;
mod peers;
mod rails;
mod reorder;
mod session;

// The procedures.
mod schedule;

mod notices;

mod paths;

mod preference;

mod frames;
mod open;

mod eager;

mod recovery;

mod dial;
mod quiet;

mod ending;
mod health;
mod thrift;

mod mapping;
mod roster;

mod handshake;
mod suspend;

mod input;
mod report;
mod snapshot;
mod timer;

pub(crate) use self::frames::Header;
use self::hosts::Hosts;
pub(crate) use self::input::Fenced;
use self::log::Logs;
pub(crate) use self::log::{Control, Entry};
use self::member::Member;
use self::peers::Peers;
use self::rails::Rails;
use self::reorder::Reorder;
pub(crate) use self::session::{Links, Order, SessionEvents};
use self::session::{Role, Session};
use crate::clock::Clock;
use crate::journal::Journal;
use crate::link::{Amount, Link};
use crate::names::{Connection, Identity, LinkId, PeerId, RailId};
use crate::observe::Step;
use crate::report::{Detour, Unhashed};
use crate::request::PeerEnd;
use crate::settings::Settings;
use crate::storage::Storage;
use crate::table::{Heap, LinkIndex, LinkSlab, List, PeerSlab, SessionIndex, Slab, Timer};
use crate::time::{FOREVER, Instant, Nanos};

/// What the delivery layer needs of the layer above it.
pub(crate) trait Client {
    /// Makes fresh state for a new session, and says whether there was memory for it.
    fn open_session(&mut self, session: SessionIndex) -> bool;

    /// Makes fresh state for a new link, and says whether there was memory for it.
    fn open_link(&mut self, link: LinkIndex) -> bool;

    fn pending(&self, session: SessionIndex) -> Pending;
}

/// The requests that wait for a peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pending {
    /// Sends that are not complete.
    pub sends: u32,
    /// Matched messages that are still being transferred.
    pub transfers: u32,
    /// Receives that name the peer, and have no message yet.
    pub posted: u32,
}

/// What the services want of a peer, whether or not a request waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Want {
    Nothing,
    /// A frame of theirs has yet to reach the peer.
    Arrival,
    /// They wait for the peer to act.
    Answer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Delivery<S: Storage> {
    identity: Identity,
    settings: Settings,
    clock: Clock,
    journal: Journal<S>,
    rails: Rails,
    peers: Peers<S>,
    sessions: PeerSlab<S, SessionIndex, Session>,
    /// How many sessions have not ended.
    unended: u32,
    timers: Heap<SessionIndex, S::Peers<Timer>>,
    hosts: Hosts<S>,
    links: LinkSlab<S, Member>,
    logs: Logs<S>,
    /// The inline frames that drivers keep, on all links together.
    inline: Amount,
    reorder: Reorder<S>,
    suspender: session::Suspender,
    /// Until when no link is lazy (rule L6), and until when connections are short (rule N5).
    hurry_until: Nanos,
    frugal_until: Nanos,
    /// Until when spare links are kept from returning (rule N5).
    shedding_until: Nanos,

    /// The links that may have something to pull.
    ready: List<LinkIndex>,
    link_notices: List<LinkIndex, 1>,
    peer_notices: List<SessionIndex>,
    events: List<SessionIndex, 1>,
    /// The lowest and the highest session in which a link may have changed its state, for traces.
    changed: Unhashed<Option<(SessionIndex, SessionIndex)>>,
}

impl<S: Storage> Delivery<S> {
    pub const EMPTY: Self = Self {
        identity: Identity { id: 0, incarnation: 0 },
        clock: Clock::ZERO,
        settings: Settings::DEFAULT,
        journal: Journal::EMPTY,
        rails: Rails::EMPTY,
        peers: Peers::EMPTY,
        sessions: Slab::EMPTY,
        unended: 0,
        timers: Heap::EMPTY,
        hosts: Hosts::EMPTY,
        links: Slab::EMPTY,
        logs: Logs::EMPTY,
        inline: Amount { frames: 0, bytes: 0 },
        reorder: Reorder::EMPTY,
        suspender: session::Suspender::RUNNING,
        hurry_until: 0,
        frugal_until: 0,
        shedding_until: 0,
        ready: List::EMPTY,
        link_notices: List::EMPTY,
        peer_notices: List::EMPTY,
        events: List::EMPTY,
        changed: Unhashed(None),
    };

    pub fn configure(&mut self, identity: Identity, settings: Settings) {
        (self.identity, self.clock) = (identity, Clock::new(&settings));
        self.settings = settings;
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.clock.now
    }

    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.clock.now = self.clock.now.max(now.as_nanos().min(FOREVER));
    }

    #[inline]
    pub fn journal(&self) -> &Journal<S> {
        &self.journal
    }

    #[inline]
    pub fn journal_mut(&mut self) -> &mut Journal<S> {
        &mut self.journal
    }

    /// Counts a step off the fast path.
    #[inline]
    pub fn took(&mut self, detour: Detour) {
        self.journal.took(detour);
    }

    /// Records an observation. While those are off, this costs one test of a flag.
    #[inline]
    pub fn observe(&mut self, step: impl FnOnce(&Self) -> Step) {
        if self.journal.is_observing() {
            self.journal.record(self.clock.now, step(self));
        }
    }

    #[inline]
    pub fn peers(&self) -> &Peers<S> {
        &self.peers
    }

    #[inline]
    pub fn peer_id(&self, session: SessionIndex) -> PeerId {
        PeerId(self.sessions[session].peer)
    }

    pub fn sessions(&self) -> impl Iterator<Item = SessionIndex> {
        self.sessions.indices()
    }

    /// Returns the first session after `previous`. A loop over this may change the sessions.
    pub fn next_session(&self, previous: Option<SessionIndex>) -> Option<SessionIndex> {
        self.sessions.next(previous)
    }

    fn for_each_session(&mut self, mut each: impl FnMut(&mut Self, SessionIndex)) {
        let mut previous = None;
        while let Some(session) = self.next_session(previous) {
            each(self, session);
            previous = Some(session);
        }
    }

    /// Whether a session's peer is this end itself.
    #[inline]
    pub fn is_loopback(&self, session: SessionIndex) -> bool {
        self.sessions[session].role == Role::Loopback
    }

    /// Returns why a session's peer is gone, if it is.
    #[inline]
    pub fn end(&self, session: SessionIndex) -> Option<PeerEnd> {
        self.sessions[session].life.end()
    }

    /// Whether this end has closed and every session has ended, so that no message can come.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.peers.is_closed() && self.unended == 0
    }

    #[inline]
    pub fn eager_limit(&self, session: SessionIndex) -> u32 {
        self.sessions[session].greeting.eager_limit()
    }

    #[inline]
    pub fn order(&self, session: SessionIndex) -> &Order {
        &self.sessions[session].order
    }

    #[inline]
    pub fn order_mut(&mut self, session: SessionIndex) -> &mut Order {
        &mut self.sessions[session].order
    }

    #[inline]
    fn link(&self, link: LinkIndex) -> &Link {
        &self.links[link].link
    }

    #[inline]
    fn link_mut(&mut self, link: LinkIndex) -> &mut Link {
        &mut self.links[link].link
    }

    pub fn links_of(&self, session: SessionIndex) -> Links {
        self.sessions[session].links.copy()
    }

    /// Whether any link of a session passes a test.
    fn any_link(&self, session: SessionIndex, test: impl Fn(&Link) -> bool) -> bool {
        self.sessions[session].links.all().iter().any(|&link| test(self.link(link)))
    }

    #[inline]
    pub fn session_of(&self, link: LinkIndex) -> SessionIndex {
        self.links[link].session
    }

    #[inline]
    pub fn link_id(&self, link: LinkIndex) -> LinkId {
        LinkId(self.links.id(link))
    }

    pub fn find_link(&self, id: LinkId) -> Option<LinkIndex> {
        self.links.find(id.0).map(|_| id.0.index)
    }

    /// Returns a link's current connection, or its last.
    #[inline]
    pub fn connection(&self, link: LinkIndex) -> Connection {
        Connection { link: self.link_id(link), epoch: self.link(link).epochs().current() }
    }

    /// Returns the link of a connection that is up.
    #[inline]
    pub fn live(&self, connection: Connection) -> Option<LinkIndex> {
        let link = &self.links.find(connection.link.0)?.link;
        (link.is_up() && link.epochs().current() == connection.epoch)
            .then_some(connection.link.0.index)
    }

    /// Whether a link's rail exists, and is not mapped out for its peer.
    fn is_mapped_in(&self, link: LinkIndex) -> bool {
        let (local, _) = self.link(link).rails();
        self.rails.get(local).is_some()
            && !self.sessions[self.session_of(link)].mapped_out.contains(local)
    }

    /// Whether a link may have a connection.
    fn is_usable(&self, link: LinkIndex) -> bool {
        self.is_mapped_in(link) && self.sessions[self.session_of(link)].suspension.allows_links()
    }

    /// Returns the link between a rail of ours and one of the peer's, in that order.
    fn link_between(&self, session: SessionIndex, rails: (RailId, RailId)) -> Option<LinkIndex> {
        let links = self.sessions[session].links.all();
        links.iter().copied().find(|&link| self.link(link).rails() == rails)
    }

    fn sentry_of(&self, session: SessionIndex) -> Option<SessionIndex> {
        self.hosts.sentry(self.hosts.of(session)?)
    }

    fn is_sentry(&self, session: SessionIndex) -> bool {
        self.sentry_of(session) == Some(session)
    }

    /// Whether a session leaves the testing of paths to its host's sentry (rule N1). An end that
    /// does not listen cannot, as nobody could tell it of a link that has failed.
    fn is_covered(&self, session: SessionIndex) -> bool {
        self.hosts.of(session).is_some() && !self.is_sentry(session) && self.settings.listens
    }

    fn is_frugal(&self) -> bool {
        self.clock.now < self.frugal_until
    }

    /// Returns until when a session that is a sentry may still be displaced, if it may.
    fn unsettled_until(&self, session: SessionIndex) -> Option<Nanos> {
        let host =
            self.hosts.of(session).filter(|_| self.is_sentry(session) && self.settings.listens)?;
        Some(self.hosts.settles_at(host)).filter(|&at| self.clock.now < at)
    }

    fn wants_all_links(&self, session: SessionIndex) -> bool {
        !self.is_covered(session) && self.unsettled_until(session).is_none() && !self.is_frugal()
    }

    fn peer_listens(&self, session: SessionIndex) -> bool {
        self.peers[self.sessions[session].peer.index].listens
    }
}
