//! The stored form of a snapshot. Any change here needs a new [`LAYOUT`], and a migration.
//!
//! Times and durations are nanoseconds. A `u32` that is named after a peer, a session, a link, a
//! send, a receive or a message is its index in its [`Table`]. Whatever can be worked out from the
//! rest is left out: counts of things, and the indices for matching.

#![expect(
    missing_docs,
    reason = "each field means what that of its name in the engine's parts does"
)]

use serde::{Deserialize, Serialize};

use crate::action::Cause;
use crate::event::{Fault, Transit};
use crate::names::{Buffer, HostId, Identity, RailId, RemoteKey};
use crate::observe::Observation;
use crate::report::{LinkCounters, LinkState};
use crate::request::{Envelope, PeerEnd, RequestError, SendFlags};
use crate::settings::{Rail, Settings};

/// The version of this schema.
pub const LAYOUT: u32 = 2;

macro_rules! schema {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        $item
    )*};
}

schema! {
    /// A snapshot begins with `Engine`. Each other item comes after those that it names, but for
    /// `Logged` and `Early`, which come before their requests and messages.
    #[expect(clippy::large_enum_variant, reason = "items exist one at a time, and the core has no heap")]
    pub enum Item {
        Engine { identity: Identity, settings: Settings, time: u64 },
        /// The most items that a table may have, and the slot that it will use next.
        Table { table: Table, limit: u32, first_vacant: Option<u32> },
        /// A slot that is not in use, and the slot that will be used after it.
        Vacant { table: Table, id: Id, next: Option<u32> },
        /// The next item of a queue, from its front.
        Queued { queue: Queue, item: u32 },

        Journal { observing: bool, limit: u64, lost: u64 },
        Observation(Observation),
        Rail(RailId, Rail),
        /// A bit for each rail that new sessions do not use.
        MappedOut(u32),
        /// This end has closed, and takes no new peers.
        Closed,
        Suspender(Suspender),
        Pressure { hurry_until: u64, frugal_until: u64, shedding_until: u64 },
        Peer { id: Id, peer: Peer, latest: bool },
        Session(Id, Session),
        Host { id: HostId, sentry: Option<u32>, settles_at: u64 },
        /// A place in the heap of timers. Its order settles which of two equal deadlines is first.
        Timer { place: u32, due: u64, session: u32 },
        Link { id: Id, member: Member, carrier: bool },
        /// The number of a link's last frame of this kind, if that has left the log.
        Control { link: u32, control: Control, number: u64 },
        /// The next entry of a link's log, from the oldest.
        Logged { link: u32, entry: Entry, number: u64, payload: u32 },
        /// A message that came before its turn.
        Early { message: u32, session: u32, sequence: u64 },

        Context(Id, u32),
        Credits { pools: [Pool; 2], any_source: Demand, recall_at: u64, starved_here_until: u64 },
        Account(u32, Account),
        Send(Id, Outbound, SendStage),
        Receive(Id, Receive, ReceiveStage),
        Message(Id, Inbound),
        Source(u32, Source),
        Sink(u32, Sink),
        Chunk(Id, Chunk),
        Region(Id, Region),
        /// The requests for keys that are under way on a link.
        Wants { link: u32, want: Option<Id>, wanted: Option<(Side, u64)> },
        /// The chunk whose payload is still coming on a link.
        Landing { link: u32, message: u32, len: u64 },
        /// What had the last turn on a link.
        Turn(u32, Turn),
    }

    #[derive(Copy)]
    pub enum Table { Peers, Sessions, Links, Contexts, Sends, Receives, Messages, Chunks, Regions }

    /// Where there is one of these for each peer, link or message, its item says which is meant.
    #[derive(Copy)]
    pub enum Queue {
        /// A peer's links in their order of preference, if that has ever changed.
        PreferredLinks,
        PeersOfHost,
        ReadyLinks,
        LinkNotices,
        PeerNotices,
        StarvedPeers,
        PeersAwaitingChunkSlot,
        Envelopes,
        CompletedSends,
        PostedReceives,
        CompletedReceives,
        UnmatchedMessages,
        Copies,
        Replies,
        UncutSources,
        UncutSinks,
        ReturnedChunks,
        Reads,
        RegionsOfLink,
        RegionsOfOwner,
        WithdrawnRegions,
    }

    #[derive(Copy)]
    pub struct Id { pub index: u32, pub generation: u32 }

    #[derive(Copy)]
    pub struct Range { pub offset: u64, pub len: u64 }
}

// Links.
schema! {
    pub struct Member {
        pub link: Link,
        pub session: u32,
        /// From bit 0: restart, end the knock, connect, check, restored, resend, set aside.
        pub notices: u8,
        pub share: u64,
        pub peer_suspend_generation: u32,
        pub observed: Option<LinkState>,
    }

    pub struct Link {
        pub local: RailId,
        pub remote: RailId,
        pub capabilities: Rail,
        pub epochs: Epochs,
        pub window: Window,
        pub is_lazy: bool,
        /// From bit 0: Ack, Status, Keepalive, KeepaliveAck, Close, nothing, Suspend.
        pub owed: u8,
        pub pacer: Pacer,
        pub inline: InlineLog,
        pub reads_done: u64,
        pub dialer: Dialer,
        pub health: Health,
        pub inquiry: Inquiry,
        pub goodput: Goodput,
        pub counters: LinkCounters,
    }

    pub enum Phase { Idle, Dialling, Up, Fencing(Cause) }

    pub struct Epochs {
        pub phase: Phase,
        pub epoch: u64,
        pub floor: u64,
        pub peer_floor: u64,
        pub peer_received: u64,
        pub log_epoch: Option<u64>,
    }

    pub struct Window {
        pub size: u16,
        pub sent: u64,
        pub acked: u64,
        pub finished: u64,
        pub awaited: u64,
        pub blocked: bool,
        pub received: u64,
        pub ack_sent: u64,
        pub ack_sent_before: u64,
        pub ack_due: bool,
        pub peer_is_lazy: bool,
        pub held_since: Option<u64>,
        pub pulse: u16,
        pub landing: Option<bool>,
    }

    pub struct Pacer {
        pub in_flight: u64,
        /// Envelopes, chunks and reads.
        pub posts: [u32; 3],
        pub budget: u64,
        pub limit: u64,
        pub since_urgent: u64,
        pub sample: Option<Sample>,
        pub suspect: bool,
    }

    pub struct Sample { pub what: Timed, pub posted: u64, pub bytes: u64 }

    pub enum Timed { Frame(u64), Read(u32) }

    #[derive(Default)]
    pub struct InlineLog { pub closed: Batch, pub open: Batch, pub lost: Option<Lost> }

    #[derive(Default)]
    pub struct Batch { pub end: u64, pub amount: Amount }

    #[derive(Default)]
    pub struct Amount { pub frames: u32, pub bytes: u64 }

    pub struct Lost { pub epoch: u64, pub acked: u64, pub amount: Amount }

    #[derive(Default)]
    pub struct Dialer {
        pub dial: Option<Dial>,
        pub redial_at: u64,
        pub paused_at: u64,
        pub attempts: u8,
        pub refusal: Option<Fault>,
        pub ever_reached: bool,
        pub unanswered: bool,
        pub invited_at: Option<u64>,
        pub invitations: u8,
        pub dialled_by_peer: bool,
        pub knocked: bool,
        pub failed: bool,
        pub was_answered: bool,
    }

    pub struct Dial { pub epoch: u64, pub began: u64, pub reached: bool, pub turns: u8 }

    pub struct Health {
        pub rtt: RttEstimator,
        pub keepalive_sent_at: Option<u64>,
        pub awaits_keepalive_ack: bool,
        pub progress_before: u64,
        pub waiting_since: Option<u64>,
        pub stall: Option<Stall>,
        pub hiccups: u8,
        pub is_outdone: bool,
        pub probation: Option<Probation>,
        pub trusted_at: Option<u64>,
        pub flaps: u8,
        pub has_failed: bool,
        pub path_alive: bool,
    }

    #[derive(Default)]
    pub struct Inquiry {
        pub transit: Option<Transit>,
        pub asked_at: Option<u64>,
        pub unanswered: u8,
        pub delivered: u64,
        pub in_doubt_since: Option<u64>,
        pub pending_at: u64,
    }

    #[derive(Default)]
    pub struct Goodput { pub last: Option<Measured>, pub previous_at: u64, pub strikes: u8, pub reports: u8 }

    pub struct Measured { pub bytes: u64, pub took: u64, pub ended_at: u64 }

    pub struct RttEstimator { pub estimate: Option<u64> }

    pub struct Stall { pub began: u64, pub marks: Option<Marks>, pub since: u64, pub strikes: u8 }

    pub struct Marks { pub at_peer: u64, pub here: u64 }

    pub struct Probation { pub round_trips: u8, pub until: u64 }

    #[derive(Copy)]
    pub enum Entry { Envelope(u32), Chunk(u32), Reply(u32), Control(Control) }

    #[derive(Copy)]
    pub enum Control { Credit, Close, Suspend }
}

// Peers.
schema! {
    pub struct Suspender { pub deadline: Option<u64>, pub generation: u32, pub suspending_peers: u32 }

    pub struct Peer {
        pub identity: Identity,
        pub listens: bool,
        pub host: Option<HostId>,
        pub session: Option<u32>,
        pub session_generation: u32,
        pub used: bool,
        pub removed: bool,
        pub end: Option<PeerEnd>,
    }

    pub struct Session {
        pub peer: Id,
        pub role: Role,
        pub mapped_out: u32,
        pub greeting: Greeting,
        pub order: Order,
        pub activity: Activity,
        pub vigil: Vigil,
        pub silence: Silence,
        pub race: Race,
        pub life: Life,
        pub suspension: Suspension,
        /// From bit 0: first use, exhausted, ended, unreachable.
        pub notices: u8,
    }

    pub enum Role { Dialler, Listener, Loopback }

    pub struct Greeting { pub greeted: bool, pub announcing: bool, pub turns: u8, pub eager_limit: Option<u32> }

    pub struct Order { pub next: u64, pub expected: u64 }

    pub struct Activity {
        pub armed: bool,
        pub stands_by: bool,
        pub traffic: bool,
        pub fired_at: u64,
        pub active_until: u64,
        pub prompted_until: u64,
        pub keepalive_at: u64,
        pub visit_at: u64,
    }

    #[derive(Default)]
    pub struct Vigil {
        pub needed_until: u64,
        pub alert_until: u64,
        pub bulk: bool,
        pub bulk_until: u64,
        pub is_watched: bool,
    }

    pub struct Silence {
        pub heard: bool,
        pub expecting: bool,
        pub total: u64,
        pub round: u64,
        pub since_restart: u64,
        pub checked: bool,
        pub turn: u8,
        pub refused_for: u64,
        pub unreachable_rounds: u32,
    }

    #[derive(Default)]
    pub struct Race { pub leader: Option<Leader>, pub challenger: Option<Challenger>, pub points: u8 }

    pub struct Leader { pub link: u32, pub backlog: Backlog }

    pub enum Backlog { Negligible, Light, Heavy }

    pub struct Challenger { pub link: u32, pub took: u64, pub flapping: bool }

    pub enum Life {
        Live,
        Draining { until: u64, deadline: u64 },
        CloseSent { until: u64, end: PeerEnd },
        CloseReceived { until: u64 },
        Ending(PeerEnd),
        Ended(PeerEnd),
    }

    pub struct Suspension { pub state: SuspendState, pub peer_generation: u32 }

    pub enum SuspendState { Running, Notifying, Fencing, Suspended }
}

// Credit. Each pair is for envelopes, then for bytes.
schema! {
    pub struct Pool {
        pub total: u64,
        pub ceiling: u64,
        pub reserved: u64,
        pub kept: u64,
        pub keepers: u32,
        pub base: u64,
        pub most: u64,
    }

    pub struct Wish { pub totals: [u64; 2], pub changes: u64 }

    pub struct Demand { pub probed_until: u64 }

    pub struct Account {
        pub spending: [Spending; 2],
        pub granting: [Granting; 2],
        pub demand: Demand,
        pub wish: Wish,
        pub peer_wish: Wish,
        pub is_elastic: Option<bool>,
        pub changed: bool,
        pub granted_at: u64,
        pub exhausted_since: Option<u64>,
        pub exhaustion_reported: bool,
    }

    pub struct Spending { pub available: u64, pub keep: u64, pub granted: u64, pub returned: u64 }

    pub struct Granting {
        pub unused: u64,
        pub stored: u64,
        pub target: u64,
        pub reserved: u64,
        pub keep: u64,
        pub granted: u64,
        pub returned: u64,
    }
}

// Requests and messages.
schema! {
    pub struct Outbound {
        pub session: u32,
        pub buffer: Buffer,
        pub len: u64,
        pub context: u32,
        pub tag: u64,
        pub data: Option<u64>,
        pub flags: SendFlags,
    }

    pub enum SendStage {
        New,
        Sequenced(Sequenced),
        Announced { sequence: u16 },
        Loopback,
        Succeeded,
        Cancelled,
        Failed(PeerEnd),
    }

    pub struct Sequenced { pub sequence: u16, pub lead: u32, pub short: bool, pub rendezvous: bool }

    pub struct Receive { pub pattern: Pattern, pub buffer: Buffer, pub capacity: u64, pub rdma: bool }

    pub struct Pattern { pub source: Option<u32>, pub context: u32, pub tag: u64, pub ignore: u64 }

    pub enum ReceiveStage { Posted, Matched, Filled(Envelope), Failed(RequestError) }

    pub struct Inbound {
        pub label: Label,
        pub data: Option<u64>,
        pub len: u64,
        pub lead: u32,
        pub origin: Origin,
        pub stage: MessageStage,
    }

    pub struct Label { pub source: u32, pub context: u32, pub tag: u64 }

    pub enum Origin {
        Eager,
        Rendezvous { send: u64, rdma: bool, offer: Option<Offer> },
        Loopback { send: Id },
    }

    pub enum MessageStage {
        Early,
        Unmatched,
        Claimed,
        Copying { receive: Option<u32> },
        Transfer { receive: u32 },
        Received,
    }
}

// Bulk transfer.
schema! {
    pub struct Offer { pub link: Id, pub epoch: u64, pub key: RemoteKey }

    pub struct Transfer {
        pub session: u32,
        pub name: u64,
        pub far: u64,
        pub buffer: Buffer,
        pub len: u64,
        pub rdma: bool,
        pub offer: Option<Offer>,
    }

    pub struct Common { pub transfer: Transfer, pub uncut: Range }

    pub struct Source { pub common: Common, pub awaits_done: bool, pub undelivered: u64 }

    pub struct Sink {
        pub common: Common,
        pub missing: u64,
        pub asked: Range,
        pub unannounced: u64,
        pub unlanded: u64,
    }

    #[derive(Copy)]
    pub enum Side { Source, Sink }

    #[derive(Copy)]
    pub enum Owner { Source(u32), Sink(u32) }

    pub struct Chunk { pub owner: Owner, pub range: Range, pub rest: u64, pub reader: Option<u32> }

    pub struct Region {
        pub owner: Option<Owner>,
        pub link: u32,
        pub local: Option<RemoteKey>,
        pub remote: Option<RemoteKey>,
    }

    pub enum Turn { Envelope, Chunk, Read }
}
