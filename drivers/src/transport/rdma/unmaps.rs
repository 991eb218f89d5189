//! Hearing, through userfaultfd, when addresses stop leading to the pages that they did.
//!
//! The kernel holds a thread that unmaps, moves or discards watched memory until we have read its
//! event. So the reader has a thread of its own, which never allocates or frees: the thread that
//! is held may have the allocator's lock. Nothing is ever write-protected, so there are no faults.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;

use linux_raw_sys::general as sys;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::param::page_size;

use super::block::Pages;
use crate::private::{self, Private};

/// How many events the log holds. A reader that falls further behind forgets everything.
const LOG: usize = 256;

/// How many events a reader of the log has seen.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor(u64);

struct Shared {
    /// It goes first: once it is closed, freeing memory waits for nobody.
    events: Private<OwnedFd>,
    /// It is held from before an event is read until that is in the log.
    log: Mutex<[(usize, usize); LOG]>,
    logged: AtomicU64,
    reading: AtomicBool,
}

/// The watch on this process's memory. There is one, as a mapping can have only one.
pub(super) struct Unmaps {
    shared: Option<Arc<Shared>>,
    stop: Arc<Private<OwnedFd>>,
    thread: Option<JoinHandle<()>>,
    /// A watched page of our own, to ask about.
    sentinel: Pages,
    pagemap: File,
    generation: usize,
}

fn span(range: Range<usize>) -> sys::uffdio_range {
    sys::uffdio_range { start: range.start as u64, len: range.len() as u64 }
}

/// The whole mappings that `range` lies in. Watching less would split one, and `mremap` refuses that.
fn mappings_of(range: &Range<usize>) -> Option<Range<usize>> {
    let mut start = None;
    for line in BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let mut bounds = line
            .split(|byte| b"- ".contains(byte))
            .map(|hex| usize::from_str_radix(str::from_utf8(hex).ok()?, 16).ok());
        let (from, to) = (bounds.next()??, bounds.next()??);
        start = start.or((to > range.start).then_some(from));
        if to >= range.end {
            return start.filter(|&start| start <= range.start).map(|start| start..to);
        }
    }
    None
}

/// Before Linux 5.15, [`Unmaps::is_settled`] would hold after the first of several events. A later
/// one of `features` shows that a distribution has taken the newer code into an older kernel.
fn counts_events(features: u64) -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version = release.split('.').map_while(|part| part.parse::<u32>().ok());
    features & u64::from(sys::UFFD_FEATURE_EXACT_ADDRESS) != 0 || version.ge([5, 15])
}

impl Shared {
    fn open() -> io::Result<Self> {
        // With the last flag it needs no privilege.
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | sys::UFFD_USER_MODE_ONLY as libc::c_int;
        // SAFETY: it takes no pointer.
        let opened =
            Some(unsafe { libc::syscall(libc::SYS_userfaultfd, flags) }).filter(|&fd| fd >= 0);
        // SAFETY: the descriptor is new, and so ours.
        let events =
            unsafe { OwnedFd::from_raw_fd(opened.ok_or_else(io::Error::last_os_error)? as _) };
        let shared = Self {
            events: Private::new(events),
            log: Mutex::new([(0, 0); LOG]),
            logged: 0.into(),
            reading: false.into(),
        };
        let features = sys::UFFD_FEATURE_EVENT_UNMAP
            | sys::UFFD_FEATURE_EVENT_REMOVE
            | sys::UFFD_FEATURE_EVENT_REMAP;
        let mut api =
            sys::uffdio_api { api: sys::UFFD_API.into(), features: features.into(), ioctls: 0 };
        // SAFETY: this is the request's argument.
        unsafe { shared.ask(UFFDIO_API, &mut api) }?;
        if counts_events(api.features) {
            Ok(shared)
        } else {
            Err(io::ErrorKind::Unsupported.into())
        }
    }

    /// # Safety
    /// `argument` must be of the type that `request` takes.
    unsafe fn ask<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        // SAFETY: the kernel reads and writes only the argument.
        let result = unsafe {
            libc::ioctl(self.events.as_raw_fd(), request as _, std::ptr::from_mut(argument))
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn log(&self) -> MutexGuard<'_, [(usize, usize); LOG]> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The thread's whole work.
    fn read_until(&self, stop: &OwnedFd) {
        self.reading.store(true, Ordering::Release);
        loop {
            let mut sources =
                [PollFd::new(&self.events, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
            if poll(&mut sources, None).is_ok() && !sources[1].revents().is_empty() {
                return;
            }
            let mut log = self.log();
            if let Some(range) = self.read() {
                log[self.logged.fetch_add(1, Ordering::Relaxed) as usize % LOG] = range;
            }
        }
    }

    fn read(&self) -> Option<(usize, usize)> {
        let mut event = MaybeUninit::<sys::uffd_msg>::zeroed();
        // SAFETY: the kernel writes one event at most, and any bytes are one.
        let (len, event) = unsafe {
            (
                libc::read(self.events.as_raw_fd(), event.as_mut_ptr().cast(), size_of_val(&event)),
                event.assume_init(),
            )
        };
        // SAFETY: every member of the union is plain numbers.
        let (moved, removed) = unsafe { (event.arg.remap, event.arg.remove) };
        (len > 0).then(|| match event.event.into() {
            sys::UFFD_EVENT_REMAP => (moved.from as usize, (moved.from + moved.len) as usize),
            _ => (removed.start as usize, removed.end as usize),
        })
    }
}

impl Unmaps {
    /// `None` if the system does not allow it.
    pub fn get() -> Option<Arc<Self>> {
        static RUNNING: Mutex<Weak<Unmaps>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        // The child of a fork has its parent's, but not its thread.
        let ours = running.upgrade().filter(|unmaps| unmaps.generation == private::generation());
        let unmaps = ours.map_or_else(|| Self::start().map(Arc::new), Ok);
        let unmaps = unmaps
            .inspect_err(
                |error| tracing::info!(%error, "no registration cache, for want of userfaultfd"),
            )
            .ok()?;
        *running = Arc::downgrade(&unmaps);
        Some(unmaps)
    }

    fn start() -> io::Result<Self> {
        let (sentinel, pagemap) = (Pages::new(page_size())?, File::open("/proc/self/pagemap")?);
        let (shared, stop) =
            (Arc::new(Shared::open()?), Arc::new(Private::new(eventfd(0, EventfdFlags::CLOEXEC)?)));
        let (theirs, their_stop) = (shared.clone(), stop.clone());
        let thread = std::thread::Builder::new().name("rerail-unmaps".into()).spawn(move || {
            theirs.read_until(&their_stop);
            drop(theirs);
        })?;
        // A thread frees memory as it starts, so nothing is watched before then.
        while !shared.reading.load(Ordering::Acquire) {
            std::thread::yield_now();
        }
        let generation = private::generation();
        let unmaps = Self {
            shared: Some(shared),
            stop,
            thread: Some(thread),
            sentinel,
            pagemap,
            generation,
        };
        if unmaps.register(unmaps.sentinel()) && unmaps.is_settled() {
            return Ok(unmaps);
        }
        let error = io::Error::last_os_error();
        Err(io::Error::other(format!(
            "this kernel lacks its write-protect mode, which arm64 has only from Linux 6.10: {error}"
        )))
    }

    fn sentinel(&self) -> Range<usize> {
        self.sentinel.start.addr().get()..self.sentinel.start.addr().get() + page_size()
    }

    fn register(&self, range: Range<usize>) -> bool {
        let mut watch = sys::uffdio_register {
            range: span(range),
            mode: sys::UFFDIO_REGISTER_MODE_WP.into(),
            ioctls: 0,
        };
        // SAFETY: this is the request's argument.
        self.shared
            .as_ref()
            .is_some_and(|shared| unsafe { shared.ask(UFFDIO_REGISTER, &mut watch) }.is_ok())
    }

    /// Watches some memory, and says whether that is possible.
    pub fn watch(&self, range: &Range<usize>) -> bool {
        mappings_of(range).is_some_and(|whole| self.register(whole))
    }

    /// Whether every page of `range` is present, and is neither a file's nor shared. Those can be
    /// replaced through a descriptor, with no event.
    pub fn is_private(&self, range: &Range<usize>) -> bool {
        const PRESENT: u64 = 1 << 63;
        const FILE_OR_SHARED: u64 = 1 << 61;
        let (pages, mut entries) =
            (range.start / page_size()..range.end.div_ceil(page_size()), [0u64; 512]);
        pages.clone().step_by(entries.len()).all(|first| {
            let entries = &mut entries[..(pages.end - first).min(512)];
            self.pagemap
                .read_exact_at(zerocopy::IntoBytes::as_mut_bytes(entries), 8 * first as u64)
                .is_ok()
                && entries.iter().all(|entry| entry & (PRESENT | FILE_OR_SHARED) == PRESENT)
        })
    }

    /// Whether every change so far has been read, and so is in what [`since`](Self::since) gives.
    ///
    /// An event comes only after its addresses are free, so another thread may have mapped them anew
    /// already. But the kernel refuses this request from before they are free until the event is read.
    pub fn is_settled(&self) -> bool {
        let mut nothing = sys::uffdio_writeprotect { range: span(self.sentinel()), mode: 0 };
        // SAFETY: this is the request's argument, and it takes off a protection that was never put on.
        self.shared
            .as_ref()
            .is_some_and(|shared| unsafe { shared.ask(UFFDIO_WRITEPROTECT, &mut nothing) }.is_ok())
    }

    #[inline]
    pub fn has_changes(&self, cursor: Cursor) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.logged.load(Ordering::Relaxed) != cursor.0)
    }

    /// The addresses that have changed since `cursor`, which it moves on.
    pub fn since(&self, cursor: &mut Cursor) -> Vec<Range<usize>> {
        let Some(shared) = &self.shared else { return Vec::new() };
        // Nothing may be allocated under the lock, which the thread needs.
        let (log, logged) = {
            let (log, logged) = (shared.log(), &shared.logged);
            (
                (logged.load(Ordering::Relaxed) != cursor.0).then(|| *log),
                logged.load(Ordering::Relaxed),
            )
        };
        let unseen = std::mem::replace(&mut cursor.0, logged)..logged;
        match log {
            None => Vec::new(),
            Some(_) if logged - unseen.start > LOG as u64 => {
                std::iter::once(0..usize::MAX).collect()
            }
            Some(log) => unseen
                .map(|event| log[event as usize % LOG])
                .map(|(start, end)| start..end)
                .collect(),
        }
    }
}

impl Drop for Unmaps {
    fn drop(&mut self) {
        // The thread then has the last handle, so it closes the descriptor before it frees anything.
        self.shared = None;
        if rustix::io::write(&*self.stop, &1u64.to_ne_bytes()).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
