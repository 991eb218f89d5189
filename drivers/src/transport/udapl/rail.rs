//! One open rail: its service point, and the state that its queues share with their workers.

use std::net::SocketAddrV4;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

use super::address::Provider;
use super::dat::*;
use super::device::Device;
use super::library::{self, lock, poll_until};
use super::mailbox::Mailbox;
use super::memory::ProtectionZone;
use super::sockets::{Listener, PORT_OFFSET};
use super::tracker::{Reservation, Tracker};

/// A qualifier is DAT's port number. These keep the scm provider's TCP ports below the ephemeral ones.
const QUALIFIERS: std::ops::Range<u16> = 16384..31000;

/// This many qualifiers are tried in turn, as `dat_psp_create_any` never returns if binding always fails.
const ATTEMPTS: usize = 256;

/// The first attempts ask for the former qualifier, which the scm provider releases only after a delay.
const ATTEMPTS_AT_FORMER: usize = 20;

/// The scm provider gets this long to close the sockets that it has accepted.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Rail {
    mailbox: Arc<Mailbox>,
    /// Completions trigger this notification object, whose agent wakes the event loop.
    cno: Handle,
    service_point: Handle,
    qualifier: u16,
    /// Only the scm provider has a listening socket.
    listener: Option<Listener>,
    tracker: Mutex<Tracker>,
    /// This is signalled when an endpoint becomes quiescent.
    quiesced: Condvar,
    closing: AtomicBool,
    /// Each worker holds a reference to this until after it has dropped the rail.
    workers: Arc<()>,
    zone: Arc<ProtectionZone>,
}

impl Rail {
    /// Starts to listen, at the `former` qualifier if that is free.
    pub fn open(device: Arc<Device>, former: Option<u16>) -> io::Result<Self> {
        let (mailbox, zone) = (Arc::new(Mailbox::new()?), ProtectionZone::new(device)?);
        // SAFETY: the adapter is open, and `drop` keeps the mailbox until the object is freed.
        let cno = Handle::create("dat_cno_create", |cno| unsafe {
            dat_cno_create(zone.device().ia().handle(), mailbox.agent(), cno)
        })?;
        let mut rail = Self {
            mailbox,
            cno,
            service_point: Handle::NULL,
            qualifier: 0,
            listener: None,
            tracker: Mutex::default(),
            quiesced: Condvar::new(),
            closing: false.into(),
            workers: Arc::default(),
            zone,
        };
        for attempt in 0..ATTEMPTS {
            let former = former.filter(|_| attempt < ATTEMPTS_AT_FORMER);
            let random = getrandom::u32().map_err(io::Error::other)? as usize % QUALIFIERS.len();
            match rail.listen(former.unwrap_or(QUALIFIERS.start + random as u16)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    former.inspect(|_| thread::sleep(Duration::from_millis(1)));
                }
                result => return result.map(|()| rail),
            }
        }
        Err(io::Error::other("it has no free service point, or has lost its address"))
    }

    fn listen(&mut self, qualifier: u16) -> io::Result<()> {
        let device = self.zone.device();
        let (ia, evd) = (device.ia().handle(), device.events().dispatcher());
        self.service_point = device.events().with_routes(|routes| {
            // SAFETY: the device keeps the adapter and its dispatcher live.
            let point = Handle::create("dat_psp_create", |psp| unsafe {
                dat_psp_create(ia, qualifier.into(), evd, DAT_PSP_CONSUMER_FLAG, psp)
            })?;
            routes.add_listener(point, self.mailbox.clone());
            io::Result::Ok(point)
        })?;
        self.qualifier = qualifier;
        let attributes = device.attributes();
        let host = attributes.host.filter(|_| attributes.provider == Provider::Scm);
        let Some(host) = host else { return Ok(()) };
        self.listener = Listener::find(SocketAddrV4::new(host, qualifier + PORT_OFFSET));
        if self.listener.is_none() {
            // libdapl keeps a freed service point while it has requests, and revives that with its dead socket.
            self.free_service_point();
            return Err(io::ErrorKind::AddrInUse.into());
        }
        Ok(())
    }

    fn free_service_point(&mut self) {
        let point = mem::replace(&mut self.service_point, Handle::NULL);
        if point != Handle::NULL {
            self.device().events().with_routes(|routes| {
                routes.remove_listener(point);
                // SAFETY: the service point is live, and no request of it is held: `close` has
                // rejected them, or its socket takes none.
                unsafe { dat_psp_free(point) }
            });
        }
    }

    pub fn device(&self) -> &Device {
        self.zone.device()
    }

    pub fn zone(&self) -> &Arc<ProtectionZone> {
        &self.zone
    }

    #[inline]
    pub fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    pub fn qualifier(&self) -> u16 {
        self.qualifier
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn tracker(&self) -> MutexGuard<'_, Tracker> {
        lock(&self.tracker)
    }

    /// Reserves room for the completions of a new endpoint, and returns the dispatcher that has it.
    pub fn reserve_completions(&self, entries: u32) -> io::Result<(Reservation, Handle)> {
        // SAFETY: `drop` frees the dispatchers before the notification object and the device.
        unsafe { self.tracker().reserve(self.device(), self.cno, entries) }
    }

    /// Records that a stopped endpoint will not touch memory again, and wakes whoever waits for that.
    pub fn quiesce(&self, index: usize) {
        let mut tracker = self.tracker();
        if !tracker.endpoint(index).is_quiescent() {
            tracker.quiesce(index);
            self.quiesced.notify_all();
            self.mailbox.wake();
        }
    }

    /// Returns the locked tracker once an endpoint is quiescent, or once `timeout` has passed.
    pub fn wait_until_quiescent(&self, index: usize, timeout: Duration) -> MutexGuard<'_, Tracker> {
        let is_busy = |tracker: &mut Tracker| !tracker.endpoint(index).is_quiescent();
        let waited = self.quiesced.wait_timeout_while(self.tracker(), timeout, is_busy);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Resets the mailbox's eventfd, so that the next completion of an armed dispatcher sets it again.
    pub fn on_wake_up(&self) {
        if self.mailbox.clear_wake_up() {
            // In the other order, a trigger between these two calls would be lost.
            // SAFETY: the notification object is live, and the mailbox outlives it.
            unsafe {
                dat_cno_modify_agent(self.cno, self.mailbox.agent());
                dat_cno_wait(self.cno, 0, &mut { Handle::NULL });
            }
        }
    }

    /// Does `work` in a new thread, or in this one if no thread can be started.
    pub fn spawn_worker(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        let work = Arc::new(Mutex::new(Some(work)));
        let (shared_work, rail, worker) = (work.clone(), self.clone(), self.workers.clone());
        let spawned = library::spawn(move || {
            let work = lock(&shared_work).take();
            work.into_iter().for_each(|work| work(&rail));
            drop((rail, worker));
        });
        if spawned.is_err() {
            lock(&work).take().into_iter().for_each(|work| work(self));
        }
    }

    /// Rejects connection requests from now on, and waits up to `timeout` for the workers to end.
    pub fn close(&self, timeout: Duration) {
        self.closing.store(true, Ordering::SeqCst);
        self.device().events().with_routes(|routes| routes.remove_listener(self.service_point));
        self.mailbox.retain(|_| false);
        poll_until(timeout, || Arc::strong_count(&self.workers) == 1);
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        if library::is_inherited() {
            return mem::forget(self.mailbox.clone());
        }
        self.close(Duration::ZERO);
        if let Some(listener) = self.listener.take() {
            // The provider may accept a socket during the pass that shuts the listener, so it takes two.
            let mut was_alone = false;
            poll_until(SHUTDOWN_TIMEOUT, || {
                mem::replace(&mut was_alone, listener.shut_down()) && was_alone
            });
        }
        self.free_service_point();
        // SAFETY: every queue and worker held a reference to this rail, so none is left. If an endpoint
        // could not be freed, the provider refuses to free the objects that it uses.
        let is_freed = unsafe {
            self.tracker().free_dispatchers();
            dat_cno_free(self.cno).is_ok()
        };
        if !is_freed {
            // The notification object may yet call its agent, which uses the mailbox.
            mem::forget(self.mailbox.clone());
        }
    }
}
