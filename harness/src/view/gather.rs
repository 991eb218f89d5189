//! The second reading: replaying the traces, and turning their steps into events.

use std::collections::HashMap;
use std::io::Read;
use std::ops::{ControlFlow, RangeInclusive};
use std::time::Duration;

use rerail_core::trace::Note;
use rerail_core::trace::read::LinkName;

use super::clocks;
use super::ends::Survey;
use super::links::add_step;
use super::lives::Lives;
use super::sheet::{Sheet, Tracks};
use super::timeline::{End, Fault, Kind, Timeline, Track};
use crate::trace::{self, Happening, Mode, TraceError, replay};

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
    sheet: Sheet,
    ends: Vec<(Tracks, Lives)>,
}

impl Gatherer {
    /// It keeps what happens within `window` of the first snapshot.
    pub fn new(survey: Survey, window: RangeInclusive<Duration>) -> Self {
        let nanos = |time: &Duration| time.as_nanos().try_into().unwrap_or(i64::MAX);
        let sheet = Sheet::new(nanos(window.start())..=nanos(window.end()));
        Self { survey, sheet, ends: Vec::new() }
    }

    /// Replays the next trace.
    ///
    /// # Errors
    /// If it cannot be read, or there are too many events.
    pub fn add(&mut self, trace: impl Read) -> Result<(), ViewError> {
        let (first, mut overflow) = (self.ends.len(), None);
        let report = replay(trace, Mode::Observe, |event| {
            // A trace that is still being written may have grown since the survey.
            let end = first + event.end;
            if end >= self.survey.ends.len() {
                return ControlFlow::Break(());
            }
            let time = self.survey.place(end, event.time);
            self.take(end, time, event);
            if self.sheet.timeline.events.len() > MOST_EVENTS {
                overflow = Some(ViewError::TooMany(Duration::from_nanos(time as u64)));
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;
        overflow.map_or(Ok(()), Err)?;
        for (end, surveyed) in report.ends.iter().zip(&self.survey.ends[first..]) {
            let (name, release) = (&surveyed.name, &end.release);
            let lacks = "its links show only up and down, and its messages cannot be followed";
            let warnings = [
                end.other_layout.then(|| format!("Release {release} recorded {name}, so {lacks}.")),
                end.difference.as_ref().map(|difference| {
                    format!("{name} differs at step {}. From there on {lacks}.", difference.step)
                }),
                end.panic
                    .as_ref()
                    .map(|(step, why)| format!("{name} panics at step {step}: {why}")),
                (!end.finished).then(|| format!("The trace of {name} is cut short.")),
            ];
            self.sheet.timeline.warnings.extend(warnings.into_iter().flatten());
        }
        Ok(())
    }

    fn take(&mut self, end: usize, time: i64, event: &mut trace::Event) {
        let Self { survey, sheet, ends } = self;
        match event.what {
            Happening::Start(head) => {
                let (name, detail) = (survey.ends[end].name.clone(), "open requests".into());
                let own = sheet.track(Track { end, rail: None, name, detail });
                let lives = Lives::new(end, head.identity, event);
                ends.push((Tracks { own, links: HashMap::new() }, lives));
            }
            Happening::Link(name) if !ends[end].0.links.contains_key(&name.link) => {
                let LinkName { link, identity, local, remote, .. } = name;
                let far = survey.end_of(identity).map(|far| far.rail(remote));
                let far = far.unwrap_or_else(|| format!("rail {}", remote.0));
                let name = format!("link {}: {}", link.index(), survey.ends[end].rail(local));
                let detail = format!("to {far} of {}", survey.name_of(identity));
                let track = sheet.track(Track { end, rail: Some(local.0), name, detail });
                ends[end].0.links.insert(link, track);
                let state = event.inspect(event.end, |engine| engine.link(link)).flatten();
                if let Some(state) = state.map(|link| sheet.text(format!("{:?}", link.state))) {
                    sheet.add(time, track, Kind::State, state, None);
                }
            }
            Happening::Note(Note::Fault { from, until, rail, text }) => {
                let (from, until) = (survey.place(end, from), survey.place(end, until));
                if from <= *sheet.window.end() && until >= *sheet.window.start() {
                    let (rail, text) = (rail.map(|rail| rail.0), text.to_owned());
                    sheet.timeline.faults.push(Fault { end, rail, from, until, text });
                }
            }
            Happening::Note(Note::Remark(at, text)) => {
                let text = sheet.text(text);
                sheet.add(survey.place(end, at), ends[end].0.own, Kind::Remark, text, None);
            }
            Happening::Step(step) => {
                let (tracks, lives) = &mut ends[end];
                let replayed = event.inspect(event.end, |_| ()).is_some();
                if replayed {
                    lives.follow(&step, time, event, tracks, sheet);
                }
                add_step(&step, replayed, time, tracks, sheet);
            }
            Happening::Link(_) | Happening::Note(_) => {}
        }
    }

    /// The timeline of all that was added.
    pub fn finish(self) -> Timeline {
        let Self { survey, mut sheet, ends } = self;
        for (end, (tracks, lives)) in ends.into_iter().enumerate() {
            lives.finish(&tracks, &mut sheet);
            let within = |time: i64| time.min(*sheet.window.end()).max(*sheet.window.start());
            let until = within(survey.place(end, survey.ends[end].ended));
            let (name, from) = (survey.ends[end].name.clone(), within(survey.began(end)));
            sheet.timeline.ends.push(End { name, from, until });
        }
        let Sheet { mut timeline, texts, routes, .. } = sheet;
        let name = |end: Option<_>| end.map_or("any peer".into(), |end| survey.name_of(end));
        timeline.routes = routes.into_list().into_iter().map(|route| route.map(name)).collect();
        timeline.texts = texts.into_list();
        clocks::mend(&mut timeline);
        clocks::order(&mut timeline);
        timeline
    }
}
