//! What a [`SharedEndpoint`](crate::SharedEndpoint) needs of the endpoint inside it.

use std::task::Waker;

use super::request::State;
use super::{Endpoint, Request};

/// An endpoint, as far as sharing it is concerned.
pub(crate) trait Progress {
    fn poll(&mut self);

    /// Also says whether anything has completed since the last poll or flush.
    fn flush(&mut self) -> bool;

    /// The descriptor tells of work only while it is watched. That costs each poll a look at the
    /// timer, and each message in shared memory a system call.
    fn set_watched(&mut self, watched: bool);

    /// Makes the descriptor readable until the next poll.
    fn ask_for_poll(&self);

    /// How many polls there have been, whichever method made them.
    fn polls(&self) -> u64;

    /// Takes the wakers of the requests that have completed, or of `all` requests.
    fn take_wakers(&mut self, all: bool, into: &mut Vec<Waker>);
}

impl Progress for Endpoint {
    fn poll(&mut self) {
        Self::poll(self);
    }

    fn flush(&mut self) -> bool {
        Self::flush(self);
        std::mem::take(&mut self.host.completed)
    }

    #[inline]
    fn set_watched(&mut self, watched: bool) {
        if !self.nested.replace(watched) && watched {
            self.prepare_descriptor();
        }
    }

    fn ask_for_poll(&self) {
        self.host.poller.waker().wake();
    }

    #[inline]
    fn polls(&self) -> u64 {
        self.polls
    }

    fn take_wakers(&mut self, all: bool, into: &mut Vec<Waker>) {
        self.host.memory.operations.take_wakers(all, into);
    }
}

impl Endpoint {
    /// Swaps the waker of a request, if it is under way.
    pub(crate) fn swap_waker<T, B>(&mut self, request: &Request<T, B>, waker: &mut Option<Waker>) {
        if let State::Pending(handle) = &request.state {
            self.host.memory.operations.swap_waker(self.handles.open(handle), waker);
        }
    }

    /// Whether [`close`](Self::close) has nothing to wait for.
    pub(crate) fn all_peers_ended(&self) -> bool {
        self.peers().all(|peer| self.has_ended(peer))
    }
}
