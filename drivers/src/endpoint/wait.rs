//! A request from its start to its collection.

use std::sync::Arc;
use std::time::Duration;

use rerail_core::Buffer;

use super::request::{Name, State, Ticket};
use super::{Completed, Endpoint, Request};
use crate::Layout;
use crate::memory::{Bytes, Outcome, Watcher};

/// How long a wait polls before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

impl Endpoint {
    /// Keeps the bytes of a request that the engine has taken, under the name that it was given.
    #[inline(always)]
    pub(super) fn track<T, B>(
        &mut self,
        name: Name,
        bytes: impl FnOnce() -> Bytes,
    ) -> Request<T, B> {
        let buffer = self.host.memory.add(bytes);
        self.unflushed = true;
        let endpoint = self.stubs.pop().or_else(|| Some(self.abandoned.clone()));
        Request::new(State::Pending(Ticket { buffer, endpoint }, name))
    }

    /// The names of a request that is not complete.
    #[inline(always)]
    pub(super) fn pending<T, B>(&self, request: &Request<T, B>) -> Option<(Buffer, Name)> {
        let State::Pending(ticket, name) = &request.state else { return None };
        self.is_under_way(ticket).then_some((ticket.buffer, *name))
    }

    #[inline(always)]
    fn is_under_way(&self, ticket: &Ticket) -> bool {
        let ours =
            ticket.endpoint.as_ref().is_some_and(|owner| Arc::ptr_eq(owner, &self.abandoned));
        assert!(ours, "the request belongs to another endpoint");
        !self.host.memory.is_complete(ticket.buffer)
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
        let cancelled = self.pending(request).is_some_and(|(_, name)| match name {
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
        self.watch_for(Watcher::Caller, request, token);
    }

    pub(crate) fn watch_for<T, B>(
        &mut self,
        watcher: Watcher,
        request: &Request<T, B>,
        token: u64,
    ) {
        match self.pending(request) {
            Some((buffer, _)) => self.host.memory.watch(buffer, watcher, token),
            None => self.host.memory.tokens[watcher as usize].push_back(token),
        }
    }

    /// The token of the next [watched](Self::watch) request that has completed. This makes no progress.
    pub fn next_completed(&mut self) -> Option<u64> {
        self.host.memory.tokens[Watcher::Caller as usize].pop_front()
    }

    /// Flushes, makes progress until the request is complete, and returns its outcome.
    /// It polls for 200 µs, and then sleeps between events.
    ///
    /// This can be for ever: see [when things fail](crate#when-things-fail), and
    /// [`wait_timeout`](Self::wait_timeout).
    ///
    /// # Panics
    /// See [`Endpoint`](Endpoint#panics).
    #[inline(always)]
    pub fn wait<T: 'static, B: Layout>(&mut self, request: Request<T, B>) -> Completed<T, B> {
        if self.unflushed {
            self.flush();
        }
        let mut ticket = match request.state {
            State::Copied(buffer) => {
                return Completed { buffer, result: Outcome::Sent(Ok(())).result() };
            }
            State::Pending(ticket, _) => ticket,
        };
        if self.is_under_way(&ticket) {
            self.wait_for_buffer(ticket.buffer);
        }
        if let Some(stub) = ticket.endpoint.take() {
            self.stubs.push(stub);
        }
        let (bytes, outcome) =
            self.host.memory.collect(ticket.buffer).expect("the request is complete");
        Completed { buffer: bytes.give_back(), result: outcome.result() }
    }

    #[inline(never)]
    fn wait_for_buffer(&mut self, buffer: Buffer) {
        self.wait_until(None, |endpoint| endpoint.host.memory.is_complete(buffer));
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
        // A glance would leave the time behind, and so cut the timeout short.
        self.clock.end_glances();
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
