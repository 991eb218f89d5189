//! The progress thread.

use std::sync::atomic::Ordering;

use super::bell::Bell;
use super::lock::{Shared, Thread};
use super::naps::Naps;
use crate::endpoint::Progress;

/// A thread that `spawn` starts inherits a mask that leaves the process's signals to the program's own threads.
pub(super) fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    // SAFETY: zero is a valid set, and the calls only read and write the two sets.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        // The thread's own faults must still reach their handlers.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(&mut all, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}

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
        let (mut naps, mut callers_stopped) = (Naps::new(), false);
        loop {
            let mut held = self.hold();
            callers_stopped = match held.thread {
                Thread::None => return,
                Thread::StandingBy if !callers_stopped => {
                    drop(held);
                    self.stand_by(&mut naps)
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
    fn stand_by(&self, naps: &mut Naps) -> bool {
        let mut seen = None;
        loop {
            let polls = Some(self.polls.load(Ordering::Relaxed));
            if naps.have_callers_stopped(std::mem::replace(&mut seen, polls) != polls) {
                return true;
            }
            if self.thread_bell.nap(naps.len()) {
                return false;
            }
        }
    }

    pub fn stop_thread(&self) {
        self.hold().thread = Thread::None;
        self.thread_bell.ring();
    }
}
