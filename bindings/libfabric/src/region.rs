//! Memory regions. No buffer needs registering, so a region does nothing.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::boundary::{require, status, table};
use crate::object::{Class, hand_over, ours};
use crate::parents::Domain;
use crate::sys::*;

struct Region {
    _domain: Arc<Domain>,
}

impl Class for Region {
    type Head = fid_mr;
    const CLASS: u32 = FI_CLASS_MR;
}

pub static OPS: fi_ops_mr = table!(fi_ops_mr { reg: reg, regv: regv, regattr: regattr });

unsafe extern "C" fn regattr(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> c_int {
    // SAFETY: the manual asks for a valid `attr`, and the rest is passed on.
    unsafe {
        let (access, context) = ((*attr).access, (*attr).context);
        reg(domain, std::ptr::null(), 0, access, 0, 0, flags, out, context)
    }
}

unsafe extern "C" fn regv(
    domain: *mut fid,
    _: *const iovec,
    _: usize,
    access: u64,
    _: u64,
    _: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { reg(domain, std::ptr::null(), 0, access, 0, 0, flags, out, context) }
}

unsafe extern "C" fn reg(
    domain: *mut fid,
    _: *const c_void,
    _: usize,
    access: u64,
    _: u64,
    _: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    status(|| {
        require(flags == 0, FI_EBADFLAGS)?;
        require(access & (FI_REMOTE_READ | FI_REMOTE_WRITE) == 0, FI_ENOSYS)?;
        let head = fid_mr { key: FI_KEY_NOTAVAIL, ..Default::default() };
        // SAFETY: the manual asks for an open domain and a valid `out`.
        unsafe {
            hand_over(head, Region { _domain: ours::<Domain>(domain.cast()).clone() }, context, out)
        };
        Ok(())
    })
}
