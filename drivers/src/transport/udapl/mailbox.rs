//! The queue through which other threads send notices to a rail and wake its event loop.

use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use std::{io, mem, ptr};

use rustix::event::{EventfdFlags, eventfd};

use super::dat::*;
use super::library::lock;
use super::private_data::PrivateData;
use crate::private::Private;

/// An unanswered connection request. Dropping it rejects it, which must happen before its service
/// point is freed.
pub(super) struct ConnectionRequest(Handle);

impl ConnectionRequest {
    /// # Safety
    /// `handle` must name an unanswered request that nothing else will answer.
    pub unsafe fn new(handle: Handle) -> Self {
        Self(handle)
    }

    pub fn private_data(&self) -> Option<PrivateData> {
        let mut param = DAT_CR_PARAM::default();
        let mask = DAT_CR_FIELD_PRIVATE_DATA | DAT_CR_FIELD_PRIVATE_DATA_SIZE;
        // SAFETY: the request is unanswered, and the call writes one structure.
        unsafe { dat_cr_query(self.0, mask, &mut param) }.is_ok().then_some(())?;
        // SAFETY: a request keeps its private data until it is answered.
        unsafe { PrivateData::read(param.private_data, param.private_data_size) }
    }

    /// # Safety
    /// `endpoint` must stay live until this call returns.
    pub unsafe fn accept(self, endpoint: Handle, private_data: &mut [u8]) -> io::Result<()> {
        // If the call fails, libdapl has ended the request itself, so it is never rejected here.
        let request = mem::ManuallyDrop::new(self);
        let (len, data) = (private_data.len() as i32, private_data.as_mut_ptr().cast());
        // SAFETY: the request is unanswered, and the caller keeps the endpoint live.
        unsafe { dat_cr_accept(request.0, endpoint, len, data) }.check("dat_cr_accept")
    }

    pub fn reject(self, private_data: &mut [u8]) {
        let request = mem::ManuallyDrop::new(self);
        let (len, data) = (private_data.len() as i32, private_data.as_mut_ptr().cast());
        // SAFETY: the request is unanswered, and the provider copies the data.
        unsafe { dat_cr_reject(request.0, len, data) };
    }
}

impl Drop for ConnectionRequest {
    fn drop(&mut self) {
        // SAFETY: the request has been neither accepted nor rejected.
        unsafe { dat_cr_reject(self.0, 0, ptr::null_mut()) };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PortState {
    Up,
    Down,
    /// The device has failed for good, or has been removed.
    Gone,
}

/// Something that happened in another thread. A `usize` is an endpoint's index in its rail's tracker.
pub(super) enum Notice {
    /// A connection request arrived at this time.
    Request(ConnectionRequest, PrivateData, Instant),
    /// A connection is established. An endpoint that accepts gets this notice twice: once for
    /// DAT's event, and once when `dat_cr_accept` has returned.
    Established(usize, Option<PrivateData>),
    /// The provider reported at this time that nobody listens where the endpoint dialled.
    Refused(usize, Instant),
    /// The process that was dialled has rejected the request.
    Rejected(usize, Option<PrivateData>),
    /// A dial or a connection has ended in any other way, for this reason.
    Disconnected(usize, &'static str),
    Port(PortState),
}

impl Notice {
    pub fn is_about(&self, endpoint: usize) -> bool {
        match *self {
            Self::Established(index, _)
            | Self::Refused(index, _)
            | Self::Rejected(index, _)
            | Self::Disconnected(index, _) => index == endpoint,
            Self::Request(..) | Self::Port(_) => false,
        }
    }
}

pub(super) struct Mailbox {
    eventfd: Private<OwnedFd>,
    notices: Mutex<Vec<Notice>>,
    /// This flag spares the event loop the lock while there are no notices.
    has_notices: AtomicBool,
    /// DAT has called the agent. It does so only once, until the agent is installed again.
    agent_fired: AtomicBool,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            eventfd: Private::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            notices: Mutex::default(),
            has_notices: false.into(),
            agent_fired: false.into(),
        })
    }

    /// Returns the descriptor that [`wake`](Self::wake) makes readable.
    pub fn eventfd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }

    pub fn wake(&self) {
        // The write fails only if the counter is full, and then the descriptor is readable already.
        let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
    }

    /// Resets the eventfd. Returns whether the agent must be installed again.
    pub fn clear_wake_up(&self) -> bool {
        let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
        self.agent_fired.swap(false, Ordering::SeqCst)
    }

    pub fn post(&self, notice: Notice) {
        lock(&self.notices).push(notice);
        self.has_notices.store(true, Ordering::SeqCst);
        self.wake();
    }

    #[inline]
    pub fn take(&self) -> Vec<Notice> {
        if !self.has_notices.load(Ordering::SeqCst) {
            return Vec::new();
        }
        self.has_notices.store(false, Ordering::SeqCst);
        mem::take(&mut lock(&self.notices))
    }

    pub fn retain(&self, keep: impl FnMut(&Notice) -> bool) {
        lock(&self.notices).retain(keep);
    }

    /// Returns an agent, which is DAT's word for a callback, that wakes the event loop. The mailbox
    /// must outlive the notification object in which the agent is installed.
    pub fn agent(&self) -> DAT_OS_WAIT_PROXY_AGENT {
        unsafe extern "C" fn wake(mailbox: *mut c_void, _evd: Handle) {
            // SAFETY: DAT passes `instance_data`, which points to a mailbox that outlives the agent.
            let mailbox = unsafe { &*mailbox.cast::<Mailbox>() };
            mailbox.agent_fired.store(true, Ordering::SeqCst);
            mailbox.wake();
        }
        let instance_data = ptr::from_ref(self).cast_mut().cast();
        DAT_OS_WAIT_PROXY_AGENT { instance_data, proxy_agent_func: Some(wake) }
    }
}
