//! A request from its start to its collection.

use std::sync::Arc;
use std::time::Duration;

use rerail_core::{Buffer, CallError, Engine, Growable};

use super::request::{Name, State, Ticket};
use super::{Completed, Endpoint, Request};
use crate::Layout;
use crate::memory::{Bytes, Watcher};

/// How long a wait polls before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

impl Endpoint {
    /// Makes `call` with the name that `bytes` will have, and keeps them if it succeeds.
    #[inline(always)]
    pub(super) fn start<B>(
        &mut self,
        bytes: Bytes,
        call: impl FnOnce(&mut Engine<Growable>, Buffer) -> Result<Name, CallError>,
    ) -> Result<State<B>, (CallError, Bytes)> {
        let buffer = self.host.memory.next_name();
        match call(&mut self.host.engine, buffer) {
            Ok(name) => {
                self.host.memory.add(bytes);
                self.unflushed = true;
                Ok(State::Pending(Ticket { buffer, endpoint: Some(self.abandoned.clone()) }, name))
            }
            Err(error) => Err((error, bytes)),
        }
    }

    /// The names of a request that is not complete.
    #[inline(always)]
    pub(super) fn pending<T, B>(&self, request: &Request<T, B>) -> Option<(Buffer, Name)> {
        let State::Pending(ticket, name) = &request.state else { return None };
        let ours =
            ticket.endpoint.as_ref().is_some_and(|owner| Arc::ptr_eq(owner, &self.abandoned));
        assert!(ours, "the request belongs to another endpoint");
        (!self.host.memory.is_complete(ticket.buffer)).then_some((ticket.buffer, *name))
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
    #[inline(always)]
    pub fn wait<T, B: Layout>(&mut self, request: Request<T, B>) -> Completed<T, B> {
        if self.unflushed {
            self.flush();
        }
        if !self.is_complete(&request) {
            self.wait_until(None, |endpoint| endpoint.is_complete(&request));
        }
        let (buffer, outcome) = match request.state {
            State::Copied(buffer) => (buffer, Ok(None)),
            State::Pending(mut ticket, _) => {
                ticket.endpoint = None;
                let (bytes, outcome) =
                    self.host.memory.collect(ticket.buffer).expect("the request is complete");
                (bytes.give_back(), outcome)
            }
        };
        Completed {
            buffer,
            result: outcome
                .map(|envelope| (request.value)(envelope).expect("a receive has an envelope")),
        }
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// Gives the request back if it is not complete by then.
    pub fn wait_timeout<T, B: Layout>(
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
