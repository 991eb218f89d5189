//! The source of a random run's choices: a fuzzer's bytes while they last, and then a seeded generator.

use std::convert::Infallible;

use rand::{Rng as _, SeedableRng, TryRng};
use rand_pcg::Pcg64Mcg;

pub(super) struct Rng {
    seeded: Pcg64Mcg,
    /// The bytes are reversed, so that the next one is last.
    choices: Vec<u8>,
}

impl Rng {
    pub fn new(seed: u64, choices: &[u8]) -> Self {
        let choices = choices.iter().rev().copied().collect();
        Self { seeded: Pcg64Mcg::seed_from_u64(seed), choices }
    }
}

/// A choice becomes the high bits, which are those that pick from a range.
impl TryRng for Rng {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        let bits = self.seeded.next_u32();
        Ok(self.choices.pop().map_or(bits, |choice| u32::from(choice) << 24 | bits >> 8))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        let bits = self.seeded.next_u64();
        Ok(self.choices.pop().map_or(bits, |choice| u64::from(choice) << 56 | bits >> 8))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.seeded.try_fill_bytes(bytes)
    }
}
