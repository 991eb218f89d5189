//! Starting sends.

use std::time::Duration;

use rerail_core::{CallError, Message, PeerId, SendFlags};

use super::request::{Name, State};
use super::{Endpoint, Refused, Request};
use crate::Layout;
use crate::memory::{Bytes, Loan};

/// A batch of sends leaves by itself at this many messages, or bytes in their envelope frames.
const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 128 << 10;

impl Endpoint {
    /// Sends all of `buffer`. A message within the eager limit is copied, and so complete at once,
    /// unless it is synchronous or in place, or the [`copy_limit`](crate::Config::copy_limit) is reached.
    /// For a blocking send, [`wait`](Self::wait) for the request.
    ///
    /// The first send after a poll leaves now. Later ones wait to share a system call, until a
    /// poll, a `wait`, a [`flush`](Self::flush), or 256 messages or 128 KiB.
    ///
    /// A send that is complete may not have arrived: see [`send_copy`](Self::send_copy) and
    /// [`SendFlags::IN_PLACE`]. A longer message completes only once the peer has received it.
    ///
    /// # Errors
    /// If the peer or the context is unknown or gone, the message is longer than
    /// [`MAX_MESSAGE`](crate::MAX_MESSAGE), or too many requests are under way. The last is
    /// [`CallError::Full`]: make progress, and try again.
    #[inline]
    pub fn send<B: Layout>(
        &mut self,
        message: Message,
        buffer: B,
    ) -> Result<Request<(), B>, Refused<B>> {
        let len = buffer.packed_len();
        if !self.should_copy(message, len) {
            return match self.start_send(message, len) {
                Ok(name) => Ok(self.track_send(name, message.peer, len, || Bytes::of(buffer))),
                Err(error) => Err(Refused { error, buffer }),
            };
        }
        let started = match buffer.run(0).get(..len) {
            Some(whole) => self.start_copy(message, whole),
            None => self.send_packed(message, &buffer, len),
        };
        match started {
            Ok(()) => Ok(Request::new(State::Copied(buffer))),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// An inline send: it copies `bytes`, however long, and so is complete at once. The copy is delivered as long as this
    /// endpoint is polled: [`drain`](Self::drain) waits for that, and [`close`](Self::close) reports a failure.
    ///
    /// # Errors
    /// As [`send`](Self::send); also [`CallError::Full`] if earlier copies leave no room
    /// within the [`copy_limit`](crate::Config::copy_limit).
    #[inline]
    pub fn send_copy(&mut self, message: Message, bytes: &[u8]) -> Result<(), CallError> {
        if !self.has_room_to_copy(bytes.len()) {
            return Err(CallError::Full);
        }
        self.start_copy(message, bytes)
    }

    /// As [`send`](Self::send), from memory that stays the caller's.
    ///
    /// # Errors
    /// As [`send`](Self::send).
    ///
    /// # Safety
    /// Unless `len` is 0, the `len` bytes at `start` must be initialised, and stay valid and
    /// unchanged until the request is complete or the endpoint is dropped.
    /// Dropping the request does not end that duty.
    #[inline]
    pub unsafe fn send_raw(
        &mut self,
        message: Message,
        start: *const u8,
        len: usize,
    ) -> Result<Request<()>, CallError> {
        // SAFETY: the caller's promise lasts until the completion, after which a loan is never read.
        let loan = unsafe { Loan::new(start, len, false) };
        let len = loan.len();
        if !self.should_copy(message, len) {
            let name = self.start_send(message, len)?;
            return Ok(self.track_send(name, message.peer, len, || Bytes::Lent(loan)));
        }
        self.start_copy(message, loan.as_slice())?;
        Ok(Request::new(State::Copied(Vec::new())))
    }

    /// Gives the endpoint a buffer for [buffered sends](Self::send_buffered).
    ///
    /// # Errors
    /// Gives `buffer` back if one is attached already.
    pub fn attach(&mut self, buffer: Vec<u8>) -> Result<(), Vec<u8>> {
        let attached = &mut self.host.memory.attached.bytes;
        if !attached.is_empty() {
            return Err(buffer);
        }
        *attached = buffer;
        Ok(())
    }

    /// Makes progress until no send needs the attached buffer, and returns it,
    /// which is empty if there was none. If `timeout` passes first, it stays attached.
    pub fn detach(&mut self, timeout: Option<Duration>) -> Option<Vec<u8>> {
        let idle = self.wait_until(timeout, |endpoint| endpoint.host.memory.attached.is_idle());
        idle.then(|| std::mem::take(&mut self.host.memory.attached.bytes))
    }

    /// A buffered send: as [`send_copy`](Self::send_copy), but the copy goes in the
    /// [attached](Self::attach) buffer. It takes just its length there, and room comes back oldest first.
    ///
    /// # Errors
    /// As [`send`](Self::send); also [`CallError::Full`] if the buffer has no room now, and
    /// [`CallError::TooLong`] if it never will.
    pub fn send_buffered(
        &mut self,
        message: Message,
        buffer: &impl Layout,
    ) -> Result<(), CallError> {
        let (memory, len) = (&mut self.host.memory, buffer.packed_len());
        let lack =
            if len > memory.attached.bytes.len() { CallError::TooLong } else { CallError::Full };
        let range = memory.attached.find_room(len).ok_or(lack)?;
        buffer.pack(0, &mut memory.attached.bytes[range.clone()]);
        self.host.engine.send(message.flags(SendFlags::COPIED), memory.next_name(), len as u64)?;
        memory.add_buffered(range);
        self.join_batch(message.peer, len);
        Ok(())
    }

    /// Makes progress until every copied or buffered send has reached its peer or failed, and says
    /// whether that happened within `timeout`. Call it before a long time without polling.
    pub fn drain(&mut self, timeout: Option<Duration>) -> bool {
        self.wait_until(timeout, |endpoint| endpoint.host.memory.copies == 0)
    }

    #[inline]
    fn has_room_to_copy(&self, len: usize) -> bool {
        let copied = self.host.memory.copied_bytes;
        copied + len <= self.copy_limit || copied == 0
    }

    #[inline]
    fn should_copy(&self, message: Message, len: usize) -> bool {
        len <= self.eager_limit
            && !message.flags.intersects(SendFlags::SYNCHRONOUS | SendFlags::IN_PLACE)
            && self.has_room_to_copy(len)
    }

    #[inline(always)]
    fn start_copy(&mut self, message: Message, bytes: &[u8]) -> Result<(), CallError> {
        let len = bytes.len();
        self.start_send(message.flags(SendFlags::COPIED), len)?;
        self.host.memory.add_copy(bytes);
        self.join_batch(message.peer, len);
        Ok(())
    }

    fn send_packed(
        &mut self,
        message: Message,
        buffer: &dyn Layout,
        len: usize,
    ) -> Result<(), CallError> {
        // This comes first, as a layout may panic.
        let mut block = self.host.memory.block(len);
        block.resize(len, 0);
        buffer.pack(0, &mut block);
        self.start_send(message.flags(SendFlags::COPIED), len)?;
        self.host.memory.add_block(block);
        self.join_batch(message.peer, len);
        Ok(())
    }

    #[inline(always)]
    fn start_send(&mut self, message: Message, len: usize) -> Result<Name, CallError> {
        let buffer = self.host.memory.next_name();
        self.host.engine.send(message, buffer, len as u64).map(Name::Send)
    }

    #[inline]
    fn track_send<B>(
        &mut self,
        name: Name,
        peer: PeerId,
        len: usize,
        bytes: impl FnOnce() -> Bytes,
    ) -> Request<(), B> {
        let request = self.track(name, bytes);
        self.join_batch(peer, len);
        request
    }

    #[inline(always)]
    fn join_batch(&mut self, peer: PeerId, len: usize) {
        // A probe can find a message to ourselves at once.
        self.news |= self.own == Some(peer);
        self.unflushed = true;
        self.batch =
            (self.batch.0 + 1, self.batch.1 + if len <= self.eager_limit { len } else { 0 });
        if self.batch.0 == 1 {
            self.flush();
        } else if self.batch.0 >= BATCH_MESSAGES || self.batch.1 >= BATCH_BYTES {
            // A caller that only sends must hear counts and credits too. It has not asked to hear news.
            self.progress(false);
            self.batch = (1, 0);
        }
    }
}
