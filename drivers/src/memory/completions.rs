//! What an operation with a token yields, and the queue in which that waits to be read.

use rerail_core::{Envelope, RequestError};

/// What a caller gives with an operation, and gets back in its [`Completion`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Token {
    /// The caller's name for the operation, such as an index or an address.
    pub id: u64,
    /// More bits of the caller's, so that it needs no table to remember what kind of operation it was.
    pub flags: u32,
}

impl From<u64> for Token {
    fn from(id: u64) -> Self {
        Self { id, flags: 0 }
    }
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was a send.
    Sent(Result<(), RequestError>),
    /// It was a receive.
    Received(Result<Envelope, RequestError>),
}

/// The end of an operation that has a [`Token`]. From now on nothing uses its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// Its token.
    pub token: Token,
    /// How it ended.
    pub outcome: Outcome,
    /// The length of its buffer.
    pub capacity: usize,
}

/// As an iterator, it takes completions from its front. It is no ring, so that a push is a few stores.
#[derive(Debug, Default)]
pub(super) struct Completions {
    items: Vec<Completion>,
    /// This many have been read.
    read: usize,
}

impl Completions {
    /// Whether a push needs no allocation and no move.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.items.len() < self.items.capacity()
    }

    #[inline]
    pub fn push(&mut self, completion: Completion) {
        if !self.has_room() {
            self.make_room();
        }
        self.items.push(completion);
    }

    /// Leaves room for as many again as are unread, so that few are ever moved.
    #[cold]
    fn make_room(&mut self) {
        self.items.drain(..std::mem::take(&mut self.read));
        self.items.reserve(self.items.len().max(64));
    }
}

impl Iterator for Completions {
    type Item = Completion;

    #[inline]
    fn next(&mut self) -> Option<Completion> {
        let Some(&next) = self.items.get(self.read) else {
            self.items.clear();
            self.read = 0;
            return None;
        };
        self.read += 1;
        Some(next)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let unread = self.items.len() - self.read;
        (unread, Some(unread))
    }
}

impl ExactSizeIterator for Completions {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_is_never_read_dry_keeps_its_order_and_stays_small() {
        let of =
            |id| Completion { token: Token::from(id), outcome: Outcome::Sent(Ok(())), capacity: 0 };
        let mut queue = Completions::default();
        (0..3).for_each(|id| queue.push(of(id)));
        for id in 0..10_000 {
            queue.push(of(id + 3));
            assert_eq!((queue.next(), queue.len()), (Some(of(id)), 3));
        }
        assert!(queue.items.capacity() <= 256);
    }
}
