//! The fabric. There is one, and it holds nothing.

use std::ffi::{c_int, c_void};

use crate::boundary::{shown, status, table};
use crate::object::{Class, hand_over};
use crate::sys::*;
use crate::{domain, events, log};

#[derive(Debug)]
pub struct Fabric;

impl Class for Fabric {
    type Head = fid_fabric;
    const CLASS: u32 = FI_CLASS_FABRIC;
}

static OPS: fi_ops_fabric = table!(fi_ops_fabric {
    domain: domain::open,
    eq_open: events::open,
} unsupported passive_ep, wait_open, trywait);

pub unsafe extern "C" fn open(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    status(|| {
        log::start();
        let head = fid_fabric { ops: shown(&OPS), ..Default::default() };
        // SAFETY: the manual asks for a valid `out`.
        unsafe { hand_over(head, Fabric, context, out) };
        Ok(())
    })
}
