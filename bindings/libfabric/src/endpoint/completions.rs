//! An operation from its start to its entry in a completion queue.

use std::ffi::c_void;

use rerail_drivers::{Endpoint, Envelope, PeerEnd, PeerId, Request, RequestError};

use super::pieces::Pieces;
use super::state::State;
use crate::sys::*;

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// A peek found nothing.
    NoMessage,
    Cancelled,
    /// With the number of bytes that did not fit.
    Truncated(usize),
    PeerEnded(PeerEnd),
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub context: *mut c_void,
    pub flags: u64,
    pub len: usize,
    pub data: u64,
    pub tag: u64,
    pub source: Option<PeerId>,
    pub failure: Option<Failure>,
}

impl Completion {
    #[inline(always)]
    pub(super) fn new(context: *mut c_void, flags: u64) -> Self {
        Self { context, flags, len: 0, data: 0, tag: 0, source: None, failure: None }
    }

    #[inline(always)]
    pub(super) fn of_message(self, envelope: Envelope) -> Self {
        Self {
            flags: self.flags | envelope.data.map_or(0, |_| FI_REMOTE_CQ_DATA),
            len: envelope.len as usize,
            data: envelope.data.unwrap_or(0),
            tag: envelope.tag,
            source: Some(envelope.source),
            ..self
        }
    }

    #[cold]
    fn of_error(self, error: RequestError, room: usize, discards: bool) -> Self {
        match error {
            RequestError::Truncated(envelope) if discards => self.of_message(envelope),
            RequestError::Truncated(envelope) => Self { len: room, ..self.of_message(envelope) }
                .failed(Failure::Truncated(envelope.len as usize - room)),
            RequestError::Cancelled => self.failed(Failure::Cancelled),
            RequestError::PeerEnded(end) => self.failed(Failure::PeerEnded(end)),
            _ => self.failed(Failure::Other),
        }
    }

    pub(super) fn failed(self, failure: Failure) -> Self {
        Self { failure: Some(failure), ..self }
    }
}

pub(super) enum Handle {
    Send(Request<()>),
    SendPieces(Request<(), Pieces>),
    Receive(Request<Envelope>),
    ReceivePieces(Request<Envelope, Pieces>),
}

/// The same expression for the request in any kind of handle.
macro_rules! any_request {
    ($handle:expr, $request:ident => $body:expr) => {
        match $handle {
            Handle::Send($request) => $body,
            Handle::SendPieces($request) => $body,
            Handle::Receive($request) => $body,
            Handle::ReceivePieces($request) => $body,
        }
    };
}

/// The flags of a call that its operation keeps, but that its completion does not show.
const UNSHOWN: u64 = FI_COMPLETION | FI_DISCARD;

pub(super) struct Operation {
    pub handle: Handle,
    pub context: *mut c_void,
    /// Those of its completion, and any of [`UNSHOWN`].
    pub flags: u64,
    pub lane: usize,
    /// How much a receive can take.
    pub room: usize,
}

impl State {
    #[inline(always)]
    pub(super) fn track(&mut self, endpoint: &mut Endpoint, operation: Operation) {
        let place = self.operations.vacant_entry();
        any_request!(&operation.handle, request => endpoint.watch(request, place.key() as u64));
        place.insert(operation);
    }

    pub(super) fn poll(&mut self, endpoint: &mut Endpoint) {
        endpoint.poll();
        (self.polls, self.has_sent) = (self.polls.wrapping_add(1), false);
    }

    /// Sends what is batched, and takes input unless the reader of `wanted` entries would only be delayed by that.
    ///
    /// Programs read until the queue is empty before they answer a message. So the read that follows
    /// a fruitful one does not poll, which on TCP would put a system call into every round trip.
    #[inline(always)]
    pub fn progress(&mut self, endpoint: &mut Endpoint, lane: usize, wanted: usize) {
        let served = (1..=self.lanes[lane].len()).contains(&wanted);
        let polls = !std::mem::take(&mut self.just_polled) && !served;
        if polls {
            self.poll(endpoint)
        } else {
            endpoint.flush()
        }
        self.collect(endpoint);
        self.just_polled = polls && !self.lanes[lane].is_empty();
    }

    /// Turns the requests that have ended into completions.
    #[inline(always)]
    pub fn collect(&mut self, endpoint: &mut Endpoint) {
        while let Some(token) = endpoint.next_completed() {
            self.finish(endpoint, token as usize);
        }
    }

    #[inline]
    fn finish(&mut self, endpoint: &mut Endpoint, token: usize) {
        let Operation { handle, context, flags, lane, room } = self.operations.remove(token);
        let blank = Completion::new(context, flags & !UNSHOWN);
        let result = match handle {
            Handle::Send(request) => endpoint.wait(request).result.map(|()| None),
            Handle::SendPieces(request) => endpoint.wait(request).result.map(|()| None),
            Handle::Receive(request) => endpoint.wait(request).result.map(Some),
            Handle::ReceivePieces(request) => endpoint.wait(request).result.map(Some),
        };
        let completion = match result {
            Ok(None) => blank,
            Ok(Some(envelope)) => blank.of_message(envelope),
            Err(error) => blank.of_error(error, room, flags & FI_DISCARD != 0),
        };
        if flags & FI_COMPLETION != 0 || completion.failure.is_some() {
            self.lanes[lane].push_back(completion);
        }
    }

    /// `None` if the lane is empty.
    #[inline(always)]
    pub fn is_failure_next(&self, lane: usize) -> Option<bool> {
        self.lanes[lane].front().map(|completion| completion.failure.is_some())
    }

    #[inline(always)]
    pub fn next_success(&mut self, lane: usize) -> Option<Completion> {
        self.is_failure_next(lane).filter(|failure| !failure)?;
        self.lanes[lane].pop_front()
    }

    pub fn next_failure(&mut self, lane: usize) -> Option<Completion> {
        self.is_failure_next(lane).filter(|&failure| failure)?;
        self.lanes[lane].pop_front()
    }

    #[inline(always)]
    pub fn address_of(&self, source: Option<PeerId>) -> fi_addr_t {
        source.and_then(|peer| self.routes.address_of(peer)).unwrap_or(FI_ADDR_NOTAVAIL)
    }

    /// An index by context would cost every operation. So this searches, outwards from the last
    /// find, as programs cancel in the order in which they posted or the reverse.
    pub(super) fn cancel(&mut self, endpoint: &mut Endpoint, context: *mut c_void) {
        let last = self.last_cancelled;
        let outwards = (0..self.operations.capacity())
            .flat_map(|step| [last + step, last.wrapping_sub(step + 1)]);
        for token in outwards.filter(|_| !context.is_null()) {
            if let Some(operation) =
                self.operations.get(token).filter(|found| found.context == context)
            {
                self.last_cancelled = token;
                any_request!(&operation.handle, request => endpoint.cancel(request));
                break;
            }
        }
        self.collect(endpoint);
    }

    /// Cancels all that can be, and says whether any operation is left.
    pub(super) fn cancel_all(&mut self, endpoint: &mut Endpoint) -> bool {
        for (_, operation) in &self.operations {
            any_request!(&operation.handle, request => endpoint.cancel(request));
        }
        self.collect(endpoint);
        !self.operations.is_empty()
    }
}
