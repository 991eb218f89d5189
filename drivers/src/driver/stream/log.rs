//! The buffer in which a stream's frames wait to leave. It is also the retransmit log of those that
//! are inline, so each of them is written just once.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::framing::Framing;

/// A block that has been sent, and has at least this many bytes, takes no more.
const FULL: usize = 32 << 10;

/// So many empty blocks are kept for reuse.
const MOST_SPARE: usize = 8;

/// A log that has shrunk keeps so many bytes of room, which is enough for keepalives.
const LEAST_ROOM: usize = 256;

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
    /// The frames before the one with this number are acknowledged.
    acked: u64,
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

    /// Whether [`Self::acknowledge`] has not been given this number yet.
    #[inline]
    pub fn is_news(&self, acked: u64) -> bool {
        acked != self.acked
    }

    /// Notes that the peer has the frames before the one numbered `acked`, and [trims](Self::trim).
    #[inline]
    pub fn acknowledge(&mut self, acked: u64) {
        self.acked = acked;
        self.trim();
    }

    /// Frees what has been sent, but for unacknowledged inline frames. It costs the same however
    /// many frames that is.
    #[inline]
    pub fn trim(&mut self) {
        let acked = self.acked;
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
            self.sent = 0;
        }
    }

    /// Frees the blocks that hold nothing. Frames that are still kept get a block of their own: where
    /// acknowledgements lag by a frame, the open one would never be free.
    pub fn free_blocks(&mut self) {
        if self.unsent().is_empty() && !self.open.runs.is_empty() {
            self.open.bytes.shrink_to(self.sent + LEAST_ROOM);
            self.kept.push_back(mem::take(&mut self.open));
            self.sent = 0;
        } else if self.open.bytes.is_empty() && self.open.bytes.capacity() > LEAST_ROOM {
            self.open.bytes = Vec::new();
        }
        self.spare.clear();
    }

    /// Frees all the room that holds nothing.
    pub fn shrink(&mut self) {
        self.free_blocks();
        self.spare = Vec::new();
        self.kept.shrink_to(4 * self.kept.len());
        self.open.runs.shrink_to_fit();
        self.open.bytes.shrink_to(LEAST_ROOM);
    }

    /// Shows `each` every inline frame that it keeps, with its number, and forgets them.
    pub fn drain(&mut self, framing: Framing, mut each: impl FnMut(u64, &[u8])) {
        for block in self.kept.iter().chain([&self.open]) {
            for run in &block.runs {
                let mut rest = &block.bytes[run.bytes.clone()];
                for number in run.numbers.clone() {
                    let Some(len) = framing.len(rest) else { break };
                    each(number, &rest[framing.prefix()..][..len]);
                    rest = &rest[framing.extent(rest)..];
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
    fn shrinking_frees_all_that_a_burst_has_left() {
        let mut log = Log::default();
        for number in 0..3 {
            log.tail().resize(FULL, 0);
            log.keep(number, 0);
            log.consume(FULL);
            log.trim();
        }
        log.tail().resize(FULL / 2, 0);
        log.keep(3, 0);
        log.consume(FULL / 2);
        log.acknowledge(4);
        assert_eq!(log.spare.len(), 3);

        log.shrink();
        let lists = [log.spare.capacity(), log.kept.capacity(), log.open.runs.capacity()];
        assert_eq!((lists, log.open.bytes.capacity()), ([0; 3], 0));
    }

    #[test]
    fn a_log_that_shrinks_keeps_only_the_frames_that_lag() {
        let mut log = Log::default();
        for number in 0..20 {
            let start = log.filled();
            log.tail().resize(start + 4000, 0);
            log.keep(number, start);
            log.consume(4000);
            log.acknowledge(number);
            log.shrink();
            let room = log.kept.iter().chain([&log.open]).map(|block| block.bytes.capacity());
            assert!(room.sum::<usize>() <= 4000 + 2 * LEAST_ROOM);
        }
    }

    #[test]
    fn a_frame_that_is_acknowledged_while_a_later_one_waits_is_freed_when_that_leaves() {
        let mut log = Log::default();
        log.tail().resize(100, 0);
        log.keep(0, 0);
        log.consume(100);
        log.tail().resize(120, 0);
        log.acknowledge(1);
        log.consume(20);
        log.trim();
        assert_eq!((log.keeps_any(), log.filled()), (false, 0));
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
                log.acknowledge(acked);
                if rng.random_bool(0.1) {
                    log.shrink();
                }
            }
            let mut kept = Vec::new();
            log.drain(Framing::Plain, |number, frame| kept.push((number, frame.to_vec())));
            assert!(model.ends_with(&kept) && kept.len() < 150, "seed {seed}");
            assert!(kept.len() >= model.iter().filter(|(number, _)| *number >= acked).count());
        }
    }
}
