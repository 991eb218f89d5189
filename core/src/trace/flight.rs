//! The flight recorder: a sink that keeps only the latest part of a trace.

use super::Sink;
use super::block::{BlockHeader, BlockKind, MAGIC, MAX_BLOCK};

/// Memory for half of a [`Flight`]: a `&mut [u8]`, or with the `alloc` feature a `Vec<u8>`, which
/// grows as far as it must.
///
/// It is sealed: no other implementation is possible.
pub trait Spool: Sealed {}

impl Spool for &mut [u8] {}

#[cfg(feature = "alloc")]
impl Spool for alloc::vec::Vec<u8> {}

/// No other crate can name this.
pub trait Sealed: AsRef<[u8]> {
    /// The most bytes that it can hold.
    fn limit(&self) -> usize;

    /// Replaces all from `at` on with `bytes`, and says whether there was room.
    fn put(&mut self, at: usize, bytes: &[u8]) -> bool;
}

impl Sealed for &mut [u8] {
    fn limit(&self) -> usize {
        self.len()
    }

    fn put(&mut self, at: usize, bytes: &[u8]) -> bool {
        self.get_mut(at..at + bytes.len()).map(|place| place.copy_from_slice(bytes)).is_some()
    }
}

#[cfg(feature = "alloc")]
impl Sealed for alloc::vec::Vec<u8> {
    fn limit(&self) -> usize {
        usize::MAX
    }

    fn put(&mut self, at: usize, bytes: &[u8]) -> bool {
        self.truncate(at);
        self.try_reserve(bytes.len()).map(|()| self.extend_from_slice(bytes)).is_ok()
    }
}

/// A snapshot, and the records that followed it.
#[derive(Debug)]
struct Half<B> {
    spool: B,
    snapshot: usize,
    len: usize,
    /// The records that were offered, whether or not they fitted.
    offered: usize,
    /// A block did not fit, so nothing after it is kept.
    broken: bool,
}

impl<B: Spool> Half<B> {
    fn new(spool: B) -> Self {
        Self { spool, snapshot: 0, len: 0, offered: 0, broken: false }
    }

    fn has_records(&self) -> bool {
        self.len > self.snapshot
    }
}

/// A sink that keeps the latest part of a trace in bounded memory.
///
/// It fills two halves in turn, each with a snapshot and what followed. So once it has wrapped it
/// holds from one to two halves' worth of records.
///
/// ```
/// use rerail_core::trace::{Flight, Recorder};
/// use rerail_core::{Engine, Fixed, Identity, Settings};
///
/// let (mut first, mut second) = ([0; 32 << 10], [0; 32 << 10]);
/// let engine = Engine::<Fixed<4, 8, 16, 16>>::new(Identity::default(), Settings::default())?;
/// let mut engine = Recorder::new(engine);
/// engine.start(Flight::new([&mut first[..], &mut second[..]], 8 << 10));
/// engine.add_context(7)?;
///
/// engine.flush();
/// let mut trace = Vec::new();
/// assert!(engine.sink().unwrap().write_out(|piece| trace.extend_from_slice(piece)));
/// assert!(trace.starts_with(b"\x89RERAIL"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Flight<B> {
    older: Half<B>,
    newer: Half<B>,
    keep: usize,
    /// The newer half begins where the older ends.
    joined: bool,
}

impl<B: Spool> Flight<B> {
    /// Keeps at least the last `keep` bytes of records, if a half has room for that, a snapshot
    /// and 16 KiB.
    pub fn new([first, second]: [B; 2], keep: usize) -> Self {
        Self { older: Half::new(first), newer: Half::new(second), keep, joined: false }
    }

    /// Gives `write` what is kept, in pieces that make one trace. [Flush](super::Recorder::flush) first.
    ///
    /// Returns false if the latest records are missing, because a snapshot did not fit in a half.
    pub fn write_out(&self, mut write: impl FnMut(&[u8])) -> bool {
        let Self { older, newer, joined, .. } = self;
        let mut from = 0;
        if older.has_records() && (*joined || !newer.has_records()) {
            write(&older.spool.as_ref()[..older.len]);
            from = newer.snapshot;
        }
        write(&newer.spool.as_ref()[from..newer.len]);
        if !newer.broken {
            write(&BlockHeader::of(BlockKind::End, &[]));
        }
        !newer.broken
    }
}

impl<B: Spool> Sink for Flight<B> {
    fn write(&mut self, block: &[u8]) {
        let kind = block.first().copied();
        if block.starts_with(&MAGIC) {
            self.joined = self.newer.has_records() && !self.newer.broken;
            if self.newer.has_records() {
                core::mem::swap(&mut self.older, &mut self.newer);
            }
            let half = &mut self.newer;
            (half.snapshot, half.len, half.offered, half.broken) = (0, 0, 0, false);
        } else if kind == Some(BlockKind::End as u8) {
            return;
        }
        let half = &mut self.newer;
        half.broken = half.broken || !half.spool.put(half.len, block);
        if !half.broken {
            half.len += block.len();
        }
        if kind == Some(BlockKind::Records as u8) {
            half.offered += block.len();
        } else {
            half.snapshot = half.len;
        }
    }

    fn wants_snapshot(&self) -> bool {
        let half = &self.newer;
        // A note may come before the snapshot does, so two blocks must still fit.
        let full = half.has_records() && half.spool.limit() - half.len < 2 * MAX_BLOCK;
        full || half.offered >= self.keep.max(1)
    }
}
