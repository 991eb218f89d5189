//! The requests' buffers, and every access to them. Sends have even names, and receives odd ones.

use std::ops::Range;
use std::sync::LazyLock;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rerail_core::{Buffer, Span};

use super::{Checked, Ledger, Request, Rule, Violation, ensure};

/// A prime, so that no chunk size lines up with it.
const PERIOD: usize = 100_003;

/// Each message is this, repeated from a place of its own.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    (0..PERIOD).map(|_| rng.random_range(1..=u8::MAX)).collect()
});

/// Part of a message, in as few runs as can be.
fn contents(message: usize, offset: u64, len: u64) -> impl Iterator<Item = &'static [u8]> {
    let (mut start, mut left) = ((message * 7919 + offset as usize) % PERIOD, len as usize);
    std::iter::from_fn(move || {
        let run = &NOISE[start..PERIOD.min(start + left)];
        (start, left) = (0, left - run.len());
        (!run.is_empty()).then_some(run)
    })
}

/// What has been written to a receive's buffer. Bytes are compared as they come, and not kept.
#[derive(Debug, Default)]
pub(super) struct Filled {
    /// In order, and with gaps between them.
    ranges: Vec<Range<u64>>,
    /// Some byte was not that of its message at that place.
    spoilt: bool,
}

impl Filled {
    fn add(&mut self, new: Range<u64>) {
        let first = self.ranges.partition_point(|old| old.end < new.start);
        let after = self.ranges.partition_point(|old| old.start <= new.end);
        if first == after {
            return self.ranges.insert(first, new);
        }
        self.ranges[first] =
            new.start.min(self.ranges[first].start)..new.end.max(self.ranges[after - 1].end);
        self.ranges.drain(first + 1..after);
    }

    /// Whether it holds the first `len` bytes of its message, and nothing else.
    pub fn is_exactly(&self, len: u64) -> bool {
        !self.spoilt && self.ranges.iter().cloned().eq((len > 0).then_some(0..len))
    }
}

/// A buffer's place among the sends or the receives.
pub(super) fn place(buffer: Buffer) -> usize {
    (buffer.0 / 2) as usize
}

pub(super) fn is_send(buffer: Buffer) -> bool {
    buffer.0.is_multiple_of(2)
}

impl Ledger<'_> {
    pub fn next_send_buffer(&self) -> Buffer {
        Buffer(2 * self.sends.len() as u64)
    }

    pub fn next_receive_buffer(&self) -> Buffer {
        Buffer(2 * self.receives.len() as u64 + 1)
    }

    #[inline]
    fn request(&mut self, buffer: Buffer) -> Option<&mut Request> {
        if is_send(buffer) {
            self.sends.get_mut(place(buffer)).map(|send| &mut send.request)
        } else {
            self.receives.get_mut(place(buffer)).map(|receive| &mut receive.request)
        }
    }

    /// The request of this process that has the buffer.
    #[inline]
    pub(super) fn owner(&mut self, process: usize, buffer: Buffer) -> Checked<&mut Request> {
        self.request(buffer).filter(|request| request.process == process).ok_or_else(|| {
            Violation::new(Rule::Memory, format!("process {process} has no {buffer:?}"))
        })
    }

    fn touch(&mut self, process: usize, span: Span) -> Checked<&mut Request> {
        let request = self.owner(process, span.buffer)?;
        ensure!(request.result.is_none(), Memory, "{span:?} is touched after its completion");
        let inside = span.offset.saturating_add(span.len) <= request.len;
        ensure!(inside, Memory, "{span:?} ends beyond {} bytes", request.len);
        Ok(request)
    }

    /// A driver may touch `span` from now until it is unpinned.
    #[inline]
    pub fn pin(&mut self, process: usize, span: Span) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?.pins += 1;
        }
        Ok(())
    }

    #[inline]
    pub fn unpin(&mut self, span: Span) {
        if let Some(request) = self.request(span.buffer).filter(|_| span.len > 0) {
            request.pins -= 1;
        }
    }

    #[inline]
    pub fn read(&mut self, process: usize, span: Span, out: &mut Vec<u8>) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?;
            ensure!(is_send(span.buffer), Memory, "{span:?} of a receive is read");
            contents(place(span.buffer), span.offset, span.len)
                .for_each(|run| out.extend_from_slice(run));
        }
        Ok(())
    }

    /// Copies the first `span.len` of `bytes`.
    pub fn write(&mut self, process: usize, span: Span, bytes: &[u8]) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?;
            ensure!(!is_send(span.buffer), Memory, "{span:?} of a send is written");
            ensure!(span.len <= bytes.len() as u64, Memory, "{span:?} is longer than its source");
            let (receive, mut rest) = (&mut self.receives[place(span.buffer)], bytes);
            let right = receive.message.is_some_and(|message| {
                contents(message, span.offset, span.len)
                    .all(|run| rest.split_off(..run.len()) == Some(run))
            });
            receive.filled.spoilt |= !right;
            receive.filled.add(span.offset..span.offset + span.len);
        }
        Ok(())
    }
}
