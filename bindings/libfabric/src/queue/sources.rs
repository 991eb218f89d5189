//! The endpoints that feed a completion queue.

use std::cell::UnsafeCell;
use std::sync::{Arc, PoisonError, RwLock};

use crate::endpoint::Port;

#[derive(Clone)]
pub(super) struct Source {
    pub port: Arc<Port>,
    pub lane: usize,
}

/// Every read looks at this list, so it is locked only if the program may call from several threads at once.
pub(super) struct Sources {
    lock: Option<RwLock<()>>,
    list: UnsafeCell<Vec<Source>>,
}

// SAFETY: the lock keeps a change apart from every other use, or else the program does: see `new`.
unsafe impl Sync for Sources {}

impl Sources {
    /// # Safety
    /// If `serialised`, no two threads may use it at once.
    pub unsafe fn new(serialised: bool) -> Self {
        Self { lock: (!serialised).then(RwLock::default), list: UnsafeCell::default() }
    }

    /// `call` must not [`change`](Self::change) the list.
    #[inline(always)]
    pub fn look<R>(&self, call: impl FnOnce(&[Source]) -> R) -> R {
        let _held =
            self.lock.as_ref().map(|lock| lock.read().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: no change is under way.
        call(unsafe { &*self.list.get() })
    }

    pub fn change(&self, call: impl FnOnce(&mut Vec<Source>)) {
        let _held =
            self.lock.as_ref().map(|lock| lock.write().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: no other use is under way.
        call(unsafe { &mut *self.list.get() });
    }
}
