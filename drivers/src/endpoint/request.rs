//! Handles of requests, and what they yield.

use std::marker::PhantomData;

use rerail_core::{CallError, Envelope, RequestError};

use super::handles::Handle;
use crate::Error;

#[derive(Debug)]
pub(super) enum State<B> {
    Pending(Handle),
    /// It is a send that was copied, and this is the caller's buffer.
    Copied(B),
}

/// A send (`Request<()>`) or a receive (`Request<Envelope>`) of one endpoint, with a buffer of
/// type `B`. [`Endpoint::wait`](crate::Endpoint::wait) gives its outcome.
///
/// If it is dropped the request goes on, and its buffer is freed when it ends.
///
/// So a receive that is dropped still takes a message. To give one up, cancel it:
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let request = endpoint.receive(Selector::new(peer, 7), vec![0; 64])?;
/// let Err(request) = endpoint.wait_timeout(request, std::time::Duration::from_millis(1)) else {
///     unreachable!("nothing was sent");
/// };
/// assert_eq!(endpoint.explain(&request), Some(Waiting::Message));
/// assert!(endpoint.cancel(&request));
/// assert_eq!(endpoint.wait(request).result, Err(RequestError::Cancelled));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Request<T, B = Vec<u8>> {
    pub(super) state: State<B>,
    value: PhantomData<fn() -> T>,
}

impl<T, B> Request<T, B> {
    #[inline]
    pub(super) fn new(state: State<B>) -> Self {
        Self { state, value: PhantomData }
    }
}

/// The outcome of a [`Request`]. The buffer comes back however it ended, so look at `result` first.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completed<T, B = Vec<u8>> {
    /// The buffer that it was given, with its length unchanged. Empty for a raw request.
    pub buffer: B,
    /// How it ended.
    pub result: Result<T, RequestError>,
}

impl Completed<Envelope> {
    /// The part of the buffer that the message filled. It is cut short if the message was
    /// truncated, and empty if the receive failed otherwise: only [`result`](Self::result) tells.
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

impl<B> From<Refused<B>> for CallError {
    fn from(refused: Refused<B>) -> Self {
        refused.error
    }
}

impl<B> From<Refused<B>> for Error {
    fn from(refused: Refused<B>) -> Self {
        Self::Call(refused.error)
    }
}

impl<B> std::fmt::Debug for Refused<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Refused").field("error", &self.error).finish_non_exhaustive()
    }
}
