//! Frame headers.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use super::{Malformed, Status, Writer, ensure, take};
use crate::names::RemoteKey;
use crate::table::{Id, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(crate) enum Kind {
    Envelope = 1,
    Chunk = 2,
    Written = 3,
    Ask = 4,
    Done = 5,
    WantRead = 6,
    WantWrite = 7,
    Grant = 8,
    Credit = 9,
    Ack = 10,
    Status = 11,
    Keepalive = 12,
    KeepaliveAck = 13,
    Close = 14,
    Suspend = 15,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct Flags: u8 {
        /// The receiver must acknowledge this frame without delay.
        const URGENT = 1;
        /// The caller's 64 bits follow.
        const DATA = 2;
        /// A [`Reply`] follows: the sender waits for Done.
        const REPLY = 4;
        /// The buffer at this end can be exposed.
        const RDMA = 8;
        /// A key to that buffer follows, for this link and epoch.
        const KEY = 16;
        /// More payload would have come with more credit.
        const SHORT = 32;
        /// On a Credit frame: its sender's table grows, so bytes are worth waiting for (rule P8).
        const ELASTIC = 64;
    }

    /// What the flags of a frame with a Status say of the link that it travels on (rules S5, H9, L6 and N2).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Advice: u8 {
        /// Its sender prefers this link, and so should its reader.
        const PREFERRED = 2;
        /// Its sender finds this link lossy, or has set it aside.
        const ASIDE = 4;
        /// At most a few kilobytes were in flight ahead of this frame.
        const LIGHT = 8;
        /// Next to nothing was.
        const QUIET = 16;
        /// Its sender can wait long for acknowledgements on this link (rule L6).
        const LAZY = 32;
        /// Its sender wants all their links up (rule N2).
        const WATCHING = 64;
    }
}

/// The start of every frame.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Prefix {
    pub kind: u8,
    pub flags: u8,
    /// The low bits of this frame's number on its link.
    pub number: U16,
    /// The low bits of how many frames its sender has received on this link.
    pub ack: U16,
}

impl Prefix {
    #[inline]
    pub fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.flags)
    }

    pub fn advice(&self) -> Advice {
        Advice::from_bits_truncate(self.flags)
    }
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Match {
    pub sequence: U16,
    pub context: U32,
    pub tag: U64,
}

/// What one end calls a message. The other end only repeats it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Name(pub u64);

impl Name {
    pub fn of<K: Key>(id: Id<K>) -> Self {
        Self(id.to_bits())
    }

    /// Returns what a name of ours claims to be. It has still to be looked up.
    pub fn id<K: Key>(self) -> Id<K> {
        Id::from_bits(self.0)
    }
}

/// Whom to tell when a message is received, and how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    pub send: Name,
    pub len: u64,
}

/// What follows the prefix of an Envelope frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EnvelopeHeader {
    pub sequence: u16,
    pub context: u32,
    pub tag: u64,
    pub data: Option<u64>,
    pub reply: Option<Reply>,
    pub key: Option<RemoteKey>,
}

/// Some bytes of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Range {
    pub offset: u64,
    pub len: u64,
}

impl Range {
    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.len)
    }

    pub fn contains(self, inner: Self) -> bool {
        inner.offset >= self.offset && inner.end() <= self.end()
    }

    /// Splits off at most `len` bytes from the front.
    pub fn cut(&mut self, len: u64) -> Self {
        let front = Self { offset: self.offset, len: len.min(self.len) };
        self.offset += front.len;
        self.len -= front.len;
        front
    }
}

/// The running totals of peer credit in both directions. Pairs are envelopes, then bytes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned,
)]
#[repr(C)]
pub(crate) struct CreditTotals {
    /// All that the frame's receiver was ever allowed to send.
    pub granted: [U64; 2],
    /// How much unused credit it may keep while idle.
    pub keep: [U64; 2],
    /// All that the frame's sender has handed back.
    pub returned: [U64; 2],
    /// The granted totals that the frame's sender waits for, if they are higher than it has.
    pub wanted: [U64; 2],
    /// How often `wanted` has changed, so that a late frame cannot bring an old wish back.
    pub wishes: U64,
}

/// What follows the prefix of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body<'a> {
    Envelope(EnvelopeHeader),
    /// With `written`, the bytes came by RDMA and the frame has no payload.
    Chunk {
        inbound: Name,
        range: Range,
        written: bool,
    },
    Ask {
        send: Name,
        inbound: Name,
        range: Range,
        key: Option<RemoteKey>,
    },
    Done {
        send: Name,
    },
    WantRead {
        send: Name,
    },
    WantWrite {
        inbound: Name,
    },
    Grant {
        key: Option<RemoteKey>,
    },
    Credit(CreditTotals),
    Ack,
    /// A Status, Keepalive, KeepaliveAck, Close or Suspend.
    Status(Kind, Status<'a>),
}

#[inline]
fn word(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    Ok(take::<U64>(bytes)?.get())
}

fn name(bytes: &mut &[u8]) -> Result<Name, Malformed> {
    word(bytes).map(Name)
}

fn range(bytes: &mut &[u8]) -> Result<Range, Malformed> {
    let range = Range { offset: word(bytes)?, len: word(bytes)? };
    ensure(range.len > 0).map(|()| range)
}

#[inline]
fn key(flags: Flags, bytes: &mut &[u8]) -> Result<Option<RemoteKey>, Malformed> {
    flags
        .contains(Flags::KEY)
        .then(|| Ok(RemoteKey { address: word(bytes)?, key: word(bytes)? }))
        .transpose()
}

#[inline]
fn put_words<const N: usize>(out: &mut Writer, words: [u64; N]) {
    out.put(words.map(U64::new));
}

#[inline]
fn put_key(out: &mut Writer, key: Option<RemoteKey>) {
    if let Some(key) = key {
        put_words(out, [key.address, key.key]);
    }
}

#[inline]
fn flag_if(present: bool, flag: Flags) -> Flags {
    if present { flag } else { Flags::empty() }
}

impl EnvelopeHeader {
    pub(super) fn parse(flags: Flags, bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let fixed = take::<Match>(bytes)?;
        let data = flags.contains(Flags::DATA).then(|| word(bytes)).transpose()?;
        let reply = flags
            .contains(Flags::REPLY)
            .then(|| Ok(Reply { send: name(bytes)?, len: word(bytes)? }));
        Ok(Self {
            sequence: fixed.sequence.get(),
            context: fixed.context.get(),
            tag: fixed.tag.get(),
            data,
            reply: reply.transpose()?,
            key: key(flags, bytes)?,
        })
    }

    /// Returns the flags that announce its optional parts.
    pub(super) fn flags(&self) -> Flags {
        flag_if(self.data.is_some(), Flags::DATA)
            | flag_if(self.reply.is_some(), Flags::REPLY)
            | flag_if(self.key.is_some(), Flags::KEY)
    }

    pub(super) fn write(&self, out: &mut Writer) {
        out.put(Match {
            sequence: self.sequence.into(),
            context: self.context.into(),
            tag: self.tag.into(),
        });
        if let Some(data) = self.data {
            put_words(out, [data]);
        }
        if let Some(reply) = self.reply {
            put_words(out, [reply.send.0, reply.len]);
        }
        put_key(out, self.key);
    }
}

impl<'a> Body<'a> {
    /// The length of a Chunk frame's header.
    pub const CHUNK_HEADER: usize = size_of::<Prefix>() + 24;

    pub fn parse(prefix: &Prefix, bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let kind = Kind::try_read_from_bytes(&[prefix.kind]).map_err(|_| Malformed)?;
        Ok(match kind {
            Kind::Envelope => Self::Envelope(EnvelopeHeader::parse(prefix.flags(), bytes)?),
            Kind::Chunk | Kind::Written => Self::Chunk {
                inbound: name(bytes)?,
                range: range(bytes)?,
                written: kind == Kind::Written,
            },
            Kind::Ask => Self::Ask {
                send: name(bytes)?,
                inbound: name(bytes)?,
                range: range(bytes)?,
                key: key(prefix.flags(), bytes)?,
            },
            Kind::Done => Self::Done { send: name(bytes)? },
            Kind::WantRead => Self::WantRead { send: name(bytes)? },
            Kind::WantWrite => Self::WantWrite { inbound: name(bytes)? },
            Kind::Grant => Self::Grant { key: key(prefix.flags(), bytes)? },
            Kind::Credit => Self::Credit(*take(bytes)?),
            Kind::Ack => Self::Ack,
            Kind::Status | Kind::Keepalive | Kind::KeepaliveAck | Kind::Close | Kind::Suspend => {
                Self::Status(kind, Status::parse(bytes)?)
            }
        })
    }

    /// Whether this many bytes may follow the header.
    pub fn allows_payload(&self, len: u64) -> bool {
        match *self {
            Self::Envelope(_) => true,
            Self::Chunk { range, written: false, .. } => len == range.len,
            _ => len == 0,
        }
    }

    /// Returns its kind, and the flags that announce its optional parts.
    pub fn kind(&self) -> (Kind, Flags) {
        let kind = match *self {
            Self::Envelope(envelope) => return (Kind::Envelope, envelope.flags()),
            Self::Chunk { written: false, .. } => Kind::Chunk,
            Self::Chunk { written: true, .. } => Kind::Written,
            Self::Ask { .. } => Kind::Ask,
            Self::Done { .. } => Kind::Done,
            Self::WantRead { .. } => Kind::WantRead,
            Self::WantWrite { .. } => Kind::WantWrite,
            Self::Grant { .. } => Kind::Grant,
            Self::Credit(_) => Kind::Credit,
            Self::Ack => Kind::Ack,
            Self::Status(kind, _) => kind,
        };
        let keyed = matches!(self, Self::Ask { key: Some(_), .. } | Self::Grant { key: Some(_) });
        (kind, flag_if(keyed, Flags::KEY))
    }

    pub fn write(&self, out: &mut Writer) {
        match *self {
            Self::Envelope(envelope) => envelope.write(out),
            Self::Chunk { inbound, range, .. } => {
                put_words(out, [inbound.0, range.offset, range.len])
            }
            Self::Ask { send, inbound, range, key } => {
                put_words(out, [send.0, inbound.0, range.offset, range.len]);
                put_key(out, key);
            }
            Self::Done { send: name }
            | Self::WantRead { send: name }
            | Self::WantWrite { inbound: name } => {
                put_words(out, [name.0]);
            }
            Self::Grant { key } => put_key(out, key),
            Self::Credit(totals) => out.put(totals),
            Self::Ack => {}
            Self::Status(_, status) => status.write(out),
        }
    }
}

impl Kind {
    /// Whether a frame's sender waits for its acknowledgement (rule L3).
    pub fn is_ack_eliciting(self) -> bool {
        !matches!(self, Self::Ack | Self::Status | Self::KeepaliveAck)
    }
}
