//! Sends and receives, as a caller describes them, and how they can end.

use serde::{Deserialize, Serialize};

use crate::limit::Limit;
use crate::names::{Buffer, PeerId};
use crate::trace::refusal::Refusal;

bitflags::bitflags! {
    /// How a message is sent.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct SendFlags: u8 {
        /// The send does not complete before a receive has matched it.
        const SYNCHRONOUS = 1;
        /// The buffer is a copy, and nobody waits for it. The peer may then delay its acknowledgement a
        /// little, which saves a frame for each message. An `Endpoint` sets this itself.
        const COPIED = 2;
        /// The buffer must not be exposed for RDMA.
        const NO_RDMA = 4;
        /// The caller knows that the receive is posted: MPI's ready mode. Such a send needs
        /// nothing that a standard one lacks, and is delivered even if the caller is wrong.
        const READY = 8;
        /// The embedder must not complete it by copying it. So its completion shows that the peer
        /// has its envelope, and all that came with that. The engine itself never copies.
        const IN_PLACE = 16;
        /// More sends follow at once, so an `Endpoint` may hold this one back to share a system
        /// call with them. The engine ignores it.
        const MORE = 32;
    }
}

/// A message to send: its destination and its envelope. Its bytes are given beside it.
///
/// ```
/// # use rerail_core::*;
/// # let mut engine = Engine::<Fixed<2, 2, 8, 8>>::new(Identity::default(), Settings::default())?;
/// # let peer = engine.add_peer(Identity { id: 1, incarnation: 1 }, true)?;
/// let message = Message::new(peer, 7).context(2).data(99).flags(SendFlags::SYNCHRONOUS);
/// assert_eq!((message.tag, message.context, message.data), (7, 2, Some(99)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Its destination.
    pub peer: PeerId,
    /// Only a receive in the same context can match it.
    pub context: u32,
    /// Its tag.
    pub tag: u64,
    /// 64 bits of the caller's that travel in the envelope.
    pub data: Option<u64>,
    /// How it is sent.
    pub flags: SendFlags,
}

impl Message {
    /// A plain message in context 0.
    #[inline]
    pub fn new(peer: PeerId, tag: u64) -> Self {
        Self { peer, context: 0, tag, data: None, flags: SendFlags::empty() }
    }

    /// The same in another context.
    #[inline]
    #[must_use]
    pub fn context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    /// The same with `data` in its envelope.
    #[inline]
    #[must_use]
    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// The same with `flags` added.
    #[inline]
    #[must_use]
    pub fn flags(self, flags: SendFlags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }
}

/// Which messages a receive accepts.
///
/// A message goes to the oldest receive that accepts it, and a receive takes the oldest message
/// that it accepts. The messages of one peer are matched in the order sent, but may complete in
/// another.
///
/// ```
/// # use rerail_core::*;
/// # let mut engine = Engine::<Fixed<2, 2, 8, 8>>::new(Identity::default(), Settings::default())?;
/// # let peer = engine.add_peer(Identity { id: 1, incarnation: 1 }, true)?;
/// let anything = Selector::any_source(0).ignore(u64::MAX);
/// let from_0x700_to_0x7ff = Selector::new(peer, 0x700).ignore(0xff);
/// assert_eq!((anything.source, from_0x700_to_0x7ff.source), (None, Some(peer)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selector {
    /// Their sender, or `None` for any.
    pub source: Option<PeerId>,
    /// Their context.
    pub context: u32,
    /// Their tag.
    pub tag: u64,
    /// The bits of the tag that may differ.
    pub ignore: u64,
    /// Whether the buffer may be exposed for RDMA. It is true at first.
    pub rdma: bool,
}

impl Selector {
    /// Messages from `source` with this tag, in context 0.
    #[inline]
    pub fn new(source: PeerId, tag: u64) -> Self {
        Self { source: Some(source), ..Self::any_source(tag) }
    }

    /// Messages from anyone with this tag, in context 0. Such a receive does not end when a peer
    /// does, but only when this end has closed.
    #[inline]
    pub fn any_source(tag: u64) -> Self {
        Self { source: None, context: 0, tag, ignore: 0, rdma: true }
    }

    /// The same in another context.
    #[inline]
    #[must_use]
    pub fn context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    /// The same, whatever these bits of the tag are. `u64::MAX` accepts any tag.
    #[inline]
    #[must_use]
    pub fn ignore(self, ignore: u64) -> Self {
        Self { ignore, ..self }
    }
}

/// What is known of a message besides its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Envelope {
    /// Its sender.
    pub source: PeerId,
    /// Its context.
    pub context: u32,
    /// Its tag.
    pub tag: u64,
    /// Its whole length, even if it was truncated.
    pub len: u64,
    /// The sender's 64 bits.
    pub data: Option<u64>,
}

/// Why a peer is gone for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PeerEnd {
    /// It closed.
    #[error("the peer closed")]
    Closed,
    /// We closed, with everything delivered.
    #[error("this end closed")]
    ClosedHere,
    /// We closed, and the deadline came before everything was delivered.
    #[error("this end closed, and its deadline passed with messages undelivered")]
    CloseTimedOut,
    /// A higher incarnation took its place.
    #[error("the peer was restarted")]
    Replaced,
    /// It has given us up, or knows a higher incarnation of us.
    #[error("the peer has given this end up")]
    Rejected,
    /// It refused our dials for [`refusal_timeout`](crate::Settings::refusal_timeout).
    #[error("the peer refuses every connection, so it has probably died")]
    Refused,
    /// As [`Refused`](Self::Refused), and the job keys differ.
    #[error("the peer has another job key")]
    WrongKey,
    /// Nothing came from it for [`peer_timeout`](crate::Settings::peer_timeout).
    #[error("no link to the peer worked within the peer timeout")]
    Silent,
    /// Its process, on this host, ended without closing.
    #[error("the peer's process died")]
    Died,
}

/// Why a call was refused. It has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "Refusal", into = "Refusal")]
#[non_exhaustive]
pub enum CallError {
    /// A limit is reached. For requests, try again after progress.
    #[error("no room: {0}")]
    Full(Limit),
    /// The engine has no such peer.
    #[error("no such peer")]
    UnknownPeer,
    /// The context has not been added.
    #[error("no such context")]
    UnknownContext,
    /// The claimed message has been received already.
    #[error("no such claim")]
    UnknownClaim,
    /// The engine has no such rail.
    #[error("no such rail")]
    UnknownRail,
    /// The peer is gone, or going.
    #[error(transparent)]
    PeerEnded(PeerEnd),
    /// The identity is this engine's own, with another incarnation.
    #[error("the peer has this end's own identity")]
    OwnIdentity,
    /// The message is longer than [`MAX_MESSAGE`], or than the buffer that must hold its copy.
    #[error("the message is too long")]
    TooLong,
    /// What the call would start or remove is in use.
    #[error("it is in use")]
    Busy,
    /// The bytes given to [`resend`](crate::Engine::resend) are not the header of an inline frame.
    #[error("the header is not that of an inline frame")]
    UnknownFrame,
}

/// The length of the longest message: 256 TiB.
pub const MAX_MESSAGE: u64 = 1 << 48;

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RequestError {
    /// The message is longer than the buffer, which holds its first bytes.
    #[error("a message of {} bytes is longer than its buffer", .0.len)]
    Truncated(Envelope),
    /// It was cancelled. No message left, or its buffer is untouched.
    #[error("the request was cancelled")]
    Cancelled,
    /// The peer is gone. A send that ends so may or may not have been delivered.
    #[error(transparent)]
    PeerEnded(PeerEnd),
}

/// The end of a request. From now on nothing reads or writes its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completion<Request, Value> {
    /// The request, whose name is now free.
    pub request: Request,
    /// Its buffer.
    pub buffer: Buffer,
    /// How it ended.
    pub result: Result<Value, RequestError>,
}
