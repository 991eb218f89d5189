//! Each table has its own type of index, so that one cannot be used in another table.

use serde::{Deserialize, Serialize};

use crate::storage::Plain;

/// The index of an item in one kind of table.
pub(crate) trait Key: Plain + Copy {
    fn new(raw: u32) -> Self;

    fn raw(self) -> u32;

    #[inline]
    fn get(self) -> usize {
        self.raw() as usize
    }
}

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub(crate) struct $name(u32);

        impl Key for $name {
            #[inline]
            fn new(raw: u32) -> Self {
                Self(raw)
            }

            #[inline]
            fn raw(self) -> u32 {
                self.0
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

keys! {
    /// A peer that the embedder knows of.
    PeerIndex,
    /// The state of the conversation with a peer.
    SessionIndex,
    /// A link to a peer.
    LinkIndex,
    /// A send that has not completed.
    SendIndex,
    /// A receive that has not completed.
    ReceiveIndex,
    /// A message that has arrived, and is unmatched or still being transferred.
    InboundIndex,
    /// A piece of a large message that is in flight.
    ChunkIndex,
    /// A buffer that is exposed for RDMA.
    RegionIndex,
    /// A context in which messages are matched.
    ContextIndex,
}

/// An index with a generation. It stops naming its slot once that is freed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Id<K> {
    pub index: K,
    pub generation: u32,
}

impl<K: Key> Id<K> {
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.index.raw())
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { index: K::new(bits as u32), generation: (bits >> 32) as u32 }
    }
}
