//! The second reading: turning the traces' records into events.

use std::collections::HashMap;
use std::io::Read;
use std::ops::{ControlFlow, RangeInclusive};
use std::time::Duration;

use rerail_core::trace::Note;
use rerail_core::trace::read::LinkName;

use super::builder::{Pen, TimelineBuilder, Tracks};
use super::clocks;
use super::ends::Survey;
use super::inferred::InferredStates;
use super::links::draw_step;
use super::messages::Messages;
use super::timeline::{End, Fault, Kind, Timeline, Track};
use crate::trace::{self, Happening, Mode, TraceError, connection_of, replay};

/// A browser draws this many without trouble, and they fit in half a gigabyte here.
const MOST_EVENTS: usize = 8_000_000;

/// Why a timeline cannot be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ViewError {
    /// A trace cannot be read.
    #[error(transparent)]
    Trace(#[from] TraceError),
    /// The limit was reached at this time.
    #[error("a timeline holds 8 million events, and that many have come by {0:.3?}")]
    TooMany(Duration),
}

/// Makes a [`Timeline`] of the traces of a [`Survey`], which it must be given in the same order.
#[derive(Debug)]
pub struct Gatherer {
    survey: Survey,
    builder: TimelineBuilder,
    ends: Vec<(Tracks, Messages)>,
    /// The links of those ends whose traces have no records of their states.
    inferred: HashMap<usize, InferredStates>,
}

impl Gatherer {
    /// It keeps what happens within `window` of the first snapshot.
    pub fn new(survey: Survey, window: RangeInclusive<Duration>) -> Self {
        let nanos = |time: &Duration| time.as_nanos().try_into().unwrap_or(i64::MAX);
        let builder = TimelineBuilder::new(nanos(window.start())..=nanos(window.end()));
        Self { survey, builder, ends: Vec::new(), inferred: HashMap::new() }
    }

    /// Reads the next trace.
    ///
    /// # Errors
    /// If it cannot be read, or there are too many events.
    pub fn add(&mut self, trace: impl Read) -> Result<(), ViewError> {
        let (first, mut error) = (self.ends.len(), None);
        let report = replay(trace, Mode::Read, |event| {
            // A trace that is still being written may have grown since the survey.
            let end = first + event.end;
            if end >= self.survey.ends.len() {
                return ControlFlow::Break(());
            }
            let time = self.survey.place(end, event.time);
            error = self.take(end, time, event).err().map(ViewError::Trace);
            if self.builder.timeline.events.len() > MOST_EVENTS {
                error = Some(ViewError::TooMany(Duration::from_nanos(time as u64)));
            }
            if error.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        error.map_or(Ok(()), Err)?;
        for (end, surveyed) in report.ends.iter().zip(&self.survey.ends[first..]) {
            let (name, release) = (&surveyed.name, &end.release);
            let warnings = [
                end.other_layout.then(|| format!("Release {release} recorded {name}, so what was under way when it began is unknown.")),
                (!end.finished).then(|| format!("The trace of {name} is cut short.")),
            ];
            self.builder.timeline.warnings.extend(warnings.into_iter().flatten());
        }
        Ok(())
    }

    fn take(&mut self, end: usize, time: i64, event: &trace::Event) -> Result<(), TraceError> {
        let Self { survey, builder, ends, inferred } = self;
        match event.what {
            Happening::Start(head) => {
                let (name, detail) = (survey.ends[end].name.clone(), "open requests".into());
                let own = builder.track(Track { end, rail: None, name, detail });
                ends.push((
                    Tracks { own, links: HashMap::new() },
                    Messages::new(end, head.identity),
                ));
            }
            Happening::Snapshot(snapshot) => {
                if ends[end].1.on_snapshot(&snapshot).is_none() && snapshot.is_known() {
                    return Err(TraceError::Snapshot(event.end));
                }
                if snapshot.layout() == 1 {
                    inferred.entry(end).or_insert_with(|| InferredStates::new(&snapshot));
                }
            }
            Happening::Link(name) if !ends[end].0.links.contains_key(&name.link) => {
                let LinkName { link, identity, local, remote, .. } = name;
                let far = survey.end_of(identity).map(|far| far.rail(remote));
                let far = far.unwrap_or_else(|| format!("rail {}", remote.0));
                let title = format!("link {}: {}", link.index(), survey.ends[end].rail(local));
                let detail = format!("to {far} of {}", survey.name_of(identity));
                let track = builder.track(Track { end, rail: Some(local.0), name: title, detail });
                ends[end].0.links.insert(link, track);
                ends[end].1.on_link(&name);
                if let Some(inferred) = inferred.get_mut(&end) {
                    let state = inferred.on_link(name, event.time);
                    Pen::new(builder, time, &ends[end].0, Some(link)).state(state);
                }
            }
            Happening::LinkState(link, state) => {
                Pen::new(builder, time, &ends[end].0, Some(link)).state(state);
            }
            Happening::Note(Note::Fault { from, until, rail, text }) => {
                let (from, until) = (survey.place(end, from), survey.place(end, until));
                if from <= *builder.window.end() && until >= *builder.window.start() {
                    let (rail, text) = (rail.map(|rail| rail.0), text.to_owned());
                    builder.timeline.faults.push(Fault { end, rail, from, until, text });
                }
            }
            Happening::Note(Note::Remark(at, text)) => {
                let text = builder.text(text);
                builder.add(survey.place(end, at), ends[end].0.own, Kind::Remark, text, None);
            }
            Happening::Step(step) => {
                let (tracks, messages) = &mut ends[end];
                let changes = inferred.get_mut(&end).map(|links| links.on_step(&step, event.time));
                for (at, link, state) in changes.unwrap_or_default() {
                    Pen::new(builder, survey.place(end, at), tracks, Some(link)).state(state);
                }
                let link = connection_of(&step).map(|connection| connection.link);
                let mut pen = Pen::new(builder, time, tracks, link);
                messages.on_step(&step, &mut pen);
                draw_step(&step, &mut pen);
            }
            Happening::Link(_) | Happening::Note(_) => {}
        }
        Ok(())
    }

    /// The timeline of all that was added.
    pub fn finish(self) -> Timeline {
        let Self { survey, mut builder, ends, .. } = self;
        for (end, (tracks, messages)) in ends.into_iter().enumerate() {
            messages.finish(&mut Pen::new(&mut builder, 0, &tracks, None));
            let within = |time: i64| time.min(*builder.window.end()).max(*builder.window.start());
            let until = within(survey.place(end, survey.ends[end].ended));
            let (name, from) = (survey.ends[end].name.clone(), within(survey.began(end)));
            builder.timeline.ends.push(End { name, from, until });
        }
        let TimelineBuilder { mut timeline, texts, routes, .. } = builder;
        let name = |end: Option<_>| end.map_or("any peer".into(), |end| survey.name_of(end));
        timeline.routes = routes.into_list().into_iter().map(|route| route.map(name)).collect();
        timeline.texts = texts.into_list();
        clocks::mend(&mut timeline);
        clocks::order(&mut timeline);
        timeline
    }
}
