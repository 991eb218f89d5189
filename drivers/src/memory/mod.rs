//! The memory that the engine names: the buffers of requests, and stashes.
//!
//! This is the only place where a name becomes a pointer. It checks every span against its buffer
//! and lends bytes only for the length of a borrow, so drivers need no `unsafe` to move payload.

mod pool;

use std::ptr::NonNull;

use rerail_core::{Buffer, Envelope, RequestError, Span, Stash};
use slab::Slab;

use self::pool::Pool;

/// How a request ended. A send has no envelope.
pub(crate) type Outcome = Result<Option<Envelope>, RequestError>;

/// The bytes of a request.
#[derive(Debug)]
pub(crate) enum Bytes {
    /// The caller's vector, which goes back to it.
    Owned(Vec<u8>),
    /// Our copy of a message, in a block of the pool.
    Copied(Vec<u8>),
    Lent(Loan),
}

/// Memory that the caller has promised to leave to us until its request completes.
#[derive(Debug)]
pub(crate) struct Loan {
    start: NonNull<u8>,
    len: usize,
    writable: bool,
}

// SAFETY: the lender's promise holds on every thread.
unsafe impl Send for Loan {}

impl Loan {
    /// # Safety
    /// Unless `len` is 0, the bytes must be initialised and stay valid for as long as the loan
    /// exists. Nothing else may write them meanwhile, nor read them if they are `writable`.
    pub unsafe fn new(start: *const u8, len: usize, writable: bool) -> Self {
        let start = NonNull::new(start.cast_mut()).filter(|_| len > 0);
        Self {
            start: start.unwrap_or(NonNull::dangling()),
            len: if start.is_some() { len } else { 0 },
            writable,
        }
    }
}

impl Bytes {
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) | Self::Copied(bytes) => bytes,
            // SAFETY: the promise made to `Loan::new`.
            Self::Lent(loan) => unsafe {
                std::slice::from_raw_parts(loan.start.as_ptr(), loan.len)
            },
        }
    }

    /// Empty if the bytes are not ours to write.
    #[inline]
    fn as_mut_slice(&mut self) -> &mut [u8] {
        match self {
            Self::Owned(bytes) => bytes,
            // SAFETY: the promise made to `Loan::new`.
            Self::Lent(loan) if loan.writable => unsafe {
                std::slice::from_raw_parts_mut(loan.start.as_ptr(), loan.len)
            },
            Self::Lent(_) | Self::Copied(_) => &mut [],
        }
    }

    /// What the caller gets back.
    #[inline]
    pub fn into_owned(self) -> Vec<u8> {
        if let Self::Owned(bytes) = self { bytes } else { Vec::new() }
    }
}

#[derive(Debug)]
struct Slot {
    bytes: Bytes,
    /// Somebody holds the request's handle.
    awaited: bool,
    outcome: Option<Outcome>,
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    slots: Slab<Slot>,
    stashes: Vec<Vec<u8>>,
    pool: Pool,
    /// How many copied sends there are, and their bytes.
    pub copies: usize,
    pub copied_bytes: usize,
}

fn range(span: Span) -> std::ops::Range<usize> {
    span.offset as usize..(span.offset + span.len) as usize
}

impl Memory {
    /// The name that the next buffer will get.
    #[inline]
    pub fn next_name(&self) -> Buffer {
        Buffer(self.slots.vacant_key() as u64)
    }

    #[inline]
    pub fn add(&mut self, bytes: Bytes) {
        self.slots.insert(Slot { bytes, awaited: true, outcome: None });
    }

    /// Adds a copy of `bytes`, which nobody will ask for.
    #[inline]
    pub fn add_copy(&mut self, bytes: &[u8]) {
        self.copies += 1;
        self.copied_bytes += bytes.len();
        self.slots.insert(Slot {
            bytes: Bytes::Copied(self.pool.copy_of(bytes)),
            awaited: false,
            outcome: None,
        });
    }

    #[inline]
    pub fn read(&self, span: Span) -> &[u8] {
        if span.len == 0 {
            &[]
        } else {
            &self.slots[span.buffer.0 as usize].bytes.as_slice()[range(span)]
        }
    }

    #[inline]
    pub fn write(&mut self, span: Span) -> &mut [u8] {
        if span.len == 0 {
            &mut []
        } else {
            &mut self.slots[span.buffer.0 as usize].bytes.as_mut_slice()[range(span)]
        }
    }

    /// Fills `to` from the start of `bytes`.
    #[inline]
    pub fn fill(&mut self, to: Span, bytes: &[u8]) {
        self.write(to).copy_from_slice(&bytes[..to.len as usize]);
    }

    pub fn stash(&mut self, stash: Stash, bytes: &[u8]) {
        if stash.index() >= self.stashes.len() {
            self.stashes.resize_with(stash.index() + 1, Vec::new);
        }
        self.stashes[stash.index()] = self.pool.copy_of(bytes);
    }

    pub fn unstash(&mut self, stash: Stash, to: Span) {
        let bytes = std::mem::take(&mut self.stashes[stash.index()]);
        self.fill(to, &bytes);
        self.pool.recycle(bytes);
    }

    /// Ends a request, and says whether anybody can hear how.
    #[inline]
    pub fn complete(&mut self, buffer: Buffer, outcome: Outcome) -> bool {
        let slot = &mut self.slots[buffer.0 as usize];
        if slot.awaited {
            slot.outcome = Some(outcome);
            return true;
        }
        if let Bytes::Copied(bytes) = self.slots.remove(buffer.0 as usize).bytes {
            self.copies -= 1;
            self.copied_bytes -= bytes.len();
            self.pool.recycle(bytes);
        }
        false
    }

    #[inline]
    pub fn is_complete(&self, buffer: Buffer) -> bool {
        self.slots[buffer.0 as usize].outcome.is_some()
    }

    /// Takes a request's buffer and outcome, if it is complete.
    #[inline]
    pub fn collect(&mut self, buffer: Buffer) -> Option<(Vec<u8>, Outcome)> {
        let outcome = self.slots[buffer.0 as usize].outcome?;
        Some((self.slots.remove(buffer.0 as usize).bytes.into_owned(), outcome))
    }

    /// A request's handle is gone. Its buffer goes when it is complete.
    pub fn abandon(&mut self, buffer: Buffer) {
        if self.collect(buffer).is_none() {
            self.slots[buffer.0 as usize].awaited = false;
        }
    }
}
