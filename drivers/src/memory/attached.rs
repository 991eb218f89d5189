//! The buffer that a caller has attached for buffered sends.

use std::collections::VecDeque;
use std::ops::Range;

use super::plain::{Piece, Plain};

/// A ring, as in the MPI standard's model: room comes back in the order in which it was taken.
#[derive(Debug, Default)]
pub(crate) struct Attached {
    /// While any range is in use, this is reached only by its address: an adapter may be reading it.
    bytes: Vec<u8>,
    /// The ranges in use, oldest first, each with whether its send is over. None is empty.
    taken: VecDeque<(Range<usize>, bool)>,
}

impl Attached {
    pub fn is_idle(&self) -> bool {
        self.taken.is_empty()
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Takes a buffer, or gives it back if there is one already.
    pub fn attach(&mut self, buffer: Vec<u8>) -> Result<(), Vec<u8>> {
        if !self.bytes.is_empty() {
            return Err(buffer);
        }
        self.bytes = buffer;
        Ok(())
    }

    /// Returns the buffer, unless it is in use.
    pub fn detach(&mut self) -> Option<Vec<u8>> {
        self.is_idle().then(|| std::mem::take(&mut self.bytes))
    }

    /// Has `pack` fill `len` bytes, if there is room. They stay until they are released.
    pub(super) fn store(
        &mut self,
        len: usize,
        pack: impl FnOnce(&mut [u8]),
    ) -> Option<(Plain, Range<usize>)> {
        let range = self.find_room(len)?;
        let start = self.bytes.as_mut_ptr().wrapping_add(range.start);
        // SAFETY: the range lies in the vector, and no send uses it.
        pack(unsafe { std::slice::from_raw_parts_mut(start, len) });
        self.take(range.clone());
        // SAFETY: nothing writes the range, nor frees the vector, until the range is released.
        Some((unsafe { Plain::new(Piece { start, len }, false) }, range))
    }

    /// Returns where `len` bytes fit.
    fn find_room(&self, len: usize) -> Option<Range<usize>> {
        let oldest = self.taken.front().map_or(0, |(range, _)| range.start);
        let end = self.taken.back().map_or(0, |(range, _)| range.end);
        let wrapped = !self.is_idle() && end <= oldest;
        let gaps = if wrapped { [end..oldest, 0..0] } else { [end..self.bytes.len(), 0..oldest] };
        gaps.into_iter().find(|gap| gap.len() >= len).map(|gap| gap.start..gap.start + len)
    }

    fn take(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.taken.push_back((range, false));
        }
    }

    pub(super) fn release(&mut self, range: &Range<usize>) {
        let oldest = self.taken.front().map_or(0, |(range, _)| range.start);
        let age = |start: usize| start.wrapping_sub(oldest);
        let found =
            self.taken.binary_search_by_key(&age(range.start), |(taken, _)| age(taken.start));
        if let (Ok(place), false) = (found, range.is_empty()) {
            self.taken[place].1 = true;
        }
        while self.taken.front().is_some_and(|&(_, over)| over) {
            self.taken.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_comes_back_in_order_and_wraps() {
        let mut ring = Attached { bytes: vec![0; 10], ..Attached::default() };
        let take = |ring: &mut Attached, len| {
            ring.find_room(len).inspect(|range| ring.take(range.clone()))
        };
        assert_eq!([4, 4, 3].map(|len| take(&mut ring, len)), [Some(0..4), Some(4..8), None]);
        ring.release(&(0..4));
        assert_eq!(
            [3, 1, 1, 0].map(|len| take(&mut ring, len)),
            [Some(0..3), Some(3..4), None, Some(4..4)]
        );
        for range in [4..4, 3..4, 0..3] {
            ring.release(&range);
            assert_eq!(ring.find_room(1), None);
        }
        ring.release(&(4..8));
        assert_eq!((ring.is_idle(), ring.find_room(10)), (true, Some(0..10)));
    }
}
