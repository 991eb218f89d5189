//! Registered memory of the driver's own.

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use rerail_core::Access;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::adapter::{Piece, Registration};

/// Zeroed pages that share none with the heap, as registering changes how a fork treats them.
#[derive(Debug)]
pub(super) struct Pages {
    pub start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its pages, and has no method that touches them.
unsafe impl Send for Pages {}
// SAFETY: the same.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new(len: usize) -> io::Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: they were mapped in `new`, and no borrow of them outlives their owner.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}

pub(crate) struct Block<R> {
    /// It goes first, so the adapter never reaches memory that has been given back.
    registration: R,
    pages: Pages,
}

impl<R: Registration> Block<R> {
    pub fn new(
        len: usize,
        access: Access,
        register: impl FnOnce(NonNull<u8>, usize, Access) -> io::Result<R>,
    ) -> io::Result<Self> {
        let pages = Pages::new(len)?;
        Ok(Self { registration: register(pages.start, len, access)?, pages })
    }

    pub fn len(&self) -> usize {
        self.pages.len
    }

    pub fn remote_key(&self) -> u32 {
        self.registration.remote_key()
    }

    /// The first byte of `range`, which must lie within the block.
    #[inline]
    pub fn pointer(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.pages.len);
        self.pages.start.as_ptr().wrapping_add(range.start)
    }

    #[inline]
    pub fn piece(&self, range: Range<usize>) -> Piece {
        let address = self.pointer(&range).expose_provenance() as u64;
        Piece { address, len: range.len() as u32, key: self.registration.local_key() }
    }

    /// # Safety
    /// No work that writes these bytes may be under way while they are borrowed.
    #[inline]
    pub unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: they are mapped and initialised, and the caller answers for the adapter.
        unsafe { std::slice::from_raw_parts(self.pointer(&range), range.len()) }
    }

    /// # Safety
    /// No work on these bytes may be under way while they are borrowed.
    #[inline]
    pub unsafe fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(&range), range.len()) }
    }
}
