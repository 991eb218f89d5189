//! What a [`SharedEndpoint`](crate::SharedEndpoint) needs of the endpoint inside it.

use std::time::Duration;

use super::Endpoint;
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
        Self::next_completed(self)
    }
}

impl Endpoint {
    /// The part of [`close`](Self::close) before it waits.
    pub(crate) fn begin_close(&mut self, timeout: Duration) {
        self.read_clock();
        self.host.engine.close_all(timeout);
    }

    /// Whether [`close`](Self::close) has nothing to wait for.
    pub(crate) fn all_peers_ended(&self) -> bool {
        self.host.engine.peers().all(|peer| self.peer(peer).is_none_or(|peer| peer.end.is_some()))
    }
}
