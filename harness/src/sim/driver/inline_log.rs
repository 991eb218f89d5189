//! The inline frames that a driver keeps for one connection.

use std::collections::VecDeque;

use rerail_core::{InlineFrame, Span};

/// An inline frame. Its payload is computed from the span, so no bytes need be stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kept {
    pub frame: InlineFrame,
    pub payload: Span,
}

impl Kept {
    pub fn header(&self) -> Vec<u8> {
        let mut header = vec![0; self.frame.header_len()];
        self.frame.write_header(&mut header);
        header
    }

    fn len(&self) -> u64 {
        self.frame.header_len() as u64 + self.payload.len
    }
}

#[derive(Debug)]
pub(super) struct InlineLog {
    end: usize,
    /// The frames are in the order of their numbers.
    frames: VecDeque<Kept>,
    /// This many of the oldest frames are known to be acknowledged.
    acked: usize,
    bytes: u64,
}

impl InlineLog {
    pub fn new(end: usize) -> Self {
        Self { end, frames: VecDeque::new(), acked: 0, bytes: 0 }
    }

    /// Returns the index of the connection's end in the fabric.
    pub fn end(&self) -> usize {
        self.end
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn push(&mut self, kept: Kept) {
        self.bytes += kept.len();
        self.frames.push_back(kept);
    }

    /// Takes an acknowledgement, and returns the frames that it is the first to cover.
    pub fn on_ack(&mut self, ack: u64) -> impl Iterator<Item = &Kept> {
        let before = self.acked;
        self.acked = before.max(self.frames.partition_point(|kept| kept.frame.number < ack));
        self.frames.range(before..self.acked)
    }

    pub fn drop_acked(&mut self) {
        let acked = self.frames.drain(..std::mem::take(&mut self.acked));
        self.bytes -= acked.map(|kept| kept.len()).sum::<u64>();
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Kept> {
        self.frames.iter().rev()
    }
}
