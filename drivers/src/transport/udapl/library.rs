//! Making libdapl fit to live in somebody else's process.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::{env, io, process, ptr};

use crate::private;

/// The process that first loaded a provider.
static OWNER: OnceLock<u32> = OnceLock::new();

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held while an adapter is opened, queried or closed, or a dispatcher created. In those calls
/// libdapl writes to one table for all adapters.
pub(super) fn exclusive() -> MutexGuard<'static, ()> {
    static CALLS: Mutex<()> = Mutex::new(());
    lock(&CALLS)
}

/// Whether this is the child of a fork. It lacks the provider's threads, and any call would act
/// on its parent's objects.
pub(super) fn is_inherited() -> bool {
    private::generation() > 0 && OWNER.get().is_some_and(|&owner| owner != process::id())
}

/// Comes before an adapter of this provider `library` is opened.
pub(super) fn prepare(library: Option<&str>) -> io::Result<()> {
    let owner = OWNER.get_or_init(|| {
        silence();
        process::id()
    });
    if *owner != process::id() {
        return Err(io::Error::other("DAT cannot be used after a fork, as the parent has used it"));
    }
    if let Some(library) = library.and_then(|library| CString::new(library).ok()) {
        // The registry would unload it with its last adapter, while its thread may still run.
        // SAFETY: this is the library that the registry is about to load.
        unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE) };
    }
    Ok(())
}

/// A provider logs every broken connection to stdout, where a program's results go. Only the
/// environment can tell it not to.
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

/// Threads that `start` starts take no signals: not the program's, nor the SIGPIPE of a
/// provider that writes to a closed socket.
pub(super) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut former) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), former.as_mut_ptr());
    }
    let started = start();
    // SAFETY: it was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, former.as_ptr(), ptr::null_mut()) };
    started
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name("rerail-udapl".into()).stack_size(256 << 10);
    without_signals(|| builder.spawn(work))
}
