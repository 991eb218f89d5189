//! Checks that one process's requests keep the promise.
//!
//! Every byte of every message has a value of its own, so a process can judge what it
//! receives without looking at the other.

use rerail_core::{Buffer, Completion, Envelope, ReceiveId, SendId, Span};

use crate::sim::{Checked, ensure};

/// The buffers of sends are numbered from 0, and those of receives from here.
const RECEIVES: u64 = 8;

/// The requests of one kind. They start in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct RequestSet {
    started: u8,
    /// Each complete request has its bit set.
    complete: u8,
}

impl RequestSet {
    fn is_open(self, index: u64) -> bool {
        index < self.started.into() && self.complete >> index & 1 == 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RequestChecker {
    side: usize,
    /// These are the lengths of the messages that the process sends, and of those that it receives.
    outgoing: &'static [u8],
    incoming: &'static [u8],
    sends: RequestSet,
    receives: RequestSet,
    /// Each copied send has its bit set. The application does not wait for those.
    copied: u8,
    /// Each incoming message has its bit set once the engine has received its envelope.
    arrived: u8,
    /// Each receive has eight bits, and one is set for each byte that is in place.
    filled: u64,
}

fn value(sender: usize, message: u64, offset: u64) -> u8 {
    (sender as u64 * 64 + message * 8 + offset) as u8
}

impl RequestChecker {
    pub fn new(side: usize, messages: [&'static [u8]; 2]) -> Self {
        let (outgoing, incoming, none) =
            (messages[side], messages[1 - side], RequestSet::default());
        Self {
            side,
            outgoing,
            incoming,
            sends: none,
            receives: none,
            copied: 0,
            arrived: 0,
            filled: 0,
        }
    }

    pub fn has_send(&self) -> bool {
        usize::from(self.sends.started) < self.outgoing.len()
    }

    pub fn has_receive(&self) -> bool {
        usize::from(self.receives.started) < self.incoming.len()
    }

    pub fn is_complete(&self) -> bool {
        let complete =
            (self.sends.complete | self.copied).count_ones() + self.receives.complete.count_ones();
        complete as usize == self.outgoing.len() + self.incoming.len()
    }

    /// Returns the buffer and the length of the next send. The buffer's number is also its tag.
    pub fn start_send(&mut self) -> (Buffer, u64) {
        self.sends.started += 1;
        let index = self.sends.started - 1;
        (Buffer(index.into()), self.outgoing[usize::from(index)].into())
    }

    pub fn on_copied(&mut self, buffer: Buffer) {
        self.copied |= 1 << buffer.0;
    }

    pub fn on_inline_acked(&mut self, buffer: Buffer) {
        self.sends.complete |= 1 << buffer.0;
    }

    pub fn start_receive(&mut self) -> (Buffer, u64) {
        self.receives.started += 1;
        let index = self.receives.started - 1;
        (Buffer(RECEIVES + u64::from(index)), self.incoming[usize::from(index)].into())
    }

    /// Checks that a span lies in the buffer of an incomplete request.
    pub fn touch(&self, span: Span) -> Checked {
        let (requests, lengths, index) = match span.buffer.0.checked_sub(RECEIVES) {
            Some(index) => (self.receives, self.incoming, index),
            None => (self.sends, self.outgoing, span.buffer.0),
        };
        let inside = requests.is_open(index)
            && span.offset.saturating_add(span.len) <= lengths[index as usize].into();
        ensure!(span.len == 0 || inside, Memory, "{span:?} is in no incomplete request's buffer");
        Ok(())
    }

    pub fn read(&self, span: Span) -> Checked<impl Iterator<Item = u8> + use<>> {
        self.touch(span)?;
        ensure!(span.len == 0 || span.buffer.0 < RECEIVES, Memory, "a receive's {span:?} is sent");
        let (side, offsets) = (self.side, span.offset..span.offset + span.len);
        Ok(offsets.map(move |offset| value(side, span.buffer.0, offset)))
    }

    /// Writes the first `span.len` of `bytes`.
    pub fn write(&mut self, span: Span, bytes: &[u8]) -> Checked {
        self.touch(span)?;
        ensure!(span.len <= bytes.len() as u64, Memory, "{span:?} is longer than its payload");
        for (offset, &byte) in (span.offset..span.offset + span.len).zip(bytes) {
            ensure!(span.buffer.0 >= RECEIVES, Memory, "a send's {span:?} is written");
            let index = span.buffer.0 - RECEIVES;
            let (message, place) = (u64::from(byte / 8 % 8), byte % 8);
            ensure!(message == index, Order, "receive {index} gets a byte of message {message}");
            let right = byte == value(1 - self.side, index, offset);
            ensure!(right, Intact, "byte {place} of message {index} lands at {offset}");
            self.filled |= 1 << (index * 8 + offset);
        }
        Ok(())
    }

    /// Records that the engine has received an Envelope frame.
    pub fn arrive(&mut self, frame: &[u8]) -> Checked {
        // The tag follows the prefix, the sequence number and the context.
        let message = frame[12];
        ensure!(!self.has_arrived(message.into()), Once, "message {message} arrives twice");
        self.arrived |= 1 << message;
        Ok(())
    }

    pub fn has_arrived(&self, message: u64) -> bool {
        message < RECEIVES && self.arrived >> message & 1 == 1
    }

    /// Finds a complete send whose envelope has not reached `far`.
    pub fn undelivered(&self, far: &Self) -> Option<u32> {
        let lost = self.sends.complete & !far.arrived;
        (lost != 0).then(|| lost.trailing_zeros())
    }

    pub fn sent(&mut self, completion: Completion<SendId, ()>) -> Checked {
        let (index, result) = (completion.buffer.0, completion.result);
        ensure!(self.sends.is_open(index), Once, "send {index} completes twice");
        ensure!(result.is_ok(), Cause, "send {index} ends with {result:?}");
        self.sends.complete |= 1 << index;
        Ok(())
    }

    pub fn received(&mut self, completion: Completion<ReceiveId, Envelope>) -> Checked {
        let (index, result) = (completion.buffer.0.wrapping_sub(RECEIVES), completion.result);
        ensure!(self.receives.is_open(index), Once, "receive {index} completes twice");
        let len = self.incoming[index as usize];
        let right =
            result.is_ok_and(|envelope| (envelope.tag, envelope.len) == (index, len.into()));
        ensure!(right, Order, "receive {index} ends with {result:?}");
        let filled = ((self.filled >> (index * 8)) as u8).count_ones();
        ensure!(
            filled == u32::from(len),
            Intact,
            "receive {index} ends with {filled} of {len} bytes"
        );
        self.receives.complete |= 1 << index;
        Ok(())
    }
}
