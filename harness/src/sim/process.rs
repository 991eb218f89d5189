//! One incarnation of a peer: an engine, and the event loop that runs it.

use rerail_core::trace::Note;
use rerail_core::{Action, Engine, Identity, Instant, RailId, Storage};

use super::application::Application;
use super::check::Exhaustion;
use super::completion;
use super::driver::Driver;
use super::env::Env;
use super::fabric::Fabric;
use super::host::{Host, log};
use super::inspector::Inspector;
use super::observer::Observer;
use super::operator::Operator;
use super::outcome::Mark;
use super::peers::{self, Peers};
use super::scenario::Scenario;
use super::script::{Queue, Script};
use super::time::NEVER;
use super::violation::{Checked, Rule, Violation, ensure};
use crate::trace::{Traced, Writer};

/// More rounds of actions and calls than this in one turn are a livelock.
const MAX_ROUNDS: u32 = 1_000_000;

pub(super) struct Process<S: Storage> {
    index: usize,
    peer: usize,
    engine: Box<Traced<S>>,
    parts: Parts,
}

/// Everything in a process but its engine.
struct Parts {
    peers: Peers,
    driver: Driver,
    application: Application,
    operator: Operator,
    observer: Observer,
    /// It has yet to add all the other peers.
    adds_all: bool,
}

impl<S: Storage> Process<S> {
    /// The process's `index` in the world is also its incarnation number.
    pub fn new(scenario: &Scenario, peer: usize, index: usize) -> Checked<Self> {
        let spec = &scenario.peers[peer];
        let unusable = |error| Violation::new(Rule::Scenario, format!("peer {peer}: {error}"));
        let identity = Identity { id: peer as u64, incarnation: index as u64 };
        let engine = Engine::new(identity, spec.settings.clone()).map_err(unusable)?;
        let mut engine = Box::new(Traced::new(engine));
        for (id, port) in (0..).map(RailId).zip(&spec.ports) {
            engine.set_rail(id, port.capabilities).map_err(unusable)?;
        }
        engine.set_observing(scenario.observe);
        let parts = Parts {
            peers: Peers::new(scenario.peers.len()),
            driver: Driver::new(),
            application: Application::new(),
            operator: Operator::default(),
            observer: Observer::default(),
            adds_all: spec.adds_all,
        };
        Ok(Self { index, peer, engine, parts })
    }

    pub fn peer(&self) -> usize {
        self.peer
    }

    pub fn engine(&self) -> &Traced<S> {
        &self.engine
    }

    pub fn driver(&self) -> &Driver {
        &self.parts.driver
    }

    /// Starts to record the engine as one end of a trace.
    pub fn record(&mut self, scenario: &Scenario, writer: &Writer, name: &str) {
        writer.record(&mut self.engine, name);
        for (id, port) in (0..).map(RailId).zip(&scenario.peers[self.peer].ports) {
            self.note(Note::Rail(id, &format!("rail {}", port.rail)));
        }
        self.flush_trace();
    }

    /// Adds a note to the trace, if the engine is recorded.
    pub fn note(&mut self, note: Note) {
        self.engine.note(note);
    }

    pub fn flush_trace(&mut self) {
        self.engine.flush();
    }

    fn split<'h, 'a>(
        &'h mut self,
        env: &'h mut Env<'a>,
        fabric: &'h mut Fabric,
    ) -> (Host<'h, 'a, S>, &'h mut Parts) {
        let (process, peer, engine) = (self.index, self.peer, &mut *self.engine);
        (Host { process, peer, engine, env, fabric }, &mut self.parts)
    }

    /// Takes a turn of the event loop, if one is due and the process can run.
    pub fn turn(
        &mut self,
        env: &mut Env,
        fabric: &mut Fabric,
        script: &mut Script,
        inspector: &mut Inspector,
    ) -> Checked {
        let now = env.now();
        if !env.inbox(self.index).start_turn(now) || !env.checker.lives().is_alive(self.index) {
            return Ok(());
        }
        if let Some(until) = env.faults.asleep_until(self.peer) {
            env.stats.mark(Mark::Slept);
            env.wake_at(self.index, until);
            return Ok(());
        }
        let (mut host, parts) = self.split(env, fabric);
        parts.turn(&mut host, script, inspector)
    }

    /// Has the application close to the peers that have died while they were suspended.
    pub fn close_to_dead(&mut self, env: &mut Env, fabric: &mut Fabric) -> Checked {
        let (mut host, parts) = self.split(env, fabric);
        parts.peers.close_to_dead(&mut host)
    }
}

/// Ends a process. Its host closes its connections.
pub(super) fn kill(env: &mut Env, fabric: &mut Fabric, process: usize) {
    env.checker.lives_mut().on_death(process);
    fabric.close_all(env, process);
}

impl Parts {
    /// Runs one turn of the loop that the core's documentation describes.
    fn turn<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        script: &mut Script,
        inspector: &mut Inspector,
    ) -> Checked {
        let process = host.process;
        host.engine.set_time(Instant::from_nanos(host.env.now()));
        if std::mem::take(&mut self.adds_all) {
            self.peers.add_all(host)?;
        }
        while let Some(input) = host.env.inbox(process).pop() {
            self.driver.on_input(host, &mut self.peers, input)?;
        }
        inspector.maybe_inspect(host)?;
        host.engine.tick();
        self.peers.after_tick(host);
        inspector.maybe_inspect(host)?;
        let mut rounds = 0;
        while self.serve_engine(host, inspector)? || self.make_calls(host, script, inspector)? {
            rounds += 1;
            ensure!(rounds < MAX_ROUNDS, Progress, "the turn of process {process} does not end");
        }
        self.operator.check(host, &mut self.peers, &self.driver)?;
        if host.env.scenario.audit {
            self.driver.audit(host)?;
            while self.serve_engine(host, inspector)? {}
        }
        self.driver.check_drained(host)?;
        host.env.stats.sample_messages(host.engine.usage().messages);
        self.plan_next_turn(host, script);
        if peers::has_finished_closing(host) {
            let usage = host.engine.usage();
            ensure!(usage.sends + usage.receives == 0, Progress, "a close to all leaves {usage:?}");
            kill(host.env, host.fabric, process);
        }
        Ok(())
    }

    /// Carries out the engine's actions and pulls its posts. Returns whether there was anything to do.
    fn serve_engine<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        inspector: &mut Inspector,
    ) -> Checked<bool> {
        let mut acted = false;
        while let Some(action) = host.engine.poll() {
            log!(host, "does {action:?}");
            self.observer.before(host, action)?;
            self.act(host, action)?;
            inspector.maybe_inspect(host)?;
            acted = true;
        }
        Ok(self.driver.pull_ready(host)? || acted)
    }

    fn act<S: Storage>(&mut self, host: &mut Host<S>, action: Action) -> Checked {
        let (process, now) = (host.process, host.env.now());
        match action {
            Action::Sent(done) => host.env.checker.on_sent(now, process, done),
            Action::Received(done) => completion::on_received(host, &mut self.peers, done),
            Action::Exhausted(id) => {
                let remote = self.peers.remote(host, id);
                let exhaustion = Exhaustion {
                    reserved: host.engine.usage().reserved.envelopes,
                    stored: host.engine.peer(id).map_or(0, |peer| peer.stored.envelopes),
                    peers: host.engine.peers().count() as u64,
                };
                host.env.checker.lives_mut().on_exhausted(process, remote, exhaustion)
            }
            Action::Unreachable(id) => {
                host.env.stats.on_unreachable(host.env.clock.elapsed());
                let remote = self.peers.remote(host, id);
                let faulty = host.env.faults.triggered() > 0;
                host.env.checker.lives().check_unreachable(process, remote, faulty)
            }
            Action::PeerEnded(id, end) => {
                host.env.stats.on_peer_ended(host.env.clock.elapsed(), host.peer, end);
                let remote = self.peers.remote(host, id);
                host.env.checker.on_peer_ended(now, process, remote, end)
            }
            _ => self.driver.act(host, &mut self.peers, action),
        }
    }

    /// Makes the calls that are due and find room. Returns whether there were any.
    fn make_calls<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        script: &mut Script,
        inspector: &mut Inspector,
    ) -> Checked<bool> {
        let Self { peers, driver, application, operator, .. } = self;
        let mut called = operator.update(host, peers)?;
        called |= application.receive_claimed(host)?;
        if !host.env.scenario.peers[host.peer].settings.listens {
            called |= peers.add_all(host)?;
        }
        for queue in Queue::ALL {
            while let Some(request) = script.due(queue, host.env.now())
                && application.call(host, peers, driver, request)?
            {
                called = true;
                inspector.maybe_inspect(host)?;
                script.advance(queue);
            }
        }
        while script.receives_all()
            && let Some(receive) = host.env.checker.receive_for_unmatched(host.process)
            && application.receive(host, peers, None, receive)?
        {
            called = true;
        }
        Ok(called)
    }

    /// Sets the timer for the engine's deadline or for the next call, whichever comes first.
    fn plan_next_turn<S: Storage>(&self, host: &mut Host<S>, script: &Script) {
        let now = host.env.now();
        let deadline = host.engine.deadline().map_or(NEVER, Instant::as_nanos);
        let next_claim = self.application.next_claim().filter(|&due| due > now).unwrap_or(NEVER);
        let at = deadline.min(script.next_after(now)).min(next_claim);
        if at != NEVER {
            host.env.wake_at(host.process, at);
        }
    }
}
