//! The order of the messages to and from one peer, whichever links they take (rule M1).

use crate::snapshot::stored;
use crate::wire::widen;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Order {
    /// The sequence number of our next message.
    next: u64,
    /// The sequence number of the peer's message whose turn it is.
    expected: u64,
    /// How many of the peer's messages wait for their turn.
    early: u32,
}

impl Order {
    #[inline]
    pub fn next(&self) -> u64 {
        self.next
    }

    #[inline]
    pub fn expected(&self) -> u64 {
        self.expected
    }

    #[inline]
    pub fn early(&self) -> u32 {
        self.early
    }

    /// Returns how many messages must come before the one whose number has these low bits.
    #[inline]
    pub fn ahead(&self, sequence: u16) -> u64 {
        widen(sequence, self.expected) - self.expected
    }

    /// Gives our next message its place, and returns the bits of it that the wire carries.
    #[inline]
    pub fn assign(&mut self) -> u16 {
        self.next += 1;
        (self.next - 1) as u16
    }

    /// Notes that the expected message has had its turn.
    #[inline]
    pub fn advance(&mut self) {
        self.expected += 1;
    }

    pub(in crate::delivery) fn add_early(&mut self) {
        self.early += 1;
    }

    pub(in crate::delivery) fn remove_early(&mut self) {
        self.early -= 1;
    }
}

stored!(struct Order as Order { next, expected; .. early });
