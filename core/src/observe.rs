//! What an engine can tell of its own doings.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::names::{LinkId, PeerId, ReceiveId, SendId};
use crate::report::LinkState;
use crate::request::Envelope;
use crate::time::Instant;

/// A step in the life of a request or a link, from [`Engine::poll_observation`](crate::Engine::poll_observation).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observation {
    /// The engine's time then.
    pub time: Instant,
    /// What happened.
    pub step: Step,
}

/// What an [`Observation`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// A send of so many bytes to this peer began.
    SendStarted(SendId, PeerId, u64),
    /// Its envelope left on a link, perhaps not for the first time.
    EnvelopePosted(SendId, LinkId),
    /// So many more of its bytes left on a link.
    ChunkPosted(SendId, LinkId, u64),
    /// It is complete.
    SendCompleted(SendId),
    /// A receive began.
    ReceiveStarted(ReceiveId),
    /// No message fitted it, so it joined the posted queue.
    ReceivePosted(ReceiveId),
    /// It has its message, and is in no queue.
    Matched(ReceiveId, Envelope),
    /// So many more of its bytes came on a link.
    ChunkArrived(ReceiveId, LinkId, u64),
    /// It is complete.
    ReceiveCompleted(ReceiveId),
    /// An envelope came on a link, in its turn or before.
    Arrived(Envelope, LinkId),
    /// In its turn no receive fitted it, so it joined the unmatched queue.
    Unmatched(Envelope),
    /// It left that queue for a claim.
    Claimed(Envelope),
    /// A link is in a new state.
    Link(LinkId, LinkState),
}

/// Why a request is not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Waiting {
    /// The engine is suspended.
    Resume,
    /// No link to the peer is up.
    Link,
    /// All links to the peer have stalled.
    Answer,
    /// The peer holds as many unmatched messages as it allows us.
    PeerCredit,
    /// It is ready to leave.
    Turn,
    /// Frames of it are in flight.
    Count,
    /// The peer has its envelope, and has not asked for more or said that it is done.
    Receive,
    /// No message fits the receive.
    Message,
    /// A peer that might have one cannot send it, as [`Action::Exhausted`](crate::Action::Exhausted) has said.
    Exhausted,
    /// So many of the receive's bytes are still to come.
    Bytes(u64),
    /// The peer is given up, and its links are not quiet yet.
    Fence,
    /// Only [`Engine::poll`](crate::Engine::poll) is needed.
    Poll,
}

/// The text is for people, and may change.
impl fmt::Display for Waiting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Resume => "waits for this end to resume",
            Self::Link => "waits for a link to the peer",
            Self::Answer => {
                "waits for the peer to answer: it does not poll, or all its links are cut"
            }
            Self::PeerCredit => "waits for credit: the peer must receive earlier messages",
            Self::Turn => "waits for its turn on a link",
            Self::Count => "waits for the peer's count",
            Self::Receive => "waits for the peer to receive it",
            Self::Message => "waits for a message that fits",
            Self::Exhausted => {
                "waits for a peer that cannot send, as unmatched messages fill the table: \
                 receive some of those"
            }
            Self::Bytes(len) => return write!(out, "waits for {len} more bytes"),
            Self::Fence => "waits for the links of a peer that is gone to be fenced",
            Self::Poll => "waits to be polled",
        })
    }
}
