//! What the provider does for its whole process: it makes room for descriptors, and lingers at the exit.

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use crate::port::Port;

/// The exit waits this long at most. A thread that will never run again may hold an endpoint's lock.
const LONGEST_EXIT: Duration = Duration::from_secs(2);

/// Each with the process that opened it, as the child of a fork must leave it alone.
static PORTS: Mutex<Vec<(u32, Weak<Port>)>> = Mutex::new(Vec::new());

/// Raises the soft limit on descriptors to the hard one. A rank needs one for each peer, and
/// the usual soft limit is 1,024.
pub fn allow_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls only write and read `limit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            // If this fails, the endpoint does with fewer, and says so if it cannot.
            libc::setrlimit(
                libc::RLIMIT_NOFILE,
                &libc::rlimit { rlim_cur: limit.rlim_max, ..limit },
            );
        }
    }
}

/// Has a port go on delivering for a moment if the process exits without closing it.
pub fn linger_at_exit(port: &Arc<Port>) {
    let Ok(mut ports) = PORTS.lock() else { return };
    if ports.is_empty() {
        // SAFETY: the C library calls it at the exit, or before this library is unloaded.
        unsafe { libc::atexit(linger) };
    }
    ports.retain(|(_, port)| port.strong_count() > 0);
    ports.push((std::process::id(), Arc::downgrade(port)));
}

extern "C" fn linger() {
    let Ok(ports) = PORTS.try_lock() else { return };
    let ours = ports.iter().filter(|(process, _)| *process == std::process::id());
    let open: Vec<_> = ours.filter_map(|(_, port)| port.upgrade()).collect();
    if open.is_empty() {
        return;
    }
    let (done, wait) = mpsc::channel();
    let lingering = std::thread::Builder::new().spawn(move || {
        open.iter().for_each(|port| port.linger());
        done.send(())
    });
    if lingering.is_ok() {
        _ = wait.recv_timeout(LONGEST_EXIT);
    }
}
