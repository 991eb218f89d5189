//! One link: its counts, its log of uncounted frames, and its health.

use serde::{Deserialize, Serialize};

use super::{FIRST_EPOCH, Pace, Side};
use crate::action::Cause;
use crate::event::Fault;
use crate::names::RailId;
use crate::report::{Aside, LinkCounters, LinkState};
use crate::settings::Rail;
use crate::table::{Id, List};
use crate::time::Nanos;
use crate::wire::{Flags, Kind, LinkStatus, Prefix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Phase {
    Idle,
    Dialling,
    Up,
    Fencing(Cause),
}

bitflags::bitflags! {
    /// Frames that this very link must carry. They are rebuilt when pulled, never sent again.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub(crate) struct Owes: u8 {
        const COUNT = 1;
        const STATUS = 2;
        const PROBE = 4;
        const ANSWER = 8;
        const CLOSE = 16;
        const GRANT = 32;
        const SUSPEND = 64;
    }

    /// Actions that have not been polled, most urgent first.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub(crate) struct Notices: u8 {
        const RESTART = 1;
        const END_KNOCK = 2;
        const CONNECT = 4;
        const CHECK = 8;
        const RESTORED = 16;
    }
}

/// A dial or a knock that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Dial {
    pub epoch: u64,
    pub began: Nanos,
    pub reached: bool,
}

/// A chunk whose header has arrived, and whose payload is still coming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Landing {
    pub inbound: u32,
    pub len: u64,
    pub urgent: bool,
}

/// The case against a stalled link (rule H3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Suspicion {
    /// What had reached the peer and us at the last answer.
    pub marks: Option<[u64; 2]>,
    /// When an answer last showed movement, or the first came.
    pub since: Nanos,
    /// Answers in a row that showed none.
    pub strikes: u8,
}

/// What a returning link has yet to show (rule H6).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Probation {
    pub round_trips: u8,
    pub until: Nanos,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Link {
    pub session: u32,
    pub local: RailId,
    pub remote: RailId,
    pub phase: Phase,
    pub epoch: u64,
    /// What the two rails of the last epoch that was up could both do.
    pub terms: Rail,
    /// The count of suspends and resumes in that epoch's hello from the peer.
    pub peer_rests: u32,

    // Rule R1.
    pub taken: u64,
    pub floor: u64,
    pub peer_taken: u64,
    pub peer_floor: u64,
    pub pulse: u16,

    /// The number of the next frame.
    pub sent: u64,
    /// The count heard on this link itself.
    pub counted: u64,
    /// Frames that the driver is done with.
    pub finished: u64,
    /// The count that covers every frame whose loss would matter.
    pub vital: u64,
    /// The counts that cover the last Credit, Close and Suspend, or 0.
    pub credit_count: u64,
    pub close_count: u64,
    pub suspend_count: u64,
    /// The count that we last sent, and what that was at the last tending.
    pub told: u64,
    pub told_before: u64,
    /// A vital frame has been taken since we last sent a count.
    pub count_due: bool,

    /// The epoch that the log's frames left in, until they are recovered (rule R5).
    pub log_epoch: Option<u64>,
    /// The log: sends by their envelopes, chunks, and inbound messages by their Ask or Done.
    pub envelopes: List,
    pub chunks: List,
    pub replies: List,
    pub reads: List,
    pub reads_done: u64,
    pub regions: List,
    pub landing: Option<Landing>,
    /// The region that our outstanding Want is for, and the request that the peer's is for.
    pub want: Option<Id>,
    pub wanted: Option<(Side, Id)>,

    pub owes: Owes,
    pub notices: Notices,
    /// On the engine's ready list.
    pub ready: bool,
    /// The last pull found no link credit.
    pub out_of_credit: bool,
    pub carrier: bool,
    /// Envelopes, chunks and reads take turns; this is who is next.
    pub turn: u8,
    pub pace: Pace,
    /// Its chunks and reads in flight.
    pub depth: u32,
    /// The bytes of chunks that it has taken since the last election, over its weight.
    pub share: u64,

    pub dial: Option<Dial>,
    pub redial_at: Nanos,
    /// Dials since the link was last trusted.
    pub failures: u8,
    /// How the far host turned the last dial down, if it did.
    pub refusal: Option<Fault>,
    /// Some dial or connection has reached the far host.
    pub leads_there: bool,
    /// When the link last came up, and how often in a row it has failed soon after.
    pub up_at: Option<Nanos>,
    pub flaps: u8,
    pub probation: Option<Probation>,
    /// When the unanswered probe left.
    pub probe: Option<Nanos>,
    pub round_trip: Option<Nanos>,
    /// [`Self::progress`] at the last tending, and since when it has not moved with work outstanding.
    pub progress_before: u64,
    pub waiting_since: Option<Nanos>,
    pub stalled: Option<Suspicion>,
    /// The transport has vouched for the path in this round of silence.
    pub excused: bool,
    /// Its state in the last observation.
    pub observed: Option<LinkState>,

    pub counters: Aside<LinkCounters>,
}

impl Link {
    pub fn new(session: u32, local: RailId, remote: RailId, pace: Pace) -> Self {
        Self {
            session,
            local,
            remote,
            phase: Phase::Idle,
            epoch: 0,
            terms: Rail::default(),
            peer_rests: 0,
            taken: 0,
            floor: FIRST_EPOCH,
            peer_taken: 0,
            peer_floor: FIRST_EPOCH,
            pulse: 0,
            sent: 0,
            counted: 0,
            finished: 0,
            vital: 0,
            credit_count: 0,
            close_count: 0,
            suspend_count: 0,
            told: 0,
            told_before: 0,
            count_due: false,
            log_epoch: None,
            envelopes: List::default(),
            chunks: List::default(),
            replies: List::default(),
            reads: List::default(),
            reads_done: 0,
            regions: List::default(),
            landing: None,
            want: None,
            wanted: None,
            owes: Owes::empty(),
            notices: Notices::empty(),
            ready: false,
            out_of_credit: false,
            carrier: false,
            turn: 0,
            depth: 0,
            share: 0,
            observed: None,
            pace,
            dial: None,
            redial_at: 0,
            failures: 0,
            refusal: None,
            leads_there: false,
            up_at: None,
            flaps: 0,
            probation: None,
            probe: None,
            round_trip: None,
            progress_before: 0,
            waiting_since: None,
            stalled: None,
            excused: false,
            counters: Aside::default(),
        }
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        matches!(self.phase, Phase::Up)
    }

    /// Up, or with a dial that has reached the far host.
    pub fn is_connected(&self) -> bool {
        self.is_up() || self.dial.is_some_and(|dial| dial.reached)
    }

    /// Up, and answering as far as we know.
    pub fn is_responsive(&self) -> bool {
        self.is_up() && self.stalled.is_none()
    }

    /// Rule L2: the last credit is kept for a frame that advances the count.
    #[inline]
    pub fn has_credit(&self) -> bool {
        self.sent - self.counted + u64::from(self.taken == self.told) < u64::from(self.terms.window)
    }

    /// Spends a link credit on the next frame, which carries our count.
    #[inline(always)]
    pub fn stamp(&mut self, kind: Kind, flags: Flags) -> Prefix {
        let number = self.sent;
        self.sent += 1;
        self.told = self.taken;
        self.count_due = false;
        self.owes.remove(Owes::COUNT);
        Prefix {
            kind: kind as u8,
            flags: flags.bits(),
            number: (number as u16).into(),
            count: (self.taken as u16).into(),
        }
    }

    /// Whether the link has work outstanding (rule H1).
    pub fn is_waiting(&self) -> bool {
        self.vital > self.counted
            || self.probe.is_some()
            || self.owes.contains(Owes::PROBE)
            || !self.reads.is_empty()
    }

    /// Grows whenever a round trip ends on the link.
    pub fn progress(&self) -> u64 {
        self.counted + self.reads_done
    }

    /// Follows the lowest samples, as the higher ones measure queues and busy peers.
    pub fn measure_round_trip(&mut self, sample: Nanos) {
        self.round_trip = Some(match self.round_trip {
            Some(known) if sample > known => known + (sample - known).min(known) / 8,
            _ => sample.max(8),
        });
    }

    pub fn status(&self) -> LinkStatus {
        LinkStatus {
            writer_rail: self.local.0,
            reader_rail: self.remote.0,
            pulse: self.pulse.into(),
            floor: self.floor.into(),
            taken: self.taken.into(),
        }
    }

    pub fn state(&self) -> LinkState {
        match self.phase {
            Phase::Idle | Phase::Dialling if self.dial.is_some() => LinkState::Dialling,
            Phase::Idle | Phase::Dialling => LinkState::Down,
            Phase::Fencing(_) => LinkState::Fencing,
            Phase::Up if self.stalled.is_some() => LinkState::Stalled,
            Phase::Up if self.probation.is_some() => LinkState::Probation,
            Phase::Up if self.carrier => LinkState::Carrying,
            Phase::Up => LinkState::Standby,
        }
    }
}
