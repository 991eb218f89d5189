//! What peers, rails, links, requests and memory are called, and their limits.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::table::{
    ChunkIndex, Id, InboundIndex, Key, LinkIndex, PeerIndex, ReceiveIndex, RegionIndex, SendIndex,
};

/// The most rails that one engine can have.
pub const MAX_RAILS: usize = 32;

/// The most links to one peer.
pub const MAX_LINKS: usize = 16;

/// The length of the longest frame header.
pub const MAX_HEADER: usize = 328;

/// One incarnation of a process, as the whole job knows it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Identity {
    /// Unique in the job: a rank, or a random number.
    pub id: u64,
    /// Higher each time that a process starts with this `id`.
    pub incarnation: u64,
}

/// A rail's number at its own end, below [`MAX_RAILS`]. The embedder chooses it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct RailId(pub u8);

/// A far host's number at this end, for [`Engine::set_host`](crate::Engine::set_host). The embedder
/// chooses it, from 0 up.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct HostId(pub u16);

impl Key for HostId {
    fn new(raw: u32) -> Self {
        Self(raw as u16)
    }

    fn raw(self) -> u32 {
        self.0.into()
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident($index:ty),)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub(crate) Id<$index>);

        impl $name {
            /// A small number for the embedder's own tables. No two that exist at once share it.
            #[inline]
            pub fn index(self) -> usize {
                self.0.index.get()
            }
        }
    )*};
}

handles! {
    /// A peer of one engine. It means nothing to another, which knows the peer by its [`Identity`].
    PeerId(PeerIndex),
    /// A link of one engine, through all its epochs.
    LinkId(LinkIndex),
    /// A send that has not completed.
    SendId(SendIndex),
    /// A receive that has not completed.
    ReceiveId(ReceiveIndex),
    /// A message that has been claimed and not yet received.
    Claim(InboundIndex),
    /// A buffer that is exposed on one link for RDMA.
    RegionId(RegionIndex),
    /// An RDMA read in flight.
    ReadId(ChunkIndex),
}

/// A link in one epoch: one connection of a driver.
///
/// Both ends give it the same `epoch`, but each has its own `link`. Find connections by both
/// fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Connection {
    /// The link.
    pub link: LinkId,
    /// Its epoch, which rises each time that the link is set up anew.
    pub epoch: u64,
}

/// The epoch of every knock. It is below every floor (rule R7).
pub(crate) const KNOCK: u64 = 1;

impl Connection {
    /// Whether this is a *knock*, with which one end asks the other for a dial, or for leave to dial.
    ///
    /// To a driver it is a dial like any other, that never comes up. So a link has at most two
    /// connections that have not been restarted, and then one is a knock. A knock's name alone is
    /// used again, perhaps before its last fence has ended.
    #[inline]
    pub fn is_knock(self) -> bool {
        self.epoch == KNOCK
    }
}

/// The embedder's name for the memory of a request, such as an index or an address. The engine only
/// hands it back, in each [`Span`] and in the [`Completion`](crate::Completion).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Buffer(pub u64);

/// A range of bytes in a [`Buffer`]. It never reaches past the length given with the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// The buffer. It means nothing if `len` is 0.
    pub buffer: Buffer,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Span {
    /// Its bytes, as indices into a buffer that is one slice.
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.offset as usize..self.offset.saturating_add(self.len) as usize
    }
}

/// The embedder's copy of a payload that no receive has claimed yet.
///
/// One holds at most [`eager_limit`](crate::Settings::eager_limit) bytes, and all
/// together at most [`unmatched_bytes`](crate::Settings::unmatched_bytes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stash(pub(crate) InboundIndex);

impl Stash {
    /// Below [`unmatched_messages`](crate::Settings::unmatched_messages). No two that exist at once share it.
    #[inline]
    pub fn index(self) -> usize {
        self.0.get()
    }
}

/// What the far end's driver needs to reach an exposed buffer. The engine only carries it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RemoteKey {
    /// Where the buffer begins.
    pub address: u64,
    /// The right to access it.
    pub key: u64,
}
