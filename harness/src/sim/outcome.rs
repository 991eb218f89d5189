//! The outcome of a run that kept the promise.

use std::collections::BTreeMap;
use std::time::Duration;

use rerail_core::{LinkReport, PeerEnd};

use super::step::{Frame, Step};
use super::time::Nanos;

macro_rules! marks {
    ($($mark:ident = $name:literal,)*) => {
        /// A fault or a hard case. It is counted when it has an effect, not when it is merely scheduled.
        #[derive(Clone, Copy, Debug)]
        pub(super) enum Mark { $($mark,)* }

        pub(super) const MARK_NAMES: &[&str] = &[$($name,)*];
    };
}

marks! {
    PortDown = "port_down",
    Reset = "reset",
    OneEndFailed = "one_end_failed",
    HoleOneWay = "hole_one_way",
    HoleBothWays = "hole_both_ways",
    PacketsHeld = "packets_held",
    RetriesRanOut = "retries_ran_out",
    AllRailsDown = "all_rails_down",
    Flap = "flap",
    DuringRecovery = "fault_during_recovery",
    DialRefused = "dial_refused",
    HelloLost = "hello_lost",
    HelloLate = "hello_late",
    ExposeFailed = "expose_failed",
    SlowFence = "slow_fence",
    CompletionLate = "completion_late",
    HeaderCorrupted = "header_corrupted",
    DialDropped = "dial_dropped",
    LargeDropped = "large_packet_dropped",
    Retransmitted = "packet_retransmitted",
    RetransmissionTimeout = "retransmission_timeout",
    Throttled = "packet_throttled",
    HeaderDamaged = "header_damaged",
    PayloadDamaged = "payload_damaged",
    DamageLanded = "damage_landed",
    KeepaliveFailed = "transport_keepalive_failed",
    Slept = "peer_slept",
    Killed = "peer_killed",
    Restarted = "peer_restarted",
    Closed = "close",
    ClosedInFlight = "close_with_data_in_flight",
    FailedSendArrived = "failed_send_arrived",
    FinishedSendLost = "acknowledged_send_lost",
    QueueFlushed = "queue_flushed",
    HalfDoneWrite = "half_done_write",
    HalfDoneRead = "half_done_read",
    WriteWithoutNotice = "write_without_notice",
    RdmaDuringFence = "rdma_during_fence",
    OldCompletion = "completion_for_old_epoch",
    PartialFrame = "partial_frame",
    NoRoom = "driver_out_of_room",
    TableFull = "table_full",
    Truncated = "truncation",
    SentToSelf = "sent_to_self",
    ProbeHit = "probe_found",
    ProbeMissed = "probe_found_nothing",
    Claimed = "claimed",
    SendCancelled = "send_cancelled",
    ReceiveCancelled = "receive_cancelled",
    CancelTooLate = "cancel_too_late",
    ContextLate = "message_before_context",
    ContextRemoved = "context_removed",
    MappedOut = "mapped_out",
    MappedOutForOne = "mapped_out_for_one_peer",
    RailRemoved = "rail_removed",
    Suspended = "suspended",
    BothSuspended = "both_ends_suspended",
    ResumedEarly = "resumed_early",
    LongSuspension = "suspended_past_refusal",
    Removed = "peer_removed",
    RemovedInFlight = "removed_with_data_in_flight",
    MessageDropped = "removal_dropped_message",
    NewSession = "message_in_new_meeting",
    WildcardEnded = "close_ended_wildcard",
    Observed = "observations",
    Dumped = "dumps",
    InlineSent = "inline_sent",
    InlineRefused = "inline_refused",
    InlineLost = "inline_lost",
    InlineResent = "inline_resent",
    InlineAckedKept = "inline_kept_after_ack",
    InlinePeerEnded = "inline_to_ended_peer",
    InletDelivered = "inlet_delivered",
}

/// How often each thing happened, by name. Those that never did are listed with 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// Faults that had an effect, and other hard cases.
    pub faults: BTreeMap<&'static str, u64>,
    /// The engines' [paths](rerail_core::Engine::detours).
    pub paths: BTreeMap<&'static str, u64>,
}

pub(super) fn tally(
    totals: &mut BTreeMap<&'static str, u64>,
    counts: impl IntoIterator<Item = (&'static str, u64)>,
) {
    for (name, count) in counts {
        *totals.entry(name).or_default() += count;
    }
}

impl Coverage {
    /// Adds the counts of `other`.
    pub fn add(&mut self, other: Self) {
        tally(&mut self.faults, other.faults);
        tally(&mut self.paths, other.paths);
    }

    /// Returns the names of the things that never happened.
    pub fn unreached(&self) -> Vec<&'static str> {
        let counts = self.faults.iter().chain(&self.paths);
        counts.filter(|&(_, &count)| count == 0).map(|(&name, _)| name).collect()
    }
}

/// The record of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The faults and the recovery paths that it reached.
    pub coverage: Coverage,
    /// When each receive got its message, and that message's tag.
    pub received: Vec<(Duration, u64)>,
    /// When a link passed its probation, and on which rail.
    pub restored: Vec<(Duration, usize)>,
    /// When an engine said that a peer was unreachable.
    pub unreachable: Vec<Duration>,
    /// When a peer was first seen to end.
    pub first_ended: Option<Duration>,
    /// Each peer that saw another one end, with the reason.
    pub ended: Vec<(usize, PeerEnd)>,
    /// Each peer's links at the end.
    pub links: Vec<(usize, LinkReport)>,
    /// The number of steps that could have triggered a fault.
    pub steps: u64,
    /// Those steps with their times and peers, if the scenario observes.
    pub trace: Vec<(Duration, usize, Step)>,
    /// How many faults were triggered.
    pub triggered: usize,
    /// The most messages that one engine held at a time.
    pub most_messages: u32,
    /// The most bytes that one driver held in stashes at a time.
    pub most_stashed: u64,
    /// The indices of the faults that were never triggered.
    pub(super) unfired: Vec<usize>,
    pub(super) own: OwnWork,
    pub(super) backlog: Option<Backlog>,
    /// The counters for each kind of frame, at the number that the kind has on the wire.
    pub(super) frames: [FrameCounts; Frame::ALL.len() + 1],
}

impl Outcome {
    pub(super) fn own_receives(&self) -> &[(Duration, u64)] {
        &self.received[..self.own.received]
    }
}

/// The results of the scenario's own requests, before the simulator added any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct OwnWork {
    pub received: usize,
    pub sent: u64,
    /// This many requests ended with their peer.
    pub failed: u64,
    /// The last request completed at this time.
    pub finished: Option<Nanos>,
}

/// The work that waited when the first fault struck.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Backlog {
    /// These sends had something that had not left yet.
    pub sends: u64,
    /// These receives were matched, and lacked bytes.
    pub receives: u64,
    /// These connections had no room for another post.
    pub links: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FrameCounts {
    pub posted: u64,
    /// This many were posted before the simulator added its own calls.
    pub own: u64,
    pub received: u64,
    /// This many were received, though their connection was fenced before their sends completed.
    pub unconfirmed: u64,
}
