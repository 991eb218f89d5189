//! What DAT's calls return, and the shapes that many of them share.

use std::ffi::CStr;
use std::{io, ptr};

use super::*;

#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Status(u32);

impl Status {
    pub fn is_ok(self) -> bool {
        self.0 == 0
    }

    /// The error names the `call` and the status.
    #[inline]
    pub fn check(self, call: &str) -> io::Result<()> {
        if self.is_ok() { Ok(()) } else { Err(self.error(call)) }
    }

    #[cold]
    fn error(self, call: &str) -> io::Error {
        let (mut major, mut minor) = (ptr::null(), ptr::null());
        // SAFETY: if it succeeds, it has pointed both at constant strings.
        let name = unsafe {
            dat_strerror(self.0, &mut major, &mut minor).is_ok().then(|| CStr::from_ptr(major))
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

impl Handle {
    /// What a `call` creates.
    pub fn made(call: &str, make: impl FnOnce(&mut Self) -> Status) -> io::Result<Self> {
        let mut handle = Self::NULL;
        make(&mut handle).check(call).map(|()| handle)
    }
}

impl Event {
    /// Overwrites this with the next event, if there is one.
    ///
    /// # Safety
    /// `evd` is a live dispatcher.
    #[inline]
    pub unsafe fn take_from(&mut self, evd: Handle) -> bool {
        // SAFETY: the caller's promise.
        unsafe { dat_evd_dequeue(evd, self) }.is_ok()
    }
}

/// The text in a fixed array of DAT's.
pub fn text(array: &[u8]) -> String {
    String::from_utf8_lossy(array.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
