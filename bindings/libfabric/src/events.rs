//! Event queues. Programs open one whatever their endpoint, but nothing here ever has an event.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use crate::boundary::{require, shown, status, table};
use crate::object::{Class, hand_over, ours};
use crate::parents::Fabric;
use crate::queue;
use crate::sys::*;

#[derive(Debug)]
pub struct Events {
    _fabric: Arc<Fabric>,
}

impl Class for Events {
    type Head = fid_eq;
    const CLASS: u32 = FI_CLASS_EQ;
}

static OPS: fi_ops_eq = table!(fi_ops_eq {
    read: read,
    readerr: readerr,
    sread: sread,
    strerror: strerror,
} unsupported write);

const EMPTY: isize = -FI_EAGAIN as isize;

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    attr: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual asks for an open fabric, and a valid `attr` and `out`.
    status(|| unsafe {
        let attr = attr.as_ref().copied().unwrap_or_default();
        require(attr.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        require(queue::WAIT_OBJECTS.contains(&attr.wait_obj), FI_ENOSYS)?;
        let head = fid_eq { ops: shown(&OPS), ..Default::default() };
        hand_over(head, Events { _fabric: ours::<Fabric>(fabric).clone() }, context, out);
        Ok(())
    })
}

extern "C" fn read(_: *mut fid_eq, _: *mut u32, _: *mut c_void, _: usize, _: u64) -> isize {
    EMPTY
}

extern "C" fn readerr(_: *mut fid_eq, _: *mut fi_eq_err_entry, _: u64) -> isize {
    EMPTY
}

extern "C" fn sread(
    _: *mut fid_eq,
    _: *mut u32,
    _: *mut c_void,
    _: usize,
    milliseconds: c_int,
    _: u64,
) -> isize {
    // SAFETY: it is given no descriptors. It only sleeps, until the timeout or a signal.
    unsafe { libc::poll(std::ptr::null_mut(), 0, milliseconds) };
    EMPTY
}

unsafe extern "C" fn strerror(
    _: *mut fid_eq,
    errno: c_int,
    _: *const c_void,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the manual asks for `room` bytes at `out`, if that is given.
    unsafe { queue::describe(errno, std::ptr::null(), out, room) }
}
