//! The work of one send queue, from before it is posted until it is known to be complete.

use std::collections::VecDeque;

use rerail_core::ReadId;

use super::adapter::{Operation, Piece, Target, Work};

/// What follows from the completion of some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Then {
    Nothing,
    /// The staging buffer is free up to this position.
    Staged(u64),
    /// The oldest put has left.
    Put,
    Read(ReadId),
}

pub(super) struct SendQueue {
    depth: usize,
    /// What is not posted yet. It goes in one call.
    pub chain: Vec<Work>,
    /// Of all work that is not complete, oldest first.
    pending: VecDeque<Then>,
    next_id: u64,
    /// How much work at its end asks for no completion.
    unsignalled: usize,
}

impl SendQueue {
    pub fn new(depth: usize) -> Self {
        Self { depth, chain: Vec::new(), pending: VecDeque::new(), next_id: 0, unsignalled: 0 }
    }

    /// One entry is kept for a [`mark`](Self::mark).
    #[inline]
    pub fn room(&self) -> usize {
        (self.depth - 1).saturating_sub(self.pending.len())
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Adds work, and says whether it is signalled: if that is asked, and so often that a full
    /// queue always has a completion to come.
    #[inline]
    pub fn push(&mut self, operation: Operation, piece: Piece, then: Then, signal: bool) -> bool {
        let signalled = signal || self.unsignalled + 1 >= self.depth / 4;
        self.append(operation, piece, then, signalled);
        signalled
    }

    /// Adds a read, and an empty write whose completion stands for both. Soft-RoCE can report a
    /// read that broke off as a success, but it then stops the queue pair, so later work fails.
    #[inline]
    pub fn push_read(&mut self, from: Target, piece: Piece, read: ReadId) {
        self.append(Operation::Read { from }, piece, Then::Read(read), false);
        self.post_keepalive();
    }

    #[inline]
    fn append(&mut self, operation: Operation, piece: Piece, then: Then, signalled: bool) {
        self.unsignalled = if signalled { 0 } else { self.unsignalled + 1 };
        self.chain.push(Work { id: self.next_id, operation, piece, signalled });
        self.pending.push_back(then);
        self.next_id += 1;
    }

    /// Makes sure that we hear when all work is complete.
    pub fn mark(&mut self) {
        if self.unsignalled > 0 {
            self.post_keepalive();
        }
    }

    /// Adds an empty write unless the queue is full, and says whether it did. It may take the entry
    /// that is kept for a [`mark`](Self::mark), as it serves as one too.
    pub fn try_keepalive(&mut self) -> bool {
        let fits = self.pending.len() < self.depth;
        if fits {
            self.post_keepalive();
        }
        fits
    }

    /// Adds an empty write, which needs no key and no receive. There must be room, or the entry for a mark.
    pub fn post_keepalive(&mut self) {
        let nothing = Operation::Write { to: Target::default(), immediate: false };
        self.push(nothing, Piece::default(), Then::Nothing, true);
    }

    /// The oldest work, if the completion of `id` covers it.
    #[inline]
    pub fn retire(&mut self, id: u64) -> Option<Then> {
        let oldest = self.next_id - self.pending.len() as u64;
        if (oldest..self.next_id).contains(&id) { self.pending.pop_front() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_has_a_completion_to_come_and_room_for_a_mark() {
        for depth in [4, 7, 16, 128] {
            let mut queue = SendQueue::new(depth);
            while queue.room() > 0 {
                queue.push(Operation::Send, Piece::default(), Then::Put, false);
            }
            let signalled = queue.chain.iter().filter(|work| work.signalled).count();
            assert!((1..=6).contains(&signalled), "{signalled} of {depth}");
            queue.mark();
            queue.mark();
            while queue.try_keepalive() {}
            let last = *queue.chain.last().unwrap();
            assert!(last.signalled && queue.chain.len() <= depth);
            assert_eq!(queue.retire(last.id + 1), None);
            assert_eq!(std::iter::from_fn(|| queue.retire(last.id)).count(), queue.chain.len());
        }
    }
}
