//! The bytes of messages. They are computed from a message's index, so none need be stored.

use std::ops::Range;
use std::sync::LazyLock;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// The period is a prime, so that no chunk size lines up with it.
const PERIOD: usize = 100_003;

/// Each message repeats these bytes, starting at an offset of its own.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    (0..PERIOD).map(|_| rng.random_range(1..=u8::MAX)).collect()
});

/// Returns part of a message, in as few slices as possible.
pub(super) fn contents(
    message: usize,
    offset: u64,
    len: u64,
) -> impl Iterator<Item = &'static [u8]> {
    let (mut start, mut left) = ((message * 7919 + offset as usize) % PERIOD, len as usize);
    std::iter::from_fn(move || {
        let run = &NOISE[start..PERIOD.min(start + left)];
        (start, left) = (0, left - run.len());
        (!run.is_empty()).then_some(run)
    })
}

/// A record of what has been written to a receive's buffer. Bytes are compared as they come, and not kept.
#[derive(Debug, Default)]
pub(super) struct Filled {
    /// The ranges are sorted, and have gaps between them.
    ranges: Vec<Range<u64>>,
    /// Some byte differed from the message at its offset.
    corrupt: bool,
    /// The offsets of the damaged bytes that are in the buffer now.
    damaged: Vec<u64>,
}

impl Filled {
    /// Records a write of `bytes` at `offset`, in a receive that has matched `message`, if any.
    pub fn write(&mut self, message: Option<usize>, offset: u64, mut bytes: &[u8]) {
        let len = bytes.len() as u64;
        self.corrupt |= !message.is_some_and(|message| {
            contents(message, offset, len).all(|run| bytes.split_off(..run.len()) == Some(run))
        });
        self.add(offset..offset + len);
    }

    /// Records a write of bytes that the path may have damaged.
    pub fn write_unchecked(&mut self, message: Option<usize>, offset: u64, bytes: &[u8]) {
        let Some(message) = message else { return self.write(None, offset, bytes) };
        let len = bytes.len() as u64;
        self.add(offset..offset + len);
        let pairs = (offset..).zip(contents(message, offset, len).flatten().zip(bytes));
        self.damaged.extend(pairs.filter(|(_, (sent, got))| sent != got).map(|(at, _)| at));
    }

    fn add(&mut self, new: Range<u64>) {
        self.damaged.retain(|at| !new.contains(at));
        let first = self.ranges.partition_point(|old| old.end < new.start);
        let after = self.ranges.partition_point(|old| old.start <= new.end);
        if first == after {
            return self.ranges.insert(first, new);
        }
        self.ranges[first] =
            new.start.min(self.ranges[first].start)..new.end.max(self.ranges[after - 1].end);
        self.ranges.drain(first + 1..after);
    }

    /// Returns whether the buffer holds the first `len` bytes of its message, and nothing else.
    pub fn is_exactly(&self, len: u64) -> bool {
        !self.corrupt
            && self.damaged.is_empty()
            && self.ranges.iter().cloned().eq((len > 0).then_some(0..len))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_byte_spoils_a_buffer_until_it_is_written_again() {
        let sent: Vec<u8> = contents(3, 0, 10).flatten().copied().collect();
        let (mut filled, mut got) = (Filled::default(), sent.clone());
        got[7] ^= 1;
        filled.write_unchecked(Some(3), 0, &got);
        filled.write(Some(3), 0, &sent[..7]);
        assert!(!filled.is_exactly(10));
        filled.write(Some(3), 7, &sent[7..]);
        assert!(filled.is_exactly(10));
    }
}
