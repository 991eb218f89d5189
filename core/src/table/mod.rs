//! Containers built on [`Table`](crate::storage::Table). They hold indices, never pointers.

mod column;
mod hash;
mod heap;
mod key;
mod list;
mod slab;

pub(crate) use column::{Cell, Column};
pub(crate) use hash::{Bucket, HashIndex, hash};
pub(crate) use heap::{Heap, Timer};
pub(crate) use key::{
    ChunkIndex, ContextIndex, Id, InboundIndex, Key, LinkIndex, PeerIndex, ReceiveIndex,
    RegionIndex, SendIndex, SessionIndex,
};
pub(crate) use list::{Hook, Hooks, List};
pub(crate) use slab::{Slab, Slot};

use crate::names::HostId;
use crate::storage::Storage;

// The containers for each kind of table in a [`Storage`].
pub(crate) type PeerSlab<S, K, T> = Slab<K, T, <S as Storage>::Peers<Slot<T>>>;
pub(crate) type LinkSlab<S, T> = Slab<LinkIndex, T, <S as Storage>::Links<Slot<T>>>;
pub(crate) type RequestSlab<S, K, T> = Slab<K, T, <S as Storage>::Requests<Slot<T>>>;
pub(crate) type InboundSlab<S, T> = Slab<InboundIndex, T, <S as Storage>::Messages<Slot<T>>>;
pub(crate) type SessionColumn<S, T> = Column<SessionIndex, T, <S as Storage>::Peers<Cell<T>>>;
pub(crate) type HostColumn<S, T> = Column<HostId, T, <S as Storage>::Peers<Cell<T>>>;
pub(crate) type LinkColumn<S, T> = Column<LinkIndex, T, <S as Storage>::Links<Cell<T>>>;
pub(crate) type RequestColumn<S, K, T> = Column<K, T, <S as Storage>::Requests<Cell<T>>>;
pub(crate) type InboundColumn<S, T> = Column<InboundIndex, T, <S as Storage>::Messages<Cell<T>>>;

/// The raw index that names nothing.
const NONE: u32 = u32::MAX;

/// Returns the key with a raw index, unless that is [`NONE`].
#[inline]
fn some<K: Key>(raw: u32) -> Option<K> {
    (raw != NONE).then(|| K::new(raw))
}

/// Returns settings for a property test with a fixed seed, so that a failure repeats.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
