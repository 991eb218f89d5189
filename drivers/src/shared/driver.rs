//! Progress from another event loop.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use super::SharedEndpoint;
use super::bell::readable;

/// A promise to drive a [`SharedEndpoint`] from an event loop of the caller's, in place of the
/// progress thread: call [`turn`](Self::turn) whenever this descriptor is readable.
///
/// It needs no timer, as the endpoint's deadlines make the descriptor readable too.
/// The descriptor stays open, and the same, for as long as the driver lives.
#[derive(Debug)]
#[must_use = "awaited requests complete only if it is turned"]
pub struct Driver(SharedEndpoint);

impl SharedEndpoint {
    /// Lets requests be [awaited](Self::completion) with no progress thread, for as long as it lives.
    pub fn driver(&self) -> Driver {
        let mut held = self.shared().hold();
        held.drivers += 1;
        held.flush();
        Driver(self.clone())
    }
}

impl Driver {
    /// Polls the endpoint and wakes whoever waits for the result. Says whether the descriptor is
    /// still readable, in which case an edge-triggered loop must turn again without waiting.
    pub fn turn(&self) -> bool {
        self.0.shared().hold().poll();
        readable([self.as_fd()], Some(Duration::ZERO)) == [true]
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.shared().hold().drivers -= 1;
    }
}

impl AsFd for Driver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.shared().leader_bell.descriptor()
    }
}

impl AsRawFd for Driver {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
