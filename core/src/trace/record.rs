//! What a trace holds besides calls and their outcomes, and the tags that begin records.

use core::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::names::{Identity, LinkId, PeerId, RailId};
use crate::time::Instant;

/// A short step is 16 bits: one of these kinds, and above it the index or the buffer of its
/// [`Brief`](super::outcome::Brief). Its call is the [last](super::repeat) of its kind.
pub(super) mod short {
    pub const BITS: u32 = 3;
    pub const LIMIT: u64 = 1 << (16 - BITS);

    /// The request's buffer follows, in 16 bits.
    pub const SEND: u8 = 1;
    /// The request's buffer follows here too.
    pub const RECEIVE: u8 = 2;
    pub const PULL: u8 = 3;
    pub const DELIVER: u8 = 4;
    pub const STASH: u8 = 5;
    pub const SENT: u8 = 6;
    pub const RECEIVED: u8 = 7;
}

/// Any other record begins with one of these, whose low bits are those of no short step.
pub(super) mod tag {
    /// The engine's time follows, in 8 bytes.
    pub const TIME: u8 = 0x08;
    /// A `Call` follows, and then its outcome unless it panicked.
    pub const CALL: u8 = 0x10;
    pub const OUTCOME: u8 = 0x18;
    pub const LINK: u8 = 0x20;
    pub const NOTE: u8 = 0x28;

    // Steps. All but the first are on the connection of the last pull.
    pub const POLL_NOTHING: u8 = 0x30;
    pub const PULL_NOTHING: u8 = 0x38;
    pub const READY: u8 = 0x40;
    /// `Event::Sent`. The frame's number follows, in 8 bytes.
    pub const FINISHED: u8 = 0x48;

    // What differs in the next step: a tag and a length, a length, or a length and a header.
    pub const SEND_LABEL: u8 = 0x50;
    pub const RECEIVE_LABEL: u8 = 0x58;
    pub const POSTED: u8 = 0x60;
    pub const RECEIVED: u8 = 0x68;
    pub const HEADER: u8 = 0x70;

    /// A link and its new state follow.
    pub const LINK_STATE: u8 = 0x78;
    /// An inline send like the last send, on the connection of the last inline one.
    pub const INLINE: u8 = 0x80;
}

/// What is known of an end without reading its snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head<'a> {
    /// The [`LAYOUT`](crate::snapshot::schema::LAYOUT) of the snapshot.
    pub layout: u32,
    /// The release of the core that recorded it.
    pub release: &'a str,
    /// Who it is.
    pub identity: Identity,
    /// Its time at the snapshot.
    pub time: Instant,
}

impl<'a> Head<'a> {
    /// The head in a block. A later release may add to its end.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(body).ok()
    }
}

/// What a link connects, so that a trace can be read without its snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkName {
    /// The link.
    pub link: LinkId,
    /// Its peer.
    pub peer: PeerId,
    /// Who that is.
    pub identity: Identity,
    /// Our rail.
    pub local: RailId,
    /// The peer's rail.
    pub remote: RailId,
}

/// Something for the reader of a trace that the engine does not know. Text is cut at 512 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Note<'a> {
    /// What to call this end.
    Name(&'a str),
    /// What to call one of its rails.
    Rail(RailId, &'a str),
    /// Nanoseconds from 1970 to time zero of this end's clock. The timeline lines ends up by it.
    Origin(u64),
    /// A fault that was injected at this end.
    Fault {
        /// When it began.
        from: Instant,
        /// When it ends.
        until: Instant,
        /// The rail that it struck, or `None` for all.
        rail: Option<RailId>,
        /// What it was.
        text: &'a str,
    },
    /// Anything else that happened, such as a broken promise.
    Remark(Instant, &'a str),
}

impl Note<'_> {
    pub(super) fn shortened(mut self) -> Self {
        if let Self::Name(text)
        | Self::Rail(_, text)
        | Self::Fault { text, .. }
        | Self::Remark(_, text) = &mut self
        {
            *text = (0..=text.len().min(512)).rev().find_map(|end| text.get(..end)).unwrap_or("");
        }
        self
    }
}

/// A header or a hello. For people it is written in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Bytes<'a>(pub &'a [u8]);

impl fmt::Display for Bytes<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

impl Serialize for Bytes<'_> {
    fn serialize<To: Serializer>(&self, to: To) -> Result<To::Ok, To::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { to.serialize_bytes(self.0) }
    }
}
