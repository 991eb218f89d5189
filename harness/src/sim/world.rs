//! The state of a run, and its virtual clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use rerail_core::{
    Connection, Engine, Fixed, Growable, Identity, MAX_HEADER, PeerId, Rail, RailId, RegionId,
    Stash, Storage,
};

use super::application::Script;
use super::check::{Checked, Far, Ledger, Rule, Steps, Violation, ensure};
use super::clock::{Timer, Timers};
use super::faults::Faults;
use super::input::Input;
use super::map::Map;
use super::network::End;
use super::operator::Orders;
use super::outcome::{MARK_NAMES, Mark, Outcome, tally};
use super::posts::Region;
use super::probes::Held;
use super::scenario::{Network, Scenario, Tables};
use super::{Nanos, nanos};
use crate::trace::{Traced, Writer};

/// More events than this in a row, with no request completing, are a livelock.
const MOST_IDLE_EVENTS: u64 = 20_000_000;

/// One incarnation of a peer. Its place in the world's list is its incarnation number.
pub(super) struct Process<S: Storage> {
    pub peer: usize,
    pub engine: Box<Traced<S>>,
    pub turn_at: Option<Nanos>,
    /// The last deadline for which a timer was set. Turn after turn, it asks for the same one.
    alarm: Nanos,
    reaction: Nanos,
    pub inputs: VecDeque<Input>,
    /// Local completions on their way, in the order in which they are due.
    pub completions: VecDeque<(Nanos, Input)>,
    /// The ends that have not been restarted.
    pub ends: Map<Connection, usize>,
    /// Ends that may have something to pull.
    pub ready: Vec<usize>,
    /// The keys of its regions.
    pub regions: BTreeMap<RegionId, usize>,
    pub stashes: BTreeMap<Stash, Vec<u8>>,
    pub stashed: u64,
    /// The incarnation of each peer that its application talks to.
    pub known: Vec<Option<PeerId>>,
    /// What each name that its engine has given stands for, void ones included.
    pub names: Map<PeerId, Far>,
    /// The peers that it has removed, until their messages are dropped.
    pub removing: BTreeSet<PeerId>,
    pub contexts: BTreeSet<u32>,
    pub claims: VecDeque<Held>,
    /// What its operator has told its engine.
    pub orders: Orders,
    /// Whether that is anything at all.
    pub ordered: bool,
    pub steps: Steps,
}

pub(super) struct World<'a, S: Storage> {
    pub scenario: &'a Scenario,
    pub writer: Option<&'a Writer>,
    pub now: Nanos,
    timers: Timers,
    /// How many timers have been set.
    pub serial: u64,
    pub idle_events: u64,
    pub rng: Pcg64Mcg,
    /// Apart from `rng`, so that looking inside an engine changes nothing else.
    pub inspections: Pcg64Mcg,
    pub processes: Vec<Process<S>>,
    /// When a process last turned from one incarnation of a peer to a later one.
    pub moved_on_at: Nanos,
    /// The latest process of each peer, and what the peer has yet to call.
    pub latest: Vec<usize>,
    pub scripts: Vec<Script>,
    /// Both ends of every connection. Their places differ in the lowest bit.
    pub ends: Vec<End>,
    /// By key. `None` once withdrawn.
    pub regions: Vec<Option<Region>>,
    /// Emptied buffers of pieces, to be used again.
    pub spare: Vec<Vec<u8>>,
    /// Where engines write their headers.
    pub header: [u8; MAX_HEADER],
    /// The longest pause that needs no reason.
    pub usual_pause: Nanos,
    pub faults: Faults,
    pub ledger: Ledger<'a>,
    marks: [u64; MARK_NAMES.len()],
    pub outcome: Outcome,
}

impl Scenario {
    /// Runs it, then lets the faults heal and all work finish. Every run of it goes the same way.
    ///
    /// # Errors
    /// If the promise is broken, an engine panics, or the scenario cannot be run.
    pub fn run(&self) -> Result<Outcome, Violation> {
        self.run_with(None)
    }

    /// The same as [`run`](Self::run), and records each process as one end of a trace.
    ///
    /// # Errors
    /// As for `run`. The trace then ends with the violation.
    pub fn record(&self, writer: &Writer) -> Result<Outcome, Violation> {
        self.run_with(Some(writer))
    }

    fn run_with(&self, writer: Option<&Writer>) -> Result<Outcome, Violation> {
        match self.tables {
            Tables::Growable => World::<Growable>::new(self, writer).run(),
            Tables::Fixed => World::<Fixed<24, 72, 8, 16>>::new(self, writer).run(),
        }
    }

    /// How many receives, and how many messages, a peer's engine can hold.
    pub(super) fn capacities(&self, peer: usize) -> (u32, u32) {
        let settings = &self.peers[peer].settings;
        match self.tables {
            Tables::Growable => (settings.max_requests, settings.unmatched_messages),
            Tables::Fixed => (settings.max_requests.min(8), settings.unmatched_messages.min(16)),
        }
    }

    /// What a peer's port on a rail says of itself.
    pub(super) fn terms(&self, peer: usize, rail: usize) -> Rail {
        let mut ports = self.peers[peer].ports.iter();
        ports.find(|port| port.rail == rail).map(|port| port.terms).unwrap_or_default()
    }

    /// A peer's own number for a rail, if it is on it.
    pub(super) fn port(&self, peer: usize, rail: usize) -> Option<RailId> {
        let place = self.peers[peer].ports.iter().position(|port| port.rail == rail)?;
        Some(RailId(place as u8))
    }
}

impl<'a, S: Storage> World<'a, S> {
    fn new(scenario: &'a Scenario, writer: Option<&'a Writer>) -> Self {
        Self {
            scenario,
            writer,
            now: 0,
            timers: Timers::default(),
            serial: 0,
            idle_events: 0,
            rng: Pcg64Mcg::seed_from_u64(scenario.seed),
            inspections: Pcg64Mcg::seed_from_u64(!scenario.seed),
            processes: Vec::new(),
            moved_on_at: 0,
            latest: vec![0; scenario.peers.len()],
            scripts: (0..scenario.peers.len()).map(|peer| Script::new(scenario, peer)).collect(),
            ends: Vec::new(),
            regions: Vec::new(),
            spare: Vec::new(),
            header: [0; MAX_HEADER],
            usual_pause: scenario.usual_pause(),
            faults: Faults::default(),
            ledger: Ledger::new(scenario),
            marks: [0; MARK_NAMES.len()],
            outcome: Outcome::default(),
        }
    }

    fn run(mut self) -> Result<Outcome, Violation> {
        let result = catch_unwind(AssertUnwindSafe(|| self.run_phases())).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            Err(Violation::new(Rule::NoPanic, text.to_owned()))
        });
        if let Err(mut violation) = result {
            violation.at = self.time();
            self.record_violation(&violation);
            if matches!(violation.rule, Rule::Progress | Rule::Mended | Rule::Quiet | Rule::NoLeak)
            {
                let dump = |process: usize| self.processes[process].engine.dump().to_string();
                violation.dump = self.ledger.living().map(dump).collect();
            }
            self.processes.iter().for_each(|process| tracing::trace!("{:?}", process.engine));
            return Err(*violation);
        }
        let mut outcome = self.outcome;
        outcome.triggered = self.faults.triggered;
        tally(&mut outcome.coverage.faults, MARK_NAMES.iter().copied().zip(self.marks));
        for Process { peer, engine, .. } in &self.processes {
            tally(&mut outcome.coverage.paths, engine.paths());
            let links = engine.peers().flat_map(|far| engine.links(far));
            outcome.links.extend(links.map(|link| (*peer, link)));
        }
        Ok(outcome)
    }

    /// Starts a new incarnation of a peer.
    pub fn spawn(&mut self, peer: usize) -> Checked {
        let (index, spec) = (self.processes.len(), &self.scenario.peers[peer]);
        let unusable = |error| Violation::new(Rule::Scenario, format!("peer {peer}: {error}"));
        let identity = Identity { id: peer as u64, incarnation: index as u64 };
        let engine = Engine::new(identity, spec.settings.clone()).map_err(unusable)?;
        let mut engine = Box::new(Traced::new(engine));
        for (id, port) in spec.ports.iter().enumerate() {
            engine.set_rail(RailId(id as u8), port.terms).map_err(unusable)?;
        }
        engine.set_observing(self.scenario.observe);
        self.processes.push(Process {
            peer,
            engine,
            turn_at: None,
            alarm: 0,
            reaction: nanos(spec.reaction).max(1),
            inputs: VecDeque::new(),
            completions: VecDeque::new(),
            ends: Map::default(),
            ready: Vec::new(),
            regions: BTreeMap::new(),
            stashes: BTreeMap::new(),
            stashed: 0,
            known: vec![None; self.scenario.peers.len()],
            names: Map::default(),
            removing: BTreeSet::new(),
            contexts: BTreeSet::from([0]),
            claims: VecDeque::new(),
            orders: Orders::default(),
            ordered: false,
            steps: Steps::default(),
        });
        self.record_process();
        self.latest[peer] = index;
        self.ledger.spawn(peer);
        // The others may want to make themselves known to it.
        (0..=index).for_each(|process| self.wake(process, self.now));
        Ok(())
    }

    #[inline]
    pub fn network(&self, end: usize) -> &'a Network {
        &self.scenario.rails[self.ends[end].rail]
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.now)
    }

    #[inline]
    pub fn mark(&mut self, mark: Mark) {
        self.marks[mark as usize] += 1;
    }

    #[inline]
    pub fn mark_if(&mut self, happened: bool, mark: Mark) {
        self.marks[mark as usize] += u64::from(happened);
    }

    #[inline]
    pub fn schedule(&mut self, at: Nanos, timer: Timer, place: usize) {
        self.serial += 1;
        self.timers.push(at, timer, place);
    }

    /// Makes sure that a process runs its loop once it has noticed what happens at `at`.
    #[inline]
    pub fn wake(&mut self, index: usize, at: Nanos) {
        let process = &mut self.processes[index];
        let at = at.max(self.now) + process.reaction;
        if process.turn_at.is_none_or(|planned| at < planned) {
            process.turn_at = Some(at);
            if at != process.alarm {
                if at > self.now + process.reaction {
                    process.alarm = at;
                }
                self.schedule(at, Timer::Turn, index);
            }
        }
    }

    /// Moves the clock on to `until`.
    pub fn advance(&mut self, until: Nanos) -> Checked {
        while let Some((at, timer, place)) = self.timers.pop_due(until) {
            self.check_pause(at - self.now)?;
            (self.now, self.ledger.now) = (at, at);
            self.idle_events += 1;
            ensure!(self.idle_events < MOST_IDLE_EVENTS, Progress, "busy, but nothing completes");
            match timer {
                Timer::Turn => {
                    self.turn(place)?;
                    self.processes[place].engine.flush();
                }
                Timer::Complete => self.release_completions(place),
                Timer::Transmit => self.transmit(place)?,
                Timer::Deliver => self.deliver(place)?,
                Timer::Fail => self.fail(place, Mark::RetriesRanOut),
                Timer::Fence => self.end_fence(place),
                Timer::Strike => self.strike(place),
                Timer::Mend => self.mend(place)?,
            }
        }
        self.check_pause(until - self.now)?;
        (self.now, self.ledger.now) = (until, until);
        Ok(())
    }
}
