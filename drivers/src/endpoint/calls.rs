//! Starting requests, and collecting them.

use std::time::Duration;

use rerail_core::{Buffer, CallError, Envelope, Message, Selector, SendFlags};

use super::request::{State, Ticket};
use super::{Completed, Endpoint, Refused, Request};
use crate::memory::{Bytes, Loan};

/// A batch of sends leaves by itself at this many messages, or bytes in their envelope frames.
const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 128 << 10;

/// How long [`Endpoint::wait`] polls before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

fn refused((error, bytes): (CallError, Bytes)) -> Refused {
    Refused { error, buffer: bytes.into_owned() }
}

impl Endpoint {
    /// Sends all of `buffer`. A message within the eager limit is copied, and so complete at once,
    /// unless it is synchronous or the [`copy_limit`](crate::Config::copy_limit) is reached.
    ///
    /// The first send after a poll leaves now. Later ones wait to share a system call, until a
    /// poll, a [`wait`](Self::wait), a [`flush`](Self::flush), or 256 messages or 128 KiB.
    ///
    /// # Errors
    /// If the peer is unknown or gone, or too many requests are under way.
    #[inline]
    pub fn send(&mut self, message: Message, buffer: Vec<u8>) -> Result<Request<()>, Refused> {
        self.start_send(message, Bytes::Owned(buffer)).map_err(refused)
    }

    /// Sends a copy of `bytes`. It is delivered as long as this endpoint is polled:
    /// [`drain`](Self::drain) waits for that, and [`close`](Self::close) reports a failure.
    ///
    /// # Errors
    /// As [`send`](Self::send); also [`CallError::Full`] if earlier copies leave no room
    /// within the [`copy_limit`](crate::Config::copy_limit).
    #[inline]
    pub fn send_copy(&mut self, message: Message, bytes: &[u8]) -> Result<(), CallError> {
        if !self.has_room_to_copy(bytes.len()) {
            return Err(CallError::Full);
        }
        self.host.engine.send(
            message.flags(SendFlags::COPIED),
            self.host.memory.next_name(),
            bytes.len() as u64,
        )?;
        self.host.memory.add_copy(bytes);
        self.join_batch(bytes.len());
        Ok(())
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
        self.start_send(message, Bytes::Lent(loan)).map_err(|(error, _)| error)
    }

    /// Receives a message into `buffer`, whose length is the most that it can take.
    ///
    /// # Errors
    /// If the source is unknown, or gone with no fitting message left, or too many requests are under way.
    #[inline]
    pub fn receive(
        &mut self,
        selector: Selector,
        buffer: Vec<u8>,
    ) -> Result<Request<Envelope>, Refused> {
        self.start_receive(selector, Bytes::Owned(buffer)).map_err(refused)
    }

    /// As [`receive`](Self::receive), into memory that stays the caller's.
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    ///
    /// # Safety
    /// Unless `len` is 0, the `len` bytes at `start` must be initialised and stay valid, and nothing
    /// but this endpoint's receives may use them, until the request is complete or the endpoint is dropped.
    /// Dropping the request does not end that duty.
    #[inline]
    pub unsafe fn receive_raw(
        &mut self,
        selector: Selector,
        start: *mut u8,
        len: usize,
    ) -> Result<Request<Envelope>, CallError> {
        // SAFETY: the caller's promise lasts until the completion, after which a loan is never used.
        // Receives may overlap, as `Memory` lends one writable slice at a time.
        let loan = unsafe { Loan::new(start, len, true) };
        self.start_receive(selector, Bytes::Lent(loan)).map_err(|(error, _)| error)
    }

    #[inline]
    fn has_room_to_copy(&self, len: usize) -> bool {
        let memory = &self.host.memory;
        memory.copied_bytes + len <= self.copy_limit || memory.copies == 0
    }

    #[inline]
    fn start_send(
        &mut self,
        message: Message,
        bytes: Bytes,
    ) -> Result<Request<()>, (CallError, Bytes)> {
        let (buffer, len) = (self.host.memory.next_name(), bytes.as_slice().len());
        let copies = len <= self.eager_limit
            && !message.flags.contains(SendFlags::SYNCHRONOUS)
            && self.has_room_to_copy(len);
        let started = if copies {
            self.send_copy(message, bytes.as_slice())
        } else {
            self.host.engine.send(message, buffer, len as u64).map(drop)
        };
        let state = match started {
            Err(error) => return Err((error, bytes)),
            Ok(()) if copies => State::Copied(bytes.into_owned()),
            Ok(()) => {
                let state = self.hold(buffer, bytes);
                self.join_batch(if len <= self.eager_limit { len } else { 0 });
                state
            }
        };
        Ok(Request { state, value: |_| Some(()) })
    }

    #[inline]
    fn start_receive(
        &mut self,
        selector: Selector,
        bytes: Bytes,
    ) -> Result<Request<Envelope>, (CallError, Bytes)> {
        let buffer = self.host.memory.next_name();
        if let Err(error) =
            self.host.engine.receive(selector, buffer, bytes.as_slice().len() as u64)
        {
            return Err((error, bytes));
        }
        self.unflushed = true;
        Ok(Request { state: self.hold(buffer, bytes), value: |envelope| envelope })
    }

    #[inline]
    fn hold(&mut self, buffer: Buffer, bytes: Bytes) -> State {
        self.host.memory.add(bytes);
        State::Pending(Ticket { buffer, endpoint: Some(self.abandoned.clone()) })
    }

    #[inline]
    fn join_batch(&mut self, len: usize) {
        self.unflushed = true;
        self.batch = (self.batch.0 + 1, self.batch.1 + len);
        if self.batch.0 == 1 {
            self.flush();
        } else if self.batch.0 >= BATCH_MESSAGES || self.batch.1 >= BATCH_BYTES {
            // A caller that only sends must hear counts and credits too.
            self.poll();
            self.batch.0 = 1;
        }
    }

    #[inline]
    fn check_owner(&self, ticket: &Ticket) {
        let ours = ticket
            .endpoint
            .as_ref()
            .is_some_and(|owner| std::sync::Arc::ptr_eq(owner, &self.abandoned));
        assert!(ours, "the request belongs to another endpoint");
    }

    /// Whether [`wait`](Self::wait) would return at once. This makes no progress.
    ///
    /// # Panics
    /// If the request is another endpoint's.
    #[inline]
    pub fn is_complete<T>(&self, request: &Request<T>) -> bool {
        let State::Pending(ticket) = &request.state else { return true };
        self.check_owner(ticket);
        self.host.memory.is_complete(ticket.buffer)
    }

    /// Flushes, makes progress until the request is complete, and returns its outcome.
    /// It polls for 200 µs, and then sleeps between events.
    ///
    /// # Panics
    /// If the request is another endpoint's.
    #[inline]
    pub fn wait<T>(&mut self, request: Request<T>) -> Completed<T> {
        if self.unflushed {
            self.flush();
        }
        if !self.is_complete(&request) {
            self.wait_until(None, |endpoint| endpoint.is_complete(&request));
        }
        let collected = match request.state {
            State::Copied(buffer) => Some((buffer, Ok(None))),
            State::Pending(mut ticket) => {
                ticket.endpoint.take().and_then(|_| self.host.memory.collect(ticket.buffer))
            }
        };
        let (buffer, outcome) = collected.expect("the request is complete");
        Completed {
            buffer,
            result: outcome
                .map(|envelope| (request.value)(envelope).expect("a receive has an envelope")),
        }
    }

    /// Makes progress until every copied send has reached its peer or failed, and says
    /// whether that happened within `timeout`. Call it before a long time without polling.
    pub fn drain(&mut self, timeout: Option<Duration>) -> bool {
        self.wait_until(timeout, |endpoint| endpoint.host.memory.copies == 0)
    }

    pub(super) fn wait_until(
        &mut self,
        timeout: Option<Duration>,
        done: impl Fn(&Self) -> bool,
    ) -> bool {
        self.poll();
        let began = self.host.now;
        while !done(self) {
            let waited = self.host.now - began;
            match timeout.map(|timeout| timeout.checked_sub(waited)) {
                Some(None) => return false,
                _ if waited < SPIN => self.poll(),
                left => self.sleep(left.flatten()),
            }
        }
        true
    }
}
