//! Checks every access to the buffers of requests.

use rerail_core::{Buffer, Span};

use super::Checker;
use super::payload::{Filled, contents};
use super::records::{Request, index_of, is_send};
use crate::sim::violation::{Checked, Rule, Violation, ensure};

impl Checker<'_> {
    pub fn next_send_buffer(&self) -> Buffer {
        Buffer(2 * self.sends.len() as u64)
    }

    pub fn next_receive_buffer(&self) -> Buffer {
        Buffer(2 * self.receives.len() as u64 + 1)
    }

    #[inline]
    fn request(&mut self, buffer: Buffer) -> Option<&mut Request> {
        if is_send(buffer) {
            self.sends.get_mut(index_of(buffer)).map(|send| &mut send.request)
        } else {
            self.receives.get_mut(index_of(buffer)).map(|receive| &mut receive.request)
        }
    }

    /// Returns the request that has the buffer, which must belong to this process.
    #[inline]
    pub(super) fn owner(&mut self, process: usize, buffer: Buffer) -> Checked<&mut Request> {
        self.request(buffer).filter(|request| request.process == process).ok_or_else(|| {
            Violation::new(Rule::Memory, format!("process {process} has no {buffer:?}"))
        })
    }

    /// Checks that a span lies in the buffer of an incomplete request, and returns that request.
    fn touch(&mut self, process: usize, span: Span) -> Checked<&mut Request> {
        let request = self.owner(process, span.buffer)?;
        ensure!(request.result.is_none(), Memory, "{span:?} is touched after its completion");
        let inside = span.offset.saturating_add(span.len) <= request.len;
        ensure!(inside, Memory, "{span:?} ends beyond {} bytes", request.len);
        Ok(request)
    }

    /// Records that a driver may touch `span` from now until it is unpinned.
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

    /// Appends part of a send's payload to `out`.
    #[inline]
    pub fn read(&mut self, process: usize, span: Span, out: &mut Vec<u8>) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?;
            ensure!(is_send(span.buffer), Memory, "{span:?} of a receive is read");
            contents(index_of(span.buffer), span.offset, span.len)
                .for_each(|run| out.extend_from_slice(run));
        }
        Ok(())
    }

    /// Writes the first `span.len` of `bytes` to a receive's buffer.
    pub fn write(&mut self, process: usize, span: Span, bytes: &[u8]) -> Checked {
        self.write_with(process, span, bytes, Filled::write)
    }

    /// Does the same for bytes whose checksum is yet to fail. They may be wrong until they are
    /// written again.
    pub fn write_unchecked(&mut self, process: usize, span: Span, bytes: &[u8]) -> Checked {
        self.write_with(process, span, bytes, Filled::write_unchecked)
    }

    #[inline]
    fn write_with(
        &mut self,
        process: usize,
        span: Span,
        bytes: &[u8],
        write: impl FnOnce(&mut Filled, Option<usize>, u64, &[u8]),
    ) -> Checked {
        if span.len > 0 {
            self.touch(process, span)?;
            ensure!(!is_send(span.buffer), Memory, "{span:?} of a send is written");
            ensure!(span.len <= bytes.len() as u64, Memory, "{span:?} is longer than its source");
            let receive = &mut self.receives[index_of(span.buffer)];
            write(&mut receive.filled, receive.message, span.offset, &bytes[..span.len as usize]);
        }
        Ok(())
    }
}
