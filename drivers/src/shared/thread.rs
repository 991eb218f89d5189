//! The progress thread.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::bell::Bell;
use super::lock::{Progress, Shared, Thread};

/// The thread takes over when callers have not polled for one whole nap.
const NAP: Duration = Duration::from_millis(2);

/// If the thread dies of a panic in a layout or a waker, this tells the tasks that relied on it.
struct Leaving<'a, E: Progress, B: Bell>(&'a Shared<E, B>);

impl<E: Progress, B: Bell> Drop for Leaving<'_, E, B> {
    fn drop(&mut self) {
        self.0.hold().thread = Thread::None;
    }
}

impl<E: Progress, B: Bell> Shared<E, B> {
    /// Returns after [`stop_thread`](Self::stop_thread).
    pub fn run_thread(&self) {
        let _leaving = Leaving(self);
        let mut callers_stopped = false;
        loop {
            let mut held = self.hold();
            callers_stopped = match held.thread {
                Thread::None => return,
                Thread::StandingBy if !callers_stopped => {
                    drop(held);
                    self.stand_by()
                }
                _ => {
                    held.thread = Thread::Watching;
                    held.poll_uncounted();
                    drop(held);
                    self.thread_bell.sleep(None);
                    false
                }
            };
        }
    }

    /// Keeps off the lock and the descriptor until callers stop polling (true) or the bell rings (false).
    fn stand_by(&self) -> bool {
        loop {
            let polls = self.polls.load(Ordering::Relaxed);
            if self.thread_bell.nap(NAP) {
                return false;
            }
            if self.polls.load(Ordering::Relaxed) == polls {
                return true;
            }
        }
    }

    pub fn stop_thread(&self) {
        self.hold().thread = Thread::None;
        self.thread_bell.ring();
    }
}
