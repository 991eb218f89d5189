//! Handles of requests, and what they yield.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rerail_core::{Buffer, CallError, Envelope, ReceiveId, RequestError, SendId};

use crate::Layout;
use crate::memory::Bytes;

/// The buffers whose handles were dropped, until their endpoint hears of it.
#[derive(Debug, Default)]
pub(super) struct Abandoned {
    any: AtomicBool,
    buffers: Mutex<Vec<Buffer>>,
}

impl Abandoned {
    /// Takes the lock only if there are some.
    #[inline]
    pub fn drain(&self, each: impl FnMut(Buffer)) {
        if self.any.load(Ordering::Relaxed) {
            let mut buffers = self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
            self.any.store(false, Ordering::Relaxed);
            buffers.drain(..).for_each(each);
        }
    }
}

/// A claim on a buffer that an endpoint holds.
#[derive(Debug)]
pub(super) struct Ticket {
    pub buffer: Buffer,
    /// `None` once the buffer is collected.
    pub endpoint: Option<Arc<Abandoned>>,
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if let Some(abandoned) = &self.endpoint {
            let mut buffers = abandoned.buffers.lock().unwrap_or_else(PoisonError::into_inner);
            buffers.push(self.buffer);
            abandoned.any.store(true, Ordering::Relaxed);
        }
    }
}

#[derive(Debug)]
pub(super) enum State<B> {
    Pending(Ticket, Name),
    /// A send that was copied, with the caller's buffer.
    Copied(B),
}

/// The engine's name for a request.
#[derive(Clone, Copy, Debug)]

pub(super) enum Name {
    Send(SendId),
    Receive(ReceiveId),
}

/// A send (`Request<()>`) or a receive (`Request<Envelope>`) of one endpoint, with a buffer of
/// type `B`. [`Endpoint::wait`](crate::Endpoint::wait) gives its outcome.
///
/// If it is dropped the request goes on, and its buffer is freed when it ends.
#[derive(Debug)]
pub struct Request<T, B = Vec<u8>> {
    pub(super) state: State<B>,
    /// Makes the result from the envelope, which a receive has and a send has not.
    pub(super) value: fn(Option<Envelope>) -> Option<T>,
}

impl<B> Request<(), B> {
    #[inline]
    pub(super) fn copied(buffer: B) -> Self {
        Self { state: State::Copied(buffer), value: |_| Some(()) }
    }
}

/// The outcome of a [`Request`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Completed<T, B = Vec<u8>> {
    /// The buffer that it was given, with its length unchanged. Empty for a raw request.
    pub buffer: B,
    /// How it ended.
    pub result: Result<T, RequestError>,
}

impl Completed<Envelope> {
    /// The part of the buffer that the message filled.
    pub fn bytes(&self) -> &[u8] {
        match self.result {
            Ok(envelope) | Err(RequestError::Truncated(envelope)) => {
                &self.buffer[..self.buffer.len().min(envelope.len as usize)]
            }
            Err(_) => &[],
        }
    }
}

/// A request that was not started, and its buffer.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Refused<B = Vec<u8>> {
    /// Why.
    pub error: CallError,
    /// The buffer, untouched.
    pub buffer: B,
}

impl<B: Layout> Refused<B> {
    pub(super) fn of((error, bytes): (CallError, Bytes)) -> Self {
        Self { error, buffer: bytes.give_back() }
    }
}

impl<B> std::fmt::Debug for Refused<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Refused").field("error", &self.error).finish_non_exhaustive()
    }
}
