//! What a rail's endpoints share, and the threads that still work on them.

use std::net::SocketAddrV4;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use super::address::Provider;
use super::dat::*;
use super::device::Device;
use super::ledger::Ledger;
use super::library::{self, lock};
use super::mailbox::Mailbox;
use super::memory::Zone;
use super::sockets::{Listener, PORT_OFFSET};

/// With these, the scm provider's TCP ports stay below the ephemeral ones.
const QUALIFIERS: std::ops::Range<u16> = 16384..31000;

/// How many qualifiers are tried. `dat_psp_create_any` never returns if a bind fails for good.
const TRIES: usize = 256;

/// The scm provider lets go of a qualifier in its own time.
const FORMER_TRIES: usize = 20;

/// How long the scm provider gets to drop its callers.
const HANG_UP: Duration = Duration::from_secs(2);

pub(super) struct Site {
    pub mailbox: Arc<Mailbox>,
    /// Rings the mailbox's bell for completions.
    pub cno: Handle,
    service_point: Handle,
    pub qualifier: u16,
    /// Only for the scm provider.
    listener: Option<Listener>,
    pub ledger: Mutex<Ledger>,
    /// An account has become quiet.
    pub quietened: Condvar,
    /// The rail is being closed.
    pub closing: AtomicBool,
    /// Each thread of ours holds a reference, until after it has dropped the site.
    errands: Arc<()>,
    pub zone: Arc<Zone>,
}

/// Waits for something that no event tells of. Returns whether it came.
pub(super) fn wait_for(limit: Duration, mut is_so: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_so() {
        let waited = began.elapsed();
        if waited >= limit {
            return false;
        }
        thread::sleep((waited / 2).clamp(Duration::from_micros(100), Duration::from_millis(50)));
    }
    true
}

impl Site {
    /// Listens, at the `former` qualifier if it can.
    pub fn open(device: Arc<Device>, former: Option<u16>) -> io::Result<Self> {
        let (mailbox, zone) = (Arc::new(Mailbox::new()?), Zone::new(device)?);
        // SAFETY: the adapter is open, and the mailbox is kept for as long as this.
        let cno = Handle::create("dat_cno_create", |cno| unsafe {
            dat_cno_create(zone.device.ia.handle, mailbox.agent(), cno)
        })?;
        let (listener, ledger, quietened, closing, errands) = Default::default();
        let (service_point, qualifier) = (Handle::NULL, 0);
        let mut site = Self {
            mailbox,
            cno,
            service_point,
            qualifier,
            listener,
            ledger,
            quietened,
            closing,
            errands,
            zone,
        };
        for attempt in 0..TRIES {
            let former = former.filter(|_| attempt < FORMER_TRIES);
            let random = getrandom::u32().map_err(io::Error::other)? as usize % QUALIFIERS.len();
            match site.listen(former.unwrap_or(QUALIFIERS.start + random as u16)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    former.inspect(|_| thread::sleep(Duration::from_millis(1)));
                }
                result => return result.map(|()| site),
            }
        }
        Err(io::Error::other("it has no free service point, or has lost its address"))
    }

    fn listen(&mut self, qualifier: u16) -> io::Result<()> {
        let Device { ia, board, facts, .. } = &*self.zone.device;
        self.service_point = board.with_routes(|routes| {
            // SAFETY: the adapter is open, and the dispatcher is its.
            let point = Handle::create("dat_psp_create", |psp| unsafe {
                let flags = DAT_PSP_CONSUMER_FLAG;
                dat_psp_create(ia.handle, qualifier.into(), board.calls(), flags, psp)
            })?;
            routes.listeners.insert(point, self.mailbox.clone());
            io::Result::Ok(point)
        })?;
        self.qualifier = qualifier;
        let host = facts.host.filter(|_| facts.provider == Provider::Scm);
        self.listener =
            host.map(|host| Listener::find(SocketAddrV4::new(host, qualifier + PORT_OFFSET)));
        Ok(())
    }

    pub fn device(&self) -> &Device {
        &self.zone.device
    }

    #[inline]
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// After the bell has rung. The next completion rings it again, unless that is turned off.
    pub fn answer_bell(&self) {
        if self.mailbox.answer() {
            // In the other order, a trigger between the two would never be heard.
            // SAFETY: it is live, and keeps the mailbox.
            unsafe {
                dat_cno_modify_agent(self.cno, self.mailbox.agent());
                dat_cno_wait(self.cno, 0, &mut { Handle::NULL });
            }
        }
    }

    /// Does `work` in a thread of its own, or here if there can be none.
    pub fn send_on_errand(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        let work = Arc::new(Mutex::new(Some(work)));
        let (theirs, site, errand) = (work.clone(), self.clone(), self.errands.clone());
        let spawned = library::spawn(move || {
            let work = lock(&theirs).take();
            work.into_iter().for_each(|work| work(&site));
            drop((site, errand));
        });
        if spawned.is_err() {
            lock(&work).take().into_iter().for_each(|work| work(self));
        }
    }

    /// Rejects callers from now on, and waits up to `limit` for the errands to end.
    pub fn close(&self, limit: Duration) {
        self.closing.store(true, Ordering::SeqCst);
        self.device().board.with_routes(|routes| routes.listeners.remove(&self.service_point));
        self.mailbox.retain(|_| false);
        wait_for(limit, || Arc::strong_count(&self.errands) == 1);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if library::is_inherited() {
            return mem::forget(self.mailbox.clone());
        }
        self.close(Duration::ZERO);
        if let Some(listener) = self.listener.take() {
            wait_for(HANG_UP, || listener.shut());
        }
        // SAFETY: every endpoint held a reference to this. What the provider still uses, it does not free.
        let is_freed = unsafe {
            if self.service_point != Handle::NULL {
                self.device().board.with_routes(|_| dat_psp_free(self.service_point));
            }
            self.ledger().close();
            dat_cno_free(self.cno).is_ok()
        };
        if !is_freed {
            // Its agent may yet be called.
            mem::forget(self.mailbox.clone());
        }
    }
}
