//! The timers of a run, in the order in which they come due.

use super::Nanos;

/// What the clock can bring.
#[derive(Clone, Copy, Debug)]
pub(super) enum Timer {
    /// A process runs its loop.
    Turn,
    /// A process's next local completion is due.
    Complete,
    /// An end can put its next piece on the wire.
    Transmit,
    /// Something on an end's wire reaches the far end.
    Deliver,
    /// An end's transport gives up.
    Fail,
    /// An end's fence is over.
    Fence,
    Strike,
    Mend,
}

/// Each with the place of the process, end or strike that it is for. Those that are due at the
/// same time keep their order.
#[derive(Debug, Default)]
pub(super) struct Timers {
    /// The earliest is last. Nearly all go in close to that end, so this is quicker than a heap.
    sorted: Vec<(Nanos, Timer, u32)>,
}

impl Timers {
    #[inline]
    pub fn push(&mut self, at: Nanos, timer: Timer, place: usize) {
        let mut slot = self.sorted.len();
        self.sorted.push((at, timer, 0));
        while slot > 0 && self.sorted[slot - 1].0 <= at {
            self.sorted[slot] = self.sorted[slot - 1];
            slot -= 1;
        }
        self.sorted[slot] = (at, timer, place as u32);
    }

    #[inline]
    pub fn pop_due(&mut self, until: Nanos) -> Option<(Nanos, Timer, usize)> {
        let (at, timer, place) = self.sorted.pop_if(|timer| timer.0 <= until)?;
        Some((at, timer, place as usize))
    }
}
