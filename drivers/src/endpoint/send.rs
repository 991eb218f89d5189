//! Starting sends.

use std::time::Duration;

use rerail_core::{Buffer, CallError, InlineFrame, Limit, Message, SendFlags};

use super::batch::Then;
use super::host::Inlined;
use super::request::State;
use super::{Endpoint, Refused, Request};
use crate::memory::{Bytes, Listener, Name, Piece};
use crate::{Layout, private};

impl Endpoint {
    /// Sends all of `buffer`. A message within the eager limit is copied, and so complete at once,
    /// unless it is synchronous or in place, or the [`copy_limit`](crate::Config::copy_limit) is reached.
    /// For a blocking send, [`wait`](Self::wait) for the request.
    ///
    /// The first send to each peer after a poll leaves now, and so does the second unless that peer
    /// gets bursts. Later ones, and any with [`SendFlags::MORE`], may wait to share a system call:
    /// until a poll, a `wait`, a [`flush`](Self::flush), or 256 messages or 128 KiB.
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
            return match self.begin_send(message, len) {
                Ok(name) => {
                    let sent = self.track_send(
                        &message,
                        Bytes::of(buffer, false),
                        name,
                        Listener::Request,
                    );
                    Ok(self.request(sent))
                }
                Err(error) => Err(Refused { error, buffer }),
            };
        }
        let started = match buffer.run(0).get(..len) {
            Some(whole) => self.start_copy(message, whole),
            None => {
                let copy = self.host.memory.copies.packed(len, |out| buffer.pack(0, out));
                self.send_owned_copy(message, copy)
            }
        };
        match started {
            Ok(()) => Ok(Request::new(State::Copied(buffer))),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// Copies `bytes`, however long, and so is complete at once. The copy is delivered as long as this
    /// endpoint is polled: [`drain`](Self::drain) waits for that, and [`close`](Self::close) reports a failure.
    ///
    /// # Errors
    /// As [`send`](Self::send); also [`CallError::Full`] if earlier copies leave no room
    /// within the [`copy_limit`](crate::Config::copy_limit).
    #[inline]
    pub fn send_copy(&mut self, message: Message, bytes: &[u8]) -> Result<(), CallError> {
        if !self.has_room_to_copy(bytes.len()) {
            self.host.engine.hurry();
            return Err(CallError::Full(Limit::Copies));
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
        // SAFETY: the caller's promise lasts until the completion, after which the bytes are never read.
        let bytes = unsafe { Bytes::lent(&[Piece { start: start.cast_mut(), len }], false) };
        let pending = self.send_lent(message, bytes, Listener::Request)?;
        Ok(pending.map_or(Request::new(State::Copied(Vec::new())), |buffer| self.request(buffer)))
    }

    /// Sends the caller's memory, and returns the operation unless it was copied.
    #[inline]
    pub(super) fn send_lent(
        &mut self,
        message: Message,
        bytes: Bytes,
        listener: Listener,
    ) -> Result<Option<Buffer>, CallError> {
        let len = bytes.len();
        if !self.should_copy(message, len) {
            let name = self.begin_send(message, len)?;
            return Ok(Some(self.track_send(&message, bytes, name, listener)));
        }
        match bytes.run(0, len) {
            whole if whole.len() == len => self.start_copy(message, whole)?,
            _ => {
                let copy = self.host.memory.copies.packed(len, |out| bytes.pack(0, out));
                self.send_owned_copy(message, copy)?;
            }
        }
        Ok(None)
    }

    /// Gives the endpoint a buffer for [buffered sends](Self::send_buffered).
    ///
    /// # Errors
    /// Gives `buffer` back if one is attached already.
    pub fn attach(&mut self, buffer: Vec<u8>) -> Result<(), Vec<u8>> {
        self.host.memory.copies.attached().attach(buffer)
    }

    /// Makes progress until no send needs the attached buffer, and returns it,
    /// which is empty if there was none. If `timeout` passes first, it stays attached.
    pub fn detach(&mut self, timeout: Option<Duration>) -> Option<Vec<u8>> {
        self.wait_for_acks(timeout, |endpoint| endpoint.host.memory.copies.attached().is_idle());
        self.host.memory.copies.attached().detach()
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
        let (copies, len) = (&mut self.host.memory.copies, buffer.packed_len());
        if len > copies.attached().len() {
            return Err(CallError::TooLong);
        }
        let Some(copy) = copies.buffered(buffer, len) else {
            self.host.engine.hurry();
            return Err(CallError::Full(Limit::AttachedBuffer));
        };
        self.send_owned_copy(message, copy)
    }

    /// Makes progress until every copied or buffered send has reached its peer or failed, and says
    /// whether that happened within `timeout`. Call it before a long time without polling.
    pub fn drain(&mut self, timeout: Option<Duration>) -> bool {
        self.wait_for_acks(timeout, |endpoint| endpoint.is_drained())
    }

    /// Waits for something that acknowledgements bring about, and has no peer hold those back.
    fn wait_for_acks(&mut self, timeout: Option<Duration>, done: fn(&mut Self) -> bool) -> bool {
        self.wait_until(timeout, |endpoint| {
            done(endpoint) || {
                endpoint.host.engine.hurry();
                false
            }
        })
    }

    pub(super) fn is_drained(&self) -> bool {
        self.host.memory.copies.sends() == 0 && self.usage().inline_frames == 0
    }

    #[inline]
    fn has_room_to_copy(&self, len: usize) -> bool {
        let copied =
            self.host.memory.copies.bytes() + self.host.engine.usage().inline_bytes as usize;
        copied + len <= self.copy_limit || copied == 0
    }

    #[inline]
    fn should_copy(&self, message: Message, len: usize) -> bool {
        len <= self.eager_limit
            && !message.flags.intersects(SendFlags::SYNCHRONOUS | SendFlags::IN_PLACE)
            && self.has_room_to_copy(len)
    }

    /// Sends a copy. If it can, it goes straight into a driver's buffer, and there is no record of it.
    #[inline]
    fn start_copy(&mut self, message: Message, bytes: &[u8]) -> Result<(), CallError> {
        let (drivers, connections, queued) =
            (&mut self.drivers, &self.host.connections, &mut self.queued);
        let write = |frame: &InlineFrame| match drivers
            .at(connections.owner(frame.connection))
            .send_inline(frame, bytes)
        {
            Inlined::Sent => true,
            Inlined::Queued => {
                *queued = true;
                true
            }
            Inlined::Refused => false,
        };
        // An observer must see each send, and a panic or a fork leaves the drivers unfit for use.
        let may_inline =
            !self.observing && !self.in_turn && self.generation == private::generation();
        if !(may_inline && self.host.engine.send_inline(message, bytes.len() as u64, write)) {
            return self.queue_copy((message, bytes));
        }
        if self.queued || self.nested.get() {
            self.join_batch(&message, bytes.len());
        } else if self.batch.count(bytes.len()) {
            self.batch.on_full();
            self.progress(false);
        }
        Ok(())
    }

    #[inline(never)]
    fn queue_copy(&mut self, (message, bytes): (Message, &[u8])) -> Result<(), CallError> {
        let copy = self.host.memory.copies.of_slice(bytes);
        self.send_owned_copy(message, copy)
    }

    fn send_owned_copy(&mut self, message: Message, copy: Bytes) -> Result<(), CallError> {
        match self.begin_send(message.flags(SendFlags::COPIED), copy.len()) {
            Ok(name) => _ = self.track_send(&message, copy, name, Listener::Nobody),
            Err(error) => {
                self.host.memory.copies.release(copy);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Tells the engine of a send whose operation will be the next.
    fn begin_send(&mut self, message: Message, len: usize) -> Result<Name, CallError> {
        let buffer = self.host.memory.operations.next_buffer();
        self.host.engine.send(message, buffer, len as u64).map(Name::Send)
    }

    fn track_send(
        &mut self,
        message: &Message,
        bytes: Bytes,
        name: Name,
        listener: Listener,
    ) -> Buffer {
        let len = bytes.len();
        let buffer = self.track(bytes, name, listener);
        // A probe can find a message to ourselves at once.
        self.host.completed |= self.own == Some(message.peer);
        self.join_batch(message, if len <= self.eager_limit { len } else { 0 });
        buffer
    }

    #[inline]
    fn join_batch(&mut self, message: &Message, bytes: usize) {
        self.unflushed = true;
        match self.batch.add(message.peer, message.flags, bytes) {
            Then::Wait => {}
            Then::Flush => self.flush(),
            // The caller has not asked for completions, so this is not `poll`.
            Then::Poll => self.progress(false),
        }
    }
}
