//! The steps that lead from one state to the next.

use super::packet::End;

/// One thing that happens. A `usize` is a side: 0 for A and 1 for B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The application makes its next call of this kind.
    Send(usize),
    Receive(usize),
    Probe(usize),
    /// The oldest packet on its way to an end arrives.
    Deliver(End),
    /// The payload of a chunk follows its header.
    Land(End),
    /// The adapter completes all that was posted.
    Finish(End),
    /// A fence ends.
    Fence(End),
    /// A stream hears that its remote end is closed.
    Reset(End),
    /// A fault: the driver reports an error at this end alone.
    Fail(End),
    /// A fault: nothing reaches this end any more, or neither end, and nobody is told.
    Cut {
        end: End,
        both: bool,
    },
    /// One clock jumps to its engine's next timer, or far beyond.
    Tick(usize),
    Sleep(usize),
}
