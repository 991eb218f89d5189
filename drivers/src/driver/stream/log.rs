//! The buffer in which a stream's frames wait to leave. It is also the retransmit log of those that
//! are inline, so each of them is written just once.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::LENGTH;

/// A block that has been sent, and has at least this many bytes, takes no more.
const FULL: usize = 32 << 10;

/// So many empty blocks are kept for reuse, until no block has filled up for this long.
const MOST_SPARE: usize = 8;
const SPARE_TIME: Duration = Duration::from_millis(200);

/// Inline frames that follow each other in a block.
#[derive(Debug)]
struct Run {
    numbers: Range<u64>,
    bytes: Range<usize>,
}

#[derive(Debug, Default)]
struct Block {
    bytes: Vec<u8>,
    runs: Vec<Run>,
}

impl Block {
    #[inline]
    fn is_acked(&self, acked: u64) -> bool {
        self.runs.last().is_none_or(|run| run.numbers.end <= acked)
    }

    #[inline]
    fn clear(&mut self) {
        self.bytes.clear();
        self.runs.clear();
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    /// The block that takes new bytes. Only it can have any that are not sent yet.
    open: Block,
    /// How many of its bytes have been sent.
    sent: usize,
    /// The earlier blocks that have unacknowledged inline frames, oldest first.
    kept: VecDeque<Block>,
    spare: Vec<Block>,
    /// When [`Self::shrink`] first ran after a block last filled up.
    quiet_since: Option<Duration>,
}

impl Log {
    /// Returns the bytes that have not been sent.
    #[inline]
    pub fn unsent(&self) -> &[u8] {
        &self.open.bytes[self.sent..]
    }

    /// Returns how many bytes the open block has, sent ones included.
    #[inline]
    pub fn filled(&self) -> usize {
        self.open.bytes.len()
    }

    /// Returns the vector to append new bytes to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.open.bytes
    }

    /// Notes that the bytes from `start` on are the inline frame with this number.
    #[inline]
    pub fn keep(&mut self, number: u64, start: usize) {
        let end = self.open.bytes.len();
        match self.open.runs.last_mut() {
            Some(run) if run.bytes.end == start => {
                (run.numbers.end, run.bytes.end) = (number + 1, end)
            }
            _ => self.open.runs.push(Run { numbers: number..number + 1, bytes: start..end }),
        }
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.sent += len;
    }

    /// Whether it keeps any inline frame.
    #[inline]
    pub fn keeps_any(&self) -> bool {
        !(self.open.runs.is_empty() && self.kept.is_empty())
    }

    /// Frees what has been sent, but for the inline frames from the one numbered `acked` on. It costs
    /// the same however many frames that is.
    #[inline]
    pub fn trim(&mut self, acked: u64) {
        while self.kept.front().is_some_and(|block| block.is_acked(acked))
            && let Some(mut block) = self.kept.pop_front()
        {
            block.clear();
            self.spare.extend((self.spare.len() < MOST_SPARE).then_some(block));
        }
        if self.sent < self.open.bytes.len() {
            return;
        }
        if self.open.is_acked(acked) {
            self.open.clear();
            self.sent = 0;
        } else if self.sent >= FULL {
            self.kept.push_back(mem::replace(&mut self.open, self.spare.pop().unwrap_or_default()));
            (self.sent, self.quiet_since) = (0, None);
        }
    }

    /// Gives back the memory that a burst has left, once the stream has been quiet for a while.
    #[inline]
    pub fn shrink(&mut self, now: Duration) {
        if !self.spare.is_empty() && now >= *self.quiet_since.get_or_insert(now) + SPARE_TIME {
            self.spare = Vec::new();
            self.kept.shrink_to_fit();
        }
    }

    /// Shows `each` every inline frame that it keeps, with its number, and forgets them.
    pub fn drain(&mut self, mut each: impl FnMut(u64, &[u8])) {
        for block in self.kept.iter().chain([&self.open]) {
            for run in &block.runs {
                let (mut rest, mut numbers) =
                    (&block.bytes[run.bytes.clone()], run.numbers.clone());
                while let Some(((len, after), number)) =
                    rest.split_first_chunk::<LENGTH>().zip(numbers.next())
                {
                    let frame;
                    (frame, rest) = after.split_at(u32::from_le_bytes(*len) as usize);
                    each(number, frame);
                }
            }
        }
        self.kept.clear();
        self.open.runs.clear();
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_blocks_of_a_burst_are_freed_when_it_is_long_over() {
        let mut log = Log::default();
        for number in 0..3 {
            log.tail().resize(FULL, 0);
            log.keep(number, 0);
            log.consume(FULL);
            log.trim(0);
        }
        log.trim(3);
        let spare = [0, 199, 200].map(|ms| {
            log.shrink(Duration::from_millis(1000 + ms));
            log.spare.len()
        });
        assert_eq!((spare, log.kept.capacity()), ([3, 3, 0], 0));
    }

    #[test]
    fn it_keeps_every_unacknowledged_inline_frame_and_little_else() {
        for seed in 0..50 {
            let mut rng = rand_pcg::Pcg32::seed_from_u64(seed);
            let (mut log, mut model, mut acked) = (Log::default(), Vec::new(), 0);
            for number in 0..400 {
                let (frame, start) = (vec![number as u8; rng.random_range(0..3000)], log.filled());
                log.tail().extend((frame.len() as u32).to_le_bytes().iter().chain(&frame));
                if rng.random_bool(0.8) {
                    log.keep(number, start);
                    model.push((number, frame));
                }
                if rng.random_bool(0.3) {
                    log.consume(log.unsent().len());
                    acked = rng.random_range(acked..=number + 1);
                }
                log.trim(acked);
            }
            let mut kept = Vec::new();
            log.drain(|number, frame| kept.push((number, frame.to_vec())));
            assert!(model.ends_with(&kept) && kept.len() < 150, "seed {seed}");
            assert!(kept.len() >= model.iter().filter(|(number, _)| *number >= acked).count());
        }
    }
}
