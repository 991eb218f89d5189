//! What goes wrong in a run, and when.

use std::time::Duration;

/// Something that goes wrong at one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What.
    pub kind: FaultKind,
    /// When.
    pub trigger: Trigger,
    /// Which steps or bytes its trigger counts.
    pub among: Among,
    /// At which peer. `None` is the one that took the trigger's step.
    pub peer: Option<usize>,
    /// On which of its rails.
    pub rails: Rails,
    /// For how long.
    pub lasts: Duration,
    /// How often it comes back, each time after a pause as long as it lasts.
    pub flaps: u32,
}

impl Fault {
    /// It strikes once, where it is triggered. For a time, that is rail 0 of peer 0.
    pub fn new(kind: FaultKind, trigger: Trigger, lasts: Duration) -> Self {
        Self {
            kind,
            trigger,
            among: Among::default(),
            peer: None,
            rails: Rails::Triggering,
            lasts,
            flaps: 0,
        }
    }
}

/// The steps or bytes that a trigger counts. By default they all are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Among {
    /// Only this peer's.
    pub peer: Option<usize>,
    /// Only those on this rail.
    pub rail: Option<usize>,
    /// Only those from this time on.
    pub since: Duration,
}

/// The rails that a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rails {
    /// All.
    All,
    /// This one.
    One(usize),
    /// The one on which the trigger's step was taken.
    Triggering,
}

/// The ways in which things go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The port is down. Its connections and dials fail, and far ends see a hole.
    Down,
    /// Both ends of its connections fail, and what is on the wire is lost.
    Reset,
    /// Only its own ends fail.
    Error,
    /// Packets vanish, and a connection that has lost one never delivers another.
    Hole(Direction),
    /// Packets are held up, and all arrive afterwards.
    Stall(Direction),
    /// Dials to it are refused.
    Refuse,
    /// Hellos to and from it vanish.
    LoseHellos,
    /// Hellos to and from it are held up.
    DelayHellos,
    /// It cannot expose memory.
    FailExpose,
    /// Its fences do not end.
    SlowFence,
    /// Its local completions are held up.
    LateCompletions,
    /// The next frame of each of its connections gets a wrong kind or number.
    Corrupt,
    /// It does not run its loop. Its adapters work on.
    Sleep,
    /// It dies for good.
    Kill,
    /// It dies, and afterwards a new incarnation goes on with its calls.
    Restart,
    /// Its operator maps the rails out, for one peer or for all.
    MapOut(Option<usize>),
    /// Its operator removes the rails.
    RemoveRail,
    /// Its operator suspends it within a timeout. Once that is done, dials to it are refused.
    Suspend(Duration),
}

/// Which packets a fault strikes, as its peer sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Direction {
    In,
    Out,
    Both,
}

/// When a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// At a time.
    At(Duration),
    /// Some time after so many bytes have gone onto wires, headers included.
    Bytes {
        /// How many.
        bytes: u64,
        /// The time from the last of them to the fault.
        delay: Duration,
    },
    /// Some time after a step, if the calls lead to it.
    Step {
        /// Its kind.
        step: Step,
        /// How many such steps come before it.
        skip: u64,
        /// The time from the step to the fault.
        delay: Duration,
    },
}

/// Something that a driver does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Any of the others.
    Any,
    /// It posts a frame.
    Frame(Frame),
    /// It posts an RDMA read.
    Read,
    /// Part of a chunk lands at its end, and more is to come.
    Part,
    /// It exposes memory.
    Expose,
    /// It begins a dial.
    Dial,
    /// It sends a hello.
    Hello,
    /// It begins a fence.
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
    /// All of them.
    pub const ALL: &[Self] = {
        use Frame::*;
        &[
            Envelope, Chunk, Written, Ask, Done, WantRead, WantWrite, Grant, Credit, Count, Status,
            Probe, Answer, Close, Suspend,
        ]
    };

    #[inline]
    pub(crate) fn of(header: &[u8]) -> Option<Self> {
        Self::ALL.get(usize::from(*header.first()?).checked_sub(1)?).copied()
    }
}

/// A breach of the driver's contract, which the checker must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lie {
    /// A fence is reported as soon as it begins.
    EarlyFence,
    /// A fence is never reported.
    EndlessFence,
    /// A chunk is reported as landed with its last piece missing.
    ShortLanding,
    /// The two ends disagree on a tag.
    WrongTag,
    /// Regions are never withdrawn.
    KeptRegion,
    /// Stashes are never freed.
    KeptStash,
    /// A link that is ready is sometimes not pulled from.
    MissedPull,
    /// Sound connections are reported as failed.
    FalseAlarm,
    /// A message to oneself is not copied.
    SkippedMove,
    /// A claim is a mere probe at the engine.
    LooseClaim,
    /// A send is called cancelled whatever the engine says.
    FalseCancel,
    /// The operator's orders never reach the engine.
    IgnoredOrder,
    /// Observations of matches are dropped.
    UnseenMatch,
}
