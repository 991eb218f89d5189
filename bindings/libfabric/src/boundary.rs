//! Crossing between C and Rust: error numbers, panics, tables of operations, arrays and text.

use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use rerail_drivers::{CallError, Error, Limit, PeerEnd};

use crate::sys::*;

/// A positive error number of libfabric's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Errno>;

#[inline]
pub fn require(holds: bool, errno: c_int) -> Result {
    if holds { Ok(()) } else { Err(Errno(errno)) }
}

impl From<PeerEnd> for Errno {
    fn from(end: PeerEnd) -> Self {
        Self(match end {
            PeerEnd::Closed | PeerEnd::ClosedHere | PeerEnd::CloseTimedOut => FI_ESHUTDOWN,
            PeerEnd::Refused => FI_ECONNREFUSED,
            PeerEnd::WrongKey => FI_EKEYREJECTED,
            PeerEnd::Silent => FI_ETIMEDOUT,
            _ => FI_ECONNRESET,
        })
    }
}

/// A caller tries again with no word, for ever if it must, so each limit is logged when first met.
fn warn_of(limit: Limit) {
    static MET: Mutex<Vec<Limit>> = Mutex::new(Vec::new());
    if let Some(mut met) = MET.lock().ok().filter(|met| !met.contains(&limit)) {
        met.push(limit);
        tracing::warn!("calls wait, as {limit}");
    }
}

impl From<CallError> for Errno {
    #[cold]
    fn from(error: CallError) -> Self {
        match error {
            CallError::Full(limit) => {
                warn_of(limit);
                Self(FI_EAGAIN)
            }
            CallError::TooLong => Self(FI_EMSGSIZE),
            CallError::PeerEnded(end) => end.into(),
            _ => Self(FI_EINVAL),
        }
    }
}

/// A number cannot name the cause, so this logs it.
impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        tracing::error!("{error}");
        Self(match error {
            Error::Unreachable { .. } => FI_EHOSTUNREACH,
            Error::Call(CallError::PeerEnded(end)) => return end.into(),
            Error::System { cause, .. } => cause.raw_os_error().unwrap_or(FI_EOTHER),
            _ => FI_EINVAL,
        })
    }
}

/// Runs the body of a call that returns a count or a negative error number. No panic gets past it.
#[inline]
pub fn counted(body: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(Errno(errno))) => -errno as isize,
        // The panic hook has reported it.
        Err(_) => -FI_EOTHER as isize,
    }
}

/// As [`counted`], for a call that returns 0 for success.
#[inline]
pub fn status(body: impl FnOnce() -> Result) -> c_int {
    counted(|| body().map(|()| 0)) as c_int
}

/// A C array, which may be null if it is empty.
///
/// # Safety
/// Unless `len` is 0, `start` must point to that many items that stay unchanged for `'a`.
#[inline]
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// Writes as much of `text` as fits, with a NUL, and returns how many bytes that was.
///
/// # Safety
/// `out` must be null or have room for `room` bytes.
pub unsafe fn write_text(text: &[u8], out: *mut c_char, room: usize) -> usize {
    let Some(most) = room.checked_sub(1).filter(|_| !out.is_null()) else { return 0 };
    let len = text.len().min(most);
    // SAFETY: `len + 1` is at most `room`.
    unsafe {
        out.cast::<u8>().copy_from(text.as_ptr(), len);
        out.add(len).write(0);
    }
    len + 1
}

/// Copies an address as far as it fits in `*len` bytes, sets `*len` to its length, and says whether it fitted.
///
/// # Safety
/// `len` must be valid, and `out` null or with room for `*len` bytes.
pub unsafe fn write_address(address: &[u8], out: *mut u8, len: *mut usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let room = len.replace(address.len());
        if !out.is_null() {
            out.copy_from(address.as_ptr(), room.min(address.len()));
        }
        room >= address.len() && !out.is_null()
    }
}

/// The type of an entry in a table of operations. libfabric calls most entries without looking for null.
pub trait Entry {
    /// It returns `-FI_ENOSYS`.
    const UNSUPPORTED: Self;
}

macro_rules! entries {
    () => {};
    ($first:ident $($rest:ident)*) => {
        entries!(@returning c_int, $first $($rest)*);
        entries!(@returning isize, $first $($rest)*);
        entries!($($rest)*);
    };
    (@returning $value:ty, $($argument:ident)*) => {
        impl<$($argument),*> Entry for Option<unsafe extern "C" fn($($argument),*) -> $value> {
            const UNSUPPORTED: Self = {
                extern "C" fn refuse<$($argument),*>($(_: $argument),*) -> $value {
                    -FI_ENOSYS as $value
                }
                Some(refuse::<$($argument),*>)
            };
        }
    };
}

entries!(A B C D E F G H I);

/// A table of operations. An entry that only later headers have stays null, as libfabric looks at those first.
macro_rules! table {
    ($kind:ty { $($entry:ident: $function:expr),* $(,)? } $(unsupported $($lacking:ident),*)?) => {{
        // SAFETY: a table holds its size and optional functions, for which zero is valid.
        let mut table: $kind = unsafe { std::mem::zeroed() };
        table.size = size_of::<$kind>();
        $(table.$entry = Some($function);)*
        $($(table.$lacking = $crate::boundary::Entry::UNSUPPORTED;)*)?
        table
    }};
}

pub(crate) use table;

/// The headers lack `const`, but nobody writes to a table.
pub fn shown<T>(table: &'static T) -> *mut T {
    std::ptr::from_ref(table).cast_mut()
}
