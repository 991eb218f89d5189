//! An open entry of the registry: what DAT calls an interface adapter.
//!
//! All endpoints of a process share it, because libdapl tells only the first opening of an entry
//! about its port, and stops telling when any opening is closed.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, ptr, slice, thread};

use super::address::Provider;
use super::dat::*;
use super::library::{self, lock};
use super::registry::Entry;
use super::switchboard::Switchboard;

/// libdapl ends the process if the dispatcher for errors overflows.
const ERRORS: i32 = 1024;

enum Opening {
    Shared(Weak<Device>),
    /// The provider has lost track of an object, so it would not close. It is used again.
    LeftOpen(Ia),
}

static OPENINGS: Mutex<BTreeMap<String, Opening>> = Mutex::new(BTreeMap::new());

/// An interface adapter, and its dispatcher for asynchronous errors.
#[derive(Clone, Copy)]
pub(super) struct Ia {
    pub handle: Handle,
    pub errors: Handle,
}

/// What an interface adapter says of itself.
pub(super) struct Facts {
    pub device: String,
    pub port: Option<String>,
    /// `None` if the provider does not say.
    pub is_up: Option<bool>,
    pub provider: Provider,
    /// `None` if its address is not IPv4.
    pub host: Option<Ipv4Addr>,
    pub depth: u32,
    pub dispatcher_len: u32,
    pub reads: u32,
    pub max_transfer: u32,
    pub max_region: u32,
    pub max_private: u32,
    pub immediate: bool,
    pub is_thread_safe: bool,
    pub needs_sync: bool,
    pub reads_need_remote_write: bool,
}

impl Ia {
    fn open(entry: &Entry) -> io::Result<Self> {
        let name = CString::new(&*entry.name)?;
        let mut errors = Handle::NULL;
        let _exclusive = library::exclusive();
        // SAFETY: the name is only read, and the handles are written.
        let open = |ia: &mut Handle| unsafe {
            let (name, major) = (name.as_ptr().cast_mut(), DAT_VERSION_MAJOR);
            dat_ia_openv(name, ERRORS, &mut errors, ia, major, entry.minor, entry.thread_safe)
        };
        let handle = library::without_signals(|| Handle::create("dat_ia_open", open))?;
        Ok(Self { handle, errors })
    }

    /// Asks the device, and so fails if that is dead.
    ///
    /// # Safety
    /// It is open.
    pub unsafe fn query(self) -> io::Result<Facts> {
        let (mut ia, mut provider) = (DAT_IA_ATTR::default(), DAT_PROVIDER_ATTR::default());
        let _exclusive = library::exclusive();
        let (all, every) = (DAT_ALL_IA_FIELDS, DAT_ALL_PROVIDER_FIELDS);
        // SAFETY: it fills the two records.
        unsafe { dat_ia_query(self.handle, ptr::null_mut(), all, &mut ia, every, &mut provider) }
            .check("dat_ia_query")?;
        let count = |count: i32| count.max(0) as u32;
        let named = match count(provider.num_provider_specific_attr) {
            0 => &[],
            // SAFETY: the list is the provider's, and holds still until the next query.
            len => unsafe { slice::from_raw_parts(provider.provider_specific_attr, len as usize) },
        };
        // SAFETY: so do its strings.
        let string = |it: *const c_char| (!it.is_null()).then(|| unsafe { CStr::from_ptr(it) });
        let value = |name: &CStr| {
            let value = string(named.iter().find(|it| string(it.name) == Some(name))?.value)?;
            value.to_str().ok().filter(|&value| value != "UNKNOWN")
        };
        // SAFETY: it is null or points to the adapter's address.
        let address = unsafe { ia.ia_address_ptr.as_ref() };
        let host = address.filter(|it| i32::from(it.sa_family) == libc::AF_INET).map(|it| {
            let [_, _, a, b, c, d, ..] = it.sa_data.map(|byte| byte.to_ne_bytes()[0]);
            Ipv4Addr::new(a, b, c, d)
        });
        Ok(Facts {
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
            dispatcher_len: count(ia.max_evd_qlen),
            reads: count(ia.max_rdma_read_per_ep_in.min(ia.max_rdma_read_per_ep_out)),
            max_transfer: ia.max_message_size.min(ia.max_rdma_size),
            max_region: ia.max_lmr_block_size,
            max_private: count(provider.max_private_data_size),
            immediate: ia.extension_supported == DAT_EXTENSION_IB,
            is_thread_safe: provider.is_thread_safe != 0,
            needs_sync: provider.lmr_sync_req != 0,
            reads_need_remote_write: provider.rdma_write_for_rdma_read_req != 0,
        })
    }

    /// A dispatcher for at least `len` events, which triggers `cno`.
    ///
    /// # Safety
    /// It is open, and `cno` is one of its notification objects.
    pub unsafe fn dispatcher(self, len: u32, cno: Handle, flags: u32) -> io::Result<Handle> {
        let _exclusive = library::exclusive();
        // SAFETY: the caller's promise.
        Handle::create("dat_evd_create", |evd| unsafe {
            dat_evd_create(self.handle, len as i32, cno, flags, evd)
        })
    }

    /// An abrupt close would abort the process if anything could not be freed.
    ///
    /// # Safety
    /// It is open, and no longer used.
    unsafe fn close(self, name: &str, openings: &mut BTreeMap<String, Opening>) {
        let _exclusive = library::exclusive();
        // SAFETY: the caller's promise.
        if unsafe { dat_ia_close(self.handle, DAT_CLOSE_GRACEFUL_FLAG) }.is_ok() {
            openings.remove(name);
        } else {
            tracing::debug!(name, "a DAT adapter stays open");
            openings.insert(name.into(), Opening::LeftOpen(self));
        }
    }
}

pub(super) struct Device {
    name: String,
    pub ia: Ia,
    /// As they were when it was opened.
    pub facts: Facts,
    pub board: Switchboard,
}

impl Device {
    pub fn open(entry: &Entry) -> io::Result<Arc<Self>> {
        library::prepare(entry.library.as_deref())?;
        let (mut openings, ia) = loop {
            let openings = lock(&OPENINGS);
            match openings.get(&entry.name) {
                None => break (openings, Ia::open(entry)?),
                Some(&Opening::LeftOpen(ia)) => break (openings, ia),
                Some(Opening::Shared(device)) => {
                    if let Some(device) = device.upgrade() {
                        return Ok(device);
                    }
                }
            }
            // Another thread is closing it.
            drop(openings);
            thread::sleep(Duration::from_millis(1));
        };
        // SAFETY: it is open until the switchboard has been closed, and nothing else uses it.
        let (facts, board) = unsafe {
            let parts = ia.query().and_then(|it| Switchboard::open(ia, &it).map(|to| (it, to)));
            parts.inspect_err(|_| ia.close(&entry.name, &mut openings))?
        };
        let device = Arc::new(Self { name: entry.name.clone(), ia, facts, board });
        openings.insert(entry.name.clone(), Opening::Shared(Arc::downgrade(&device)));
        Ok(device)
    }

    /// As they are now.
    pub fn query(&self) -> io::Result<Facts> {
        // SAFETY: it is open.
        unsafe { self.ia.query() }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if library::is_inherited() {
            return self.board.forget();
        }
        // SAFETY: whatever was made on it held a reference to this.
        unsafe {
            self.board.close();
            self.ia.close(&self.name, &mut lock(&OPENINGS));
        }
    }
}
