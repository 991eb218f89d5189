//! Choices between ways of copying, by what each has been measured to cost.
//!
//! The costs depend on whether the two cores share a cache, and on what the program does with its
//! buffers. Neither can be asked for, and both can change at any time.

use std::time::{Duration, Instant};

/// Of this many messages of a size, the first few go the dearer way, to see whether it still is.
const PERIOD: u32 = 256;
const TRIALS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub(super) enum Method {
    Ring,
    Get,
}

#[derive(Clone, Copy, Debug, Default)]
struct Class {
    /// How many choices there have been.
    uses: u32,
    /// Nanoseconds for a byte, for each of two ways.
    costs: [Option<f32>; 2],
}

impl Class {
    /// A cost rises only step by step, as any one copy may have been interrupted.
    fn note(&mut self, way: usize, len: u64, took: Duration) {
        let (cost, sample) = (&mut self.costs[way], took.as_nanos() as f32 / len.max(1) as f32);
        *cost = Some(cost.map_or(sample, |cost| sample.min(cost.max(0.001) * 1.5)));
    }

    /// Whether the second way is known to be cheaper, by more than this factor.
    fn prefers_second(&self, factor: f32) -> bool {
        matches!(self.costs, [Some(first), Some(second)] if second * factor < first)
    }

    /// Counts a choice, and returns its place in a cycle of `period`.
    fn next_turn(&mut self, period: u32) -> u32 {
        self.uses = self.uses.wrapping_add(1);
        self.uses.wrapping_sub(1) % period
    }
}

/// Whether a receiver should get a large message by itself, or have it come through the ring.
///
/// A get is one copy, and is quick if the sender's buffer is still in the receiver's cache. The ring
/// takes a copy at each end, and is quicker for a buffer that has just been written.
#[derive(Debug, Default)]
pub(super) struct Costs {
    /// Messages from 16 KiB up fall in classes that are a factor of four apart.
    classes: [Class; 6],
    /// The class of the latest message. Measurements count towards that.
    current: usize,
}

impl Costs {
    /// Says whether the next message, of `len` bytes, should come by get.
    pub fn prefers_get(&mut self, len: u64) -> bool {
        self.current = ((len >> 14).max(1).ilog2() as usize / 2).min(self.classes.len() - 1);
        let class = &mut self.classes[self.current];
        (class.next_turn(PERIOD) < TRIALS) != class.prefers_second(1.0)
    }

    /// Notes what it took to bring in `len` bytes.
    pub fn note(&mut self, method: Method, len: u64, took: Duration) {
        self.classes[self.current].note(method as usize, len, took);
    }
}

/// Whether a writer should use non-temporal stores, which go past the caches.
///
/// The reader's core holds each line of the area from the last round. Where the cores share no cache,
/// taking those lines back makes ordinary stores several times as slow as going through memory.
#[derive(Debug, Default)]
pub(super) struct WriteCosts {
    /// One is for eager messages, and one for chunks.
    classes: [Class; 2],
}

impl WriteCosts {
    /// Fewer bytes than this are never worth the fence that must follow such stores.
    const SHORTEST: usize = 2 << 10;
    /// In this many writes, one of each way is timed.
    const PERIOD: u32 = 64;
    /// The reader pays for non-temporal stores too, so they must be this much cheaper for the writer.
    const MARGIN: f32 = 2.0;

    /// Has `write` copy `len` bytes, and tells it whether to use non-temporal stores.
    #[inline]
    pub fn write(&mut self, len: usize, write: impl FnOnce(bool)) {
        if len < Self::SHORTEST {
            return write(false);
        }
        let class = &mut self.classes[usize::from(len > 16 << 10)];
        let turn = class.next_turn(Self::PERIOD);
        let streams = class.prefers_second(Self::MARGIN) != (turn == Self::PERIOD - 1);
        let began = (turn >= Self::PERIOD - 2).then(Instant::now);
        write(streams);
        if let Some(began) = began {
            class.note(streams.into(), len as u64, began.elapsed());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Moves a period's messages at these costs in microseconds, and returns how many came by get.
    fn gets(costs: &mut Costs, len: u64, [ring, get]: [u64; 2]) -> usize {
        let by_get = |_: &u32| {
            let (method, took) =
                if costs.prefers_get(len) { (Method::Get, get) } else { (Method::Ring, ring) };
            costs.note(method, len, Duration::from_micros(took));
            matches!(method, Method::Get)
        };
        (0..PERIOD).filter(by_get).count()
    }

    #[test]
    fn each_size_follows_its_cheaper_way_and_tries_the_other() {
        let mut costs = Costs::default();
        assert_eq!(gets(&mut costs, 1 << 20, [100, 300]), 3);
        assert_eq!(gets(&mut costs, 1 << 16, [20, 7]), 255);
        assert_eq!(gets(&mut costs, 1 << 20, [100, 300]), 3);
        assert_eq!(gets(&mut costs, 1 << 20, [100, 60]), 254);
        assert!(gets(&mut costs, 1 << 20, [100, 300]) <= 3);
    }

    #[test]
    fn long_writes_stream_where_ordinary_stores_are_far_dearer() {
        let streamed = |len, costs: [f32; 2]| {
            let (mut chooser, mut count) = (WriteCosts::default(), 0);
            for _ in 0..WriteCosts::PERIOD {
                chooser.classes =
                    chooser.classes.map(|class| Class { costs: costs.map(Some), ..class });
                chooser.write(len, |streams| count += u32::from(streams));
            }
            count
        };
        let counts = [(4096, [0.6, 0.1]), (32 << 10, [0.15, 0.1]), (2047, [0.6, 0.1])];
        assert_eq!(counts.map(|(len, costs)| streamed(len, costs)), [63, 1, 0]);
    }
}
