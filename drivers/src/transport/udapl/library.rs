//! Keeps libdapl's global state, threads and logging from disturbing the program that uses the driver.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, io, process, ptr};

use crate::private;

/// The id of the process that first loaded a provider.
static OWNER: OnceLock<u32> = OnceLock::new();

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the lock that must be held to open, query or close an adapter, or to create a dispatcher.
/// In those calls libdapl writes to one table that all adapters share.
pub(super) fn exclusive() -> MutexGuard<'static, ()> {
    static CALLS: Mutex<()> = Mutex::new(());
    lock(&CALLS)
}

/// Returns whether this process is the child of a fork. A child lacks the provider's threads, and
/// any call would act on its parent's objects.
pub(super) fn is_inherited() -> bool {
    private::generation() > 0 && OWNER.get().is_some_and(|&owner| owner != process::id())
}

/// Prepares the process for opening an adapter of the provider in `library`.
pub(super) fn prepare(library: Option<&str>) -> io::Result<()> {
    let owner = OWNER.get_or_init(|| {
        silence();
        process::id()
    });
    if *owner != process::id() {
        return Err(io::Error::other("DAT cannot be used after a fork, as the parent has used it"));
    }
    if let Some(library) = library.and_then(|library| CString::new(library).ok()) {
        // The registry would unload the library with its last adapter, while its thread may still run.
        // SAFETY: this is the library that the registry is about to load.
        unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE) };
    }
    Ok(())
}

/// Stops the providers from logging every broken connection to stdout, where a program's results go.
/// Only an environment variable can do that.
fn silence() {
    unsafe extern "C" {
        static mut environ: *mut *const c_char;
    }
    if ["DAPL_DBG_DEST", "DAPL_DBG_TYPE"].iter().any(|name| env::var_os(name).is_some()) {
        return;
    }
    // SAFETY: `environ` is null or a list that ends in null. Unlike `setenv`, this neither frees
    // nor changes the old list, so other threads may go on reading it.
    unsafe {
        let current = AtomicPtr::from_ptr(&raw mut environ);
        let mut old = current.load(Ordering::Acquire);
        let mut new = Vec::new();
        while !old.is_null() && !(*old).is_null() {
            new.push(*old);
            old = old.add(1);
        }
        new.extend([c"DAPL_DBG_DEST=0".as_ptr(), ptr::null()]);
        current.store(new.leak().as_mut_ptr(), Ordering::Release);
    }
}

/// Calls `start` with all signals blocked. The threads that it starts then take neither the program's
/// signals nor the SIGPIPE of a provider that writes to a closed socket.
pub(super) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut former) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), former.as_mut_ptr());
    }
    let started = start();
    // SAFETY: the first `pthread_sigmask` has filled `former`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, former.as_ptr(), ptr::null_mut()) };
    started
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name("rerail-udapl".into()).stack_size(256 << 10);
    without_signals(|| builder.spawn(work))
}

/// Waits for a `condition` that libdapl reports by no event. Returns whether it held in time.
pub(super) fn poll_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        let waited = began.elapsed();
        if waited >= timeout {
            return false;
        }
        thread::sleep((waited / 2).clamp(Duration::from_micros(100), Duration::from_millis(50)));
    }
    true
}
