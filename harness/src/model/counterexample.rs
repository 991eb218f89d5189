//! Describes a run that ends in a violation, step by step.

use std::sync::Arc;
use std::time::Duration;

use rerail_core::trace::Note;
use rerail_core::{Instant, RailId};

use super::marks::Met;
use super::packet::{End, SIDES};
use super::process::{Input, Output, Process};
use super::search::{Choice, MOST_CHOICES};
use super::shared::Shared;
use super::space::Space;
use super::step::Step;
use super::world::{Runner, World};
use crate::sim::{Checked, Rule, Violation};
use crate::trace::Writer;

/// A run that breaks the promise, or makes no progress.
#[derive(Debug)]
#[non_exhaustive]
pub struct Counterexample {
    /// The violation in which the run ends.
    pub violation: Violation,
    /// The run's steps in words, from the first call.
    pub steps: Vec<String>,
    /// The trace of both ends.
    pub trace: Vec<u8>,
}

struct Narrator {
    space: Space,
    met: Met,
    steps: Vec<String>,
    called: bool,
}

fn describe(world: &World, step: Step) -> String {
    let at = |end: End, what: &str| format!("{} on {}: {what}", SIDES[end.side], end.name);
    match step {
        Step::Send(side) => format!("{} starts a send", SIDES[side]),
        Step::Receive(side) => format!("{} starts a receive", SIDES[side]),
        Step::Probe(side) => format!("{} connects", SIDES[side]),
        Step::Deliver(end) => {
            let packet = world.head(end).map(|packet| packet.to_string()).unwrap_or_default();
            at(end, &format!("{packet} arrives"))
        }
        Step::Land(end) => at(end, "the chunk lands"),
        Step::Finish(end) => at(end, "its posts finish"),
        Step::Fence(end) => at(end, "the fence ends"),
        Step::Reset(end) => at(end, "a reset arrives"),
        Step::Fail(end) => at(end, "FAULT, an error"),
        Step::Cut { end, both: false } => at(end, "FAULT, nothing arrives any more"),
        Step::Cut { end, both: true } => at(end, "FAULT, nothing arrives or leaves any more"),
        Step::Tick(side) => {
            let process = &world.processes[side];
            let due = Duration::from_nanos(process.now + process.next_timer().unwrap_or(0));
            format!("{} has its timer at {due:.1?}", SIDES[side])
        }
        Step::Sleep(side) => format!("{} oversleeps", SIDES[side]),
    }
}

impl Runner for Narrator {
    fn space(&self) -> &Space {
        &self.space
    }

    fn met(&self) -> &Met {
        &self.met
    }

    fn turn(
        &mut self,
        process: &mut Shared<Process>,
        input: Input,
        _: bool,
    ) -> Checked<Arc<Output>> {
        let process = process.edit();
        let output = process.turn(&self.space, &input);
        process.engine.flush();
        let output = output?;
        let posts: Vec<_> = output
            .packets
            .iter()
            .map(|(name, packet)| format!("{} on rail {}", **packet, name.rail))
            .collect();
        if let Some(step) = self.steps.last_mut().filter(|_| !posts.is_empty()) {
            *step += &format!(" -> {}", posts.join(", "));
        }
        Ok(Arc::new(output))
    }

    fn step(&mut self, world: &mut World, step: Step) {
        // The steps before the first call are the same in every run.
        if matches!(step, Step::Send(_) | Step::Receive(_))
            && !std::mem::replace(&mut self.called, true)
        {
            self.steps.clear();
        }
        let text = describe(world, step);
        if let Step::Fail(end) | Step::Cut { end, .. } = step {
            let process = world.processes[end.side].edit();
            let (now, rail) = (Instant::from_nanos(process.now), Some(RailId(end.name.rail)));
            process.engine.note(Note::Fault { from: now, until: now, rail, text: &text });
            process.engine.flush();
        }
        self.steps.push(text);
    }
}

impl Narrator {
    fn follow(&mut self, world: &mut World, choices: &[Choice]) -> Checked {
        world.begin(self)?;
        for &choice in choices {
            if choice == Choice::Wait {
                self.steps.push("a fair run begins".into());
            }
            world.follow(choice, self)?;
        }
        Ok(())
    }
}

impl Counterexample {
    /// Repeats the run by following the choices that the search made.
    pub(super) fn new(space: Space, choices: &[Choice]) -> Self {
        let (mut world, writer) = (World::new(&space), Writer::default());
        for (process, name) in world.processes.iter_mut().zip(SIDES) {
            process.edit().engine.record(&writer, &name.to_string());
        }
        let mut narrator =
            Narrator { space, met: Met::default(), steps: Vec::new(), called: false };
        let mut violation = *narrator.follow(&mut world, choices).err().unwrap_or_else(|| {
            Violation::new(Rule::Progress, format!("{MOST_CHOICES} steps bring no rest"))
        });
        let now = world.processes[0].now.max(world.processes[1].now);
        violation.at = Duration::from_nanos(now);
        if matches!(violation.rule, Rule::Progress | Rule::WakeUp | Rule::NoLeak) {
            let dumps = world.processes.iter().map(|process| process.engine.dump().to_string());
            violation.dump = dumps.collect();
        }
        world.processes[0]
            .edit()
            .engine
            .note(Note::Remark(Instant::from_nanos(now), &violation.to_string()));
        drop(world);
        Self { violation, steps: narrator.steps, trace: writer.bytes() }
    }
}
