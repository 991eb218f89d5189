//! What a program asks of `fi_getinfo`, and whether an offer meets it.

use std::ffi::{CStr, c_char};

use super::{CAPS, Offer};
use crate::NAME;
use crate::addresses::ADDRESS_LEN;
use crate::boundary::array;
use crate::port::{RECEIVE_DEFAULTS, SEND_DEFAULTS};
use crate::sys::*;

/// A missing part reads as zeros, which ask for nothing.
#[derive(Default)]
pub(super) struct Hints<'a> {
    pub caps: u64,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
    pub destination: &'a [u8],
    address_format: u32,
    has_source: bool,
    /// Of the fabric and the domain.
    names: [Option<&'a CStr>; 2],
}

impl Hints<'_> {
    /// # Safety
    /// `hints` must be null or valid, with all that it points to, for as long as the result lives.
    pub unsafe fn read(hints: *const fi_info) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(hints) = hints.as_ref() else { return Self::default() };
            let name = |name: *mut c_char| (!name.is_null()).then(|| CStr::from_ptr(name));
            let domain = hints.domain_attr.as_ref().copied().unwrap_or_default();
            let fabric = hints.fabric_attr.as_ref().copied().unwrap_or_default();
            let destination_len = if hints.dest_addr.is_null() { 0 } else { hints.dest_addrlen };
            Self {
                caps: hints.caps,
                tx: hints.tx_attr.as_ref().copied().unwrap_or_default(),
                rx: hints.rx_attr.as_ref().copied().unwrap_or_default(),
                ep: hints.ep_attr.as_ref().copied().unwrap_or_default(),
                domain,
                destination: array(hints.dest_addr.cast(), destination_len),
                address_format: hints.addr_format,
                has_source: !hints.src_addr.is_null(),
                names: [name(fabric.name), name(domain.name)],
            }
        }
    }

    /// Whether they ask for our kind of endpoint, address, fabric and domain.
    pub fn are_for_us(&self) -> bool {
        [FI_EP_UNSPEC, FI_EP_RDM].contains(&self.ep.type_)
            && self.ep.protocol == FI_PROTO_UNSPEC
            && self.address_format == FI_FORMAT_UNSPEC
            && [0, ADDRESS_LEN].contains(&self.destination.len())
            && !self.has_source
            && self.names.iter().flatten().all(|&name| name == NAME)
    }

    /// The name of a field that asks for more than `offer` has.
    pub fn first_unmet(&self, offer: &Offer) -> Option<&'static str> {
        let Self { tx, rx, ep, domain, .. } = self;
        let sets = [
            ("caps", self.caps | tx.caps | rx.caps | domain.caps, CAPS),
            ("op_flags", tx.op_flags, SEND_DEFAULTS),
            ("op_flags", rx.op_flags, RECEIVE_DEFAULTS),
            ("msg_order", tx.msg_order | rx.msg_order, FI_ORDER_SAS),
            ("comp_order", tx.comp_order | rx.comp_order, 0),
        ];
        macro_rules! amounts {
            ($($part:ident: $($field:ident)*,)*) => {
                [$($((stringify!($field), $part.$field as u64, offer.$part.$field as u64),)*)*]
            };
        }
        let amounts = amounts! {
            tx: inject_size size iov_limit rma_iov_limit,
            rx: size iov_limit,
            ep: protocol_version max_msg_size tx_ctx_cnt rx_ctx_cnt auth_key_size,
            ep: max_order_raw_size max_order_war_size max_order_waw_size,
            domain: cq_data_size cq_cnt ep_cnt cntr_cnt mr_iov_limit auth_key_size,
            domain: max_ep_tx_ctx max_ep_rx_ctx max_ep_stx_ctx max_ep_srx_ctx,
        };
        let sets = sets.into_iter().filter(|(_, asked, offered)| asked & !offered != 0);
        let amounts = amounts.into_iter().filter(|(_, asked, offered)| asked > offered);
        sets.chain(amounts).map(|(name, ..)| name).next()
    }
}
