//! How other threads tell a rail of something, and wake its endpoint.

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use std::{io, mem, ptr, slice};

use rustix::event::{EventfdFlags, eventfd};

use super::dat::*;
use super::library::lock;
use crate::private::Private;
use crate::transport::rdma::adapter::MAX_PRIVATE;

/// What a dial or its acceptance carries. Providers pad private data, so it says how long it is.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Greeting {
    /// How many RDMA reads at once its sender answers.
    pub reads: u8,
    pub private: Vec<u8>,
}

impl Greeting {
    pub const MAX_LEN: u32 = 2 + MAX_PRIVATE as u32;

    pub fn to_bytes(&self) -> Vec<u8> {
        [&[self.reads, self.private.len() as u8], &self.private[..]].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[reads, len], rest) = bytes.split_first_chunk()?;
        Some(Self { reads, private: rest.get(..len.into())?.into() })
    }

    /// # Safety
    /// `data` is null or has `len` bytes.
    pub unsafe fn read(data: *const c_void, len: i32) -> Option<Self> {
        let len = usize::try_from(len).ok().filter(|_| !data.is_null())?;
        // SAFETY: the caller's promise.
        Self::from_bytes(unsafe {
            slice::from_raw_parts(data.cast(), len.min(Self::MAX_LEN as usize))
        })
    }
}

/// A connection request. Dropping it rejects it, which must come before its service point is freed.
pub(super) struct Request(pub Handle);

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: it has been neither accepted nor rejected.
        unsafe { dat_cr_reject(self.0, 0, ptr::null_mut()) };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Port {
    Up,
    Down,
    Gone,
}

/// The numbers are those of accounts.
pub(super) enum Letter {
    Caller(Request, Greeting, Instant),
    /// An endpoint that accepts gets two: one for the event, and one when the call has returned.
    Established(usize, Option<Greeting>),
    /// Nobody listens where we dialled, as we heard at this time.
    Refused(usize, Instant),
    Ended(usize),
    Port(Port),
}

impl Letter {
    pub fn is_about(&self, account: usize) -> bool {
        matches!(*self, Self::Established(it, _) | Self::Refused(it, _) | Self::Ended(it) if it == account)
    }
}

pub(super) struct Mailbox {
    pub bell: Private<OwnedFd>,
    letters: Mutex<Vec<Letter>>,
    has_letters: AtomicBool,
    /// The agent has been called, which happens once until it is given again.
    agent_spent: AtomicBool,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            bell: Private::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            letters: Mutex::default(),
            has_letters: false.into(),
            agent_spent: false.into(),
        })
    }

    pub fn ring(&self) {
        // This fails only if the counter is full, and then the descriptor is readable already.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    /// Stops the bell, and says whether the agent must be given again.
    pub fn answer(&self) -> bool {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        self.agent_spent.swap(false, Ordering::SeqCst)
    }

    pub fn post(&self, letter: Letter) {
        lock(&self.letters).push(letter);
        self.has_letters.store(true, Ordering::SeqCst);
        self.ring();
    }

    #[inline]
    pub fn take(&self) -> Vec<Letter> {
        if !self.has_letters.load(Ordering::SeqCst) {
            return Vec::new();
        }
        self.has_letters.store(false, Ordering::SeqCst);
        mem::take(&mut lock(&self.letters))
    }

    pub fn retain(&self, keep: impl FnMut(&Letter) -> bool) {
        lock(&self.letters).retain(keep);
    }

    /// An agent that rings the bell. This must outlive the notification object that is given it.
    pub fn agent(&self) -> DAT_OS_WAIT_PROXY_AGENT {
        unsafe extern "C" fn ring(mailbox: *mut c_void, _evd: Handle) {
            // SAFETY: it is the pointer below.
            let mailbox = unsafe { &*mailbox.cast::<Mailbox>() };
            mailbox.agent_spent.store(true, Ordering::SeqCst);
            mailbox.ring();
        }
        DAT_OS_WAIT_PROXY_AGENT {
            instance_data: ptr::from_ref(self).cast_mut().cast(),
            proxy_agent_func: Some(ring),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_survives_padding_and_a_short_one_is_refused() {
        let greeting = Greeting { reads: 4, private: vec![7, 8, 0] };
        assert_eq!(greeting.to_bytes(), [4, 3, 7, 8, 0]);
        assert_eq!(Greeting::from_bytes(&[4, 3, 7, 8, 0, 0, 0]), Some(greeting));
        assert_eq!(Greeting::from_bytes(&[4, 3, 7, 8]), None);
        assert_eq!(Greeting::from_bytes(&[4]), None);
    }
}
