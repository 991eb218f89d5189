//! Presents a space to stateright as a model, and searches it.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::fair::Until;
use super::marks::Met;
use super::process::{Input, Output, Process};
use super::shared::{Shared, fingerprint};
use super::space::{Dials, Space};
use super::step::Step;
use super::world::{Runner, World};
use crate::sim::Checked;

/// A run with more choices than this never comes to rest.
pub(super) const MOST_CHOICES: usize = 1000;

/// Each thread caches this many turns.
const CACHE_SIZE: usize = 1 << 13;

/// A cached turn: the fingerprint of its process and input, the process afterwards, and the output.
type CachedTurn = (u64, Shared<Process>, Arc<Output>);

thread_local! {
    /// Most turns of one process recur beside many states of the other. A search has threads
    /// of its own, so this never holds turns of two spaces.
    static TURNS: RefCell<Vec<Option<CachedTurn>>> = RefCell::new(vec![None; CACHE_SIZE]);
}

/// A choice that the search makes in a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// The first due step in the plain order is taken.
    Plain(Step),
    /// Another due step is taken, or a reset arrives.
    Detour(Step),
    Fault(Step),
    Timer(Step),
    /// No step is due, or every request is complete, so a fair run begins.
    Wait,
}

impl World {
    fn choices(&self, space: &Space, choices: &mut Vec<Choice>) {
        if self.is_complete() {
            return choices.push(Choice::Wait);
        }
        if self.left.faults > 0 {
            choices.extend(self.faults().map(Choice::Fault));
        }
        if self.left.timers > 0 {
            choices.extend(self.timers().map(Choice::Timer));
        }
        let with_hellos = match space.dials {
            Dials::AnyTime => true,
            Dials::Last => self.due(false).next().is_none(),
            Dials::InFairRun => false,
        };
        let mut due = self.due(with_hellos);
        let first = due.next();
        if self.left.detours != Some(0) {
            choices.extend(due.chain(self.resets(space)).map(Choice::Detour));
        }
        // The last choice is searched first.
        choices.push(first.map_or(Choice::Wait, Choice::Plain));
    }

    /// Follows a choice, and returns whether all has settled.
    pub fn follow(&mut self, choice: Choice, runner: &mut impl Runner) -> Checked<bool> {
        let left = &mut self.left;
        let step = match choice {
            Choice::Plain(step) => step,
            Choice::Detour(step) => {
                left.detours = left.detours.map(|detours| detours - 1);
                step
            }
            Choice::Fault(step) => {
                left.faults -= 1;
                step
            }
            Choice::Timer(step) => {
                left.timers -= 1;
                step
            }
            Choice::Wait => {
                self.check_prompt()?;
                let resumes = self.left.waits > 0 && self.left.faults > 0 && !self.is_complete();
                self.left.waits -= u8::from(resumes);
                let settled = self
                    .run_fairly(if resumes { Until::DialOrFence } else { Until::Settled }, runner);
                self.processes.iter().for_each(|process| runner.met().note_paths(&process.engine));
                return settled;
            }
        };
        self.take(step, runner, false).map(|_| false)
    }
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    /// The number counts the choices that first led here. It is no part of the state's identity.
    Running(World, usize),
    Settled,
    Violated,
}

impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Running(world, _) => world.hash(hasher),
            other => std::mem::discriminant(other).hash(hasher),
        }
    }
}

struct Search {
    space: Space,
    met: Met,
}

impl Runner for &Search {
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
        once: bool,
    ) -> Checked<Arc<Output>> {
        if once {
            return process.edit().turn(&self.space, &input).map(Arc::new);
        }
        let key = fingerprint(&(&*process, &input));
        TURNS.with_borrow_mut(|turns| match &mut turns[key as usize % CACHE_SIZE] {
            Some((known, after, output)) if *known == key => {
                *process = after.clone();
                Ok(output.clone())
            }
            slot => {
                let output = Arc::new(process.edit().turn(&self.space, &input)?);
                self.met.note_paths(&process.engine);
                *slot = Some((key, process.clone(), output.clone()));
                Ok(output)
            }
        })
    }
}

impl Model for Search {
    type State = State;
    type Action = Choice;

    fn init_states(&self) -> Vec<State> {
        let mut world = World::new(&self.space);
        vec![world.begin(&mut &*self).map_or(State::Violated, |()| State::Running(world, 0))]
    }

    fn actions(&self, state: &State, choices: &mut Vec<Choice>) {
        if let State::Running(world, _) = state {
            world.choices(&self.space, choices);
        }
    }

    fn next_state(&self, state: &State, choice: Choice) -> Option<State> {
        let State::Running(world, depth) = state else { return None };
        let mut world = world.clone();
        Some(match world.follow(choice, &mut &*self) {
            Ok(true) => State::Settled,
            Ok(false) if *depth < MOST_CHOICES => State::Running(world, depth + 1),
            _ => State::Violated,
        })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always("promise and progress", |_, state| !matches!(state, State::Violated))]
    }
}

/// The result of one search.
pub(super) struct Found {
    pub states: usize,
    pub transitions: usize,
    pub met: Vec<String>,
    /// These choices lead to a violation.
    pub violation: Option<Vec<Choice>>,
}

/// Searches depth first, and tells `progress` the number of states now and then.
pub(super) fn search(space: Space, threads: usize, progress: &mut dyn FnMut(usize)) -> Found {
    let builder = Search { space, met: Met::default() }.checker().threads(threads);
    let mut checker = builder.finish_when(HasDiscoveries::AnyFailures).spawn_dfs();
    for worker in checker.handles() {
        while !worker.is_finished() {
            progress(checker.unique_state_count());
            std::thread::sleep(Duration::from_millis(20));
        }
        // A search that lost a thread has not seen every state.
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
    Found {
        states: checker.unique_state_count(),
        transitions: checker.state_count() - 1,
        met: checker.model().met.names(&Process::new(&space, 0).engine),
        violation: checker.discoveries().into_values().next().map(|path| path.into_actions()),
    }
}
