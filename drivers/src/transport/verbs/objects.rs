//! Types that own libibverbs' objects. Each keeps its parents alive, so they can be dropped in any order.
//!
//! Destroying an object can therefore fail only if the kernel has destroyed it already, along with its
//! device. The object reaches no memory then, so such failures are ignored.

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ibverbs_sys as sys;
use rerail_core::Access;

use crate::private::Private;
use crate::transport::rdma::adapter::{Order, Registration};

/// A pointer to one of the library's objects.
pub(super) struct Raw<T>(NonNull<T>);

// SAFETY: every call of libibverbs may be made from any thread.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: libibverbs also allows calls on one object from several threads at once.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    /// Checks the result of a call that sets `errno` when it returns null.
    pub fn new(made: *mut T) -> io::Result<Self> {
        NonNull::new(made).map(Self).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// Checks the result of a call that returns 0, an error number, or -1 with `errno` set.
#[inline]
pub(super) fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        error => Err(io::Error::from_raw_os_error(error.abs())),
    }
}

/// Returns whether an error is one of those with which providers refuse what they do not have.
pub(super) fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EINVAL))
}

/// An open device.
pub(super) struct Context(Raw<sys::ibv_context>);

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every object on the device held the context, so none is left.
        unsafe { sys::ibv_close_device(self.0.get()) };
    }
}

impl Context {
    /// # Safety
    /// `device` must come from a device list that has not been freed.
    pub unsafe fn open(device: &sys::ibv_device) -> io::Result<Self> {
        // SAFETY: the device is from the list, and the library changes none of its borrowed fields.
        Raw::new(unsafe { sys::ibv_open_device(ptr::from_ref(device).cast_mut()) }).map(Self)
    }

    pub fn raw(&self) -> *mut sys::ibv_context {
        self.0.get()
    }

    pub fn attributes(&self) -> io::Result<sys::ibv_device_attr> {
        let mut attributes = Default::default();
        // SAFETY: the context is open, and the call writes one structure.
        check(unsafe { sys::ibv_query_device(self.0.get(), &mut attributes) }).map(|()| attributes)
    }

    pub fn port_attributes(&self, port: u8) -> io::Result<sys::ibv_port_attr> {
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: the call writes an older form of the structure, which is a prefix of this one.
        check(unsafe { sys::ibv_query_port(self.0.get(), port, (&raw mut attributes).cast()) })
            .map(|()| attributes)
    }

    /// Returns an entry of a port's table of partition keys.
    pub fn pkey(&self, port: u8, index: u16) -> io::Result<u16> {
        let mut key = 0;
        // SAFETY: the context is open, and the call writes one number.
        check(unsafe { sys::ibv_query_pkey(self.0.get(), port, index.into(), &mut key) })?;
        Ok(u16::from_be(key))
    }

    /// Returns the valid GIDs of all ports.
    pub fn gids(&self) -> io::Result<Vec<sys::ibv_gid_entry>> {
        let ports = 1..=self.attributes()?.phys_port_cnt;
        let capacity = ports
            .map(|port| Ok(self.port_attributes(port)?.gid_tbl_len.max(1) as usize))
            .sum::<io::Result<_>>()?;
        let mut entries = vec![sys::ibv_gid_entry::default(); capacity];
        // SAFETY: the call writes at most `capacity` entries of the given size.
        let found = unsafe {
            sys::_ibv_query_gid_table(
                self.0.get(),
                entries.as_mut_ptr(),
                capacity,
                0,
                size_of::<sys::ibv_gid_entry>(),
            )
        };
        entries.truncate(
            usize::try_from(found).map_err(|_| io::Error::from_raw_os_error(-found as i32))?,
        );
        Ok(entries)
    }

    /// Returns the provider's calls for the data path, which the header has only as inline functions.
    #[inline]
    pub fn operations(&self) -> &sys::ibv_context_ops {
        // SAFETY: the table does not change once the device is open.
        unsafe { &(*self.0.get()).ops }
    }
}

/// A protection domain and a completion channel on a device.
pub(super) struct Domain {
    /// These carry commands, asynchronous events and completion events. The last two do not block.
    descriptors: Vec<Private<BorrowedFd<'static>>>,
    protection: Raw<sys::ibv_pd>,
    channel: Option<Raw<sys::ibv_comp_channel>>,
    context: Context,
}

impl Domain {
    pub fn new(context: Context) -> io::Result<Self> {
        let raw = context.0.get();
        // SAFETY: the context is open.
        let protection = Raw::new(unsafe { sys::ibv_alloc_pd(raw) })?;
        let mut domain = Self { descriptors: Vec::new(), protection, channel: None, context };
        // SAFETY: the context is open.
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

    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn protection(&self) -> *mut sys::ibv_pd {
        self.protection.get()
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
        // SAFETY: every object in the domain or on the channel held `self`, so none is left.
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

/// A registered memory region.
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
        order: Order,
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
        let (protection, address) = (domain.protection.get(), start.as_ptr());
        let register = |flags| {
            // SAFETY: the kernel checks the range, and nothing touches it until work names its keys.
            Raw::new(unsafe {
                sys::ibv_reg_mr_iova2(protection, address.cast(), len, address.addr() as u64, flags)
            })
        };
        let raw = match order {
            Order::Strict => register(flags)?,
            // A kernel driver that lacks this flag should ignore it, but some refuse it.
            Order::Relaxed => match register(flags | Flags::IBV_ACCESS_RELAXED_ORDERING.0) {
                Err(error) if is_unsupported(&error) => register(flags)?,
                made => made?,
            },
        };
        // SAFETY: the region has just been registered.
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
        // SAFETY: this value owns the region, and no memory window is bound to it.
        unsafe { sys::ibv_dereg_mr(self.raw.get()) };
    }
}

pub(super) struct CompletionQueue {
    raw: Raw<sys::ibv_cq>,
    /// This many entries are not reserved by any work queue.
    spare: AtomicU32,
    domain: Arc<Domain>,
}

impl CompletionQueue {
    pub fn new(domain: &Arc<Domain>, entries: u32) -> io::Result<Arc<Self>> {
        // SAFETY: the queue holds the domain, so the context and the channel outlive it.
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

    pub fn raw(&self) -> *mut sys::ibv_cq {
        self.raw.get()
    }

    /// Reserves entries for a work queue, if there are enough. Each work queue reserves one for every
    /// request that it can hold, because an overrun would kill all queue pairs that complete here.
    pub fn reserve(self: &Arc<Self>, entries: u32) -> Option<Reservation> {
        let reserved = self
            .spare
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |spare| spare.checked_sub(entries));
        reserved.ok().map(|_| Reservation { queue: self.clone(), entries })
    }

    /// Takes as many completions as fit in `space`.
    #[inline]
    pub fn poll<'a>(&self, space: &'a mut [sys::ibv_wc]) -> io::Result<&'a [sys::ibv_wc]> {
        let poll = self.domain.context.operations().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the call writes at most `space.len()` completions.
        let found = unsafe { poll(self.raw.get(), space.len() as c_int, space.as_mut_ptr()) };
        usize::try_from(found)
            .ok()
            .and_then(|found| space.get(..found))
            .ok_or(io::ErrorKind::Other.into())
    }

    /// Arms the queue, so that its next completion makes the channel readable.
    pub fn notify(&self) -> io::Result<()> {
        let request =
            self.domain.context.operations().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: this value owns the queue.
        check(unsafe { request(self.raw.get(), 0) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: no queue pair uses the queue, and each of its events was acknowledged as it was read.
        unsafe { sys::ibv_destroy_cq(self.raw.get()) };
    }
}

/// Entries of a completion queue that are set aside for one work queue.
pub(super) struct Reservation {
    queue: Arc<CompletionQueue>,
    entries: u32,
}

impl Reservation {
    pub fn queue(&self) -> &CompletionQueue {
        &self.queue
    }

    #[inline]
    pub fn domain(&self) -> &Domain {
        &self.queue.domain
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.queue.spare.fetch_add(self.entries, Ordering::Relaxed);
    }
}

pub(crate) struct SharedReceiveQueue {
    raw: Raw<sys::ibv_srq>,
    /// All receives of the shared queue complete here.
    reservation: Reservation,
}

impl SharedReceiveQueue {
    pub(super) fn new(reservation: Reservation) -> io::Result<Self> {
        let mut wanted = sys::ibv_srq_init_attr::default();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (reservation.entries, 1);
        // SAFETY: the new object holds the domain, which so outlives it.
        let raw = Raw::new(unsafe {
            sys::ibv_create_srq(reservation.domain().protection(), &mut wanted)
        })?;
        Ok(Self { raw, reservation })
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_srq {
        self.raw.get()
    }

    pub(super) fn completion_queue(&self) -> &CompletionQueue {
        self.reservation.queue()
    }

    /// # Safety
    /// Every pointer in the chain must be valid, and so must the memory until its receive completes.
    #[inline]
    pub(super) unsafe fn post(&self, first: *mut sys::ibv_recv_wr) -> io::Result<()> {
        let operations = self.reservation.domain().context().operations();
        let post = operations.post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the caller guarantees the chain and its memory.
        check(unsafe { post(self.raw.get(), first, &mut ptr::null_mut()) })
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: every queue pair that used the shared queue held it, so none is left.
        unsafe { sys::ibv_destroy_srq(self.raw.get()) };
    }
}

/// The destination of datagrams.
pub(super) struct AddressHandle {
    raw: Raw<sys::ibv_ah>,
    _domain: Arc<Domain>,
}

impl AddressHandle {
    /// On RoCE this waits until the neighbour's MAC address is known, for up to a second.
    pub fn new(domain: &Arc<Domain>, mut path: sys::ibv_ah_attr) -> io::Result<Self> {
        // SAFETY: the new object holds the domain, which so outlives it.
        let raw = Raw::new(unsafe { sys::ibv_create_ah(domain.protection.get(), &mut path) })?;
        Ok(Self { raw, _domain: domain.clone() })
    }

    pub fn raw(&self) -> *mut sys::ibv_ah {
        self.raw.get()
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: each send that uses the handle holds it until the send completes.
        unsafe { sys::ibv_destroy_ah(self.raw.get()) };
    }
}
