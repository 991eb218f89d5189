//! The memory that the engine names: the buffers of requests, and stashes.
//!
//! Every span is checked against its buffer, and bytes are lent only for the length of a borrow,
//! so drivers need no `unsafe` to move payload.

mod attached;
mod bytes;
mod pool;

use std::collections::VecDeque;
use std::ptr::NonNull;

use rerail_core::{Buffer, Envelope, RequestError, Span, Stash};

use self::attached::Attached;
pub(crate) use self::bytes::{Bytes, Loan};
use self::bytes::{SMALL, cast, copy};
use self::pool::Pool;

/// A shorter run of a layout is packed, as that costs less than moving it in place.
const SHORTEST_RUN: usize = 2048;

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Sent(Result<(), RequestError>),
    Received(Result<Envelope, RequestError>),
}

impl Outcome {
    /// `T` is what a request of its kind yields.
    #[inline(always)]
    pub fn result<T: 'static>(self) -> Result<T, RequestError> {
        let result = match self {
            Self::Sent(result) => cast(result).ok(),
            Self::Received(result) => cast(result).ok(),
        };
        result.expect("a request's type says whether it is a send")
    }
}

/// Who wants a token. Each has a queue of its own, so that neither takes the other's.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Watcher {
    Caller,
    Future,
}

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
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

/// Overwrites bytes that have nothing to drop.
#[inline(always)]
fn put(place: &mut Bytes, bytes: Bytes) {
    std::mem::forget(std::mem::replace(place, bytes));
}

impl Memory {
    /// The name that the next buffer will get.
    #[inline]
    pub fn next_name(&self) -> Buffer {
        Buffer(self.vacant.last().copied().unwrap_or(self.slots.len()) as u64)
    }

    /// Adds the buffer of a request that has a handle.
    #[inline(always)]
    pub fn add(&mut self, bytes: impl FnOnce() -> Bytes) -> Buffer {
        let (buffer, place) = self.occupy(Interest::Held);
        put(place, bytes());
        buffer
    }

    #[inline(always)]
    fn occupy(&mut self, interest: Interest) -> (Buffer, &mut Bytes) {
        let place = self.vacant.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[place];
        slot.interest = interest;
        (Buffer(place as u64), &mut slot.bytes)
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.slots.push(Slot { bytes: Bytes::Vacant, interest: Interest::None });
        self.slots.len() - 1
    }

    /// An empty block with room for `len` bytes.
    #[inline(always)]
    pub fn block(&mut self, len: usize) -> Vec<u8> {
        self.pool.block(len)
    }

    /// Adds a copy of a message. Nobody will ask for it.
    #[inline(always)]
    pub fn add_copy(&mut self, message: &[u8]) {
        let len = message.len();
        if len > SMALL {
            return self.add_long_copy(message);
        }
        self.copies += 1;
        self.copied_bytes += len;
        let place = self.occupy(Interest::None).1;
        put(place, Bytes::Small(len as u8, [0; _]));
        if let Bytes::Small(_, bytes) = place {
            copy(message, &mut bytes[..len]);
        }
    }

    #[inline(never)]
    fn add_long_copy(&mut self, message: &[u8]) {
        let mut block = self.block(message.len());
        block.extend_from_slice(message);
        self.add_block(block);
    }

    /// As [`add_copy`](Self::add_copy), of a message in a [`block`](Self::block).
    #[inline(always)]
    pub fn add_block(&mut self, block: Vec<u8>) {
        self.copies += 1;
        self.copied_bytes += block.len();
        put(self.occupy(Interest::None).1, Bytes::Copied(block));
    }

    /// Adds a copy of a message that is in the attached buffer.
    pub fn add_buffered(&mut self, range: std::ops::Range<usize>) {
        self.copies += 1;
        self.attached.take(range.clone());
        put(self.occupy(Interest::None).1, Bytes::Buffered(range));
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

    /// Where a span is, for an adapter or another process to reach it, if its buffer is one piece that
    /// is `writable` where that is asked. It stays there, and valid, until its request completes.
    pub fn address(&mut self, span: Span, writable: bool) -> Option<NonNull<u8>> {
        let whole = self
            .slots
            .get_mut(span.buffer.0 as usize)?
            .bytes
            .whole(&mut self.attached.bytes, writable)?;
        let end = span.offset.checked_add(span.len).filter(|&end| end <= whole.len() as u64);
        end.and_then(|_| {
            NonNull::new(whole.cast::<u8>().as_ptr().wrapping_add(span.offset as usize))
        })
    }

    /// Whether a span lies in the buffer of a request that is not complete. The owner of a loan may have freed any other.
    pub fn is_lent(&self, span: Span) -> bool {
        let slot = usize::try_from(span.buffer.0).ok().and_then(|place| self.slots.get(place));
        slot.zip(span.offset.checked_add(span.len)).is_some_and(|(slot, end)| {
            !matches!(slot.interest, Interest::Complete(_)) && end <= slot.bytes.len() as u64
        })
    }

    /// Whether a span is all of its buffer.
    pub fn is_whole(&self, span: Span) -> bool {
        self.slots[span.buffer.0 as usize].bytes.len() as u64 == span.len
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
        let Slot { bytes, interest } = &mut self.slots[buffer.0 as usize];
        if let Interest::None = interest {
            if let Bytes::Small(len, _) = *bytes {
                put(bytes, Bytes::Vacant);
                self.vacant.push(buffer.0 as usize);
                self.copied_bytes -= usize::from(len);
                self.copies -= 1;
            } else {
                self.free(buffer);
            }
            return false;
        }
        if let Interest::Watched(watcher, token) = *interest {
            self.tokens[watcher as usize].push_back(token);
        }
        *interest = Interest::Complete(outcome);
        true
    }

    fn free(&mut self, buffer: Buffer) {
        self.vacant.push(buffer.0 as usize);
        match std::mem::replace(&mut self.slots[buffer.0 as usize].bytes, Bytes::Vacant) {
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
        let Slot { bytes, interest: Interest::Complete(outcome) } =
            &mut self.slots[buffer.0 as usize]
        else {
            return None;
        };
        self.vacant.push(buffer.0 as usize);
        Some((std::mem::replace(bytes, Bytes::Vacant), *outcome))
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
