//! Generates a scenario from a seed. Each seed draws its own mix of settings, so that rare
//! combinations come up often.

mod calls;
mod faults;
mod hosts;
mod inline;
mod rng;
mod scenario;

use std::time::Duration;

use rand::RngExt;

use self::rng::Rng;
use super::scenario::Scenario;

struct Generator {
    rng: Rng,
    scenario: Scenario,
    /// Calls and faults cluster just after these times.
    bursts: Vec<Duration>,
}

impl Generator {
    fn new(seed: u64, choices: &[u8]) -> Self {
        let scenario = Scenario { seed, optional_faults: true, ..Scenario::default() };
        Self { rng: Rng::new(seed, choices), scenario, bursts: Vec::new() }
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.random_ratio(1, chances)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit as u32) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn micros(&mut self, choices: &[u64]) -> Duration {
        Duration::from_micros(self.pick(choices))
    }

    /// Draws a time of up to one of `limits`, which are in microseconds.
    fn up_to(&mut self, limits: &[u64]) -> Duration {
        let limit = self.pick(limits);
        Duration::from_nanos(self.rng.random_range(0..=limit * 1000))
    }

    fn moment(&mut self) -> Duration {
        let burst = self.below(self.bursts.len());
        self.bursts[burst] + self.up_to(&[0, 300, 2000, 10_000])
    }

    fn peer(&mut self) -> usize {
        self.below(self.scenario.peers.len())
    }

    fn other_than(&mut self, peer: usize) -> usize {
        let peers = self.scenario.peers.len();
        (peer + 1 + self.below(peers - 1)) % peers
    }
}
