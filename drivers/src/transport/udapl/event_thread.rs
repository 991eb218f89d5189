//! The thread that reads an open adapter's connection events and asynchronous errors.
//!
//! The event loop cannot do that, because a program may compute for an hour without polling.
//! Meanwhile the dials of its peers would overflow a dispatcher, which libdapl does not survive.
//! And the scm provider would spin on every request whose dialler has given up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, mem};

use super::dat::*;
use super::ia::{Attributes, InterfaceAdapter};
use super::library::{self, lock};
use super::mailbox::{Notice, PortState};
use super::routes::Routes;
use super::system;
use crate::transport::rdma::sysfs;

/// A connection request is rejected once it has waited this long for the event loop.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// The thread wakes this often while requests wait or the port is down.
const TICK: Duration = Duration::from_millis(250);

const DISPATCHER_LEN: u32 = 2048;

/// The state that the thread shares with the rails.
struct Shared {
    ia: InterfaceAdapter,
    /// The thread sleeps on this notification object.
    cno: Handle,
    /// This dispatcher gets connection requests and connection events.
    evd: Handle,
    routes: Mutex<Routes>,
    port: Mutex<PortState>,
    closing: AtomicBool,
}

pub(super) struct EventThread {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl EventThread {
    /// # Safety
    /// The adapter must stay open until [`stop`](Self::stop) has returned.
    pub unsafe fn start(ia: InterfaceAdapter, attributes: &Attributes) -> io::Result<Self> {
        // SAFETY: the adapter is open, and the default agent is none.
        let cno = Handle::create("dat_cno_create", |cno| unsafe {
            dat_cno_create(ia.handle(), DAT_OS_WAIT_PROXY_AGENT::default(), cno)
        })?;
        let flags = DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_SOFTWARE_FLAG;
        let len = DISPATCHER_LEN.min(attributes.max_dispatcher_len);
        // SAFETY: the adapter is open, and after a failure nothing else knows of `cno`.
        let evd = unsafe {
            ia.create_dispatcher(len, cno, flags).inspect_err(|_| _ = dat_cno_free(cno))
        }?;
        let port = if attributes.is_up == Some(false) { PortState::Down } else { PortState::Up };
        let shared = Arc::new(Shared {
            ia,
            cno,
            evd,
            routes: Mutex::new(Routes::new(system::is_iwarp(&attributes.device))),
            port: Mutex::new(port),
            closing: false.into(),
        });
        let mut events = Self { shared: shared.clone(), thread: None };
        // SAFETY: the adapter's dispatcher and `cno` are both live.
        let thread = unsafe { dat_evd_modify_cno(ia.error_dispatcher(), cno) }
            .check("dat_evd_modify_cno")
            .and_then(|()| library::spawn(move || shared.run()));
        // SAFETY: after a failure `events` is dropped, and no rail has seen it.
        events.thread = Some(thread.inspect_err(|_| unsafe { events.stop() })?);
        Ok(events)
    }

    /// Returns the dispatcher for connection requests and connection events.
    pub fn dispatcher(&self) -> Handle {
        self.shared.evd
    }

    pub fn port_state(&self) -> PortState {
        *lock(&self.shared.port)
    }

    /// Calls `change` with the routes locked. Waiting events are delivered first, because a new
    /// object may get the address of a freed one, and must not get its events.
    pub fn with_routes<T>(&self, change: impl FnOnce(&mut Routes) -> T) -> T {
        let mut routes = lock(&self.shared.routes);
        // SAFETY: the dispatcher is live until `stop`.
        if unsafe { routes.deliver_from(self.shared.evd) } {
            // The thread must time the new requests out.
            self.shared.wake();
        }
        change(&mut routes)
    }

    /// Ends the thread, and frees its dispatcher and its notification object.
    ///
    /// # Safety
    /// No other method may be called afterwards.
    pub unsafe fn stop(&mut self) {
        let shared = &self.shared;
        shared.closing.store(true, Ordering::SeqCst);
        shared.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        // SAFETY: the thread has ended, and the caller makes no further use of these objects.
        unsafe {
            dat_evd_modify_cno(shared.ia.error_dispatcher(), Handle::NULL);
            dat_evd_free(shared.evd);
            dat_cno_free(shared.cno);
        }
    }

    /// Leaks the thread's handle. This is for the child of a fork, which does not have the thread.
    pub fn forget(&mut self) {
        mem::forget(self.thread.take());
    }
}

impl Shared {
    fn wake(&self) {
        let event = DAT_EVENT { event_number: DAT_SOFTWARE_EVENT, ..DAT_EVENT::default() };
        // SAFETY: the dispatcher is live.
        unsafe { dat_evd_post_se(self.evd, &event) };
    }

    fn run(&self) {
        // The port may have changed before the thread began to listen for errors.
        let mut must_query = true;
        while !self.closing.load(Ordering::SeqCst) {
            let requests_wait = self.deliver_and_expire();

            // libdapl calls any change of any port of the device catastrophic, and gives the return
            // of a port a random event number. So an error means only that the port must be
            // queried. An error that breaks an endpoint also fails its work, and is noticed there.
            let (mut event, mut is_catastrophic) = (DAT_EVENT::default(), false);
            // SAFETY: the adapter is open, so its dispatcher is live.
            while unsafe { event.dequeue(self.ia.error_dispatcher()) } {
                is_catastrophic |= event.event_number == DAT_ASYNC_ERROR_IA_CATASTROPHIC;
                must_query = true;
            }
            if must_query {
                must_query = self.update_port_state(is_catastrophic) == PortState::Down;
            }

            let ticks = requests_wait || must_query;
            let timeout = if ticks { TICK.as_micros() as u32 } else { DAT_NO_TIMEOUT };
            // SAFETY: the notification object is live, and only this thread waits on it.
            unsafe { dat_cno_wait(self.cno, timeout, &mut { Handle::NULL }) };
        }
    }

    /// Delivers connection events, and rejects the requests that have timed out. Returns whether
    /// any request was waiting.
    fn deliver_and_expire(&self) -> bool {
        let routes = lock(&self.routes);
        // SAFETY: the dispatcher is live while the thread runs.
        unsafe { routes.deliver_from(self.evd) };
        let mut requests_wait = false;
        for mailbox in routes.listeners() {
            mailbox.retain(|notice| {
                let Notice::Request(.., since) = notice else { return true };
                requests_wait = true;
                since.elapsed() < REQUEST_TIMEOUT
            });
        }
        requests_wait
    }

    /// Queries the port, and tells the rails if its state has changed.
    fn update_port_state(&self, is_catastrophic: bool) -> PortState {
        // SAFETY: the adapter is open while the thread runs.
        let new = match unsafe { self.ia.query() } {
            Err(_) => PortState::Gone,
            Ok(Attributes { is_up: None, .. }) if is_catastrophic => PortState::Gone,
            Ok(Attributes { is_up: None | Some(true), .. }) => PortState::Up,
            Ok(attributes) if sysfs::devices().contains(&attributes.device) => PortState::Down,
            Ok(_) => PortState::Gone,
        };
        let old = *lock(&self.port);
        if old == new || old == PortState::Gone {
            return old;
        }
        let routes = lock(&self.routes);
        *lock(&self.port) = new;
        routes.listeners().for_each(|mailbox| mailbox.post(Notice::Port(new)));
        new
    }
}
