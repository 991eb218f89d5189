//! The standard primitives, or loom's in tests built with `--cfg loom`.

#[cfg(all(test, loom))]
pub(super) use self::modelled::*;
#[cfg(not(all(test, loom)))]
pub(super) use self::real::*;

/// What some threads have used so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub time: std::time::Duration,
    /// How often one has left its core to wait for something.
    pub blocked: i64,
    /// How often one has left its core though it could have gone on.
    pub displaced: i64,
}

/// A thread's token is the address of one of these.
#[repr(align(8))]
struct Anchor(#[expect(dead_code, reason = "it gives the anchor an address of its own")] u8);

#[cfg(not(all(test, loom)))]
mod real {
    pub use std::sync::atomic::{AtomicBool, AtomicUsize};
    use std::sync::atomic::{Ordering, compiler_fence};
    pub use std::sync::{Condvar, Mutex, MutexGuard};
    use std::time::Duration;

    use super::{Anchor, Usage};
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

    pub fn usage_of_other_threads() -> Usage {
        let [own, all] = [libc::RUSAGE_THREAD, libc::RUSAGE_SELF].map(|who| {
            // SAFETY: the structure holds only integers, and the call only writes it.
            unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                libc::getrusage(who, &mut usage);
                usage
            }
        });
        let time = |usage: libc::rusage| -> Duration {
            let duration =
                |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
            duration(usage.ru_utime) + duration(usage.ru_stime)
        };
        Usage {
            time: time(all).saturating_sub(time(own)),
            blocked: (all.ru_nvcsw - own.ru_nvcsw) as _,
            displaced: (all.ru_nivcsw - own.ru_nivcsw) as _,
        }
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

    use super::{Anchor, Usage};

    pub fn usage_of_other_threads() -> Usage {
        Usage::default()
    }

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
