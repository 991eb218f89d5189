//! Descriptors that no child process keeps.
//!
//! Close-on-exec is not enough. A child that forks and does not exec would hold our connections and
//! listeners open after we have closed them or died. So in the child, each is replaced by a dead socket.
//! That also makes it harmless for the child to drop its copy of an endpoint.

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// A bit for each descriptor below Linux's default ceiling. Untouched pages cost nothing.
static PRIVATE: [AtomicU64; (1 << 20) / 64] = [const { AtomicU64::new(0) }; _];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A number that is higher in the child of a fork, once any descriptor has been made private.
#[inline]
pub(crate) fn generation() -> usize {
    FORKS.load(Ordering::Relaxed)
}

/// Runs in the child of a fork, so it makes only async-signal-safe calls.
extern "C" fn replace_all() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: it takes no pointer.
    let dead = unsafe {
        libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK, 0)
    };
    for (word, bits) in PRIVATE[..WORDS_IN_USE.load(Ordering::SeqCst)].iter().enumerate() {
        let bits = bits.load(Ordering::SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: the descriptor is one of ours, and its number stays open for its owner to close.
            unsafe { libc::dup3(dead, word as i32 * 64 + bit, libc::O_CLOEXEC) };
        }
    }
    // SAFETY: it was opened above.
    unsafe { libc::close(dead) };
}

#[derive(Debug)]
pub(crate) struct Private<T: AsFd>(T);

impl<T: AsFd> Private<T> {
    pub fn new(source: T) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler is safe to run in the child of a process with threads.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(replace_all)) });
        let private = Self(source);
        if let Some((word, bit)) = private.place() {
            WORDS_IN_USE.fetch_max(word + 1, Ordering::SeqCst);
            PRIVATE[word].fetch_or(bit, Ordering::SeqCst);
        }
        private
    }

    fn place(&self) -> Option<(usize, u64)> {
        let number = self.as_fd().as_raw_fd() as usize;
        (number / 64 < PRIVATE.len()).then_some((number / 64, 1 << (number % 64)))
    }
}

impl<T: AsFd> Drop for Private<T> {
    fn drop(&mut self) {
        if let Some((word, bit)) = self.place() {
            PRIVATE[word].fetch_and(!bit, Ordering::SeqCst);
        }
    }
}

impl<T: AsFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: AsFd> AsFd for Private<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
