//! The standard primitives, or loom's in tests built with `--cfg loom`.

#[cfg(all(test, loom))]
pub(super) use self::modelled::*;
#[cfg(not(all(test, loom)))]
pub(super) use self::real::*;

/// A thread's token is the address of one of these.
#[repr(align(8))]
struct Anchor(#[expect(dead_code, reason = "it gives the anchor an address of its own")] u8);

#[cfg(not(all(test, loom)))]
mod real {
    pub use std::sync::atomic::{AtomicBool, AtomicUsize};
    use std::sync::atomic::{Ordering, compiler_fence};
    pub use std::sync::{Condvar, Mutex, MutexGuard};
    use std::time::Duration;

    use super::Anchor;
    use crate::membarrier::Scope;

    /// Returns a multiple of 8 that is not 0, and that no other living thread has.
    #[inline]
    pub fn thread_token() -> usize {
        thread_local!(static ANCHOR: Anchor = const { Anchor(0) });
        ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr())
    }

    /// Whether a light fence and a heavy one together act as two full fences.
    pub fn can_bias() -> bool {
        Scope::Process.is_available()
    }

    #[inline]
    pub fn light_fence() {
        compiler_fence(Ordering::SeqCst);
    }

    pub fn heavy_fence() {
        Scope::Process.fence();
    }

    /// Waits for another thread, the longer the more `tries` there have been.
    pub fn back_off(tries: u64) {
        match tries.checked_sub(16) {
            None => std::thread::yield_now(),
            Some(micros) => std::thread::sleep(Duration::from_micros(micros.min(1000))),
        }
    }
}

#[cfg(all(test, loom))]
mod modelled {
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
    use loom::sync::atomic::{Ordering, fence};
    pub use loom::sync::{Condvar, Mutex, MutexGuard};

    use super::Anchor;

    pub fn thread_token() -> usize {
        loom::thread_local!(static ANCHOR: &'static Anchor = Box::leak(Box::new(Anchor(0))));
        ANCHOR.with(|&anchor| std::ptr::from_ref(anchor).addr())
    }

    pub fn can_bias() -> bool {
        true
    }

    pub fn light_fence() {
        fence(Ordering::SeqCst);
    }

    pub fn heavy_fence() {
        fence(Ordering::SeqCst);
    }

    pub fn back_off(_: u64) {
        loom::thread::yield_now();
    }
}
