//! A DAT endpoint: creating it, connecting it and stopping it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, PoisonError};
use std::time::Instant;
use std::{io, mem};

use super::address::Address;
use super::dat::*;
use super::endpoint::Endpoint;
use super::ledger::Phase;
use super::library;
use super::mailbox::{Greeting, Letter, Request};
use super::retire::Retiree;
use super::site::Site;
use crate::transport::rdma::adapter::{Key, Piece, STOP_LIMIT, Work};

/// The most RDMA reads under way in each direction.
const MOST_READS: u32 = 16;

pub(crate) struct Queue {
    site: Arc<Site>,
    pub(super) endpoint: Endpoint,
    /// Another thread is in `dat_cr_accept`.
    is_accepting: Arc<AtomicBool>,
    stopped: OnceLock<Instant>,
}

impl Queue {
    pub(super) fn new(site: &Arc<Site>, key: Key, sends: u32, receives: u32) -> io::Result<Self> {
        let device = site.device();
        let reads = device.facts.reads.min(MOST_READS) as i32;
        let attributes = DAT_EP_ATTR {
            service_type: DAT_SERVICE_TYPE_RC,
            max_message_size: device.facts.max_transfer,
            max_rdma_size: device.facts.max_transfer,
            qos: DAT_QOS_BEST_EFFORT,
            recv_completion_flags: DAT_COMPLETION_DEFAULT_FLAG,
            request_completion_flags: DAT_COMPLETION_DEFAULT_FLAG,
            max_recv_dtos: receives as i32,
            max_request_dtos: sends as i32,
            max_recv_iov: 1,
            max_request_iov: 1,
            max_rdma_read_in: reads,
            max_rdma_read_out: reads,
            max_rdma_read_iov: 1,
            max_rdma_write_iov: 1,
            ..DAT_EP_ATTR::default()
        };
        // SAFETY: the site frees the dispatchers before those.
        let (account, evd) =
            unsafe { site.ledger().open(device, site.cno, key, sends + receives) }?;
        // SAFETY: they are all live, and the queue keeps them so.
        let handle = Handle::create("dat_ep_create", |ep| unsafe {
            let (ia, calls) = (device.ia.handle, device.board.calls());
            dat_ep_create(ia, site.zone.handle, evd, evd, calls, &attributes, ep)
        });
        let mut ledger = site.ledger();
        let handle = handle.inspect_err(|_| {
            (ledger.accounts[account].key, ledger.accounts[account].closed) = (None, true);
            ledger.tidy(account);
        })?;
        ledger.accounts[account].handle = Some(handle);
        drop(ledger);
        device
            .board
            .with_routes(|routes| routes.endpoints.insert(handle, (site.mailbox.clone(), account)));
        let (is_accepting, stopped) = Default::default();
        Ok(Self {
            site: site.clone(),
            endpoint: Endpoint { handle, account },
            is_accepting,
            stopped,
        })
    }

    /// How many reads at once we answer, and would ask for.
    pub(super) fn reads(&self) -> u32 {
        self.site.device().facts.reads.min(MOST_READS)
    }

    fn greeting(&self, private: &[u8]) -> Vec<u8> {
        Greeting { reads: self.reads() as u8, private: private.into() }.to_bytes()
    }

    /// Leaves the phase `New`.
    fn begin(&self, phase: Phase, far_reads: u8) -> io::Result<()> {
        let account = &mut self.site.ledger().accounts[self.endpoint.account];
        if account.phase != Phase::New {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        (account.began, account.far_reads) = (Some(Instant::now()), far_reads.into());
        account.unanswered = phase == Phase::Dialling;
        self.endpoint.advance(account, phase)
    }

    pub(super) fn dial(&self, address: Address, private: &[u8]) -> io::Result<()> {
        self.begin(Phase::Dialling, 0)?;
        let (mut host, mut greeting) = (address.socket_address(), self.greeting(private));
        // SAFETY: it is live, and the provider copies the address and the private data.
        unsafe {
            dat_ep_connect(
                self.endpoint.handle,
                (&raw mut host).cast(),
                address.qualifier.into(),
                DAT_NO_TIMEOUT,
                greeting.len() as i32,
                greeting.as_mut_ptr().cast(),
                DAT_QOS_BEST_EFFORT,
                DAT_CONNECT_DEFAULT_FLAG,
            )
        }
        .check("dat_ep_connect")
    }

    /// In another thread, as on RoCE it may wait a second for the caller's link address.
    pub(super) fn accept(&self, request: Request, far_reads: u8, private: &[u8]) -> io::Result<()> {
        self.begin(Phase::Accepting, far_reads)?;
        let (ep, mut greeting) = (self.endpoint.handle, self.greeting(private));
        let is_accepting = self.is_accepting.clone();
        is_accepting.store(true, Ordering::SeqCst);
        self.site.send_on_errand(move |site| {
            // If this fails, libdapl has ended the request itself.
            let request = mem::ManuallyDrop::new(request);
            let (len, data) = (greeting.len() as i32, greeting.as_mut_ptr().cast());
            // SAFETY: the request is unanswered, and the endpoint is not freed while it is accepting.
            let status = unsafe { dat_cr_accept(request.0, ep, len, data) };
            let accepted = status
                .check("dat_cr_accept")
                .inspect_err(|error| tracing::debug!(%error, "cannot accept a connection"));
            site.device().board.with_routes(|routes| {
                if let Some(&(ref mailbox, account)) = routes.endpoints.get(&ep) {
                    mailbox.post(match accepted {
                        Ok(()) => Letter::Established(account, None),
                        Err(_) => Letter::Ended(account),
                    });
                }
            });
            is_accepting.store(false, Ordering::SeqCst);
        });
        Ok(())
    }

    /// # Safety
    /// As for [`Endpoint::post`].
    #[inline]
    pub(super) unsafe fn post(&self, work: &[Work]) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.endpoint.post(&mut self.site.ledger().accounts[self.endpoint.account], work) }
    }

    /// # Safety
    /// As for [`Endpoint::post`].
    #[inline]
    pub(super) unsafe fn post_receives(&self, pieces: &[(u64, Piece)]) -> io::Result<()> {
        let account = &mut self.site.ledger().accounts[self.endpoint.account];
        // SAFETY: the caller's promise.
        unsafe { self.endpoint.post_receives(account, pieces) }
    }

    /// Hands the endpoint to a thread that ends it. Returns when that was first done.
    pub(super) fn stop(&self) -> Instant {
        *self.stopped.get_or_init(|| {
            let Endpoint { handle, account } = self.endpoint;
            self.site.device().board.with_routes(|routes| routes.endpoints.remove(&handle));
            self.site.mailbox.retain(|letter| !letter.is_about(account));
            let mut ledger = self.site.ledger();
            let phase = mem::replace(&mut ledger.accounts[account].phase, Phase::Stopped);
            if matches!(phase, Phase::New | Phase::Dialling) {
                ledger.write_off(account);
            }
            drop(ledger);
            let (endpoint, is_accepting) = (self.endpoint, self.is_accepting.clone());
            self.site.send_on_errand(move |site| Retiree { site, endpoint }.retire(&is_accepting));
            Instant::now()
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if library::is_inherited() {
            return;
        }
        let (limit, account) =
            (STOP_LIMIT.saturating_sub(self.stop().elapsed()), self.endpoint.account);
        let (mut ledger, _) = (self.site.quietened)
            .wait_timeout_while(self.site.ledger(), limit, |ledger| !ledger.accounts[account].quiet)
            .unwrap_or_else(PoisonError::into_inner);
        let key = ledger.accounts[account].key.take();
        ledger.ready.retain(|completion| completion.key != key);
        ledger.tidy(account);
    }
}
