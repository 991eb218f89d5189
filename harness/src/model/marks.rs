//! The hard cases that a search has met, which show that it has not passed vacuously.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rerail_core::{Engine, Growable};

bitflags::bitflags! {
    /// The hard cases that a driver or the network can bring about.
    #[derive(Clone, Copy, Debug, Default)]
    pub(super) struct Marks: u64 {
        const HELLO_LOST = 1;
        const REPLY_LOST = 1 << 1;
        const HELLO_LATE = 1 << 2;
        const STATUS_LOST = 1 << 3;
        const FAILED_SEND_ARRIVED = 1 << 4;
        const FINISHED_SEND_LOST = 1 << 5;
        const FENCE_LATE = 1 << 6;
        const RDMA_WHILE_FENCING = 1 << 7;
        const PUT = 1 << 8;
        const GET = 1 << 9;
        const INLINE_SENT = 1 << 10;
        const INLINE_RESENT = 1 << 11;
        const INLINE_KEPT_AFTER_ACK = 1 << 12;
        const INVITATION_LOST = 1 << 13;
        const DIALS_CROSSED = 1 << 14;
        const INVITED_DIAL_ACCEPTED = 1 << 15;
    }
}

/// The hard cases and recovery paths that any thread of a search has met.
#[derive(Debug, Default)]
pub(super) struct Met {
    marks: AtomicU64,
    /// Each of the engine's recovery paths has one bit.
    paths: AtomicU64,
}

/// Sets bits. It writes only if some are new, so that threads do not contend for the word.
fn add(word: &AtomicU64, bits: u64) {
    if bits & !word.load(Relaxed) != 0 {
        word.fetch_or(bits, Relaxed);
    }
}

impl Met {
    pub fn mark(&self, marks: Marks) {
        add(&self.marks, marks.bits());
    }

    pub fn note_paths(&self, engine: &Engine<Growable>) {
        let taken = engine.detours().zip(0..u64::BITS).filter(|&((_, count), _)| count > 0);
        add(&self.paths, taken.fold(0, |bits, (_, index)| bits | 1 << index));
    }

    /// Returns the names of all that was met. Any `engine` can supply the names of the paths.
    pub fn names(&self, engine: &Engine<Growable>) -> Vec<String> {
        let marks = Marks::from_bits_retain(self.marks.load(Relaxed));
        let paths = engine.detours().zip(0..u64::BITS);
        let taken = paths.filter(|&(_, index)| self.paths.load(Relaxed) >> index & 1 == 1);
        let names =
            marks.iter_names().map(|(name, _)| name).chain(taken.map(|((name, _), _)| name));
        names.map(str::to_lowercase).collect()
    }
}
