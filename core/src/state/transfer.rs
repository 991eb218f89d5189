//! A message at its sender and at its receiver, and the chunks and regions that move its bytes.

use serde::{Deserialize, Serialize};

use super::Label;
use crate::names::{Buffer, RemoteKey, Span};
use crate::request::{PeerEnd, SendFlags};
use crate::table::{Id, List, NONE};
use crate::wire::Range;

/// Which end of a message this engine is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Side {
    Sender = 0,
    Receiver = 1,
}

/// An [`Outbound`] or an [`Inbound`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub side: Side,
    pub index: u32,
}

impl Owner {
    pub fn send(index: u32) -> Self {
        Self { side: Side::Sender, index }
    }

    pub fn inbound(index: u32) -> Self {
        Self { side: Side::Receiver, index }
    }
}

/// A key that came with an envelope or an Ask. It is void in any other epoch (rule G1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub link: u32,
    pub epoch: u64,
    pub key: RemoteKey,
}

/// What both ends of a message have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Transfer {
    pub session: u32,
    pub buffer: Buffer,
    /// How much of the buffer the message uses.
    pub len: u64,
    /// The other end's name for the message.
    pub far: Id,
    /// Bytes that this end has yet to cut into chunks.
    pub fresh: Range,
    /// Cleared for good when either end cannot expose its buffer (rule G4).
    pub rdma: bool,
    pub offer: Option<Offer>,
    pub regions: List<1>,
}

impl Transfer {
    #[inline]
    pub fn span(&self, range: Range) -> Span {
        Span { buffer: self.buffer, offset: range.offset, len: range.len }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub(crate) struct Progress: u8 {
        /// The envelope has its sequence number and its peer credit.
        const SEQUENCED = 1;
        /// The envelope asks for a Done.
        const REPLY = 2;
        /// It carries less payload for lack of credit.
        const SHORT = 4;
        const AWAITS_DONE = 8;
        /// The completion waits to be polled.
        const COMPLETE = 16;
        const CANCELLED = 32;
    }
}

/// A send. Hook 0 has it waiting for a link, in a link's log, or complete; hook 1, in the backlog.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Outbound {
    pub transfer: Transfer,
    pub context: u32,
    pub tag: u64,
    pub data: Option<u64>,
    pub flags: SendFlags,
    pub progress: Progress,
    pub sequence: u16,
    /// The payload that goes with the envelope.
    pub lead: u32,
    /// The number of the envelope's frame, while that is in a log.
    pub number: u64,
    /// What it must outlast: its envelope, each chunk, its fresh range, the wait for Done,
    /// and the fence of each link that it is exposed on.
    pub holds: u32,
    pub failure: Option<PeerEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// It overtook an earlier envelope.
    Early,
    Unmatched,
    Claimed,
    /// It has its receive, or is being dropped, and the copy out of its stash waits to be polled.
    Copying,
    /// The rest of its bytes are coming.
    Transfer,
    /// Its receive is complete, and it stays until its Done is counted.
    Received,
}

/// Where an inbound message's Ask or Done is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ReplyState {
    None,
    Queued,
    Logged { link: u32, number: u64 },
}

/// An arrived message that could not be finished on the spot. The peer's envelope credit pays for it.
/// Hook 0 has it unmatched, copying, or with a reply; hook 1, in the backlog.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Inbound {
    pub transfer: Transfer,
    pub label: Label,
    pub stage: Stage,
    pub sequence: u64,
    /// The whole length, and the part that came with the envelope.
    pub len: u64,
    pub lead: u32,
    pub data: Option<u64>,
    pub wants_done: bool,
    pub receive: u32,
    /// Bytes that are not in the buffer yet.
    pub missing: u64,
    /// The outstanding Ask, its bytes that no chunk header has announced, and those not landed.
    pub asked: Range,
    pub unannounced: u64,
    pub unlanded: u64,
    pub reply: ReplyState,
}

impl Inbound {
    /// A message that has no place in a queue yet, and no payload here.
    #[inline]
    pub fn new(transfer: Transfer, label: Label, len: u64, data: Option<u64>) -> Self {
        Self {
            transfer,
            label,
            stage: Stage::Early,
            sequence: 0,
            len,
            lead: 0,
            data,
            wants_done: false,
            receive: NONE,
            missing: 0,
            asked: Range::default(),
            unannounced: 0,
            unlanded: 0,
            reply: ReplyState::None,
        }
    }
}

/// A range in a link's log or reads, or back in the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub owner: Owner,
    pub range: Range,
    /// The link that has it, or [`NONE`].
    pub link: u32,
    pub number: u64,
}

/// A buffer exposed on a link. Hook 0 has it with its link or withdrawn; hook 1, with its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Region {
    /// `None` once withdrawn.
    pub owner: Option<Owner>,
    pub link: u32,
    pub local: Option<RemoteKey>,
    pub remote: Option<RemoteKey>,
}
