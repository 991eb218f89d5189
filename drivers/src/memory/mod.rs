//! The memory that the engine names: the buffers of requests, and stashes.
//!
//! Every span is checked against its buffer, and bytes are lent only for the length of a borrow,
//! so drivers need no `unsafe` to move payload.

mod attached;
mod bytes;
mod pool;

use std::collections::VecDeque;

use rerail_core::{Buffer, Envelope, RequestError, Span, Stash};

use self::attached::Attached;
pub(crate) use self::bytes::{Bytes, Loan};
use self::pool::Pool;

/// A shorter run of a layout is packed, as that costs less than moving it in place.
const SHORTEST_RUN: usize = 2048;

/// How a request ended. A send has no envelope.
pub(crate) type Outcome = Result<Option<Envelope>, RequestError>;

/// Who wants a token. Each has a queue of its own, so that neither takes the other's.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Watcher {
    Caller,
    Future,
}

#[derive(Clone, Copy, Debug)]
enum Interest {
    /// Nobody has the request's handle.
    None,
    Held,
    /// The holder wants this token when the request is complete.
    Watched(Watcher, u64),
    Complete(Outcome),
}

#[derive(Debug)]
struct Slot {
    bytes: Bytes,
    interest: Interest,
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    /// By [`Buffer`]. They are written in place: moving whole slots in and out of a slab stalls the processor.
    slots: Vec<Slot>,
    vacant: Vec<usize>,
    stashes: Vec<Vec<u8>>,
    pool: Pool,
    pub attached: Attached,
    /// How many sends are copies, and the bytes of those in the pool.
    pub copies: usize,
    pub copied_bytes: usize,
    /// For each [`Watcher`], the tokens of its requests that have completed.
    pub tokens: [VecDeque<u64>; 2],
}

/// How many of `len` bytes to move in place, given the length of the run at their start.
#[inline]
fn worth(run: usize, len: usize) -> usize {
    if run >= len.min(SHORTEST_RUN) { run.min(len) } else { 0 }
}

impl Memory {
    /// The name that the next buffer will get.
    #[inline]
    pub fn next_name(&self) -> Buffer {
        Buffer(self.vacant.last().copied().unwrap_or(self.slots.len()) as u64)
    }

    #[inline(always)]
    pub fn add(&mut self, bytes: Bytes) {
        self.occupy(bytes, Interest::Held);
    }

    #[inline(always)]
    fn occupy(&mut self, bytes: Bytes, interest: Interest) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot { bytes: Bytes::Vacant, interest: Interest::None });
            self.slots.len() - 1
        });
        let slot = &mut self.slots[place];
        // There is nothing to drop.
        std::mem::forget(std::mem::replace(&mut slot.bytes, bytes));
        slot.interest = interest;
    }

    #[inline(always)]
    fn vacate(&mut self, buffer: Buffer) -> Bytes {
        self.vacant.push(buffer.0 as usize);
        std::mem::replace(&mut self.slots[buffer.0 as usize].bytes, Bytes::Vacant)
    }

    /// An empty block with room for `len` bytes.
    #[inline(always)]
    pub fn block(&mut self, len: usize) -> Vec<u8> {
        self.pool.block(len)
    }

    /// Adds a copy of a message in such a block. Nobody will ask for it.
    #[inline(always)]
    pub fn add_copy(&mut self, block: Vec<u8>) {
        self.copies += 1;
        self.copied_bytes += block.len();
        self.occupy(Bytes::Copied(block), Interest::None);
    }

    /// Adds a copy of a message that is in the attached buffer.
    pub fn add_buffered(&mut self, range: std::ops::Range<usize>) {
        self.copies += 1;
        self.attached.take(range.clone());
        self.occupy(Bytes::Buffered(range), Interest::None);
    }

    /// As much of the start of a span as is worth moving in place. If that is nothing, [`gather`](Self::gather) it.
    #[inline]
    pub fn run(&self, span: Span) -> &[u8] {
        let run = self.slots[span.buffer.0 as usize]
            .bytes
            .run(&self.attached.bytes, span.offset as usize);
        &run[..worth(run.len(), span.len as usize)]
    }

    /// As [`run`](Self::run). If it is empty, [`fill`](Self::fill) the span.
    #[inline]
    pub fn run_mut(&mut self, span: Span) -> &mut [u8] {
        let run = self.slots[span.buffer.0 as usize].bytes.run_mut(span.offset as usize);
        let len = worth(run.len(), span.len as usize);
        &mut run[..len]
    }

    /// Fills `out` from the start of `from`.
    #[inline(always)]
    pub fn gather(&self, from: Span, out: &mut [u8]) {
        if !out.is_empty() {
            self.slots[from.buffer.0 as usize].bytes.pack(
                &self.attached.bytes,
                from.offset as usize,
                out,
            );
        }
    }

    /// Puts `bytes` at the start of `to`, as far as that reaches.
    #[inline(always)]
    pub fn fill(&mut self, to: Span, bytes: &[u8]) {
        let len = bytes.len().min(to.len as usize);
        if len > 0 {
            self.slots[to.buffer.0 as usize].bytes.unpack(to.offset as usize, &bytes[..len]);
        }
    }

    /// Copies between the buffers of two requests.
    pub fn copy(&mut self, from: Span, to: Span) {
        let places = [from, to].map(|span| span.buffer.0 as usize);
        let Ok([source, target]) = self.slots.get_disjoint_mut(places) else { return };
        let (mut done, attached) = (0, &self.attached.bytes);
        while done < to.len as usize {
            let (offset, left) = (from.offset as usize + done, to.len as usize - done);
            let run = source.bytes.run(attached, offset);
            let mut packed;
            let in_place = worth(run.len(), left);
            let part = if in_place > 0 {
                &run[..in_place]
            } else {
                packed = [0; 4 * SHORTEST_RUN];
                let part = &mut packed[..left.min(4 * SHORTEST_RUN)];
                source.bytes.pack(attached, offset, part);
                part
            };
            target.bytes.unpack(to.offset as usize + done, part);
            done += part.len();
        }
    }

    pub fn stash(&mut self, stash: Stash, bytes: &[u8]) {
        if stash.index() >= self.stashes.len() {
            self.stashes.resize_with(stash.index() + 1, Vec::new);
        }
        let mut block = self.pool.block(bytes.len());
        block.extend_from_slice(bytes);
        self.stashes[stash.index()] = block;
    }

    pub fn unstash(&mut self, stash: Stash, to: Span) {
        let bytes = std::mem::take(&mut self.stashes[stash.index()]);
        self.fill(to, &bytes);
        self.pool.recycle(bytes);
    }

    /// Ends a request, and says whether anybody can hear how.
    #[inline(always)]
    pub fn complete(&mut self, buffer: Buffer, outcome: Outcome) -> bool {
        let interest = &mut self.slots[buffer.0 as usize].interest;
        match *interest {
            Interest::None => {
                self.free(buffer);
                return false;
            }
            Interest::Watched(watcher, token) => self.tokens[watcher as usize].push_back(token),
            Interest::Held | Interest::Complete(_) => {}
        }
        *interest = Interest::Complete(outcome);
        true
    }

    #[inline(always)]
    fn free(&mut self, buffer: Buffer) {
        match self.vacate(buffer) {
            Bytes::Copied(block) => {
                self.copied_bytes -= block.len();
                self.pool.recycle(block);
            }
            Bytes::Buffered(range) => self.attached.release(&range),
            _ => return,
        }
        self.copies -= 1;
    }

    #[inline]
    pub fn is_complete(&self, buffer: Buffer) -> bool {
        matches!(self.slots[buffer.0 as usize].interest, Interest::Complete(_))
    }

    /// For a request that is not complete.
    pub fn watch(&mut self, buffer: Buffer, watcher: Watcher, token: u64) {
        self.slots[buffer.0 as usize].interest = Interest::Watched(watcher, token);
    }

    /// Takes a request's buffer and outcome, if it is complete.
    #[inline(always)]
    pub fn collect(&mut self, buffer: Buffer) -> Option<(Bytes, Outcome)> {
        let Interest::Complete(outcome) = self.slots[buffer.0 as usize].interest else {
            return None;
        };
        Some((self.vacate(buffer), outcome))
    }

    /// A request's handle is gone. Its buffer goes when it is complete.
    pub fn abandon(&mut self, buffer: Buffer) {
        if self.collect(buffer).is_none() {
            self.slots[buffer.0 as usize].interest = Interest::None;
        }
    }

    /// How many buffers are held for requests.
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }
}
