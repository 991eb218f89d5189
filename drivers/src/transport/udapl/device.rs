//! An open interface adapter with its event thread, shared by the whole process.
//!
//! It must be shared because libdapl reports the port's events only to the first opening of an
//! entry, and stops reporting them when any opening is closed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use super::event_thread::EventThread;
use super::ia::{Attributes, InterfaceAdapter};
use super::library::{self, lock};
use super::registry::Entry;

enum OpenAdapter {
    InUse(Weak<Device>),
    /// The provider has lost track of an object, so the adapter would not close. The next user gets it.
    LeftOpen(InterfaceAdapter),
}

/// The keys are the names of the registry's entries.
type OpenAdapters = BTreeMap<String, OpenAdapter>;

static OPEN_ADAPTERS: Mutex<OpenAdapters> = Mutex::new(BTreeMap::new());

/// # Safety
/// The adapter must be open, and no longer in use.
unsafe fn close(ia: InterfaceAdapter, name: &str, open: &mut OpenAdapters) {
    // SAFETY: the caller guarantees that the adapter is open and unused.
    if unsafe { ia.close() } {
        open.remove(name);
    } else {
        tracing::debug!(name, "a DAT adapter stays open");
        open.insert(name.into(), OpenAdapter::LeftOpen(ia));
    }
}

pub(super) struct Device {
    name: String,
    ia: InterfaceAdapter,
    attributes: Attributes,
    events: EventThread,
}

impl Device {
    pub fn open(entry: &Entry) -> io::Result<Arc<Self>> {
        library::prepare(entry.library())?;
        let name = entry.name();
        let (mut open, ia) = loop {
            let open = lock(&OPEN_ADAPTERS);
            match open.get(name) {
                None => break (open, InterfaceAdapter::open(entry)?),
                Some(&OpenAdapter::LeftOpen(ia)) => break (open, ia),
                Some(OpenAdapter::InUse(device)) => {
                    if let Some(device) = device.upgrade() {
                        return Ok(device);
                    }
                }
            }
            // Another thread is closing the adapter.
            drop(open);
            thread::sleep(Duration::from_millis(1));
        };
        // SAFETY: the adapter is open, and `drop` stops the thread before it closes the adapter.
        let parts = unsafe { ia.query().and_then(|it| Ok((EventThread::start(ia, &it)?, it))) };
        // SAFETY: after a failure nothing uses the adapter.
        let (events, attributes) = parts.inspect_err(|_| unsafe { close(ia, name, &mut open) })?;
        let device = Arc::new(Self { name: name.into(), ia, attributes, events });
        open.insert(name.into(), OpenAdapter::InUse(Arc::downgrade(&device)));
        Ok(device)
    }

    /// Returns the adapter, which stays open for as long as this device lives.
    pub fn ia(&self) -> InterfaceAdapter {
        self.ia
    }

    pub fn events(&self) -> &EventThread {
        &self.events
    }

    /// Returns the attributes as they were when the adapter was opened.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// Returns the attributes as they are now. Fails if the device is dead.
    pub fn query(&self) -> io::Result<Attributes> {
        // SAFETY: the adapter is open until `drop`.
        unsafe { self.ia.query() }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if library::is_inherited() {
            return self.events.forget();
        }
        // SAFETY: every object on the adapter held a reference to this device, so none is in use.
        unsafe {
            self.events.stop();
            close(self.ia, &self.name, &mut lock(&OPEN_ADAPTERS));
        }
    }
}
