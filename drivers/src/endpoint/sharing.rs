//! What a [`SharedEndpoint`](crate::SharedEndpoint) needs of the endpoint inside it.

use std::time::Duration;

use super::Endpoint;
use crate::memory::Watcher;
use crate::shared::Progress;

impl Progress for Endpoint {
    fn poll(&mut self) {
        Self::poll(self);
    }

    fn flush(&mut self) -> bool {
        Self::flush(self);
        std::mem::take(&mut self.news)
    }

    fn ask_for_poll(&self) {
        self.host.poller.waker().wake();
    }

    fn polled_at(&self) -> Duration {
        self.host.now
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
