//! The bindings that `build.rs` generates from the headers of DAT 2.0, and a few helpers for them.

use std::ffi::{CStr, c_char, c_void};
use std::{io, mem, ptr};

use zerocopy::{FromBytes, IntoBytes};

#[allow(dead_code, non_camel_case_types, non_upper_case_globals, non_snake_case, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn, unused_imports)]
mod generated {
    use super::{Handle as DAT_HANDLE, Status as DAT_RETURN};

    include!(concat!(env!("OUT_DIR"), "/dat.rs"));
}

pub use generated::*;

/// `DAT_HANDLE`: the name of one of the provider's objects.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(*mut c_void);

// SAFETY: the driver never dereferences the pointer, and DAT's objects belong to no thread.
unsafe impl Send for Handle {}
// SAFETY: a shared handle gives only a copy of that pointer.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());

    /// Returns the handle that `create` writes. An error names the `call`.
    pub fn create(call: &str, create: impl FnOnce(&mut Self) -> Status) -> io::Result<Self> {
        let mut handle = Self::NULL;
        create(&mut handle).check(call).map(|()| handle)
    }
}

/// `DAT_RETURN`: the result of a call.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Status(DAT_UINT32);

impl Status {
    pub fn is_ok(self) -> bool {
        self.0 == DAT_SUCCESS
    }

    /// Turns a failure into an error that names the `call` and the status.
    #[inline]
    pub fn check(self, call: &str) -> io::Result<()> {
        if self.is_ok() { Ok(()) } else { Err(self.error(call)) }
    }

    #[cold]
    fn error(self, call: &str) -> io::Error {
        let (mut major, mut minor) = (ptr::null(), ptr::null());
        // SAFETY: if the call succeeds, it has pointed `major` at a constant string.
        let name = unsafe {
            dat_strerror(self, &mut major, &mut minor).is_ok().then(|| CStr::from_ptr(major))
        };
        let name = name.map_or(format!("{:#x}", self.0), |name| name.to_string_lossy().into());
        let kind = match self.0 & DAT_TYPE_MASK {
            DAT_CONN_QUAL_IN_USE => io::ErrorKind::AddrInUse,
            DAT_INSUFFICIENT_RESOURCES => io::ErrorKind::OutOfMemory,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, format!("{call} gave {name}"))
    }
}

impl DAT_EVENT {
    /// Overwrites this event with the next one of a dispatcher. Returns false if there is none.
    ///
    /// # Safety
    /// `evd` must be a live event dispatcher.
    #[inline]
    pub unsafe fn dequeue(&mut self, evd: Handle) -> bool {
        // SAFETY: the caller guarantees that `evd` is live, and the call writes one event.
        unsafe { dat_evd_dequeue(evd, self) }.is_ok()
    }

    /// Returns the type of an event of the InfiniBand extension, or `None` for any other event.
    #[inline]
    pub fn extension_type(&self) -> Option<DAT_IB_EXT_TYPE> {
        let offset = mem::offset_of!(DAT_IB_EXTENSION_EVENT_DATA, type_);
        let data = &self.event_extension_data.as_bytes()[offset..];
        let (kind, _) = DAT_IB_EXT_TYPE::read_from_prefix(data).ok()?;
        (self.event_number == DAT_IB_DTO_EVENT).then_some(kind)
    }
}

/// Returns the string in one of DAT's fixed-size arrays.
pub fn text(array: &[c_char]) -> String {
    let bytes = array.as_bytes().split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).into()
}
