//! Containers built on [`Table`](crate::storage::Table). They hold indices, never pointers.

mod heap;
mod index;
mod list;
mod slab;

pub(crate) use heap::{Heap, Timer};
pub(crate) use index::{Entry, Index, hash};
pub(crate) use list::List;
pub(crate) use slab::{Id, Slab, Slot, Slots};

/// The index of nothing.
pub(crate) const NONE: u32 = u32::MAX;

/// `index`, unless it is [`NONE`].
#[inline]
pub(crate) fn some(index: u32) -> Option<u32> {
    (index != NONE).then_some(index)
}

/// Seeded, so that a failure repeats.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
