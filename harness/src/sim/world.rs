//! The whole state of a run, and the loop that fires its timers.

use rerail_core::trace::Note;
use rerail_core::{Instant, Storage, Suspension, Waiting};

use super::check::RequestId;
use super::clock::Timer;
use super::env::Env;
use super::fabric::{Fabric, State};
use super::faults::{Injection, PortId};
use super::inspector::Inspector;
use super::outcome::{Backlog, Mark, Outcome};
use super::process::{self, Process};
use super::scenario::{Call, FaultKind, Network, Peer, Request, Scenario};
use super::script::Script;
use super::time::{Nanos, nanos};
use super::violation::{Checked, Rule, Violation, ensure};
use crate::trace::Writer;

/// More timers than this in a row, with no request completing, are a livelock.
const MAX_IDLE_TIMERS: u64 = 20_000_000;

pub(super) struct World<'a, S: Storage> {
    env: Env<'a>,
    fabric: Fabric,
    /// Every incarnation of every peer is here, dead ones too.
    processes: Vec<Process<S>>,
    /// Each peer has one script.
    scripts: Vec<Script>,
    inspector: Inspector,
    writer: Option<&'a Writer>,
    /// This many timers have fired since a request last completed.
    idle_timers: u64,
    /// A stall timer or a rail can keep everything waiting for this long.
    longest_normal_pause: Nanos,
}

fn longest_normal_pause(scenario: &Scenario) -> Nanos {
    let of_peer = |peer: &Peer| nanos(peer.settings.stall_timeout + 2 * peer.reaction);
    let of_rail =
        |rail: &Network| nanos(rail.latency + rail.completion_time + rail.fence_time) + 1_000_000;
    scenario.peers.iter().map(of_peer).chain(scenario.rails.iter().map(of_rail)).max().unwrap_or(0)
}

impl<'a, S: Storage> World<'a, S> {
    /// With a `writer`, each process is recorded as one end of a trace, and faults are its notes.
    pub fn new(scenario: &'a Scenario, writer: Option<&'a Writer>) -> Self {
        Self {
            env: Env::new(scenario),
            fabric: Fabric::new(scenario.seed),
            processes: Vec::new(),
            scripts: (0..scenario.peers.len()).map(|peer| Script::new(scenario, peer)).collect(),
            inspector: Inspector::new(scenario.seed),
            writer,
            idle_timers: 0,
            longest_normal_pause: longest_normal_pause(scenario),
        }
    }

    pub fn env(&self) -> &Env<'a> {
        &self.env
    }

    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    pub fn process(&self, index: usize) -> &Process<S> {
        &self.processes[index]
    }

    /// Starts a process for each peer, and schedules the timed faults.
    pub fn start(&mut self) -> Checked {
        (0..self.scripts.len()).try_for_each(|peer| self.spawn(peer))?;
        self.env.schedule_timed_faults();
        Ok(())
    }

    /// Starts a new incarnation of a peer.
    fn spawn(&mut self, peer: usize) -> Checked {
        let index = self.processes.len();
        let mut process = Process::new(self.env.scenario, peer, index)?;
        if let Some(writer) = self.writer {
            let name = match self.processes.iter().filter(|other| other.peer() == peer).count() {
                0 => format!("peer {peer}"),
                earlier => format!("peer {peer} (life {})", earlier + 1),
            };
            process.record(self.env.scenario, writer, &name);
        }
        self.processes.push(process);
        self.env.add_process(peer);
        // The others are woken too, as those that do not listen must dial the new one.
        (0..=index).for_each(|process| self.env.wake(process));
        Ok(())
    }

    /// Fires the timers up to `until`, and moves the clock there.
    pub fn advance(&mut self, until: Nanos) -> Checked {
        while let Some((at, timer, index)) = self.env.clock.pop_due(until) {
            self.move_clock(at)?;
            self.idle_timers += 1;
            ensure!(self.idle_timers < MAX_IDLE_TIMERS, Progress, "busy, but nothing completes");
            let (env, fabric) = (&mut self.env, &mut self.fabric);
            match timer {
                Timer::Turn => self.turn(index)?,
                Timer::Completion => env.on_completion_due(index),
                Timer::Transmit => fabric.transmit(env, index)?,
                Timer::Deliver => self.deliver(index)?,
                Timer::RetriesExhausted => fabric.fail(env, index, Mark::RetriesRanOut),
                Timer::KeepaliveFailed => fabric.fail(env, index, Mark::KeepaliveFailed),
                Timer::FenceEnd => fabric.end_fence(env, index),
                Timer::FaultStart => self.start_fault(index),
                Timer::FaultEnd => self.end_fault(index)?,
            }
        }
        self.move_clock(until)
    }

    /// Moves the clock over a pause in which nothing happens. Without faults, a long pause while a
    /// message is in transfer means that the message waits for a keepalive: a wake-up was lost.
    #[inline]
    fn move_clock(&mut self, to: Nanos) -> Checked {
        let (pause, checker) = (to - self.env.now(), &self.env.checker);
        // A peer that has closed may hold the last slot of a tiny table until it is given up.
        if pause > self.longest_normal_pause
            && self.env.faults.triggered() == 0
            && !checker.lives().has_any_closed()
        {
            let waiting = checker.in_transfer();
            ensure!(waiting.is_none(), WakeUp, "nothing happens for {pause} ns to {waiting:?}");
        }
        self.env.clock.advance_to(to);
        Ok(())
    }

    fn turn(&mut self, index: usize) -> Checked {
        let (process, completions) = (&mut self.processes[index], self.env.checker.completions());
        let script = &mut self.scripts[process.peer()];
        process.turn(&mut self.env, &mut self.fabric, script, &mut self.inspector)?;
        process.flush_trace();
        if self.env.checker.completions() != completions {
            self.idle_timers = 0;
        }
        Ok(())
    }

    fn deliver(&mut self, from: usize) -> Checked {
        let is_suspended =
            |process: usize| self.processes[process].engine().suspension() == Suspension::Suspended;
        self.fabric.deliver(&mut self.env, from, &is_suspended)
    }

    fn start_fault(&mut self, index: usize) {
        let fault = self.env.faults.activate(index);
        tracing::debug!("{:?} {fault:?}", self.env.clock.elapsed());
        let process = self.env.checker.lives().latest(fault.peer);
        self.record_fault(&fault, process);
        if !self.env.stats.has_backlog() && !self.env.scenario.optional_faults {
            self.env.stats.set_backlog(self.backlog());
        }
        let (env, fabric) = (&mut self.env, &mut self.fabric);
        env.checker.lives_mut().on_fault(fault.lasts);
        env.stats.mark_if(fault.is_repeat, Mark::Flap);
        let recovering = fabric.ends().iter().any(|end| end.state() == State::Fencing);
        env.stats.mark_if(recovering, Mark::DuringRecovery);
        if fault.is_by_operator() {
            env.wake(process);
        } else if matches!(fault.kind, FaultKind::Kill | FaultKind::Restart) {
            env.stats.mark_if(env.checker.lives().is_alive(process), Mark::Killed);
            process::kill(env, fabric, process);
        } else {
            fabric.inject(env, &fault);
            let mut ports = env.scenario.peers[fault.peer].ports.iter();
            let all_cut =
                ports.all(|port| env.faults.is_cut(PortId { peer: fault.peer, rail: port.rail }));
            env.stats.mark_if(fault.is_cut() && all_cut, Mark::AllRailsDown);
        }
    }

    fn end_fault(&mut self, index: usize) -> Checked {
        let fault @ Injection { kind, peer, .. } = self.env.faults.deactivate(index);
        tracing::debug!("{:?} {kind:?} at peer {peer} is over", self.env.clock.elapsed());
        let process = self.env.checker.lives().latest(peer);
        if fault.is_by_operator() {
            self.env.wake(process);
        }
        if kind == FaultKind::Restart && !self.env.checker.lives().is_alive(process) {
            self.env.stats.mark(Mark::Restarted);
            self.spawn(peer)?;
        }
        // The fault may have held packets up.
        (0..self.fabric.ends().len()).try_for_each(|end| self.deliver(end))
    }

    /// Notes a fault in the trace of its process, unless the fault is on a rail that the peer lacks.
    fn record_fault(&mut self, fault: &Injection, process: usize) {
        let port = fault.rail.map(|rail| self.env.scenario.port(fault.peer, rail));
        if self.writer.is_some() && port != Some(None) {
            let [from, until] = [self.env.now(), fault.until].map(Instant::from_nanos);
            let (rail, text) = (port.flatten(), &format!("{:?}", fault.kind));
            self.processes[process].note(Note::Fault { from, until, rail, text });
            self.processes[process].flush_trace();
        }
    }

    /// Counts the work that is waiting just now.
    fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        for request in self.env.checker.requests() {
            match (request.id, request.explain(self.processes[request.process].engine())) {
                (RequestId::Send(_), Some(Waiting::Turn | Waiting::PeerCredit | Waiting::Link)) => {
                    backlog.sends += 1
                }
                (RequestId::Receive(_), Some(Waiting::Bytes(_))) => backlog.receives += 1,
                _ => {}
            }
        }
        let connections = self.processes.iter().flat_map(|process| process.driver().connections());
        let full = connections.filter(|&&(_, end)| !self.fabric.end(end).has_room());
        Backlog { links: full.count() as u64, ..backlog }
    }

    /// Ends the scenario's own work. From now on each peer receives every message that is left.
    pub fn end_own_work(&mut self) {
        self.env.end_own_work();
        for (peer, script) in self.scripts.iter_mut().enumerate() {
            script.start_receiving_all();
            self.env.wake(self.env.checker.lives().latest(peer));
        }
    }

    /// Adds a call that a process is to make at once.
    pub fn call_now(&mut self, process: usize, request: Request) {
        let (at, peer) = (self.env.clock.elapsed(), self.processes[process].peer());
        self.scripts[peer].push(Call { at, peer, times: 1, request });
        self.env.wake(process);
    }

    /// Returns whether a process has sends that it has not been able to start.
    pub fn has_unstarted_sends(&self, process: usize) -> bool {
        self.scripts[self.processes[process].peer()].has_sends()
    }

    /// Has every living process close to the peers that have died while they were suspended.
    pub fn close_to_dead(&mut self) -> Checked {
        for process in self.env.checker.lives().living().collect::<Vec<_>>() {
            self.processes[process].close_to_dead(&mut self.env, &mut self.fabric)?;
        }
        Ok(())
    }

    pub fn into_outcome(self) -> Outcome {
        let mut stats = self.env.stats;
        self.processes
            .iter()
            .for_each(|process| stats.add_engine(process.peer(), process.engine()));
        stats.finish(self.env.faults.triggered())
    }

    /// Adds the time and the engines' dumps to a violation, and ends the trace with it.
    pub fn into_violation(mut self, mut violation: Violation) -> Violation {
        violation.at = self.env.clock.elapsed();
        self.processes.iter_mut().for_each(Process::flush_trace);
        if let Some(process) = self.processes.first_mut() {
            process.note(Note::Remark(Instant::from_nanos(self.env.now()), &violation.to_string()));
        }
        if matches!(violation.rule, Rule::Progress | Rule::Mended | Rule::Quiet | Rule::NoLeak) {
            let dump = |process: usize| self.processes[process].engine().dump().to_string();
            violation.dump = self.env.checker.lives().living().map(dump).collect();
        }
        self.processes.iter().for_each(|process| tracing::trace!("{:?}", process.engine()));
        violation
    }
}
