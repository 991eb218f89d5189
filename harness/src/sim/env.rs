//! The parts of a run that the fabric and all processes use.

use super::check::Checker;
use super::clock::Clock;
use super::faults::{Faults, PortId};
use super::inbox::{Inbox, Input};
use super::scenario::{Lie, Scenario, Trigger};
use super::stats::Stats;
use super::step::Step;
use super::time::{Nanos, nanos};
use super::triggers::{Fired, Triggers};

pub(super) struct Env<'a> {
    pub scenario: &'a Scenario,
    pub clock: Clock,
    pub faults: Faults,
    pub checker: Checker<'a>,
    pub stats: Stats,
    triggers: Triggers,
    /// Each process has the inbox at its own index.
    inboxes: Vec<Inbox>,
}

impl<'a> Env<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            clock: Clock::default(),
            faults: Faults::default(),
            checker: Checker::new(scenario),
            stats: Stats::new(),
            triggers: Triggers::new(&scenario.faults),
            inboxes: Vec::new(),
        }
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.clock.now()
    }

    /// Returns whether the scenario asks the drivers to break their contract in this way.
    #[inline]
    pub fn lies(&self, lie: Lie) -> bool {
        self.scenario.lie == Some(lie)
    }

    /// Registers a new incarnation of a peer, under the next process index.
    pub fn add_process(&mut self, peer: usize) {
        let reaction = nanos(self.scenario.peers[peer].reaction);
        self.inboxes.push(Inbox::new(self.inboxes.len(), reaction));
        self.checker.add_process(peer);
    }

    #[inline]
    pub fn inbox(&mut self, process: usize) -> &mut Inbox {
        &mut self.inboxes[process]
    }

    /// Has a process take a turn as soon as it can react.
    #[inline]
    pub fn wake(&mut self, process: usize) {
        self.wake_at(process, self.now());
    }

    #[inline]
    pub fn wake_at(&mut self, process: usize, at: Nanos) {
        self.inboxes[process].wake_at(&mut self.clock, at);
    }

    #[inline]
    pub fn push_input(&mut self, process: usize, input: Input) {
        self.inboxes[process].push(&mut self.clock, input);
    }

    #[inline]
    pub fn push_input_at(&mut self, process: usize, due: Nanos, input: Input) {
        self.inboxes[process].push_at(&mut self.clock, due, input);
    }

    pub fn on_completion_due(&mut self, process: usize) {
        self.inboxes[process].on_completion_due(&mut self.clock);
    }

    /// Schedules the faults whose trigger is a time.
    pub fn schedule_timed_faults(&mut self) {
        for &fault in &self.scenario.faults {
            if let Trigger::At(at) = fault.trigger {
                self.faults.schedule(&mut self.clock, fault, nanos(at), PortId::default());
            }
        }
    }

    /// Counts a step that a driver takes at a port, which may trigger faults.
    pub fn on_step(&mut self, port: PortId, step: Step) {
        if self.triggers.is_disarmed() {
            return;
        }
        self.stats.count_step();
        if self.scenario.observe {
            self.stats.log_step(self.clock.elapsed(), port.peer, step);
        }
        let fired = self.triggers.on_step(port, self.now(), step);
        self.schedule_fired(fired, self.now(), port);
    }

    /// Returns how many bytes a port can send before a fault is due.
    #[inline]
    pub fn bytes_to_fault(&self, port: PortId) -> u64 {
        self.triggers.bytes_to_fault(port, self.now())
    }

    /// Counts bytes that leave a port, the last of them at `sent_at`. They may trigger faults.
    #[inline]
    pub fn on_bytes(&mut self, port: PortId, bytes: u64, sent_at: Nanos) {
        let fired = self.triggers.on_bytes(port, self.now(), bytes);
        self.schedule_fired(fired, sent_at, port);
    }

    #[inline]
    fn schedule_fired(&mut self, fired: Fired, at: Nanos, port: PortId) {
        for (fault, delay) in fired {
            self.faults.schedule(&mut self.clock, self.scenario.faults[fault], at + delay, port);
        }
    }

    /// Ends the scenario's own work: no more faults are triggered, and its measures are fixed.
    pub fn end_own_work(&mut self) {
        let own = self.checker.own_work(self.stats.messages_received());
        self.stats.end_own_work(own, self.triggers.disarm());
    }
}
