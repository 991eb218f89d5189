//! The faults of a scenario, and their triggers.

use std::time::Duration;

use crate::sim::step::Step;

/// Something that goes wrong at one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The kind of fault.
    pub kind: FaultKind,
    /// The event that starts it.
    pub trigger: Trigger,
    /// Which steps or bytes its trigger counts.
    pub among: Among,
    /// The peer that it strikes. `None` is the one that took the trigger's step.
    pub peer: Option<usize>,
    /// Those of the peer's rails that it strikes.
    pub rails: Rails,
    /// How long it lasts.
    pub lasts: Duration,
    /// How often it comes back, each time after a pause as long as it lasts.
    pub flaps: u32,
}

impl Fault {
    /// Returns a fault that strikes once, where it is triggered. With [`Trigger::At`], that is
    /// rail 0 of peer 0.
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

/// The steps or bytes that a trigger counts. By default it counts all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Among {
    /// Only this peer's steps or bytes count.
    pub peer: Option<usize>,
    /// Only those on this rail count.
    pub rail: Option<usize>,
    /// Only those from this time on count.
    pub since: Duration,
}

/// The rails that a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rails {
    /// All of the peer's rails.
    All,
    /// The rail with this number.
    One(usize),
    /// The rail on which the trigger's step was taken.
    Triggering,
}

/// The ways in which things go wrong at a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The port is down. Its connections and dials fail, and remote ends see a black hole.
    Down,
    /// Both ends of the peer's connections fail, and what is on the wire is lost.
    Reset,
    /// Only the peer's own ends of its connections fail.
    Error,
    /// Packets vanish, and a connection that has lost one never delivers another.
    Hole(Direction),
    /// Packets are held up, and all arrive afterwards.
    Stall(Direction),
    /// Dials to the peer are refused.
    Refuse,
    /// Hellos to and from the peer vanish.
    LoseHellos,
    /// Hellos to and from the peer are held up.
    DelayHellos,
    /// The peer cannot expose memory.
    FailExpose,
    /// The peer's fences do not end.
    SlowFence,
    /// The peer's local completions are held up.
    LateCompletions,
    /// The next frame of each of the peer's connections gets a wrong kind or number.
    Corrupt,
    /// The peer does not run its loop. Its adapters work on.
    Sleep,
    /// The peer dies for good.
    Kill,
    /// The peer dies, and afterwards a new incarnation goes on with its calls.
    Restart,
    /// The peer's operator maps the rails out, for one peer or for all.
    MapOut(Option<usize>),
    /// The peer's operator removes the rails.
    RemoveRail,
    /// The peer's operator suspends it within a timeout. Once that is done, dials to it are refused.
    Suspend(Duration),
    /// Dials to the peer vanish, as at a firewall or a NAT. Its own dials get through.
    DropDials,
    /// Packets to and from the peer vanish if they are longer than this, as handshakes are.
    DropLarge(u64),
    /// One packet in so many, to and from the peer, is lost and sent again by the transport.
    Loss(u32),
    /// The peer's links carry no more than so many bytes a second, in each direction.
    Throttle(u64),
    /// A byte in this part of a frame is changed, and only the driver's checksum shows it. That
    /// happens to one packet in so many, to and from the peer, or with `None` once on each of the
    /// peer's connections, to a frame that it sends.
    Damage(Part, Option<u32>),
}

/// A part of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Part {
    Header,
    Payload,
    Any,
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
    /// The fault strikes at this time.
    At(Duration),
    /// The fault strikes some time after so many bytes have gone onto wires, headers included.
    Bytes {
        /// The number of bytes.
        bytes: u64,
        /// The time from the last of them to the fault.
        delay: Duration,
    },
    /// The fault strikes some time after a step, if the calls lead to it.
    Step {
        /// The kind of step.
        step: Step,
        /// How many such steps come before it.
        skip: u64,
        /// The time from the step to the fault.
        delay: Duration,
    },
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
    /// Healthy connections are reported as failed.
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
    /// Lost inline frames are not handed back.
    DroppedInline,
    /// Payload is passed on although its checksum does not match.
    UncheckedPayload,
    /// Hellos are not padded to a full-sized packet.
    UnpaddedHello,
}
