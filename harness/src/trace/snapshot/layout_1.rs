//! A snapshot of layout 1, as release 0.1.0 wrote it. The names are that release's, and the order
//! of the fields is the format. `tests/trace/samples/layout-1.txt` lists it.
//!
//! Where a type of the present schema has the same fields, it stands in. A field whose name begins
//! with an underscore can be worked out from the others.

use std::time::Duration;

use rerail_core::trace::read::schema::{
    Granting, Id, Label, Life, Marks, Owner, Phase, Probation, Range, Region, Sample, Side,
    Spending, SuspendState,
};
use rerail_core::{
    Buffer, Envelope, Fault, Identity, LinkCounters, LinkState, MAX_RAILS, Observation, PeerEnd,
    Rail, RailId, RemoteKey, RequestError, SendFlags,
};
use serde::Deserialize;

/// Returns an index, unless it is the one that names nothing.
pub fn some(index: u32) -> Option<u32> {
    (index != u32::MAX).then_some(index)
}

#[derive(Deserialize)]
pub struct Settings {
    pub job: u64,
    pub listens: bool,
    pub eager_limit: u32,
    pub leading_bytes: u32,
    pub chunk_size: u32,
    pub flight_limit: u32,
    pub pipeline_depth: u32,
    pub max_requests: u32,
    pub unmatched_messages: u32,
    pub unmatched_bytes: u64,
    pub stall_timeout: Duration,
    pub probe_interval: Duration,
    pub dial_timeout: Duration,
    pub silence_timeout: Duration,
    pub patience: Duration,
    pub idle_timeout: Duration,
    pub refusal_timeout: Duration,
    pub peer_timeout: Option<Duration>,
}

#[derive(Deserialize)]
pub struct Pool {
    pub total: u64,
    pub free: u64,
    pub kept: u64,
    pub base: u64,
    pub most: u64,
}

#[derive(Deserialize)]
pub struct Dial {
    pub epoch: u64,
    pub began: u64,
    pub reached: bool,
}

#[derive(Deserialize)]
pub struct Stall {
    pub marks: Option<Marks>,
    pub since: u64,
    pub strikes: u8,
}

#[derive(Deserialize)]
pub struct Slab<T> {
    pub slots: Vec<Slot<T>>,
    pub free: u32,
    _len: u32,
    pub limit: u32,
}

#[derive(Deserialize)]
pub struct Slot<T> {
    /// This is odd while the slot is in use.
    pub generation: u32,
    /// The previous and the next item of two lists. A vacant slot is on the first.
    pub hooks: [[u32; 2]; 2],
    pub item: T,
}

#[derive(Clone, Copy, Deserialize)]
pub struct List {
    head: u32,
    _tail: u32,
}

impl<T> Slab<T> {
    pub fn get(&self, index: u32) -> Option<(Id, &T)> {
        let slot = self.slots.get(index as usize)?;
        Some((Id { index, generation: slot.generation }, &slot.item))
    }

    pub fn in_use(&self) -> impl Iterator<Item = (Id, &T)> {
        (0..).map_while(|index| self.get(index)).filter(|(id, _)| id.generation % 2 == 1)
    }

    /// Returns the items of a list that runs through hook 0 or 1. A forged list may be endless.
    pub fn walk(&self, list: List, hook: usize) -> impl Iterator<Item = u32> {
        let next = move |&index: &u32| some(self.slots.get(index as usize)?.hooks[hook][1]);
        std::iter::successors(some(list.head), next)
    }
}

/// Each element holds a bucket's first item, and an item's hash, chain, previous and next.
pub type Index = Vec<[u32; 5]>;

#[derive(Deserialize)]
pub struct Engine {
    pub identity: Identity,
    pub settings: Settings,
    _timeouts: ([u64; 8], Option<u64>),
    pub now: u64,
    pub rails: [Option<Rail>; MAX_RAILS],
    pub closed: bool,
    _unended: u32,
    pub mapped_out: u32,
    pub suspend_by: Option<u64>,
    pub rests: u32,
    pub restless: u32,
    pub peers: Slab<Peer>,
    pub peer_index: Index,
    pub sessions: Slab<Session>,
    /// Each has its deadline, its session, and the place of the session of its own number.
    pub timers: Vec<(u64, u32, u32)>,
    pub links: Slab<Link>,
    pub sends: Slab<Outbound>,
    pub receives: Slab<Receive>,
    pub messages: Slab<Inbound>,
    pub chunks: Slab<Chunk>,
    pub regions: Slab<Region>,
    pub contexts: Slab<u32>,
    _context_index: Index,
    pub posted: Posted,
    _posted_for_any: u32,
    pub probed_until: u64,
    pub unmatched: Unmatched,
    _early: Index,
    pub pools: [Pool; 2],
    pub starved: List,
    pub recall_at: u64,
    pub cramped: u32,
    pub ready: List,
    pub copies: List,
    pub withdrawals: List,
    pub link_notices: List,
    pub received: List,
    pub sent: List,
    pub peer_notices: List,
    pub observations: Observations,
}

#[derive(Deserialize)]
pub struct Observations {
    pub on: bool,
    pub queue: Vec<Observation>,
    pub polled: usize,
    pub lost: u64,
    pub len: usize,
    pub most: u64,
}

#[derive(Deserialize)]
pub struct Peer {
    pub identity: Identity,
    pub listens: bool,
    pub session: u32,
    pub meeting: u32,
    pub used: bool,
    pub removed: bool,
    pub end: Option<PeerEnd>,
}

#[derive(Deserialize)]
pub struct Session {
    pub peer: Id,
    pub life: Life,
    pub rest: SuspendState,
    pub peer_rests: u32,
    pub own: bool,
    pub greeted: bool,
    pub announces: bool,
    pub mapped_out: u32,
    pub dials: bool,
    _links: Vec<u32>,
    _carriers: u16,
    pub eager_limit: Option<u32>,
    pub notices: u8,
    pub envelopes: List,
    pub replies: List,
    /// For each [`Side`], the returned chunks and the messages with uncut bytes.
    pub backlog: [[List; 2]; 2],
    pub next_cramped: Option<u32>,
    pub next_sequence: u64,
    pub expected_sequence: u64,
    _counts: [u32; 5],
    pub spending: [Spending; 2],
    pub granting: [Granting; 2],
    pub wanted: u64,
    pub peer_wanted: u64,
    pub credit_changed: bool,
    pub granted_at: u64,
    _starved: bool,
    pub exhausted_since: Option<u64>,
    pub exhaustion_reported: bool,
    pub probed_until: u64,
    pub hot: bool,
    pub tended_at: u64,
    pub traffic: bool,
    pub heard: bool,
    pub expecting: bool,
    pub active_until: u64,
    pub prompted_until: u64,
    pub probe_at: u64,
    pub silence: Silence,
    pub silence_turn: u8,
    pub refused_for: u64,
}

#[derive(Deserialize)]
pub struct Silence {
    pub total: u64,
    pub round: u64,
    pub excused: u64,
    pub checked: bool,
}

#[derive(Deserialize)]
pub struct Link {
    pub session: u32,
    pub local: RailId,
    pub remote: RailId,
    pub phase: Phase,
    pub epoch: u64,
    pub terms: Rail,
    pub peer_rests: u32,
    pub taken: u64,
    pub floor: u64,
    pub peer_taken: u64,
    pub peer_floor: u64,
    pub pulse: u16,
    pub sent: u64,
    pub counted: u64,
    pub finished: u64,
    pub vital: u64,
    /// One more than the numbers of the last Credit, Close and Suspend, or 0.
    pub control_counts: [u64; 3],
    pub told: u64,
    pub told_before: u64,
    pub count_due: bool,
    pub log_epoch: Option<u64>,
    pub envelopes: List,
    pub chunks: List,
    pub replies: List,
    pub reads: List,
    pub reads_done: u64,
    pub regions: List,
    pub landing: Option<Landing>,
    pub want: Option<Id>,
    pub wanted: Option<(Side, Id)>,
    pub owes: u8,
    pub notices: u8,
    _ready: bool,
    pub out_of_credit: bool,
    pub carrier: bool,
    pub turn: u8,
    pub pace: Pace,
    _depth: u32,
    pub share: u64,
    pub dial: Option<Dial>,
    pub redial_at: u64,
    pub failures: u8,
    pub refusal: Option<Fault>,
    pub leads_there: bool,
    pub up_at: Option<u64>,
    pub flaps: u8,
    pub probation: Option<Probation>,
    pub probe: Option<u64>,
    pub round_trip: Option<u64>,
    pub progress_before: u64,
    pub waiting_since: Option<u64>,
    pub stalled: Option<Stall>,
    pub excused: bool,
    pub observed: Option<LinkState>,
    pub counters: LinkCounters,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Landing {
    pub inbound: u32,
    pub len: u64,
    pub urgent: bool,
}

#[derive(Deserialize)]
pub struct Pace {
    pub in_flight: u64,
    pub budget: u64,
    pub limit: u64,
    pub unasked: u64,
    pub sample: Option<Sample>,
}

#[derive(Deserialize)]
pub struct Transfer {
    pub session: u32,
    pub buffer: Buffer,
    pub len: u64,
    pub far: Id,
    pub fresh: Range,
    pub rdma: bool,
    /// A link, its epoch and a key.
    pub offer: Option<(u32, u64, RemoteKey)>,
    pub regions: List,
}

/// The bits of [`Outbound::progress`].
pub mod progress {
    pub const SEQUENCED: u8 = 1;
    pub const REPLY: u8 = 2;
    pub const SHORT: u8 = 4;
    pub const AWAITS_DONE: u8 = 8;
    pub const COMPLETE: u8 = 16;
    pub const CANCELLED: u8 = 32;
}

#[derive(Deserialize)]
pub struct Outbound {
    pub transfer: Transfer,
    pub context: u32,
    pub tag: u64,
    pub data: Option<u64>,
    pub flags: SendFlags,
    pub progress: u8,
    pub sequence: u16,
    pub lead: u32,
    pub number: u64,
    _holds: u32,
    pub failure: Option<PeerEnd>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Stage {
    Early,
    Unmatched,
    Claimed,
    Copying,
    Transfer,
    Received,
}

#[derive(Deserialize)]
pub enum ReplyState {
    None,
    Queued,
    Logged { _link: u32, number: u64 },
}

#[derive(Deserialize)]
pub struct Inbound {
    pub transfer: Transfer,
    pub label: Label,
    pub stage: Stage,
    pub sequence: u64,
    pub len: u64,
    pub lead: u32,
    pub data: Option<u64>,
    pub wants_done: bool,
    pub receive: u32,
    pub missing: u64,
    pub asked: Range,
    pub unannounced: u64,
    pub unlanded: u64,
    pub reply: ReplyState,
}

#[derive(Deserialize)]
pub struct Chunk {
    pub owner: Owner,
    pub range: Range,
    pub link: u32,
    pub number: u64,
}

/// The bits of a source and of a tag that count.
pub type Mask = (u32, u64);

#[derive(Deserialize)]
pub struct Receive {
    pub mask: Mask,
    pub label: Label,
    pub buffer: Buffer,
    pub capacity: u64,
    pub rdma: bool,
    pub posted: bool,
    _rank: u64,
    pub result: Option<Result<Envelope, RequestError>>,
}

#[derive(Deserialize)]
pub struct Posted {
    pub queue: List,
    _index: (u32, Index, Vec<(Mask, u32)>, u64, u64),
}

#[derive(Deserialize)]
pub struct Unmatched {
    pub queue: List,
    _views: [(Mask, Index, u64, u32, u64); 4],
    _counts: [u64; 2],
}
