//! A thread for each open adapter, which takes its connection events and errors to the rails they concern.
//!
//! A program may compute for an hour without polling. Meanwhile the dials of its peers would
//! overflow a dispatcher, which libdapl does not survive, and its scm provider spins on every
//! caller that has given up.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, mem};

use super::dat::*;
use super::device::{Facts, Ia};
use super::library::{self, lock};
use super::mailbox::{Greeting, Letter, Mailbox, Port, Request};
use super::system;

/// A caller that has waited so long is rejected.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// How often waiting callers and a port that is down are looked at.
const TICK: Duration = Duration::from_millis(250);

const EVENTS: u32 = 2048;

/// Who is told of each service point and endpoint.
#[derive(Default)]
pub(super) struct Routes {
    pub listeners: HashMap<Handle, Arc<Mailbox>>,
    /// With its account. An endpoint leaves before it is freed.
    pub endpoints: HashMap<Handle, (Arc<Mailbox>, usize)>,
}

struct Exchange {
    ia: Ia,
    cno: Handle,
    calls: Handle,
    routes: Mutex<Routes>,
    port: Mutex<Port>,
    closing: AtomicBool,
    is_iwarp: bool,
}

pub(super) struct Switchboard {
    exchange: Arc<Exchange>,
    thread: Option<JoinHandle<()>>,
}

impl Switchboard {
    /// # Safety
    /// The adapter stays open until this is [closed](Self::close).
    pub unsafe fn open(ia: Ia, facts: &Facts) -> io::Result<Self> {
        let flags = DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_SOFTWARE_FLAG;
        // SAFETY: the adapter is open, and what is freed has not been shared.
        let (cno, calls) = unsafe {
            let create = |cno: &mut Handle| {
                dat_cno_create(ia.handle, DAT_OS_WAIT_PROXY_AGENT::default(), cno)
            };
            let cno = Handle::create("dat_cno_create", create)?;
            let calls = ia.dispatcher(EVENTS.min(facts.dispatcher_len), cno, flags);
            (cno, calls.inspect_err(|_| _ = dat_cno_free(cno))?)
        };
        let port = Mutex::new(if facts.is_up == Some(false) { Port::Down } else { Port::Up });
        let (routes, closing) = Default::default();
        let is_iwarp = system::is_iwarp(&facts.device);
        let exchange = Arc::new(Exchange { ia, cno, calls, routes, port, closing, is_iwarp });
        let mut board = Self { exchange: exchange.clone(), thread: None };
        // SAFETY: both are live.
        let thread = unsafe { dat_evd_modify_cno(ia.errors, cno) }
            .check("dat_evd_modify_cno")
            .and_then(|()| library::spawn(move || exchange.run()));
        // SAFETY: nothing has been made that uses it.
        board.thread = Some(thread.inspect_err(|_| unsafe { board.close() })?);
        Ok(board)
    }

    /// The dispatcher for connection requests and events.
    pub fn calls(&self) -> Handle {
        self.exchange.calls
    }

    pub fn port(&self) -> Port {
        *lock(&self.exchange.port)
    }

    /// First delivers the events that wait, so that none is taken for a new object at a freed one's address.
    pub fn with_routes<T>(&self, change: impl FnOnce(&mut Routes) -> T) -> T {
        let mut routes = lock(&self.exchange.routes);
        if self.exchange.deliver(&routes) {
            self.exchange.wake();
        }
        change(&mut routes)
    }

    /// # Safety
    /// It is not used again.
    pub unsafe fn close(&mut self) {
        let exchange = &self.exchange;
        exchange.closing.store(true, Ordering::SeqCst);
        exchange.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        // SAFETY: the thread has ended.
        unsafe {
            dat_evd_modify_cno(exchange.ia.errors, Handle::NULL);
            dat_evd_free(exchange.calls);
            dat_cno_free(exchange.cno);
        }
    }

    /// In the child of a fork, where there is no thread to let go of.
    pub fn forget(&mut self) {
        mem::forget(self.thread.take());
    }
}

impl Exchange {
    fn wake(&self) {
        let event = DAT_EVENT { event_number: DAT_SOFTWARE_EVENT, ..DAT_EVENT::default() };
        // SAFETY: the dispatcher is live.
        unsafe { dat_evd_post_se(self.calls, &event) };
    }

    fn run(&self) {
        // The port may have changed before we listened for errors.
        let mut is_steady = false;
        while !self.closing.load(Ordering::SeqCst) {
            let routes = lock(&self.routes);
            self.deliver(&routes);
            let mut callers_wait = false;
            for mailbox in routes.listeners.values() {
                mailbox.retain(|letter| {
                    let Letter::Caller(.., since) = letter else { return true };
                    callers_wait = true;
                    since.elapsed() < PATIENCE
                });
            }
            drop(routes);

            // libdapl calls any change of any port of the device catastrophic, and numbers the
            // return of a port at random. So an error only says that it is time to look. One that
            // breaks an endpoint also fails its work.
            let (mut event, mut is_catastrophic) = (DAT_EVENT::default(), false);
            // SAFETY: the dispatcher is live.
            while unsafe { event.dequeue(self.ia.errors) } {
                is_catastrophic |= event.event_number == DAT_ASYNC_ERROR_IA_CATASTROPHIC;
                is_steady = false;
            }
            if !is_steady {
                is_steady = self.look_at_port(is_catastrophic) != Port::Down;
            }

            let ticks = callers_wait || !is_steady;
            let limit = if ticks { TICK.as_micros() as u32 } else { DAT_NO_TIMEOUT };
            // SAFETY: it is live, and only this thread waits on it.
            unsafe { dat_cno_wait(self.cno, limit, &mut { Handle::NULL }) };
        }
    }

    fn look_at_port(&self, is_catastrophic: bool) -> Port {
        // SAFETY: the adapter is open.
        let now = match unsafe { self.ia.query() } {
            Err(_) => Port::Gone,
            Ok(Facts { is_up: None, .. }) if is_catastrophic => Port::Gone,
            Ok(Facts { is_up: None | Some(true), .. }) => Port::Up,
            Ok(facts) if system::devices().contains(&facts.device) => Port::Down,
            Ok(_) => Port::Gone,
        };
        let former = *lock(&self.port);
        if former == now || former == Port::Gone {
            return former;
        }
        let routes = lock(&self.routes);
        *lock(&self.port) = now;
        routes.listeners.values().for_each(|mailbox| mailbox.post(Letter::Port(now)));
        now
    }

    /// Returns whether there was a caller.
    fn deliver(&self, routes: &Routes) -> bool {
        let (mut event, mut called) = (DAT_EVENT::default(), false);
        // SAFETY: the dispatcher is live.
        while unsafe { event.dequeue(self.calls) } {
            match event.event_number {
                DAT_CONNECTION_REQUEST_EVENT => {
                    // SAFETY: the number says what the data is.
                    deliver_request(routes, unsafe { event.event_data.cr_arrival_event_data });
                    called = true;
                }
                number @ DAT_CONNECTION_EVENT_ESTABLISHED..=DAT_CONNECTION_EVENT_UNREACHABLE => {
                    // SAFETY: as above.
                    let news = unsafe { event.event_data.connect_event_data };
                    deliver_news(routes, number, news, self.is_iwarp);
                }
                _ => {}
            }
        }
        called
    }
}

fn deliver_request(routes: &Routes, arrival: DAT_CR_ARRIVAL_EVENT_DATA) {
    let (request, mut param) = (Request(arrival.cr_handle), DAT_CR_PARAM::default());
    let mask = DAT_CR_FIELD_PRIVATE_DATA | DAT_CR_FIELD_PRIVATE_DATA_SIZE;
    // SAFETY: the request holds its private data until it is answered.
    let greeting = unsafe {
        let is_known = dat_cr_query(request.0, mask, &mut param).is_ok();
        is_known.then(|| Greeting::read(param.private_data, param.private_data_size)).flatten()
    };
    // SAFETY: both fields of the union are handles.
    let service_point = unsafe { arrival.sp_handle.psp_handle };
    if let Some((mailbox, greeting)) = routes.listeners.get(&service_point).zip(greeting) {
        mailbox.post(Letter::Caller(request, greeting, Instant::now()));
    }
}

fn deliver_news(routes: &Routes, number: u32, news: DAT_CONNECTION_EVENT_DATA, is_iwarp: bool) {
    let Some(&(ref mailbox, account)) = routes.endpoints.get(&news.ep_handle) else { return };
    mailbox.post(match number {
        // SAFETY: the endpoint holds the private data, and it has a route, so it is live.
        DAT_CONNECTION_EVENT_ESTABLISHED => Letter::Established(account, unsafe {
            Greeting::read(news.private_data, news.private_data_size)
        }),
        // libdapl knows a listener's own rejection only by InfiniBand's code for it. On iWARP, only its data tells.
        DAT_CONNECTION_EVENT_NON_PEER_REJECTED if !is_iwarp || news.private_data_size <= 0 => {
            Letter::Refused(account, Instant::now())
        }
        _ => Letter::Ended(account),
    });
}
