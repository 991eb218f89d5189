//! How a [`Request`](crate::Request) names its operation, and how its endpoint hears that it was dropped.
//!
//! A handle is two numbers, so making and collecting one touches nothing that threads share. Only
//! one that is dropped looks its endpoint up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rerail_core::Buffer;

/// The operations whose handles were dropped, until their endpoint hears of it.
#[derive(Debug, Default)]
struct Abandoned {
    any: AtomicBool,
    buffers: Mutex<Vec<Buffer>>,
}

/// The endpoints of this process, by their serial numbers.
static ENDPOINTS: Mutex<BTreeMap<u64, Arc<Abandoned>>> = Mutex::new(BTreeMap::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A claim on an operation that an endpoint holds.
#[derive(Debug)]
pub(super) struct Handle {
    endpoint: u64,
    buffer: Buffer,
}

impl Drop for Handle {
    #[cold]
    fn drop(&mut self) {
        if let Some(abandoned) = lock(&ENDPOINTS).get(&self.endpoint) {
            let mut buffers = lock(&abandoned.buffers);
            buffers.push(self.buffer);
            abandoned.any.store(true, Ordering::Relaxed);
        }
    }
}

/// An endpoint's side of its handles.
#[derive(Debug)]
pub(super) struct Handles {
    serial: u64,
    abandoned: Arc<Abandoned>,
}

impl Handles {
    pub fn new() -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (serial, abandoned) = (SERIALS.fetch_add(1, Ordering::Relaxed), Arc::default());
        lock(&ENDPOINTS).insert(serial, Arc::clone(&abandoned));
        Self { serial, abandoned }
    }

    #[inline]
    pub fn issue(&self, buffer: Buffer) -> Handle {
        Handle { endpoint: self.serial, buffer }
    }

    /// Returns the operation of a handle, which must be one of ours.
    #[inline]
    pub fn open(&self, handle: &Handle) -> Buffer {
        assert!(handle.endpoint == self.serial, "the request belongs to another endpoint");
        handle.buffer
    }

    /// As [`Self::open`], and from now on the operation is the caller's to collect.
    #[inline]
    pub fn redeem(&self, handle: Handle) -> Buffer {
        let (endpoint, buffer) = (handle.endpoint, handle.buffer);
        std::mem::forget(handle);
        if endpoint != self.serial {
            // The panic drops this, so its own endpoint hears of it.
            self.open(&Handle { endpoint, buffer });
        }
        buffer
    }

    /// Shows `each` the operations whose handles have been dropped. It takes a lock only if there are some.
    #[inline]
    pub fn drain_abandoned(&self, each: impl FnMut(Buffer)) {
        if self.abandoned.any.load(Ordering::Relaxed) {
            let mut buffers = lock(&self.abandoned.buffers);
            self.abandoned.any.store(false, Ordering::Relaxed);
            let taken = std::mem::take(&mut *buffers);
            // Dropping a caller's buffer may drop more handles.
            drop(buffers);
            taken.into_iter().for_each(each);
        }
    }

    /// Forgets the endpoint. This is no `Drop`, as the child of a fork may find the lock held for ever.
    pub fn close(&self) {
        lock(&ENDPOINTS).remove(&self.serial);
    }
}
