//! The block that is being filled. Between steps it always has room for one more.

use postcard::ser_flavors::Flavor;
use serde::Serialize;

use super::Sink;
use super::block::{BLOCK_HEADER, BlockHeader, BlockKind, MAX_BLOCK};
use super::call::Call;
use super::record::{short, tag};
use super::repeat::{Last, UNKNOWN};
use crate::names::Buffer;

/// Up to here there is room for any step: at most two hellos, and the name of a link.
/// If the step panics, a note still fits.
const ROOMY: usize = MAX_BLOCK - 1280;

/// The length of a record of the time.
const TIME: usize = 9;

pub(super) struct Page {
    /// Where the next record goes, or 0 while nothing is recorded.
    end: usize,
    /// Where the first went. The header goes before it.
    start: usize,
    /// Where the last record of the time ends.
    time_end: usize,
    /// Up to here nothing but time has passed since a poll found nothing.
    drained: usize,
    pub last: Last,
    /// With a little to spare, so that a short record needs no bounds check.
    bytes: [u8; MAX_BLOCK + 32],
}

impl Page {
    pub fn new() -> Self {
        let (last, bytes) = (Last::new(), [0; MAX_BLOCK + 32]);
        Self { end: 0, start: 0, time_end: 0, drained: 0, last, bytes }
    }

    #[inline]
    pub fn is_off(&self) -> bool {
        self.end == 0
    }

    pub fn turn_off(&mut self) {
        (self.start, self.end) = (0, 0);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.end >= ROOMY
    }

    /// Starts an empty block.
    pub fn clear(&mut self) {
        (self.start, self.end, self.time_end, self.drained) = (BLOCK_HEADER, BLOCK_HEADER, 0, 0);
        self.last = Last::new();
    }

    /// Makes an empty block seem full, so that the next step attends to the sink.
    pub fn use_up(&mut self) {
        (self.start, self.end) = (ROOMY, ROOMY);
    }

    /// Whether it holds more than an idle loop leaves.
    pub fn has_unwritten(&self) -> bool {
        match self.bytes[self.start..self.end] {
            [] => false,
            [tag::TIME, ..] => self.end > self.start + TIME,
            _ => true,
        }
    }

    #[inline]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        let at = self.end % MAX_BLOCK;
        self.bytes[at..at + N].copy_from_slice(&bytes);
        self.end = at + N;
    }

    /// Returns `true`, for its callers' chains of conditions.
    #[inline]
    pub fn put_tag(&mut self, tag: u8) -> bool {
        self.put([tag]);
        true
    }

    #[inline]
    pub fn put_word(&mut self, tag: u8, word: u64) -> bool {
        self.put([tag]);
        self.put(word.to_le_bytes());
        true
    }

    /// Writes a short step, unless its value is too large for that.
    #[inline]
    pub fn put_short(&mut self, kind: u8, value: u64) -> bool {
        if value < short::LIMIT {
            self.put(((value as u16) << short::BITS | u16::from(kind)).to_le_bytes());
        }
        value < short::LIMIT
    }

    /// Does the same for the start of a request.
    #[inline]
    pub fn put_start(&mut self, kind: u8, index: u32, Buffer(buffer): Buffer) -> bool {
        let fits = buffer | u64::from(index) < short::LIMIT;
        if fits {
            self.put(
                ((buffer as u32) << 16 | index << short::BITS | u32::from(kind)).to_le_bytes(),
            );
        }
        fits
    }

    #[inline(never)]
    pub fn put_label(&mut self, tag: u8, label: u64, len: u64) {
        self.put([tag]);
        for number in [label, len] {
            self.put_varint(number);
        }
    }

    /// Changes the length of what is posted or received, unless the block has had none in full.
    #[inline(never)]
    pub fn put_length(&mut self, tag: u8, len: u64) -> bool {
        let last = if tag == tag::POSTED { &mut self.last.posted } else { &mut self.last.received };
        if *last == UNKNOWN {
            return false;
        }
        *last = len;
        self.put([tag]);
        self.put_varint(len);
        true
    }

    #[inline]
    pub fn put_header(&mut self, header: &[u8], len: u32) {
        self.put([tag::HEADER]);
        self.put_varint(len.into());
        self.put([header.len() as u8]);
        self.bytes[self.end..][..header.len()].copy_from_slice(header);
        self.end += header.len();
    }

    /// Writes a number as postcard does.
    #[inline]
    fn put_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.put([number as u8 | 0x80]);
            number >>= 7;
        }
        self.put([number as u8]);
    }

    /// Writes that a poll found nothing. That poll may have dropped stale notices, but a second in a
    /// row cannot have, and so is left out.
    #[inline]
    pub fn put_drained(&mut self) -> bool {
        if self.drained != self.end {
            self.put([tag::POLL_NOTHING]);
            self.drained = self.end;
        }
        true
    }

    /// Only the last of several times in a row matters, so an idle loop fills nothing.
    #[inline]
    pub fn put_time(&mut self, now: u64) {
        let drained = self.drained == self.end;
        if self.end == self.time_end {
            self.end -= TIME;
        }
        self.put_word(tag::TIME, now);
        self.time_end = self.end;
        if drained {
            self.drained = self.end;
        }
    }

    #[inline(never)]
    pub fn put_call(&mut self, call: &Call) {
        self.put_whole(tag::CALL, call);
        self.last.note_call(call);
    }

    #[inline]
    pub fn put_whole(&mut self, tag: u8, value: &impl Serialize) {
        self.put([tag]);
        let written = postcard::serialize_with_flavor(value, Append(self));
        debug_assert!(written.is_ok() && self.end < MAX_BLOCK, "there is room for any step");
    }

    /// Hands the block over, and starts the next.
    pub fn write(&mut self, kind: BlockKind, sink: &mut dyn Sink) {
        let drained = kind == BlockKind::Records && self.drained == self.end;
        let block = &mut self.bytes[self.start - BLOCK_HEADER..self.end];
        let (header, body) = block.split_at_mut(BLOCK_HEADER);
        header.copy_from_slice(&BlockHeader::of(kind, body));
        sink.write(block);
        self.clear();
        if drained {
            self.drained = self.end;
        }
    }

    /// Writes a value as blocks of one kind, beginning with this empty one.
    pub fn write_value(&mut self, kind: BlockKind, value: &impl Serialize, sink: &mut dyn Sink) {
        let written = postcard::serialize_with_flavor(value, Spill { page: self, kind, sink });
        debug_assert!(written.is_ok(), "the state is plain data");
    }
}

/// Its pieces are mostly one byte long, so they are not worth a call to `memcpy`.
struct Append<'a>(&'a mut Page);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.put([byte]);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

struct Spill<'a> {
    page: &'a mut Page,
    kind: BlockKind,
    sink: &'a mut dyn Sink,
}

impl Flavor for Spill<'_> {
    type Output = ();

    // Out of line, as it would be copied for each field of the state.
    #[inline(never)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        if self.page.end == MAX_BLOCK {
            self.page.write(self.kind, self.sink);
        }
        self.page.put([byte]);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        self.page.write(self.kind, self.sink);
        Ok(())
    }
}
