//! Sleeping on an endpoint's descriptor without its lock.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::private::Private;

/// Where one thread at a time sleeps. A ring ends its present sleep or nap, or its next one.
///
/// The endpoint's own [`Waker`](crate::Waker) cannot do this, as any thread's poll swallows a wake.
pub(super) trait Bell {
    fn ring(&self);

    /// Returns at a ring, when the endpoint's descriptor is readable, after `timeout`, or sooner.
    /// Says whether the descriptor is readable.
    fn sleep(&self, timeout: Option<Duration>) -> bool;

    /// As [`sleep`](Self::sleep), but deaf to the descriptor. Says whether it rang.
    fn nap(&self, timeout: Duration) -> bool;
}

#[derive(Debug)]
pub(super) struct EventBell {
    rings: Private<OwnedFd>,
    descriptor: Private<OwnedFd>,
    /// How long a sleep keeps its core.
    spin: Duration,
}

/// Which of `sources` are readable, after waiting for one. A signal ends the wait.
pub(super) fn readable<const N: usize>(
    sources: [BorrowedFd; N],
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = poll(&mut sources, timeout.as_ref());
    sources.map(|source| !source.revents().is_empty())
}

impl EventBell {
    pub fn new(descriptor: BorrowedFd, spin: Duration) -> io::Result<Self> {
        Ok(Self {
            rings: Private::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            descriptor: Private::new(descriptor.try_clone_to_owned()?),
            spin,
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    fn silence(&self) -> bool {
        rustix::io::read(&self.rings, &mut [0; 8]).is_ok()
    }
}

impl Bell for EventBell {
    fn ring(&self) {
        // This fails only if the counter is full, and then it is ringing already.
        let _ = rustix::io::write(&self.rings, &1u64.to_ne_bytes());
    }

    fn sleep(&self, timeout: Option<Duration>) -> bool {
        let (sources, began) = ([self.rings.as_fd(), self.descriptor()], Instant::now());
        let spin = timeout.map_or(self.spin, |timeout| timeout.min(self.spin));
        let mut ready = [false; 2];
        while ready == [false; 2] && began.elapsed() < spin {
            ready = readable(sources, Some(Duration::ZERO));
        }
        if ready == [false; 2] {
            ready = readable(sources, timeout.map(|timeout| timeout - spin));
        }
        if ready[0] {
            self.silence();
        }
        ready[1]
    }

    fn nap(&self, timeout: Duration) -> bool {
        readable([self.rings.as_fd()], Some(timeout)) == [true] && self.silence()
    }
}
