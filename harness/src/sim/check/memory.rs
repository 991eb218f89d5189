//! The requests' buffers, and every access to them. Sends have even names, and receives odd ones.

use std::sync::LazyLock;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rerail_core::{Buffer, Span};

use super::{Checked, Ledger, Request, Rule, Violation, ensure};

/// A prime, so that no chunk size lines up with it.
const PERIOD: usize = 100_003;

/// Each message is this, repeated from a place of its own. It has no zeros, as fresh buffers do.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    (0..PERIOD).map(|_| rng.random_range(1..=u8::MAX)).collect()
});

/// Appends part of a message to `out`.
pub(super) fn contents(message: usize, offset: u64, len: u64, out: &mut Vec<u8>) {
    let (mut start, mut left) = ((message * 7919 + offset as usize) % PERIOD, len as usize);
    while left > 0 {
        let run = left.min(PERIOD - start);
        out.extend_from_slice(&NOISE[start..start + run]);
        (start, left) = (0, left - run);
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

    fn request(&mut self, buffer: Buffer) -> Option<&mut Request> {
        if is_send(buffer) {
            self.sends.get_mut(place(buffer)).map(|send| &mut send.request)
        } else {
            self.receives.get_mut(place(buffer)).map(|receive| &mut receive.request)
        }
    }

    /// The request of this process that has the buffer.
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
    pub fn pin(&mut self, process: usize, span: Span) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?.pins += 1;
        }
        Ok(())
    }

    pub fn unpin(&mut self, span: Span) {
        if let Some(request) = self.request(span.buffer).filter(|_| span.len > 0) {
            request.pins -= 1;
        }
    }

    pub fn read(&mut self, process: usize, span: Span, out: &mut Vec<u8>) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?;
            ensure!(is_send(span.buffer), Memory, "{span:?} of a receive is read");
            contents(place(span.buffer), span.offset, span.len, out);
        }
        Ok(())
    }

    /// Copies the first `span.len` of `bytes`.
    pub fn write(&mut self, process: usize, span: Span, bytes: &[u8]) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?;
            ensure!(!is_send(span.buffer), Memory, "{span:?} of a send is written");
            ensure!(span.len <= bytes.len() as u64, Memory, "{span:?} is longer than its source");
            let buffer = &mut self.receives[place(span.buffer)].bytes;
            let (start, len) = (span.offset as usize, span.len as usize);
            buffer.resize(buffer.len().max(start + len), 0);
            buffer[start..start + len].copy_from_slice(&bytes[..len]);
        }
        Ok(())
    }
}
