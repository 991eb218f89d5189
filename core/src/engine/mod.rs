//! The engine's state. Each module beside this one adds the methods for one concern.

mod actions;
mod arrive;
mod chunks;
mod contexts;
mod counts;
mod credits;
mod dial;
mod dump;
mod ending;
mod envelopes;
mod health;
mod hello;
mod inspect;
mod intake;
mod observe;
mod own;
mod peers;
mod probe;
mod pull;
mod rails;
mod receive;
mod recovery;
mod regions;
mod remove;
mod rendezvous;
mod schedule;
mod suspend;
mod timers;

use serde::{Deserialize, Serialize};

use self::observe::Observations;
use crate::names::{Connection, Identity, LinkId, MAX_LINKS, MAX_RAILS, PeerId};
use crate::report::{Aside, PATH_NAMES, Path};
use crate::settings::{Rail, SettingError, Settings, Timeouts, require};
use crate::state::{
    Chunk, InboundSlab, LinkSlab, Outbound, Owner, Peer, PeerSlab, Pool, Posted, Receive, Region,
    RequestSlab, Session, Side, Transfer, Unmatched,
};
use crate::storage::Storage;
use crate::table::{Entry, Heap, Index, List, NONE, Slab, Timer};
use crate::time::Nanos;

/// Places in the pairs of credit accounts.
const ENVELOPES: usize = 0;
const BYTES: usize = 1;

/// The unused envelope credit of a peer bounds how far ahead its envelopes can be (rule W3).
const MOST_ENVELOPE_CREDIT: u64 = 4096;

/// Wraps the result of a rare call that shares a `return` with a common path. The compiler would
/// have both write one place in memory, and reading that back stalls the processor.
#[inline(always)]
pub(crate) fn apart<T>(result: T) -> T {
    core::hint::black_box(result)
}

/// One end of the protocol: all its peers, links and requests, as plain data.
///
/// The [crate's documentation](crate) shows the order of calls, and a whole loop. No argument,
/// event or frame makes it panic: what is stale is ignored, and what is malformed restarts its
/// link.
///
/// Its `serde` form is the snapshot that a trace begins with. That form changes between releases,
/// and deserializing checks nothing: an engine made from forged data may panic or loop.
///
/// A message to oneself needs no rail:
///
/// ```
/// use rerail_core::*;
///
/// let mut engine = Engine::<Fixed<1, 1, 8, 8>>::new(Identity::default(), Settings::default())?;
/// let own = engine.add_peer(engine.identity(), true)?;
/// let mut buffers = [*b"hello", [0; 5]];
/// engine.send(Message::new(own, 7), Buffer(0), 5)?;
/// engine.receive(Selector::new(own, 7), Buffer(1), 5)?;
///
/// let mut envelope = None;
/// while let Some(action) = engine.poll() {
///     match action {
///         Action::Move { from, to } => {
///             let source = buffers[from.buffer.0 as usize];
///             buffers[to.buffer.0 as usize][to.range()].copy_from_slice(&source[from.range()]);
///         }
///         Action::Received(receive) => envelope = Some(receive.result?),
///         _ => {}
///     }
/// }
/// assert_eq!((&buffers[1], envelope.unwrap().len), (b"hello", 5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Engine<S: Storage> {
    identity: Identity,
    settings: Settings,
    timeouts: Timeouts,
    now: Nanos,
    rails: [Option<Rail>; MAX_RAILS],
    /// Set by [`Self::close_all`]: no peer is added any more.
    closed: bool,
    /// The sessions that have not ended.
    unended: u32,
    /// A bit for each rail that new sessions do not use.
    mapped_out: u32,
    /// From [`Self::suspend`] to [`Self::resume`]: when peers have had their time to hear of it.
    suspend_by: Option<Nanos>,
    /// How often we have suspended or resumed.
    rests: u32,
    /// The sessions that have not finished suspending.
    restless: u32,

    peers: PeerSlab<S, Peer>,
    /// The latest incarnation of each identity.
    peer_index: Index<S::Peers<Entry>>,
    sessions: PeerSlab<S, Session>,
    timers: Heap<S::Peers<Timer>>,
    links: LinkSlab<S>,

    sends: RequestSlab<S, Outbound>,
    receives: RequestSlab<S, Receive>,
    messages: InboundSlab<S>,
    chunks: RequestSlab<S, Chunk>,
    regions: RequestSlab<S, Region>,

    contexts: RequestSlab<S, u32>,
    context_index: Index<S::Requests<Entry>>,
    posted: Posted<S>,
    /// How many of those accept any source.
    posted_for_any: u32,
    /// Until when a probe for any source counts as one of those.
    probed_until: Nanos,
    unmatched: Unmatched<S>,
    /// Envelopes that came early, by session and sequence number.
    early: Index<S::Messages<Entry>>,
    pools: [Pool; 2],
    starved: List<1>,
    /// When next to look for peers that sit on credit which the starved could use.
    recall_at: Nanos,
    /// The first of the sessions that wait for a slot in `chunks`, or [`NONE`].
    cramped: u32,

    /// Links that may have something to pull.
    ready: List,
    /// What [`Self::poll`] has to say, in this order.
    copies: List,
    withdrawals: List,
    link_notices: List<1>,
    received: List,
    sent: List,
    peer_notices: List,
    observations: Observations<S>,

    #[serde(skip, default = "no_paths")]
    paths: Aside<[u64; PATH_NAMES.len()]>,
}

fn no_paths() -> Aside<[u64; PATH_NAMES.len()]> {
    Aside([0; PATH_NAMES.len()])
}

impl<S: Storage> Engine<S> {
    /// An engine with no rails and no peers, at time zero.
    ///
    /// # Errors
    /// If a setting is out of range, or the storage is too small to work.
    pub fn new(identity: Identity, settings: Settings) -> Result<Self, SettingError> {
        settings.check()?;
        let chunks: RequestSlab<S, Chunk> = Slab::new(settings.max_requests);
        let messages: InboundSlab<S> = Slab::new(settings.unmatched_messages);
        require(chunks.room() >= 2, "REQUESTS", "at least 2")?;
        require(messages.room() >= 1, "MESSAGES", "at least 1")?;
        Ok(Self {
            identity,
            timeouts: Timeouts::from(&settings),
            now: 0,
            rails: [None; MAX_RAILS],
            closed: false,
            unended: 0,
            mapped_out: 0,
            suspend_by: None,
            rests: 0,
            restless: 0,
            peers: Slab::new(u32::MAX),
            peer_index: Index::default(),
            sessions: Slab::new(u32::MAX),
            timers: Heap::default(),
            links: Slab::new(u32::MAX),
            sends: Slab::new(settings.max_requests),
            receives: Slab::new(settings.max_requests),
            chunks,
            regions: Slab::new(settings.max_requests),
            posted: Posted::new(),
            posted_for_any: 0,
            probed_until: 0,
            contexts: Slab::new(settings.max_requests),
            context_index: Index::default(),
            observations: Observations::new(),
            unmatched: Unmatched::new(),
            early: Index::default(),
            pools: [
                Pool::new(messages.room().into(), 32, MOST_ENVELOPE_CREDIT),
                Pool::new(settings.unmatched_bytes, 64 << 10, 16 << 20),
            ],
            messages,
            starved: List::default(),
            recall_at: 0,
            cramped: NONE,
            ready: List::default(),
            copies: List::default(),
            withdrawals: List::default(),
            link_notices: List::default(),
            received: List::default(),
            sent: List::default(),
            peer_notices: List::default(),
            paths: no_paths(),
            settings,
        })
    }

    #[inline]
    fn took(&mut self, path: Path) {
        self.paths.0[path as usize] += 1;
    }

    /// The link of a connection that is up.
    #[inline(always)]
    fn live(&self, connection: Connection) -> Option<u32> {
        let link = self.links.find(connection.link.0)?;
        (link.is_up() && link.epoch == connection.epoch).then_some(connection.link.0.index)
    }

    #[inline]
    fn connection(&self, link: u32, epoch: u64) -> Connection {
        Connection { link: self.link_id(link), epoch }
    }

    #[inline]
    fn link_id(&self, link: u32) -> LinkId {
        LinkId(self.links.id(link))
    }

    #[inline]
    fn peer_id(&self, session: u32) -> PeerId {
        PeerId(self.sessions[session].peer)
    }

    fn for_each_session(&mut self, mut each: impl FnMut(&mut Self, u32)) {
        let mut from = 0;
        while let Some(session) = self.sessions.position(from, |_| true) {
            each(self, session);
            from = session + 1;
        }
    }

    /// A copy, so that the engine can change while it is walked.
    fn links_of(&self, session: u32) -> heapless::Vec<u32, MAX_LINKS> {
        self.sessions[session].links.clone()
    }

    fn transfer(&mut self, owner: Owner) -> &mut Transfer {
        match owner.side {
            Side::Sender => &mut self.sends[owner.index].transfer,
            Side::Receiver => &mut self.messages[owner.index].transfer,
        }
    }
}
