//! The course of a run: first the scenario, and then the checks on a network that has healed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rerail_core::{Fixed, Growable, Storage};

use super::at_rest;
use super::check::Remote;
use super::outcome::Outcome;
use super::scenario::{Receive, Request, Scenario, Tables};
use super::time::{Nanos, nanos};
use super::violation::{Checked, Rule, Violation};
use super::world::World;
use crate::trace::Writer;

const MILLISECOND: Nanos = 1_000_000;

impl Scenario {
    /// Runs the scenario, then lets the faults heal and all work finish. Every run of it goes the same way.
    ///
    /// # Errors
    /// Fails if the promise is broken, an engine panics, or the scenario cannot be run.
    pub fn run(&self) -> Result<Outcome, Violation> {
        self.run_with(None)
    }

    /// Does the same as [`run`](Self::run), and records each process as one end of a trace.
    ///
    /// # Errors
    /// Fails as `run` does. The trace then ends with the violation.
    pub fn record(&self, writer: &Writer) -> Result<Outcome, Violation> {
        self.run_with(Some(writer))
    }

    fn run_with(&self, writer: Option<&Writer>) -> Result<Outcome, Violation> {
        match self.tables {
            Tables::Growable => run(World::<Growable>::new(self, writer)),
            Tables::Fixed => run(World::<Fixed<24, 72, 8, 16>>::new(self, writer)),
        }
    }
}

fn run<S: Storage>(mut world: World<S>) -> Result<Outcome, Violation> {
    let result =
        catch_unwind(AssertUnwindSafe(|| run_phases(&mut world))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            Err(Violation::new(Rule::NoPanic, text.to_owned()))
        });
    match result {
        Ok(()) => Ok(world.into_outcome()),
        Err(violation) => Err(world.into_violation(*violation)),
    }
}

fn run_phases<S: Storage>(world: &mut World<S>) -> Checked {
    world.start()?;
    let last_call = world.env().scenario.calls.iter().map(|call| nanos(call.at)).max();
    world.advance(last_call.unwrap_or(0) + MILLISECOND)?;
    run_until_clear(world, Rule::Progress, |world| world.env().checker.overdue())?;
    world.end_own_work();

    finish_requests(world)?;
    restore_links(world)?;
    finish_requests(world)?;
    run_until_clear(world, Rule::Quiet, at_rest::busy_engine)?;
    run_until_clear(world, Rule::NoLeak, at_rest::leak)
}

/// Runs until the faults have healed and `find_problem` finds nothing. A problem that outlasts every
/// timeout is a violation of `rule`.
fn run_until_clear<S: Storage>(
    world: &mut World<S>,
    rule: Rule,
    find_problem: impl Fn(&World<S>) -> Option<String>,
) -> Checked {
    let (began, mut stride) = (world.env().now(), MILLISECOND);
    loop {
        let (now, healed_at) = (world.env().now(), world.env().faults.healed_at());
        if now < healed_at {
            world.advance(healed_at)?;
            continue;
        }
        world.close_to_dead()?;
        let Some(problem) = find_problem(world) else { return Ok(()) };
        // Each incarnation of a peer has the whole time to refuse dials (rule E4).
        let checker = &world.env().checker;
        let since = began.max(healed_at).max(checker.lives().incarnation_followed_at());
        if now > since.max(checker.completed_at()) + longest_wait(world.env().scenario) {
            return Err(Violation::new(rule, problem));
        }
        world.advance(now + stride)?;
        stride = (2 * stride).min(250 * MILLISECOND);
    }
}

/// Returns the longest time that the settings let an engine take to notice anything.
fn longest_wait(scenario: &Scenario) -> Nanos {
    let waits = scenario.peers.iter().map(|peer| {
        let settings = &peer.settings;
        let to_give_up = settings.refusal_timeout.max(settings.peer_timeout.unwrap_or_default());
        let rounds = settings.silence_timeout + settings.dial_timeout + settings.probe_interval;
        to_give_up + 4 * settings.idle_timeout + 10 * rounds
    });
    nanos(waits.max().unwrap_or_default())
}

/// Sends a message for each receive that is left, until every request is complete.
fn finish_requests<S: Storage>(world: &mut World<S>) -> Checked {
    let mut sent_for = Vec::new();
    loop {
        run_until_clear(world, Rule::Progress, |world| {
            let checker = &world.env().checker;
            let blocked =
                checker.lives().living().find(|&process| world.has_unstarted_sends(process));
            let blocked = blocked.map(|process| format!("process {process} cannot send"));
            checker.overdue().or_else(|| checker.undelivered()).or(blocked)
        })?;
        let (env, now) = (world.env(), world.env().now());
        let sends = env.checker.sends_for_posted();
        if sends.is_empty() {
            return Ok(());
        }
        let receives: Vec<_> = sends.iter().map(|&(receive, ..)| receive).collect();
        if receives == sent_for && env.checker.completed_at() + longest_wait(env.scenario) < now {
            let detail = format!("no message reaches the receives {receives:?}");
            return Err(Violation::new(Rule::Progress, detail));
        }
        sent_for = receives;
        for (_, process, send) in sends {
            world.call_now(process, Request::Send(send));
        }
        world.advance(now + MILLISECOND)?;
    }
}

/// Has each process post a receive for one peer, and checks that all its links to that peer come back.
fn restore_links<S: Storage>(world: &mut World<S>) -> Checked {
    let mut watched = Vec::new();
    for process in world.env().checker.lives().living().collect::<Vec<_>>() {
        let lives = world.env().checker.lives();
        let Some(remote) = lives.partners(process).find(|remote| remote.process != process) else {
            continue;
        };
        let from = Some(lives.peer_of(remote.process));
        let receive = Receive { from, context: u32::MAX, ..Receive::default() };
        world.call_now(process, Request::Receive(receive));
        watched.push((process, remote));
    }
    world.advance(world.env().now() + MILLISECOND)?;
    run_until_clear(world, Rule::Mended, |world| {
        let checker = &world.env().checker;
        let waits = |&&(process, remote): &&(usize, Remote)| checker.waits_for(process, remote);
        let mut waiting = watched.iter().filter(waits);
        waiting.find_map(|&(process, remote)| at_rest::broken_link(world, process, remote))
    })
}
