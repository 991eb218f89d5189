//! What a [`SharedEndpoint`](crate::SharedEndpoint) needs of the endpoint inside it.

use super::Endpoint;
use crate::memory::Watcher;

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

    fn next_completed(&mut self) -> Option<u64>;
}

impl Progress for Endpoint {
    fn poll(&mut self) {
        Self::poll(self);
    }

    fn flush(&mut self) -> bool {
        Self::flush(self);
        std::mem::take(&mut self.news)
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

    fn next_completed(&mut self) -> Option<u64> {
        self.host.memory.tokens[Watcher::Future as usize].pop_front()
    }
}

impl Endpoint {
    /// Whether [`close`](Self::close) has nothing to wait for.
    pub(crate) fn all_peers_ended(&self) -> bool {
        self.peers().all(|peer| self.has_ended(peer))
    }
}
