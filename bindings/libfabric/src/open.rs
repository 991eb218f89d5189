//! Opening the fabric and a domain, whose tables of operations open every other object.

use std::ffi::{c_int, c_void};

use crate::boundary::{shown, status, table};
use crate::object::{hand_over, ours};
use crate::parents::{Domain, Fabric};
use crate::sys::*;
use crate::{addresses, endpoint, events, log, queue, region};

static FABRIC_OPS: fi_ops_fabric = table!(fi_ops_fabric {
    domain: domain,
    eq_open: events::open,
} unsupported passive_ep, wait_open, trywait);

static DOMAIN_OPS: fi_ops_domain = table!(fi_ops_domain {
    av_open: addresses::open,
    cq_open: queue::open,
    endpoint: endpoint::open,
} unsupported scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx, query_atomic, query_collective);

pub unsafe extern "C" fn fabric(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    status(|| {
        log::start();
        let head = fid_fabric { ops: shown(&FABRIC_OPS), ..Default::default() };
        // SAFETY: the manual asks for a valid `out`.
        unsafe { hand_over(head, Fabric, context, out) };
        Ok(())
    })
}

unsafe extern "C" fn domain(
    fabric: *mut fid_fabric,
    _: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual asks for an open fabric, and a valid `out`.
    status(|| unsafe {
        let domain = Domain::new(ours::<Fabric>(fabric).clone(), (*fabric).api_version);
        let head =
            fid_domain { ops: shown(&DOMAIN_OPS), mr: shown(&region::OPS), ..Default::default() };
        hand_over(head, domain, context, out);
        Ok(())
    })
}
