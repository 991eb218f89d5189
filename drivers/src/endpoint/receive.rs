//! Receives, probes and claims.

use std::time::Duration;

use rerail_core::{CallError, Claim, Envelope, Selector};

use super::request::Name;
use super::{Endpoint, Refused, Request};
use crate::Layout;
use crate::memory::{Bytes, Loan};

impl Endpoint {
    /// Receives a message into `buffer`, whose length is the most that it can take.
    /// For a blocking receive, [`wait`](Self::wait) for the request.
    ///
    /// # Errors
    /// If the source or the context is unknown, the source is gone with no fitting message left,
    /// or too many requests are under way.
    #[inline(always)]
    pub fn receive<B: Layout>(
        &mut self,
        selector: Selector,
        buffer: B,
    ) -> Result<Request<Envelope, B>, Refused<B>> {
        self.start_receive(selector, Bytes::of(buffer)).map_err(Refused::of)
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
    #[inline(always)]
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
        let len = buffer.packed_len() as u64;
        let started = self.start(Bytes::of(buffer), |engine, buffer| {
            engine.receive_claimed(claim, buffer, len).map(Name::Receive)
        });
        Ok(Request { state: started.map_err(Refused::of)?, value: |envelope| envelope })
    }

    #[inline(always)]
    fn start_receive<B>(
        &mut self,
        selector: Selector,
        bytes: Bytes,
    ) -> Result<Request<Envelope, B>, (CallError, Bytes)> {
        let len = bytes.len() as u64;
        let state = self.start(bytes, |engine, buffer| {
            engine.receive(selector, buffer, len).map(Name::Receive)
        })?;
        Ok(Request { state, value: |envelope| envelope })
    }
}
