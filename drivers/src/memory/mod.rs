//! The memory that the engine names: the buffers of operations, and stashes.
//!
//! Every span is checked against its buffer, and bytes are lent only for the length of a borrow,
//! so drivers need no `unsafe` to move payload.

mod attached;
mod bytes;
mod completions;
mod copies;
mod operations;
mod plain;
mod pool;

use std::ptr::NonNull;

use rerail_core::{Buffer, Delivered, Span, Stash};

pub(crate) use self::bytes::{Bytes, cast};
pub use self::completions::{Completion, Outcome, Token};
use self::copies::Copies;
use self::operations::Operations;
pub(crate) use self::operations::{Listener, Name};
pub use self::plain::Piece;
#[cfg(not(all(test, loom)))]
pub(crate) use self::plain::{SHORT, copy_short};

/// A shorter run of a layout is packed, as that costs less than moving it in place.
const SHORTEST_RUN: usize = 2048;

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub operations: Operations,
    pub copies: Copies,
}

/// Whether a run at the start of `len` bytes is worth moving in place.
#[inline]
fn is_worthwhile(run: usize, len: usize) -> bool {
    run >= len.min(SHORTEST_RUN)
}

impl Memory {
    /// Ends an operation, and says whether anybody will hear how.
    pub fn complete(&mut self, buffer: Buffer, outcome: Outcome) -> bool {
        self.operations.complete(buffer, outcome, |bytes| self.copies.release(bytes))
    }

    /// Ends a receive with its whole message.
    #[inline]
    pub fn deliver(&mut self, Delivered { payload, to, completion, .. }: Delivered) {
        let outcome = Outcome::Received(completion.result);
        if !self.operations.complete_short(to.buffer, outcome, payload) {
            self.deliver_any((to, outcome, payload));
        }
    }

    #[inline(never)]
    fn deliver_any(&mut self, (to, outcome, payload): (Span, Outcome, &[u8])) {
        self.fill(to, payload);
        self.complete(to.buffer, outcome);
    }

    /// Whether a span lies in the buffer of an operation that is under way. The caller may have
    /// freed any other.
    #[inline]
    pub fn is_lent(&self, span: Span) -> bool {
        let end = span.offset.checked_add(span.len);
        self.operations.under_way(span.buffer).is_some()
            && end.is_some_and(|end| end <= self.operations.bytes(span.buffer).len() as u64)
    }

    /// Returns as much of the start of a send's span as is worth moving in place, perhaps nothing.
    #[inline]
    pub fn run(&self, span: Span) -> &[u8] {
        let run = self.operations.bytes(span.buffer).run(span.offset as usize, span.len as usize);
        if is_worthwhile(run.len(), span.len as usize) { run } else { &[] }
    }

    /// Returns where the start of a receive's span is, if enough of it is worth filling in place.
    pub fn place(&mut self, span: Span) -> Option<NonNull<[u8]>> {
        let (bytes, len) = (self.operations.bytes_mut(span.buffer), span.len as usize);
        bytes.place(span.offset as usize, len).filter(|place| is_worthwhile(place.len(), len))
    }

    /// Returns where a span is, for an adapter or another process to reach it, if its buffer is one
    /// piece that is `writable` where that is asked. It stays there until its operation ends.
    pub fn address(&self, span: Span, writable: bool) -> Option<NonNull<u8>> {
        self.operations.bytes(span.buffer).address(
            span.offset as usize,
            span.len as usize,
            writable,
        )
    }

    /// Fills `out` from the start of `from`.
    #[inline]
    pub fn gather(&self, from: Span, out: &mut [u8]) {
        if !out.is_empty() {
            self.operations.bytes(from.buffer).pack(from.offset as usize, out);
        }
    }

    /// Puts `bytes` at the start of `to`, as far as that reaches.
    #[inline]
    pub fn fill(&mut self, to: Span, bytes: &[u8]) {
        fill(&mut self.operations, to, bytes);
    }

    pub fn unstash(&mut self, stash: Stash, to: Span) {
        self.copies.unstash(stash, |bytes| fill(&mut self.operations, to, bytes));
    }

    /// Copies between the buffers of a send and a receive.
    pub fn copy(&mut self, from: Span, to: Span) {
        let Some([source, target]) = self.operations.two_mut([from.buffer, to.buffer]) else {
            return;
        };
        let mut done = 0;
        while done < to.len as usize {
            let (offset, left) = (from.offset as usize + done, to.len as usize - done);
            let (mut part, mut packed) = (source.run(offset, left), None);
            if !is_worthwhile(part.len(), left) {
                let packed =
                    &mut packed.insert([0; 4 * SHORTEST_RUN])[..left.min(4 * SHORTEST_RUN)];
                source.pack(offset, packed);
                part = packed;
            }
            target.unpack(to.offset as usize + done, part);
            done += part.len();
        }
    }
}

#[inline]
fn fill(operations: &mut Operations, to: Span, bytes: &[u8]) {
    let len = bytes.len().min(to.len as usize);
    if len > 0 {
        operations.bytes_mut(to.buffer).unpack(to.offset as usize, &bytes[..len]);
    }
}
