//! What an engine says about itself.

use core::hash::{Hash, Hasher};
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::names::{HostId, Identity, LinkId, PeerId, RailId};
use crate::request::PeerEnd;

/// A statistic, which is part of the state but not of its equality or its hash.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unhashed<T>(pub T);

impl<T> PartialEq for Unhashed<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Unhashed<T> {}

impl<T> Hash for Unhashed<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

macro_rules! detours {
    ($($detour:ident = $name:literal,)*) => {
        /// A step off the fast path. The engine counts how often it takes each.
        #[derive(Clone, Copy)]
        pub(crate) enum Detour { $($detour,)* }

        pub(crate) const DETOUR_NAMES: &[&str] = &[$($name,)*];
    };
}

detours! {
    RestartOnFault = "restart_on_fault",
    RestartOnSuspicion = "restart_on_suspicion",
    RestartOnPeerFence = "restart_on_peer_fence",
    RestartOnSilence = "restart_on_silence",
    RestartOnMalformed = "restart_on_malformed",
    RestartOnDamage = "restart_on_damage",
    RestartOnSlowness = "restart_on_slowness",
    DialFailed = "dial_failed",
    DialTimedOut = "dial_timed_out",
    Knocked = "knocked",
    Invited = "invited",
    DialYielded = "dial_yielded",
    DialledWhileIdle = "dialled_while_idle",
    HelloBelowFloor = "hello_below_floor",
    HelloBeforeFence = "hello_before_fence",
    HelloRejected = "hello_rejected",
    FloorAdopted = "floor_adopted",
    Stalled = "link_stalled",
    StallEnded = "stall_ended",
    SilenceExcused = "silence_excused",
    Unreachable = "peer_unreachable",
    Restored = "link_restored",
    Outrun = "link_outrun",
    SetAside = "link_set_aside",
    Lossy = "link_lossy",
    SentryAppointed = "sentry_appointed",
    Alerted = "peer_alerted",
    Visited = "peer_visited",
    Shed = "link_shed",
    StandbyUsed = "standby_used",
    AckedAfterFence = "counted_after_fence",
    EnvelopeReturned = "envelope_returned",
    ChunkReturned = "chunk_returned",
    ChunkCutAnew = "chunk_cut_anew",
    ReadReturned = "read_returned",
    ReplyReturned = "reply_returned",
    CreditReturned = "credit_frame_returned",
    LandingUndone = "landing_undone",
    GrantVoided = "grant_voided",
    GrantWanted = "grant_wanted",
    RdmaRefused = "rdma_refused",
    GetBecameAsk = "get_became_ask",
    Reordered = "envelope_reordered",
    Stale = "stale_input",
    NoLinkCredit = "no_link_credit",
    NoPayloadCredit = "no_payload_credit",
    NoEnvelopeCredit = "no_envelope_credit",
    CreditHandedBack = "credit_handed_back",
    Exhausted = "exhaustion_reported",
    Suspended = "suspended_to_peer",
    PeerClosed = "peer_closed",
    PeerGivenUp = "peer_given_up",
}

/// An amount of peer credit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Credit {
    /// Messages.
    pub envelopes: u64,
    /// Bytes of payload that travel with envelopes.
    pub bytes: u64,
}

/// How full an engine's tables are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Sends whose completion has not been polled.
    pub sends: u32,
    /// Messages that were [sent inline](crate::Engine::send_inline), and that the embedder may
    /// still have to hand back. Acknowledged ones are taken off in batches.
    pub inline_frames: u32,
    /// The payload of those messages.
    pub inline_bytes: u64,
    /// Receives whose completion has not been polled.
    pub receives: u32,
    /// Arrived messages that are unmatched or in transfer.
    pub messages: u32,
    /// Chunks in flight, or waiting to go again.
    pub chunks: u32,
    /// Regions that have not been withdrawn.
    pub regions: u32,
    /// Observations that found their queue full.
    pub observations_lost: u64,
    /// The part of the pool that peers hold.
    /// For the simulator's checker. It is outside the compatibility promise.
    #[doc(hidden)]
    pub reserved: Credit,
}

/// The state of one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerReport {
    /// Who it is.
    pub identity: Identity,
    /// How often the two ends have started afresh, after a [removal](crate::Engine::remove_peer).
    /// For the simulator's checker. It is outside the compatibility promise.
    #[doc(hidden)]
    pub meeting: u32,
    /// Its [host](crate::Engine::set_host), if it has been given one.
    pub host: Option<HostId>,
    /// Why it is gone, if it is.
    pub end: Option<PeerEnd>,
    /// It has said that it is suspended, and not yet that it has resumed.
    pub suspended: bool,
    /// A receive waits, and it cannot send because unmatched messages fill the table.
    pub exhausted: bool,
    /// Messages whose envelopes have left for it.
    pub messages_sent: u64,
    /// Messages whose envelopes have come from it, in their turn.
    pub messages_received: u64,
    /// Sends to it that are not complete.
    pub sends: u32,
    /// Receives that name it and have no message yet.
    pub posted: u32,
    /// What we may still send it.
    pub credit: Credit,
    /// What it may still send us.
    pub granted: Credit,
    /// What its messages occupy here.
    pub stored: Credit,
    /// Its part of the pool.
    /// For the simulator's checker. It is outside the compatibility promise.
    #[doc(hidden)]
    pub reserved: Credit,
}

/// Where an engine is between [`suspend`](crate::Engine::suspend) and [`resume`](crate::Engine::resume).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Suspension {
    /// It has not been asked to suspend.
    Running,
    /// It has, and some link is not fenced yet.
    Suspending,
    /// It has no connection, and its rails can be released.
    Suspended,
}

/// What a link is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LinkState {
    /// It has no connection.
    Down,
    /// Its rail is mapped out or removed.
    MappedOut,
    /// It is being dialled.
    Dialling,
    /// It is connected again after a failure and not trusted yet, or is set aside as slow.
    Probation,
    /// It works, but a better link carries the data.
    Standby,
    /// It carries data.
    Carrying,
    /// It has work outstanding and makes no progress. The peer may just be busy.
    Stalled,
    /// Its connection is being fenced.
    Fencing,
}

/// Running totals for one link, through all its epochs. Bytes are payload bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkCounters {
    /// Bytes posted in frames or written by RDMA.
    pub bytes_sent: u64,
    /// Bytes received in frames or read by RDMA.
    pub bytes_received: u64,
    /// Restarts of a connection that was up, other than those that a close, a suspend or a mapping out asked for.
    pub restarts: u64,
    /// Bytes that were in flight at those restarts.
    pub bytes_stranded: u64,
    /// Those of them that had not arrived, and so travel twice.
    pub bytes_resent: u64,
    /// Dials begun.
    pub dials: u64,
}

/// The state of one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkReport {
    /// The link.
    pub link: LinkId,
    /// Its peer.
    pub peer: PeerId,
    /// Our rail.
    pub local: RailId,
    /// The peer's rail.
    pub remote: RailId,
    /// What it is doing.
    pub state: LinkState,
    /// Its current or last epoch.
    pub epoch: u64,
    /// Whether it has ever been up.
    pub has_been_up: bool,
    /// The number of its next frame.
    pub frames_sent: u64,
    /// How many of those the peer has acknowledged.
    pub frames_counted: u64,
    /// Frames received.
    pub frames_taken: u64,
    /// The most unacknowledged frames that it can have.
    pub window: u16,
    /// Payload that is posted and not yet acknowledged.
    pub bytes_in_flight: u64,
    /// Its round trip when unloaded, once measured.
    pub round_trip: Option<Duration>,
    /// Its totals.
    pub counters: LinkCounters,
}
