//! The calls on an interface adapter (IA), which is DAT's name for an open entry of its registry.

use std::ffi::{CStr, CString, c_char};
use std::net::Ipv4Addr;
use std::{io, ptr, slice};

use super::address::Provider;
use super::dat::*;
use super::library;
use super::registry::Entry;

/// libdapl ends the process if the dispatcher for errors overflows, so that one is long.
const ERROR_DISPATCHER_LEN: i32 = 1024;

/// The handles of an interface adapter and of its dispatcher for asynchronous errors. It owns neither.
#[derive(Clone, Copy)]
pub(super) struct InterfaceAdapter {
    handle: Handle,
    errors: Handle,
}

/// The attributes of an interface adapter and of its provider.
pub(super) struct Attributes {
    pub device: String,
    pub port: Option<String>,
    /// This is `None` if the provider does not report the port's state.
    pub is_up: Option<bool>,
    pub provider: Provider,
    /// This is `None` if the adapter's address is not IPv4.
    pub host: Option<Ipv4Addr>,
    /// A send queue or a receive queue can hold this much work.
    pub depth: u32,
    pub max_dispatcher_len: u32,
    pub max_reads: u32,
    pub max_transfer: u32,
    pub max_region: u32,
    pub max_private_data: u32,
    /// The adapter has RDMA writes with immediate data.
    pub has_immediate: bool,
    pub is_thread_safe: bool,
    /// RDMA is not coherent with the processor's cache.
    pub needs_sync: bool,
    pub reads_need_remote_write: bool,
}

impl InterfaceAdapter {
    pub fn open(entry: &Entry) -> io::Result<Self> {
        let name = CString::new(entry.name())?;
        let (minor, thread_safe) = (entry.minor_version(), entry.is_thread_safe().into());
        let mut errors = Handle::NULL;
        let _exclusive = library::exclusive();
        // SAFETY: the call only reads the name, and writes the two handles.
        let open = |ia: &mut Handle| unsafe {
            let (name, major) = (name.as_ptr().cast_mut(), DAT_VERSION_MAJOR);
            dat_ia_openv(name, ERROR_DISPATCHER_LEN, &mut errors, ia, major, minor, thread_safe)
        };
        let handle = library::without_signals(|| Handle::create("dat_ia_open", open))?;
        Ok(Self { handle, errors })
    }

    pub fn handle(self) -> Handle {
        self.handle
    }

    pub fn error_dispatcher(self) -> Handle {
        self.errors
    }

    /// Asks the device for its attributes, and so fails if the device is dead.
    ///
    /// # Safety
    /// The adapter must be open.
    pub unsafe fn query(self) -> io::Result<Attributes> {
        let (mut ia, mut provider) = (DAT_IA_ATTR::default(), DAT_PROVIDER_ATTR::default());
        let _exclusive = library::exclusive();
        let (all, every) = (DAT_ALL_IA_FIELDS, DAT_ALL_PROVIDER_FIELDS);
        // SAFETY: the adapter is open, and the call fills the two structures.
        unsafe { dat_ia_query(self.handle, ptr::null_mut(), all, &mut ia, every, &mut provider) }
            .check("dat_ia_query")?;
        let count = |count: i32| count.max(0) as u32;
        let named = match count(provider.num_provider_specific_attr) {
            0 => &[],
            // SAFETY: the provider's list does not change before the next query, which the lock holds off.
            len => unsafe { slice::from_raw_parts(provider.provider_specific_attr, len as usize) },
        };
        // SAFETY: the strings of that list last as long as the list does.
        let string = |it: *const c_char| (!it.is_null()).then(|| unsafe { CStr::from_ptr(it) });
        let value = |name: &CStr| {
            let value = string(named.iter().find(|it| string(it.name) == Some(name))?.value)?;
            value.to_str().ok().filter(|&value| value != "UNKNOWN")
        };
        // SAFETY: the pointer is null, or points to the address in the open adapter.
        let address = unsafe { ia.ia_address_ptr.as_ref() };
        let host = address.filter(|it| i32::from(it.sa_family) == libc::AF_INET).map(|it| {
            let [_, _, a, b, c, d, ..] = it.sa_data.map(|byte| byte.to_ne_bytes()[0]);
            Ipv4Addr::new(a, b, c, d)
        });
        Ok(Attributes {
            device: text(&ia.adapter_name),
            port: value(c"DAT_IB_PORT_NUMBER").map(Into::into),
            is_up: value(c"DAT_IB_PORT_STATUS").map(|it| matches!(it, "ACTIVE" | "DEFER")),
            provider: match value(c"DAT_IB_PROVIDER_NAME") {
                Some("CMA") => Provider::Cma,
                Some("SCM") => Provider::Scm,
                _ => Provider::Other,
            },
            host,
            depth: count(ia.max_dto_per_ep).min(count(ia.max_evd_qlen) / 2),
            max_dispatcher_len: count(ia.max_evd_qlen),
            max_reads: count(ia.max_rdma_read_per_ep_in.min(ia.max_rdma_read_per_ep_out)),
            max_transfer: ia.max_message_size.min(ia.max_rdma_size),
            max_region: ia.max_lmr_block_size,
            max_private_data: count(provider.max_private_data_size),
            has_immediate: ia.extension_supported == DAT_EXTENSION_IB,
            is_thread_safe: provider.is_thread_safe != 0,
            needs_sync: provider.lmr_sync_req != 0,
            reads_need_remote_write: provider.rdma_write_for_rdma_read_req != 0,
        })
    }

    /// Creates an event dispatcher (EVD) that holds at least `len` events and triggers `cno`.
    ///
    /// # Safety
    /// The adapter must be open, and `cno` must be one of its notification objects.
    pub unsafe fn create_dispatcher(
        self,
        len: u32,
        cno: Handle,
        flags: DAT_EVD_FLAGS,
    ) -> io::Result<Handle> {
        let _exclusive = library::exclusive();
        // SAFETY: the caller guarantees that both handles are live.
        Handle::create("dat_evd_create", |evd| unsafe {
            dat_evd_create(self.handle, len as i32, cno, flags, evd)
        })
    }

    /// Closes the adapter, unless the provider still has an object on it. Returns whether it did.
    ///
    /// # Safety
    /// The adapter must be open, and no longer in use.
    pub unsafe fn close(self) -> bool {
        let _exclusive = library::exclusive();
        // An abrupt close would abort the process if anything could not be freed.
        // SAFETY: the caller guarantees that the adapter is open and unused.
        unsafe { dat_ia_close(self.handle, DAT_CLOSE_GRACEFUL_FLAG) }.is_ok()
    }
}
