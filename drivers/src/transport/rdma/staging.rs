//! Where a connection's packets lie from their first byte to their completion. Each connection has
//! its own, so a peer that has stopped holds up no other.

use std::ops::Range;

use super::adapter::{Piece, Registration};
use super::block::Block;

/// Packets begin on cache lines.
const ALIGN: usize = 64;

/// A circular buffer. Positions only grow.
pub(super) struct Staging<R> {
    block: Block<R>,
    /// What lies between them is posted.
    tail: u64,
    head: u64,
    /// Smaller blocks, each until the tail has passed a position.
    outgrown: Vec<(u64, Block<R>)>,
}

impl<R: Registration> Staging<R> {
    pub fn new(block: Block<R>) -> Self {
        Self { block, tail: 0, head: 0, outgrown: Vec::new() }
    }

    pub fn capacity(&self) -> usize {
        self.block.len()
    }

    /// Goes on in a larger block. No packet may be open.
    pub fn grow(&mut self, block: Block<R>) {
        let old = std::mem::replace(&mut self.block, block);
        if self.tail < self.head {
            self.outgrown.push((self.head, old));
        }
        self.head = self.head.next_multiple_of(self.capacity() as u64);
        self.tail = self.head;
    }

    #[inline]
    fn at_head(&self, len: usize) -> Range<usize> {
        // The capacity is a power of two.
        let start = self.head as usize & (self.capacity() - 1);
        start..start + len
    }

    /// Makes the next `len` bytes free and one piece, if it can.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> bool {
        let (capacity, wanted) = (self.capacity(), self.at_head(len));
        let skipped = if wanted.end > capacity { capacity - wanted.start } else { 0 };
        let fits = (self.head - self.tail) as usize + skipped + len <= capacity;
        if fits {
            self.head += skipped as u64;
        }
        fits
    }

    /// Some of the bytes that were reserved.
    #[inline]
    pub fn bytes(&mut self, offset: usize, len: usize) -> &mut [u8] {
        assert!((self.head - self.tail) as usize + offset + len <= self.capacity());
        let all = self.at_head(offset + len);
        // SAFETY: only bytes between the tail and the head are posted, and these are not among them.
        unsafe { self.block.bytes_mut(all.start + offset..all.end) }
    }

    /// Keeps the first `len` reserved bytes until the position that it returns is released.
    #[inline]
    pub fn commit(&mut self, len: usize) -> (Piece, u64) {
        let piece = self.block.piece(self.at_head(len));
        self.head += len.next_multiple_of(ALIGN) as u64;
        (piece, self.head)
    }

    #[inline]
    pub fn release(&mut self, position: u64) {
        self.tail = self.tail.max(position);
        self.outgrown.retain(|&(end, _)| position < end);
    }
}
