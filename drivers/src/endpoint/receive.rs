//! Starting receives.

use rerail_core::{CallError, Envelope, Selector};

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
    #[inline]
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
