//! Feeding recorded calls to engines in their recorded states.

use std::io::Read;
use std::ops::ControlFlow;

use rerail_core::trace::Note;
use rerail_core::trace::read::{Call, Head, LinkName, Outcome, Record, Scratch, restore, schema};
use rerail_core::{Instant, LinkId, LinkState, MAX_HELLO, Observation};

use super::guard::{Guard, Replayed};
use super::reader::{Item, TraceError, read};
use super::report::{Difference, EndReport, Report};
use super::snapshot::Snapshot;

/// See [`Scratch::frame`].
const LONGEST_FRAME: usize = 2 << 20;

/// What a replay does besides reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Nothing.
    Read,
    /// It replays, and stops at the first difference.
    Check,
    /// It replays and gathers observations, in place of any that were recorded. An end that
    /// differs is only read from there on.
    Observe,
}

/// One call, and what came of it.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// Its place among the steps of all ends, from 1.
    pub number: u64,
    /// The call.
    pub call: Call<'a>,
    /// What it returned when it was recorded, in full if the replay agrees. `None` if it panicked.
    pub outcome: Option<Outcome<'a>>,
    /// What it did inside the engine, in [`Mode::Observe`].
    pub observations: &'a [Observation],
}

/// What an [`Event`] is.
#[derive(Clone, Copy, Debug)]
pub enum Happening<'a> {
    /// The end's trace begins.
    Start(Head<'a>),
    /// The end's state at that time, which comes next.
    Snapshot(Snapshot<'a>),
    /// A link is named.
    Link(LinkName),
    /// A link is in a new state.
    LinkState(LinkId, LinkState),
    /// A note.
    Note(Note<'a>),
    /// A step.
    Step(Step<'a>),
}

/// Something in a trace.
#[derive(Debug)]
pub struct Event<'a> {
    /// The number of its end.
    pub end: usize,
    /// That end's time.
    pub time: Instant,
    /// What it is.
    pub what: Happening<'a>,
    ends: &'a mut [End],
}

impl Event<'_> {
    /// Looks at an end's engine as it is after this event, if that end is being replayed.
    pub fn inspect<T>(&mut self, end: usize, look: impl FnOnce(&Replayed) -> T) -> Option<T> {
        let End { engine, guard, .. } = self.ends.get_mut(end)?;
        let engine = engine.as_deref()?;
        guard.run(|| look(engine)).ok()
    }
}

#[derive(Debug)]
struct End {
    engine: Option<Box<Replayed>>,
    guard: Guard,
    time: Instant,
}

struct Replay<F> {
    mode: Mode,
    visit: F,
    ends: Vec<End>,
    report: Report,
    frame: Vec<u8>,
    out: [u8; MAX_HELLO],
    observations: Vec<Observation>,
    error: Option<TraceError>,
}

/// Replays a trace, and shows each event to `visit` until it breaks. Memory does not grow with the
/// trace's length, and no trace can make this panic or hang.
///
/// # Errors
/// If the input cannot be read, is no trace, or is damaged.
pub fn replay(
    input: impl Read,
    mode: Mode,
    mut visit: impl FnMut(&mut Event) -> ControlFlow<()>,
) -> Result<Report, TraceError> {
    replay_with(&mut { input }, mode, &mut visit)
}

/// Not generic, so that the engine's code is compiled for it once.
fn replay_with(
    input: &mut dyn Read,
    mode: Mode,
    visit: &mut dyn FnMut(&mut Event) -> ControlFlow<()>,
) -> Result<Report, TraceError> {
    let (ends, report, observations) = Default::default();
    let (frame, out) = (vec![0; LONGEST_FRAME], [0; MAX_HELLO]);
    let mut replay = Replay { mode, visit, ends, report, frame, out, observations, error: None };
    let mut flow = ControlFlow::Continue(());
    let whole = read(input, |end, item| {
        flow = replay.take(end, item);
        flow
    })?;
    let Replay { mut report, error, .. } = replay;
    let ended = !report.ends.is_empty() && report.ends.iter().all(|end| end.finished);
    report.cut_short = flow.is_continue() && !(whole && ended);
    error.map_or(Ok(report), Err)
}

impl<F: FnMut(&mut Event) -> ControlFlow<()>> Replay<F> {
    fn take(&mut self, end: usize, item: Item) -> ControlFlow<()> {
        let what = match item {
            Item::Start(head, state) => {
                let snapshot = Snapshot::new(head.layout, state);
                self.start(head, snapshot, state.len())?;
                self.show(end, Happening::Start(head))?;
                Happening::Snapshot(snapshot)
            }
            Item::End => {
                self.report.ends[end].finished = true;
                return ControlFlow::Continue(());
            }
            Item::Record(Record::Time(now)) => {
                let End { engine, time, .. } = &mut self.ends[end];
                *time = now.max(*time);
                engine.iter_mut().for_each(|engine| engine.set_time(now));
                return ControlFlow::Continue(());
            }
            Item::Record(Record::Link(link)) => Happening::Link(link),
            Item::Record(Record::LinkState(link, state)) => Happening::LinkState(link, state),
            Item::Record(Record::Note(note)) => {
                if let Note::Name(name) = note {
                    self.report.ends[end].name = name.to_owned();
                }
                Happening::Note(note)
            }
            Item::Record(Record::Step(call, recorded)) => return self.step(end, call, recorded),
        };
        self.show(end, what)
    }

    fn show(&mut self, end: usize, what: Happening) -> ControlFlow<()> {
        (self.visit)(&mut Event { end, time: self.ends[end].time, what, ends: &mut self.ends })
    }

    fn start(&mut self, head: Head, snapshot: Snapshot, len: usize) -> ControlFlow<()> {
        let other_layout = !snapshot.is_known();
        let (mut guard, mut engine) = (Guard::new(len), None);
        if !other_layout && self.mode != Mode::Read {
            engine = guard.run(|| engine_of(snapshot, self.mode)).ok().flatten();
            if engine.is_none() {
                self.error = Some(TraceError::Snapshot(self.ends.len()));
                return ControlFlow::Break(());
            }
        }
        let (name, release) = (format!("end {}", self.ends.len()), head.release.to_owned());
        self.report.ends.push(EndReport { name, release, other_layout, ..EndReport::default() });
        self.ends.push(End { engine, guard, time: head.time });
        ControlFlow::Continue(())
    }

    fn step(&mut self, end: usize, call: Call, recorded: Option<Outcome>) -> ControlFlow<()> {
        let Self { mode, report, frame, out, observations, .. } = self;
        let End { engine: held, guard, time } = &mut self.ends[end];
        report.steps += 1;
        let (number, time, report) = (report.steps, *time, &mut report.ends[end]);
        report.steps += 1;
        observations.clear();
        let mut outcome = recorded;
        let observes = *mode == Mode::Observe;
        let ours = observes && matches!(call, Call::SetObserving { .. } | Call::PollObservation {});
        if let Some(engine) = held.as_deref_mut().filter(|_| !ours) {
            let replayed = guard.run(|| {
                let replayed = call.apply(engine, Scratch { frame, out });
                if observes {
                    observations.extend(std::iter::from_fn(|| engine.poll_observation()));
                }
                replayed
            });
            match (recorded, replayed) {
                (Some(recorded), Ok(replayed)) if recorded.agrees_with(&replayed) => {
                    outcome = Some(replayed);
                }
                (None, Err(why)) => (report.panic, *held) = (Some((number, why)), None),
                (_, replayed) => {
                    if observes || replayed.is_err() {
                        *held = None;
                    }
                    observations.clear();
                    report.difference = Some(difference(number, call, recorded, replayed));
                }
            }
        }
        let stops = *mode == Mode::Check && report.difference.is_some();
        let what = Happening::Step(Step { number, call, outcome, observations });
        (self.visit)(&mut Event { end, time, what, ends: &mut self.ends })?;
        if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// Returns the engine in a snapshot, if that makes sense.
fn engine_of(snapshot: Snapshot, mode: Mode) -> Option<Box<Replayed>> {
    let mut engine = None;
    snapshot.read(|item| match item {
        // A replay that observes does so afresh, whatever the recorded engine did.
        schema::Item::Journal { .. } | schema::Item::Observation(_) if mode == Mode::Observe => {
            Some(())
        }
        item => restore(&mut engine, item),
    })?;
    let mut engine = Box::new(engine?);
    if mode == Mode::Observe {
        engine.set_observing(true);
    }
    Some(engine)
}

fn difference(
    step: u64,
    call: Call,
    recorded: Option<Outcome>,
    replayed: Result<Outcome, String>,
) -> Difference {
    // Every field, as the words for people leave some out.
    Difference {
        step,
        call: format!("{call:?}"),
        recorded: recorded.map_or("the engine panicked".into(), |outcome| format!("{outcome:?}")),
        replayed: replayed
            .map_or_else(|why| format!("the engine failed: {why}"), |it| format!("{it:?}")),
    }
}
