//! The model checker: a search of every interleaving of two engines, within the bounds of a
//! [`Space`]. `docs/testing.md` says what is modelled, and why the search is sound.
//!
//! ```
//! use rerail_harness::model::Space;
//!
//! let mut space = Space::named("get").expect("it is a default space");
//! space.bounds.faults = 1;
//! assert!(space.check(1, |_states| {}).counterexample.is_none());
//! ```

mod counterexample;
mod enabled;
mod fair;
mod inline;
mod input;
mod marks;
mod packet;
mod posts;
mod process;
mod requests;
mod search;
mod shared;
mod space;
mod spaces;
mod step;
mod turn;
mod world;

pub use counterexample::Counterexample;
pub use space::{Bounds, Dials, Firewall, Space, Start, Transport};

/// The result of searching a space.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The number of distinct states.
    pub states: usize,
    /// The number of choices that were followed, to new states and to known ones.
    pub transitions: usize,
    /// The hard cases and the engine's recovery paths that some run met.
    pub met: Vec<String>,
    /// The first counterexample, at which the search stopped.
    pub counterexample: Option<Counterexample>,
}

impl Space {
    /// Searches the whole space, and tells `progress` the number of states now and then.
    ///
    /// # Panics
    /// Panics if the space has more than 2 rails, more than 8 messages from one end, or one of more than 8 bytes.
    pub fn check(self, threads: usize, mut progress: impl FnMut(usize)) -> Outcome {
        let fits = |lengths: &&[u8]| lengths.len() <= 8 && lengths.iter().all(|&len| len <= 8);
        assert!(self.rails.len() <= 2 && self.messages.iter().all(fits), "{self:?} is too large");
        let found = search::search(self, threads.max(1), &mut progress);
        // With fewer faults, a counterexample is easier to read.
        let counterexample = found.violation.map(|choices| {
            let fewer = (0..self.bounds.faults).find_map(|faults| {
                let space = Self { bounds: Bounds { faults, ..self.bounds }, ..self };
                Some((space, search::search(space, 1, &mut |_| {}).violation?))
            });
            let (space, choices) = fewer.unwrap_or((self, choices));
            Counterexample::new(space, &choices)
        });
        Outcome {
            states: found.states,
            transitions: found.transitions,
            met: found.met,
            counterexample,
        }
    }
}
