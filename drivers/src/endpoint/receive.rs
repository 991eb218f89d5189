//! Receives, probes and claims.

use std::time::Duration;

use rerail_core::{CallError, Claim, Envelope, Selector};

use super::{Endpoint, Refused, Request};
use crate::Layout;
use crate::memory::{Bytes, Name, Piece};

impl Endpoint {
    /// Receives a message into `buffer`, whose length is the most that it can take.
    /// For a blocking receive, [`wait`](Self::wait) for the request.
    ///
    /// It is the length that counts, and not a vector's capacity. A longer message fills the buffer
    /// and ends as [`Truncated`](crate::RequestError::Truncated). For one of unknown length, see
    /// [`wait_probe`](Self::wait_probe).
    ///
    /// # Errors
    /// If the source or the context is unknown, the source is gone with no fitting message left,
    /// or too many requests are under way.
    #[inline]
    pub fn receive<B: Layout>(
        &mut self,
        selector: Selector,
        buffer: B,
    ) -> Result<Request<Envelope, B>, Refused<B>> {
        match self.begin_receive(selector, buffer.packed_len()) {
            Ok(name) => Ok(self.track_request(Bytes::of(buffer, true), name)),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// As [`receive`](Self::receive), into memory that stays the caller's, and need not be initialised.
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    ///
    /// # Safety
    /// Unless `len` is 0, the `len` bytes at `start` must stay valid, and nothing
    /// but this endpoint's receives may use them, until the request is complete or the endpoint is dropped.
    /// Dropping the request does not end that duty.
    #[inline]
    pub unsafe fn receive_raw(
        &mut self,
        selector: Selector,
        start: *mut u8,
        len: usize,
    ) -> Result<Request<Envelope>, CallError> {
        let piece = Piece { start, len };
        let name = self.begin_receive(selector, len)?;
        // SAFETY: the caller's promise lasts until the completion, after which the bytes are never used.
        // Receives may overlap, as no reference is made to them.
        let bytes = unsafe { Bytes::lent(&[piece], true) };
        Ok(self.track_request(bytes, name))
    }

    /// The envelope of the message that a receive with this selector would get now. This makes no progress.
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    pub fn probe(&mut self, selector: Selector) -> Result<Option<Envelope>, CallError> {
        self.unflushed = true;
        self.host.engine.probe(selector)
    }

    /// Makes progress until a [`probe`](Self::probe) finds a message, or `timeout` is over.
    ///
    /// ```
    /// # use rerail_drivers::*;
    /// # let mut config = Config::default();
    /// # config.rails = vec!["tcp:127.0.0.1".parse()?];
    /// # let mut endpoint = Endpoint::open(config)?;
    /// # let peer = endpoint.add_peer(&endpoint.card())?;
    /// # endpoint.send_copy(Message::new(peer, 7), b"of unknown length")?;
    /// let anything = Selector::any_source(0).ignore(u64::MAX);
    /// let found = endpoint.wait_probe(anything, None)?.expect("there is no timeout");
    /// let buffer = vec![0; found.len as usize];
    /// let request = endpoint.receive(Selector::new(found.source, found.tag), buffer)?;
    /// assert_eq!(endpoint.wait(request).bytes(), b"of unknown length");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    pub fn wait_probe(
        &mut self,
        selector: Selector,
        timeout: Option<Duration>,
    ) -> Result<Option<Envelope>, CallError> {
        let mut found = Ok(None);
        self.wait_until(timeout, |endpoint| {
            found = endpoint.probe(selector);
            found != Ok(None)
        });
        found
    }

    /// As [`probe`](Self::probe), but the message can then be had only by
    /// [`receive_claimed`](Self::receive_claimed), and is kept until then.
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    pub fn claim(&mut self, selector: Selector) -> Result<Option<(Claim, Envelope)>, CallError> {
        self.unflushed = true;
        self.host.engine.claim(selector)
    }

    /// Receives a claimed message. An empty buffer discards it.
    ///
    /// # Errors
    /// If it has been received already, or too many requests are under way.
    pub fn receive_claimed<B: Layout>(
        &mut self,
        claim: Claim,
        buffer: B,
    ) -> Result<Request<Envelope, B>, Refused<B>> {
        match self.begin_claimed(claim, buffer.packed_len()) {
            Ok(name) => Ok(self.track_request(Bytes::of(buffer, true), name)),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// As [`receive_claimed`](Self::receive_claimed), into memory that stays the caller's.
    ///
    /// # Errors
    /// As [`receive_claimed`](Self::receive_claimed).
    ///
    /// # Safety
    /// As [`receive_raw`](Self::receive_raw).
    pub unsafe fn receive_claimed_raw(
        &mut self,
        claim: Claim,
        start: *mut u8,
        len: usize,
    ) -> Result<Request<Envelope>, CallError> {
        // SAFETY: as in `receive_raw`.
        let bytes = unsafe { Bytes::lent(&[Piece { start, len }], true) };
        let name = self.begin_claimed(claim, bytes.len())?;
        Ok(self.track_request(bytes, name))
    }

    pub(super) fn begin_claimed(&mut self, claim: Claim, len: usize) -> Result<Name, CallError> {
        let buffer = self.host.memory.operations.next_buffer();
        self.host.engine.receive_claimed(claim, buffer, len as u64).map(Name::Receive)
    }

    #[inline]
    pub(super) fn begin_receive(
        &mut self,
        selector: Selector,
        len: usize,
    ) -> Result<Name, CallError> {
        let buffer = self.host.memory.operations.next_buffer();
        self.host.engine.receive(selector, buffer, len as u64).map(Name::Receive)
    }
}
