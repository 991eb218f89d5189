//! The hard cases that a search has met, which show that it is not empty.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rerail_core::{Engine, Growable};

bitflags::bitflags! {
    /// What a driver or the network did.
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
    }
}

/// All that the threads of a search have met.
#[derive(Debug, Default)]
pub(super) struct Met {
    marks: AtomicU64,
    /// A bit for each of the engine's recovery paths.
    paths: AtomicU64,
}

/// Writes only what is new, so that threads do not fight over the word.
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
        let taken = engine.paths().zip(0..u64::BITS).filter(|&((_, count), _)| count > 0);
        add(&self.paths, taken.fold(0, |bits, (_, place)| bits | 1 << place));
    }

    /// Their names. Any `engine` knows those of the paths.
    pub fn names(&self, engine: &Engine<Growable>) -> Vec<String> {
        let marks = Marks::from_bits_retain(self.marks.load(Relaxed));
        let paths = engine.paths().zip(0..u64::BITS);
        let taken = paths.filter(|&(_, place)| self.paths.load(Relaxed) >> place & 1 == 1);
        let names =
            marks.iter_names().map(|(name, _)| name).chain(taken.map(|((name, _), _)| name));
        names.map(str::to_lowercase).collect()
    }
}
