//! The words of a file, and the values that they stand for. The word for a kind of call or fault
//! stands for that kind with all its defaults.

use std::time::Duration;

use rerail_core::{Methods, SendFlags};

use super::form::Words;
use crate::sim::scenario::{Direction, FaultKind, Lie, Part, Receive, Request, Send, Tables};

const SECOND: Duration = Duration::from_secs(1);

pub(super) const TABLES: Words<Tables> =
    &[("growable", Tables::Growable), ("fixed", Tables::Fixed)];

/// The value says whether the rail is a stream.
pub(super) const RAILS: Words<bool> = &[("tcp", true), ("verbs", false)];

pub(super) const METHODS: Words<Methods> = &[
    ("none", Methods::empty()),
    ("put", Methods::PUT),
    ("get", Methods::GET),
    ("both", Methods::all()),
];

pub(super) const SEND: Send =
    Send { to: 1, context: 0, tag: 0, data: None, flags: SendFlags::empty(), len: 0 };

const RECEIVE: Receive =
    Receive { from: None, context: 0, tag: 0, ignore: 0, no_rdma: false, capacity: 0 };

pub(super) const CALLS: Words<Request> = &[
    ("send", Request::Send(SEND)),
    ("receive", Request::Receive(RECEIVE)),
    ("probe", Request::Probe(RECEIVE)),
    ("claim", Request::Claim(RECEIVE, Duration::ZERO)),
    ("cancel_send", Request::CancelSend(0)),
    ("cancel_receive", Request::CancelReceive(0)),
    ("remove_context", Request::RemoveContext(0)),
    ("close", Request::Close(None, SECOND)),
    ("remove_peer", Request::Remove(1, SECOND)),
    ("add_peer", Request::Add(1)),
];

pub(super) const FAULTS: Words<FaultKind> = &[
    ("down", FaultKind::Down),
    ("reset", FaultKind::Reset),
    ("error", FaultKind::Error),
    ("hole", FaultKind::Hole(Direction::Both)),
    ("stall", FaultKind::Stall(Direction::Both)),
    ("refuse", FaultKind::Refuse),
    ("lose_hellos", FaultKind::LoseHellos),
    ("delay_hellos", FaultKind::DelayHellos),
    ("fail_expose", FaultKind::FailExpose),
    ("slow_fence", FaultKind::SlowFence),
    ("late_completions", FaultKind::LateCompletions),
    ("corrupt", FaultKind::Corrupt),
    ("sleep", FaultKind::Sleep),
    ("kill", FaultKind::Kill),
    ("restart", FaultKind::Restart),
    ("map_out", FaultKind::MapOut(None)),
    ("remove_rail", FaultKind::RemoveRail),
    ("suspend", FaultKind::Suspend(SECOND)),
    ("drop_dials", FaultKind::DropDials),
    ("drop_large", FaultKind::DropLarge(1500)),
    ("loss", FaultKind::Loss(50)),
    ("throttle", FaultKind::Throttle(125_000)),
    ("damage", FaultKind::Damage(Part::Any, None)),
];

pub(super) const PARTS: Words<Part> =
    &[("header", Part::Header), ("payload", Part::Payload), ("any", Part::Any)];

pub(super) const DIRECTIONS: Words<Direction> =
    &[("in", Direction::In), ("out", Direction::Out), ("both", Direction::Both)];

pub(super) const LIES: Words<Option<Lie>> = &[
    ("none", None),
    ("early_fence", Some(Lie::EarlyFence)),
    ("endless_fence", Some(Lie::EndlessFence)),
    ("short_landing", Some(Lie::ShortLanding)),
    ("wrong_tag", Some(Lie::WrongTag)),
    ("kept_region", Some(Lie::KeptRegion)),
    ("kept_stash", Some(Lie::KeptStash)),
    ("missed_pull", Some(Lie::MissedPull)),
    ("false_alarm", Some(Lie::FalseAlarm)),
    ("skipped_move", Some(Lie::SkippedMove)),
    ("loose_claim", Some(Lie::LooseClaim)),
    ("false_cancel", Some(Lie::FalseCancel)),
    ("ignored_order", Some(Lie::IgnoredOrder)),
    ("unseen_match", Some(Lie::UnseenMatch)),
    ("dropped_inline", Some(Lie::DroppedInline)),
    ("unchecked_payload", Some(Lie::UncheckedPayload)),
    ("unpadded_hello", Some(Lie::UnpaddedHello)),
];
