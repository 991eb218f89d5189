//! Prints the events that pass the filters, and the state at the stop.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::ops::ControlFlow;

use rerail_core::trace::Note;
use rerail_core::trace::read::{Call, Head, LinkName, Outcome};
use rerail_core::{LinkId, LinkState};
use serde::Serialize;

use super::Args;
use super::verdict::Verdict;
use crate::command::terminal::sanitised;
use crate::trace::{Concerns, Event, Happening, Names, Replayed, Words};

#[derive(Serialize)]
#[serde(untagged)]
enum What<'a> {
    Start { start: Head<'a> },
    Link { names_link: LinkName },
    LinkState { state_of_link: LinkId, state: LinkState },
    Note { note: Note<'a> },
    Step { step: u64, call: Call<'a>, outcome: Option<Outcome<'a>> },
}

#[derive(Serialize)]
struct Line<'a> {
    end: usize,
    time: u64,
    #[serde(flatten)]
    what: What<'a>,
    #[serde(flatten)]
    concerns: &'a Concerns,
}

#[derive(Serialize)]
struct State<'a> {
    end: usize,
    step: u64,
    dump: String,
    state: &'a Replayed,
}

pub struct Printer<'a> {
    args: &'a Args,
    out: BufWriter<StdoutLock<'static>>,
    error: Option<io::Error>,
    /// Each end has its name, and the names that it has given to its peers, links and requests.
    ends: Vec<(String, Names)>,
    pub steps: u64,
    pub stopped: bool,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a Args) -> Self {
        let out = BufWriter::new(io::stdout().lock());
        Self { args, out, error: None, ends: Vec::new(), steps: 0, stopped: false }
    }

    pub fn take(&mut self, event: &mut Event) -> ControlFlow<()> {
        match event.what {
            Happening::Start(_) => self.ends.push((format!("end {}", event.end), Names::default())),
            Happening::Note(Note::Name(name)) => {
                self.ends[event.end].0 = sanitised(name.as_bytes())
            }
            // It is shown by `--stop 0`.
            Happening::Snapshot(_) => return ControlFlow::Continue(()),
            Happening::Step(step) => self.steps = step.number,
            _ => {}
        }
        self.stopped = self.args.stop == Some(self.steps);
        let mut printed = if self.args.prints_events() { self.print(event) } else { Ok(()) };
        if self.stopped {
            printed = printed.and_then(|()| self.dump(event));
        }
        self.error = printed.err();
        if self.stopped || self.error.is_some() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn is_called(&self, end: usize, name: &str) -> bool {
        self.ends[end].0 == name || name.parse() == Ok(end)
    }

    pub fn knows_end(&self, name: &str) -> bool {
        (0..self.ends.len()).any(|end| self.is_called(end, name))
    }

    fn shows_end(&self, end: usize) -> bool {
        self.args.end.as_ref().is_none_or(|name| self.is_called(end, name))
    }

    fn print(&mut self, event: &Event) -> io::Result<()> {
        let Event { end, time, what, .. } = *event;
        let concerns = self.ends[end].1.learn(&what);
        let Args { peer, link, request, json, .. } = *self.args;
        let passes = peer.is_none_or(|peer| concerns.peer == Some(peer))
            && link.is_none_or(|link| concerns.link == Some(link))
            && request.is_none_or(|request| concerns.requests.contains(&request));
        // Faults pass the filters, as one may explain any other event.
        let is_fault = matches!(what, Happening::Note(Note::Fault { .. } | Note::Remark(..)));
        if !(is_fault || passes && self.shows_end(end)) {
            return Ok(());
        }
        if json {
            let what = match what {
                Happening::Start(start) => What::Start { start },
                Happening::Link(names_link) => What::Link { names_link },
                Happening::LinkState(state_of_link, state) => {
                    What::LinkState { state_of_link, state }
                }
                Happening::Snapshot(_) => return Ok(()),
                Happening::Note(note) => What::Note { note },
                Happening::Step(it) => {
                    What::Step { step: it.number, call: it.call, outcome: it.outcome }
                }
            };
            let line = Line { end, time: time.as_nanos(), what, concerns: &concerns };
            serde_json::to_writer(&mut self.out, &line)?;
            return writeln!(self.out);
        }
        let time = match what {
            Happening::Note(Note::Fault { from: at, .. } | Note::Remark(at, _)) => at,
            _ => time,
        };
        match what {
            Happening::Step(step) => write!(self.out, "{:>7}", step.number)?,
            _ => write!(self.out, "{:>7}", "")?,
        }
        let (name, names) = &self.ends[end];
        write!(self.out, " {} {name}: {}", Words(names, time), Words(names, what))?;
        concerns.requests.iter().try_for_each(|request| write!(self.out, " [{request}]"))?;
        writeln!(self.out)
    }

    fn dump(&mut self, event: &mut Event) -> io::Result<()> {
        let (step, json) = (self.steps, self.args.json);
        for end in 0..self.ends.len() {
            if !self.shows_end(end) {
                continue;
            }
            let name = &self.ends[end].0;
            let text = event.inspect(end, |state| {
                let dump = state.dump().to_string();
                if json {
                    return serde_json::to_string(&State { end, step, dump, state }).ok();
                }
                Some(format!("-- {name} after step {step}\n{}", dump.trim_end()))
            });
            match text.flatten() {
                Some(text) => writeln!(self.out, "{text}")?,
                None if json => {}
                None => writeln!(self.out, "-- {name} has no state that can be shown")?,
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, verdict: Option<&Verdict>) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        match verdict {
            Some(verdict) if self.args.json => {
                serde_json::to_writer(&mut self.out, verdict)?;
                writeln!(self.out)?;
            }
            Some(verdict) => write!(self.out, "{verdict}")?,
            None => {}
        }
        self.out.flush()
    }
}
