//! `fi_getinfo`: what the provider offers.

mod hints;

use std::ffi::{c_char, c_int};

use rerail_drivers::Settings;

use self::hints::Hints;
use crate::addresses::ADDRESS_LEN;
use crate::boundary::{Errno, Result, require, status};
use crate::port::{INJECT_SIZE, MOST_PIECES};
use crate::queue::ERROR_TEXT;
use crate::sys::*;
use crate::{NAME, config, log};

const KINDS: u64 = FI_MSG | FI_TAGGED;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const CAPS: u64 = KINDS | DIRECTIONS | REACH | FI_DIRECTED_RECV | FI_SOURCE | FI_REMOTE_CQ_DATA;

/// 64 fields of one bit: any mask will do.
const ANY_TAGS: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// A limit that only memory and descriptors set.
const MANY: usize = 1 << 16;

pub unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    _: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    status(|| {
        log::start();
        // Only an endpoint's own address reaches it: a host and a port cannot.
        require(node.is_null() && service.is_null(), FI_ENODATA)?;
        require(api_version >= version(1, 5), FI_ENODATA)?;
        // SAFETY: the manual asks for null or valid hints.
        let hints = unsafe { Hints::read(hints) };
        // The variables are not read before this, so that a search for another provider stays quiet.
        require(hints.are_for_us(), FI_ENODATA)?;
        let offer = Offer::new(&hints, &config::read()?.settings);
        if let Some(unmet) = hints.first_unmet(&offer) {
            tracing::debug!("fi_getinfo asks for a `{unmet}` that rerail lacks");
            return Err(Errno(FI_ENODATA));
        }
        let info = offer.allocate(hints.destination)?;
        // SAFETY: the manual asks for a valid `out`.
        unsafe { out.write(info) };
        Ok(())
    })
}

/// An `fi_info` that owns nothing yet.
struct Offer {
    caps: u64,
    tx: fi_tx_attr,
    rx: fi_rx_attr,
    ep: fi_ep_attr,
    domain: fi_domain_attr,
}

/// What was asked for, or else `default`.
fn or<T: Default + PartialEq>(asked: T, default: T) -> T {
    if asked == T::default() { default } else { asked }
}

impl Offer {
    fn new(hints: &Hints, settings: &Settings) -> Self {
        // Primary capabilities are given only to those who ask, or who ask for nothing.
        let asked = or(hints.caps, CAPS & !FI_REMOTE_CQ_DATA) & CAPS;
        let caps = asked
            | or(asked & KINDS, KINDS)
            | or(asked & DIRECTIONS, DIRECTIONS)
            | REACH
            | FI_SOURCE;
        // One peer can have half of the requests.
        let size = settings.max_requests as usize / 2;
        let mut domain = fi_domain_attr {
            threading: or(hints.domain.threading, FI_THREAD_SAFE),
            control_progress: or(hints.domain.control_progress, FI_PROGRESS_AUTO),
            resource_mgmt: FI_RM_ENABLED,
            av_type: hints.domain.av_type,
            cq_data_size: size_of::<u64>(),
            cq_cnt: MANY,
            ep_cnt: MANY,
            tx_ctx_cnt: MANY,
            rx_ctx_cnt: MANY,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            mr_iov_limit: MOST_PIECES,
            mr_cnt: MANY,
            caps: REACH,
            max_err_data: ERROR_TEXT,
            ..Default::default()
        };
        // SAFETY: it is a field of `domain`.
        unsafe { data_progress(&mut domain).write(FI_PROGRESS_AUTO) };
        Self {
            caps,
            tx: fi_tx_attr {
                caps: caps & (KINDS | FI_SEND),
                op_flags: hints.tx.op_flags,
                msg_order: FI_ORDER_SAS,
                inject_size: INJECT_SIZE,
                size,
                iov_limit: MOST_PIECES,
                ..Default::default()
            },
            rx: fi_rx_attr {
                caps: caps & (KINDS | FI_RECV | FI_DIRECTED_RECV | FI_SOURCE),
                op_flags: hints.rx.op_flags,
                msg_order: FI_ORDER_SAS,
                size,
                iov_limit: MOST_PIECES,
                ..Default::default()
            },
            ep: fi_ep_attr {
                type_: FI_EP_RDM,
                protocol_version: 1,
                max_msg_size: usize::try_from(rerail_drivers::MAX_MESSAGE).unwrap_or(usize::MAX),
                mem_tag_format: or(hints.ep.mem_tag_format, ANY_TAGS),
                tx_ctx_cnt: 1,
                rx_ctx_cnt: 1,
                ..Default::default()
            },
            domain,
        }
    }

    /// libfabric copies it, so that the structures have the size that `fi_freeinfo` and the program expect.
    fn allocate(mut self, destination: &[u8]) -> Result<*mut fi_info> {
        let name = NAME.as_ptr().cast_mut();
        let mut fabric = fi_fabric_attr { name, ..Default::default() };
        self.domain.name = name;
        let mut info = fi_info {
            caps: self.caps,
            tx_attr: &mut self.tx,
            rx_attr: &mut self.rx,
            ep_attr: &mut self.ep,
            domain_attr: &mut self.domain,
            fabric_attr: &mut fabric,
            ..Default::default()
        };
        if destination.len() == ADDRESS_LEN {
            (info.dest_addr, info.dest_addrlen) =
                (destination.as_ptr().cast_mut().cast(), ADDRESS_LEN);
        }
        // SAFETY: every pointer in it is null or valid, and is only read. The symbol's version
        // tells libfabric which headers gave the structures their size.
        let copy = unsafe { fi_dupinfo(&info) };
        require(!copy.is_null(), FI_ENOMEM).map(|()| copy)
    }
}
