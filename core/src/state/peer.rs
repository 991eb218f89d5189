//! A peer, and the session that it gets on first use.

use serde::{Deserialize, Serialize};

use super::{Granting, Spending};
use crate::names::{Identity, MAX_LINKS};
use crate::request::PeerEnd;
use crate::table::{Id, List};
use crate::time::Nanos;

/// All that is kept of a peer that has never been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub identity: Identity,
    pub listens: bool,
    pub session: u32,
    /// How often we have started afresh with this incarnation (rule E6).
    pub meeting: u32,
    /// It has had a session, or an answer to a dial.
    pub used: bool,
    pub removed: bool,
    /// Set as soon as it takes no new sends.
    pub end: Option<PeerEnd>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Life {
    #[default]
    Live,
    /// We are closing, and deliver until `until` (rule E1).
    Draining {
        until: Nanos,
        deadline: Nanos,
    },
    /// We have sent Close, and wait to hear that it arrived (rule E2).
    Farewell {
        until: Nanos,
        end: PeerEnd,
    },
    /// The peer has sent Close, and our count of it is leaving (rule E3).
    Parting {
        until: Nanos,
    },
    /// The links are being fenced (rule E5).
    Ending(PeerEnd),
    Ended(PeerEnd),
}

impl Life {
    /// When this step of a close is over at the latest.
    pub fn until(self) -> Option<Nanos> {
        match self {
            Self::Draining { until, .. }
            | Self::Farewell { until, .. }
            | Self::Parting { until } => Some(until),
            _ => None,
        }
    }

    /// Why no link may come up any more, if that is so.
    pub fn end(self) -> Option<PeerEnd> {
        match self {
            Self::Ending(end) | Self::Ended(end) => Some(end),
            _ => None,
        }
    }
}

/// How far a session has got in suspending (rule O3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Rest {
    #[default]
    Awake,
    Telling,
    Fencing,
    Rested,
}

bitflags::bitflags! {
    /// Actions that have not been polled, in the order of their delivery.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub(crate) struct PeerNotices: u8 {
        const FIRST_USE = 1;
        const EXHAUSTED = 2;
        const ENDED = 4;
    }
}

/// Byte ranges that wait for a link, in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Backlog {
    /// Chunks that came back from a failed link. They go first.
    pub returned: List,
    /// Messages with bytes that were never cut into chunks.
    pub fresh: List<1>,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.returned.is_empty() && self.fresh.is_empty()
    }
}

/// How long nothing has been heard. Time in which we were not running hardly counts (rule H7).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Silence {
    /// While requests waited.
    pub total: Nanos,
    /// In this round, at whose end a link is restarted.
    pub round: Nanos,
    /// Since a link was last restarted for it.
    pub excused: Nanos,
    /// The drivers have been asked in this round.
    pub checked: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Session {
    pub peer: Id,
    pub life: Life,
    pub rest: Rest,
    /// The highest count of the peer's suspends and resumes that we have heard (rule O4).
    pub peer_rests: u32,
    /// It is this end itself.
    pub own: bool,
    /// It may have had a hello of ours.
    pub greeted: bool,
    /// A hello must be swapped, although nothing else may need one (rule O2).
    pub announces: bool,
    /// A bit for each of our rails.
    pub mapped_out: u32,
    /// Whether this end is the dialler (rule R6).
    pub dials: bool,
    /// In an order that both ends share.
    pub links: heapless::Vec<u32, MAX_LINKS>,
    /// The places in `links` of those that carry data (rule S1).
    pub carriers: u16,
    /// Agreed in the first hello, which also opens the credit accounts.
    pub eager_limit: Option<u32>,
    pub notices: PeerNotices,

    /// Sends whose envelope waits for a link.
    pub envelopes: List,
    /// Inbound messages whose Ask or Done waits for a link.
    pub replies: List,
    /// By [`Side`](super::Side): chunks to send, and chunks to read.
    pub backlog: [Backlog; 2],

    /// While it waits for a slot for a chunk: the next session that does, or [`NONE`].
    pub next_cramped: Option<u32>,
    pub next_sequence: u64,
    pub expected_sequence: u64,

    /// Incomplete sends, matched messages in transfer, receives that name this peer,
    /// envelopes that came early, and chunks.
    pub sends: u32,
    pub transfers: u32,
    pub posted: u32,
    pub early: u32,
    pub chunks: u32,

    /// Envelopes, then bytes.
    pub spending: [Spending; 2],
    pub granting: [Granting; 2],
    /// The total of granted envelopes that we last waited for, and that the peer did.
    pub wanted: u64,
    pub peer_wanted: u64,
    pub credit_changed: bool,
    pub granted_at: Nanos,
    /// On the engine's list of peers that wait for envelope credit.
    pub starved: bool,
    /// Since when a receive has waited for a starved peer that nothing is left for.
    pub exhausted_since: Option<Nanos>,
    pub exhaustion_reported: bool,
    /// Until when a probe counts as a receive that waits.
    pub probed_until: Nanos,

    /// It will be tended within a tick.
    pub hot: bool,
    pub tended_at: Nanos,
    /// An envelope or a chunk has moved since the last tending.
    pub traffic: bool,
    /// Anything has arrived since then.
    pub heard: bool,
    /// Something should have.
    pub expecting: bool,
    pub active_until: Nanos,
    /// Until when we dial because the peer has work.
    pub prompted_until: Nanos,
    pub probe_at: Nanos,
    pub silence: Silence,
    /// The place in `links` of the next to be restarted for silence.
    pub silence_turn: u8,
    pub refused_for: Nanos,
}

impl Session {
    /// Whether a link to the peer has ever been up.
    pub fn has_met(&self) -> bool {
        self.eager_limit.is_some()
    }

    pub fn is_peer_suspended(&self) -> bool {
        self.peer_rests & 1 == 1
    }

    /// How our close ends if it stops delivering now.
    pub fn end_of_close(&self) -> PeerEnd {
        if self.sends == 0 { PeerEnd::ClosedHere } else { PeerEnd::CloseTimedOut }
    }

    /// Whether anything but envelopes waits for a link.
    #[inline]
    pub fn has_side_work(&self) -> bool {
        self.credit_changed
            | !self.replies.is_empty()
            | !self.backlog[0].is_empty()
            | !self.backlog[1].is_empty()
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.envelopes.is_empty() || self.has_side_work()
    }

    /// Whether any request waits on this peer, or an envelope that came early (rule M1).
    pub fn is_awaited(&self) -> bool {
        self.sends > 0 || self.transfers > 0 || self.posted > 0 || self.early > 0
    }

    #[inline]
    pub fn carriers(&self) -> impl Iterator<Item = u32> {
        let mut left = self.carriers;
        core::iter::from_fn(move || {
            let link = *self.links.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(link)
        })
    }
}
