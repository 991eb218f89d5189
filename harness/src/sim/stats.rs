//! Collects the outcome of a run while it goes on.

use std::time::Duration;

use rerail_core::{Engine, PeerEnd, Storage};

use super::outcome::{Backlog, FrameCounts, MARK_NAMES, Mark, Outcome, OwnWork, tally};
use super::step::{Frame, Step};

pub(super) struct Stats {
    marks: [u64; MARK_NAMES.len()],
    outcome: Outcome,
}

impl Stats {
    pub fn new() -> Self {
        Self { marks: [0; MARK_NAMES.len()], outcome: Outcome::default() }
    }

    #[inline]
    pub fn mark(&mut self, mark: Mark) {
        self.marks[mark as usize] += 1;
    }

    #[inline]
    pub fn mark_if(&mut self, happened: bool, mark: Mark) {
        self.marks[mark as usize] += u64::from(happened);
    }

    /// Returns the counters of a kind of frame. `None` stands for posts that are not frames.
    #[inline]
    pub fn frames(&mut self, frame: Option<Frame>) -> &mut FrameCounts {
        &mut self.outcome.frames[frame.map_or(0, |frame| frame as usize)]
    }

    #[inline]
    pub fn count_step(&mut self) {
        self.outcome.steps += 1;
    }

    pub fn log_step(&mut self, at: Duration, peer: usize, step: Step) {
        self.outcome.trace.push((at, peer, step));
    }

    pub fn on_received(&mut self, at: Duration, tag: u64) {
        self.outcome.received.push((at, tag));
    }

    pub fn on_link_restored(&mut self, at: Duration, rail: usize) {
        self.outcome.restored.push((at, rail));
    }

    pub fn on_unreachable(&mut self, at: Duration) {
        self.outcome.unreachable.push(at);
    }

    pub fn on_peer_ended(&mut self, at: Duration, observer: usize, end: PeerEnd) {
        self.outcome.first_ended.get_or_insert(at);
        self.outcome.ended.push((observer, end));
    }

    #[inline]
    pub fn sample_messages(&mut self, messages: u32) {
        self.outcome.most_messages = self.outcome.most_messages.max(messages);
    }

    pub fn sample_stashed(&mut self, bytes: u64) {
        self.outcome.most_stashed = self.outcome.most_stashed.max(bytes);
    }

    pub fn has_backlog(&self) -> bool {
        self.outcome.backlog.is_some()
    }

    pub fn set_backlog(&mut self, backlog: Backlog) {
        self.outcome.backlog = Some(backlog);
    }

    pub fn messages_received(&self) -> usize {
        self.outcome.received.len()
    }

    /// Fixes the measures of the scenario's own work, before the simulator adds calls of its own.
    pub fn end_own_work(&mut self, own: OwnWork, untriggered_faults: Vec<usize>) {
        self.outcome.frames.iter_mut().for_each(|frames| frames.own = frames.posted);
        (self.outcome.own, self.outcome.unfired) = (own, untriggered_faults);
    }

    /// Adds the recovery paths and the links of a peer's engine at the end of the run.
    pub fn add_engine<S: Storage>(&mut self, peer: usize, engine: &Engine<S>) {
        tally(&mut self.outcome.coverage.paths, engine.detours());
        let links = engine.peers().flat_map(|id| engine.links(id));
        self.outcome.links.extend(links.map(|link| (peer, link)));
    }

    pub fn finish(mut self, triggered_faults: usize) -> Outcome {
        self.outcome.triggered = triggered_faults;
        tally(&mut self.outcome.coverage.faults, MARK_NAMES.iter().copied().zip(self.marks));
        self.outcome
    }
}
