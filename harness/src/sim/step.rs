//! The steps that a driver takes, which can trigger faults, and the kinds of frame.

/// Something that a driver does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// This stands for any other step.
    Any,
    /// The driver posts a frame.
    Frame(Frame),
    /// The driver posts an RDMA read.
    Read,
    /// Part of a chunk lands, and more is to come.
    Part,
    /// The driver exposes memory.
    Expose,
    /// The driver begins a dial.
    Dial,
    /// The driver sends a hello.
    Hello,
    /// The driver begins a fence.
    Fence,
}

/// The kinds of frame, with their numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "`docs/protocol.md` describes them")]
pub enum Frame {
    Envelope = 1,
    Chunk,
    Written,
    Ask,
    Done,
    WantRead,
    WantWrite,
    Grant,
    Credit,
    Count,
    Status,
    Probe,
    Answer,
    Close,
    Suspend,
}

impl Frame {
    /// Every kind of frame, in the order of their numbers.
    pub const ALL: &[Self] = {
        use Frame::*;
        &[
            Envelope, Chunk, Written, Ask, Done, WantRead, WantWrite, Grant, Credit, Count, Status,
            Probe, Answer, Close, Suspend,
        ]
    };

    /// Returns the kind of the frame that begins with `header`.
    #[inline]
    pub(crate) fn of(header: &[u8]) -> Option<Self> {
        Self::ALL.get(usize::from(*header.first()?).checked_sub(1)?).copied()
    }
}

/// The name of each step in a scenario file.
pub(super) const STEPS: &[(&str, Step)] = &[
    ("envelope", Step::Frame(Frame::Envelope)),
    ("chunk", Step::Frame(Frame::Chunk)),
    ("written", Step::Frame(Frame::Written)),
    ("ask", Step::Frame(Frame::Ask)),
    ("done", Step::Frame(Frame::Done)),
    ("want_read", Step::Frame(Frame::WantRead)),
    ("want_write", Step::Frame(Frame::WantWrite)),
    ("grant", Step::Frame(Frame::Grant)),
    ("credit", Step::Frame(Frame::Credit)),
    ("count", Step::Frame(Frame::Count)),
    ("status", Step::Frame(Frame::Status)),
    ("probe", Step::Frame(Frame::Probe)),
    ("answer", Step::Frame(Frame::Answer)),
    ("close", Step::Frame(Frame::Close)),
    ("suspend", Step::Frame(Frame::Suspend)),
    ("read", Step::Read),
    ("part", Step::Part),
    ("expose", Step::Expose),
    ("dial", Step::Dial),
    ("hello", Step::Hello),
    ("fence", Step::Fence),
    ("any", Step::Any),
];
