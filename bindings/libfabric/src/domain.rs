//! Domains, and memory regions. No buffer needs registering, so a region does nothing.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::boundary::{require, shown, status, table};
use crate::fabric::Fabric;
use crate::object::{Class, hand_over, ours};
use crate::sys::*;
use crate::{addresses, endpoint, queue};

#[derive(Debug)]
pub struct Domain {
    _fabric: Arc<Fabric>,
    /// What the program asked `fi_getinfo` for. It decides the size of an error entry.
    pub api_version: u32,
    /// The program makes one call at a time on all of this domain's objects.
    pub serialised: bool,
}

impl Class for Domain {
    type Head = fid_domain;
    const CLASS: u32 = FI_CLASS_DOMAIN;
}

struct Region {
    _domain: Arc<Domain>,
}

impl Class for Region {
    type Head = fid_mr;
    const CLASS: u32 = FI_CLASS_MR;
}

static OPS: fi_ops_domain = table!(fi_ops_domain {
    av_open: addresses::open,
    cq_open: queue::open,
    endpoint: endpoint::open,
} unsupported scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx, query_atomic, query_collective);

static REGION_OPS: fi_ops_mr = table!(fi_ops_mr { reg: reg, regv: regv, regattr: regattr });

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual asks for an open fabric, an `info` from `fi_getinfo`, and a valid `out`.
    status(|| unsafe {
        let attr = info.as_ref().and_then(|info| info.domain_attr.as_ref());
        let domain = Domain {
            _fabric: ours::<Fabric>(fabric).clone(),
            api_version: (*fabric).api_version,
            serialised: attr.is_some_and(|attr| attr.threading == FI_THREAD_DOMAIN),
        };
        let head = fid_domain { ops: shown(&OPS), mr: shown(&REGION_OPS), ..Default::default() };
        hand_over(head, domain, context, out);
        Ok(())
    })
}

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
