//! Owners of libibverbs' objects. Each keeps alive those that it was made from, so they can be dropped in any order.
//!
//! Destroying an object fails only if it is in use, which that rules out, or if the kernel has
//! destroyed it already along with its device. It reaches no memory then, so those results are ignored.

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ibverbs_sys as sys;
use rerail_core::Access;

use crate::private::Private;
use crate::transport::rdma::adapter::Registration;

/// A pointer to an object of the library's.
pub(super) struct Raw<T>(NonNull<T>);

// SAFETY: every call of libibverbs may be made from any thread.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: the same.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    /// For the result of a call that sets `errno` when it returns null.
    pub fn new(made: *mut T) -> io::Result<Self> {
        NonNull::new(made).map(Self).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// For a call that returns 0, an error number, or -1 with `errno` set.
#[inline]
pub(super) fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        error => Err(io::Error::from_raw_os_error(error.abs())),
    }
}

/// An open device.
pub(super) struct Context(pub Raw<sys::ibv_context>);

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that was made from it is gone.
        unsafe { sys::ibv_close_device(self.0.get()) };
    }
}

impl Context {
    /// The provider's calls for the data path, which the header has only as inline functions.
    #[inline]
    pub fn operations(&self) -> &sys::ibv_context_ops {
        // SAFETY: the table does not change once the device is open.
        unsafe { &(*self.0.get()).ops }
    }
}

/// A protection domain and a completion channel on a device.
pub(super) struct Domain {
    /// For commands, asynchronous events and completion events. The last two do not block.
    descriptors: Vec<Private<BorrowedFd<'static>>>,
    pub protection: Raw<sys::ibv_pd>,
    pub channel: Option<Raw<sys::ibv_comp_channel>>,
    pub context: Context,
}

impl Domain {
    pub fn new(context: Context) -> io::Result<Self> {
        let raw = context.0.get();
        // SAFETY: the context is open.
        let protection = Raw::new(unsafe { sys::ibv_alloc_pd(raw) })?;
        let mut domain = Self { descriptors: Vec::new(), protection, channel: None, context };
        // SAFETY: the same.
        let channel =
            domain.channel.insert(Raw::new(unsafe { sys::ibv_create_comp_channel(raw) })?);
        // SAFETY: these stay open until the channel and the context are closed, and no borrow outlives `self`.
        let descriptors = unsafe {
            [(*raw).cmd_fd, (*raw).async_fd, (*channel.get()).fd]
                .map(|fd| BorrowedFd::borrow_raw(fd))
        };
        domain.descriptors = descriptors.map(Private::new).into();
        domain.event_sources().try_for_each(|source| rustix::io::ioctl_fionbio(source, true))?;
        Ok(domain)
    }

    pub fn event_sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.descriptors[1..].iter().map(|descriptor| **descriptor)
    }

    pub fn channel(&self) -> *mut sys::ibv_comp_channel {
        self.channel.as_ref().map_or(ptr::null_mut(), Raw::get)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        self.descriptors.clear();
        // SAFETY: all that was made from them is gone.
        unsafe {
            // The library still counts a queue that went with its device, and then keeps the descriptor.
            if let Some(channel) = &self.channel
                && sys::ibv_destroy_comp_channel(channel.get()) == libc::EBUSY
            {
                libc::close((*channel.get()).fd);
            }
            sys::ibv_dealloc_pd(self.protection.get());
        }
    }
}

pub(crate) struct Region {
    raw: Raw<sys::ibv_mr>,
    keys: (u32, u32),
    _domain: Arc<Domain>,
}

impl Region {
    pub(super) fn new(
        domain: &Arc<Domain>,
        start: NonNull<u8>,
        len: usize,
        access: Access,
    ) -> io::Result<Self> {
        use sys::ibv_access_flags as Flags;
        let flags = access.iter().fold(0, |flags, access| {
            flags
                | match access {
                    Access::REMOTE_READ => Flags::IBV_ACCESS_REMOTE_READ.0,
                    Access::REMOTE_WRITE => {
                        Flags::IBV_ACCESS_REMOTE_WRITE.0 | Flags::IBV_ACCESS_LOCAL_WRITE.0
                    }
                    _ => Flags::IBV_ACCESS_LOCAL_WRITE.0,
                }
        });
        // SAFETY: the kernel checks the range, and nothing touches it until work names its keys.
        let raw = Raw::new(unsafe {
            sys::ibv_reg_mr(domain.protection.get(), start.as_ptr().cast(), len, flags as c_int)
        })?;
        // SAFETY: it has just been made.
        let keys = unsafe { ((*raw.get()).lkey, (*raw.get()).rkey) };
        Ok(Self { raw, keys, _domain: domain.clone() })
    }
}

impl Registration for Region {
    #[inline]
    fn local_key(&self) -> u32 {
        self.keys.0
    }

    fn remote_key(&self) -> u32 {
        self.keys.1
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is ours, and no window is bound to it.
        unsafe { sys::ibv_dereg_mr(self.raw.get()) };
    }
}

pub(super) struct CompletionQueue {
    pub raw: Raw<sys::ibv_cq>,
    /// Entries that no work queue has a claim on.
    spare: AtomicU32,
    pub domain: Arc<Domain>,
}

impl CompletionQueue {
    pub fn new(domain: &Arc<Domain>, entries: u32) -> io::Result<Arc<Self>> {
        // SAFETY: the context and the channel outlive it.
        let raw = unsafe {
            sys::ibv_create_cq(
                domain.context.0.get(),
                entries as c_int,
                ptr::null_mut(),
                domain.channel(),
                0,
            )
        };
        Ok(Arc::new(Self { raw: Raw::new(raw)?, spare: entries.into(), domain: domain.clone() }))
    }

    /// An overrun would kill every queue pair on it, so each work queue claims an entry for all that it holds.
    pub fn claim(self: &Arc<Self>, entries: u32) -> Option<Room> {
        let claimed = self
            .spare
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |spare| spare.checked_sub(entries));
        claimed.ok().map(|_| Room { queue: self.clone(), entries })
    }

    /// The completions that it had, as many as fit.
    #[inline]
    pub fn poll<'a>(&self, space: &'a mut [sys::ibv_wc]) -> io::Result<&'a [sys::ibv_wc]> {
        let poll = self.domain.context.operations().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: it writes at most so many.
        let found = unsafe { poll(self.raw.get(), space.len() as c_int, space.as_mut_ptr()) };
        usize::try_from(found)
            .ok()
            .and_then(|found| space.get(..found))
            .ok_or(io::ErrorKind::Other.into())
    }

    /// Has the next completion make the channel readable.
    pub fn notify(&self) -> io::Result<()> {
        let request =
            self.domain.context.operations().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is ours.
        check(unsafe { request(self.raw.get(), 0) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: no queue pair uses it, and each of its events was acknowledged as it was read.
        unsafe { sys::ibv_destroy_cq(self.raw.get()) };
    }
}

/// A claim on entries of a completion queue.
pub(super) struct Room {
    pub queue: Arc<CompletionQueue>,
    entries: u32,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.queue.spare.fetch_add(self.entries, Ordering::Relaxed);
    }
}

pub(crate) struct SharedQueue {
    pub(super) raw: Raw<sys::ibv_srq>,
    /// All its receives complete here.
    pub(super) room: Room,
}

impl SharedQueue {
    pub(super) fn new(room: Room) -> io::Result<Self> {
        let mut wanted = sys::ibv_srq_init_attr::default();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (room.entries, 1);
        // SAFETY: the domain outlives it.
        let raw = Raw::new(unsafe {
            sys::ibv_create_srq(room.queue.domain.protection.get(), &mut wanted)
        })?;
        Ok(Self { raw, room })
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: each queue pair that used it has held it.
        unsafe { sys::ibv_destroy_srq(self.raw.get()) };
    }
}

/// Where datagrams go.
pub(super) struct Handle {
    pub raw: Raw<sys::ibv_ah>,
    _domain: Arc<Domain>,
}

impl Handle {
    /// On RoCE this waits until the neighbour's MAC address is known, for up to a second.
    pub fn new(domain: &Arc<Domain>, mut path: sys::ibv_ah_attr) -> io::Result<Self> {
        // SAFETY: the domain outlives it.
        let raw = Raw::new(unsafe { sys::ibv_create_ah(domain.protection.get(), &mut path) })?;
        Ok(Self { raw, _domain: domain.clone() })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: work that names it holds it until that is complete.
        unsafe { sys::ibv_destroy_ah(self.raw.get()) };
    }
}
