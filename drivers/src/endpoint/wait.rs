//! A request from its start to its collection.

use std::time::Duration;

use rerail_core::{Buffer, RequestError};

use super::request::State;
use super::{Completed, Endpoint, Request};
use crate::Layout;
use crate::memory::{Bytes, Listener, Name, Outcome, cast};

/// How long a wait polls before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// Returns an outcome as a request yields it: `T` is `()` for a send, and the envelope for a receive.
#[inline]
fn result_of<T: 'static>(outcome: Outcome) -> Result<T, RequestError> {
    let result = match outcome {
        Outcome::Sent(result) => cast(result).ok(),
        Outcome::Received(result) => cast(result).ok(),
    };
    result.expect("a request's type says whether it is a send")
}

impl Endpoint {
    /// Makes the record of an operation that the engine has taken.
    #[inline]
    pub(super) fn track(&mut self, bytes: Bytes, name: Name, listener: Listener) -> Buffer {
        self.unflushed = true;
        self.host.memory.operations.insert(bytes, name, listener)
    }

    #[inline]
    pub(super) fn track_request<T, B>(&mut self, bytes: Bytes, name: Name) -> Request<T, B> {
        let buffer = self.track(bytes, name, Listener::Request);
        self.request(buffer)
    }

    #[inline]
    pub(super) fn request<T, B>(&self, buffer: Buffer) -> Request<T, B> {
        Request::new(State::Pending(self.handles.issue(buffer)))
    }

    /// Returns the engine's name for a request that is not complete.
    #[inline]
    pub(super) fn pending<T, B>(&self, request: &Request<T, B>) -> Option<Name> {
        let State::Pending(handle) = &request.state else { return None };
        self.host.memory.operations.under_way(self.handles.open(handle))
    }

    /// Whether [`wait`](Self::wait) would return at once. This makes no progress.
    ///
    /// # Panics
    /// If the request is another endpoint's, as do all methods that take one.
    #[inline]
    pub fn is_complete<T, B>(&self, request: &Request<T, B>) -> bool {
        self.pending(request).is_none()
    }

    /// Cancels a send that has not begun to leave, or a receive that has no message yet, and says whether it did.
    /// It is then complete with [`Cancelled`](crate::RequestError::Cancelled). Otherwise it goes on.
    pub fn cancel<T, B>(&mut self, request: &Request<T, B>) -> bool {
        self.cancel_operation(self.pending(request))
    }

    pub(super) fn cancel_operation(&mut self, name: Option<Name>) -> bool {
        let cancelled = name.is_some_and(|name| match name {
            Name::Send(send) => self.host.engine.cancel_send(send),
            Name::Receive(receive) => self.host.engine.cancel_receive(receive),
        });
        self.flush();
        cancelled
    }

    /// Has [`next_completed`](Self::next_completed) yield `token` once the request is complete, so
    /// that many requests need no scanning. It replaces an earlier token that has not come due.
    ///
    /// ```
    /// # use rerail_drivers::*;
    /// # let mut config = Config::default();
    /// # config.rails = vec!["tcp:127.0.0.1".parse()?];
    /// # let mut endpoint = Endpoint::open(config)?;
    /// # let peer = endpoint.add_peer(&endpoint.card())?;
    /// let mut requests = Vec::new();
    /// for tag in 0..3 {
    ///     let request = endpoint.receive(Selector::new(peer, tag), vec![0; 8])?;
    ///     endpoint.watch(&request, tag);
    ///     requests.push(request);
    /// }
    /// endpoint.send_copy(Message::new(peer, 2), b"third")?;
    /// let token = loop {
    ///     match endpoint.next_completed() {
    ///         Some(token) => break token,
    ///         None => endpoint.sleep(None),
    ///     }
    /// };
    /// assert_eq!(endpoint.wait(requests.remove(token as usize)).bytes(), b"third");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn watch<T, B>(&mut self, request: &Request<T, B>, token: u64) {
        let (operations, listener) = (&mut self.host.memory.operations, Listener::Watched(token));
        match &request.state {
            State::Pending(handle) => operations.set_listener(self.handles.open(handle), listener),
            State::Copied(_) => operations.announce(listener, Outcome::Sent(Ok(())), 0),
        }
    }

    /// The token of the next [watched](Self::watch) request that has completed. This makes no progress.
    pub fn next_completed(&mut self) -> Option<u64> {
        self.host.memory.operations.next_watched()
    }

    /// Flushes, makes progress until the request is complete, and returns its outcome.
    /// It polls for 200 µs, and then sleeps between events.
    ///
    /// This can be for ever: see [when things fail](crate#when-things-fail), and
    /// [`wait_timeout`](Self::wait_timeout).
    ///
    /// # Panics
    /// See [`Endpoint`](Endpoint#panics).
    #[inline]
    pub fn wait<T: 'static, B: Layout>(&mut self, request: Request<T, B>) -> Completed<T, B> {
        if self.unflushed {
            self.flush();
        }
        let handle = match request.state {
            State::Copied(buffer) => {
                return Completed { buffer, result: result_of(Outcome::Sent(Ok(()))) };
            }
            State::Pending(handle) => handle,
        };
        let operation = self.handles.redeem(handle);
        loop {
            if let Some((outcome, buffer)) = self.host.memory.operations.collect(operation) {
                return Completed { buffer, result: result_of(outcome) };
            }
            self.wait_for_buffer(operation);
        }
    }

    #[inline(never)]
    fn wait_for_buffer(&mut self, buffer: Buffer) {
        self.wait_until(None, |endpoint| {
            endpoint.host.memory.operations.under_way(buffer).is_none()
        });
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// Gives the request back if it is not complete by then. It goes on, unless it is [cancelled](Self::cancel).
    pub fn wait_timeout<T: 'static, B: Layout>(
        &mut self,
        request: Request<T, B>,
        timeout: Duration,
    ) -> Result<Completed<T, B>, Request<T, B>> {
        let complete = self.is_complete(&request)
            || self.wait_until(Some(timeout), |endpoint| endpoint.is_complete(&request));
        if complete { Ok(self.wait(request)) } else { Err(request) }
    }

    pub(super) fn wait_until(
        &mut self,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        // A fast poll would leave the time behind, and so cut the timeout short.
        if timeout.is_some() {
            self.clock.end_fast_polls();
        }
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
