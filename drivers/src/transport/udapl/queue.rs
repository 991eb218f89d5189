//! The driver's handle for one connection. It creates a DAT endpoint, connects it and stops it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::address::Address;
use super::dat::*;
use super::library;
use super::mailbox::{ConnectionRequest, Notice};
use super::private_data::PrivateData;
use super::rail::Rail;
use super::teardown::tear_down;
use crate::transport::rdma::adapter::{Key, Piece, STOP_LIMIT, Work};

/// At most this many RDMA reads are outstanding in each direction.
const MAX_READS: u32 = 16;

pub(crate) struct Queue {
    rail: Arc<Rail>,
    handle: Handle,
    /// This is the endpoint's index in the rail's tracker.
    index: usize,
    /// A worker is in `dat_cr_accept`.
    is_accepting: Arc<AtomicBool>,
    stopped_at: OnceLock<Instant>,
}

/// Returns how many reads at once this end serves, and would ask for.
fn max_reads(rail: &Rail) -> u32 {
    rail.device().attributes().max_reads.min(MAX_READS)
}

impl Queue {
    pub(super) fn new(rail: &Arc<Rail>, key: Key, sends: u32, receives: u32) -> io::Result<Self> {
        let (device, reads) = (rail.device(), max_reads(rail) as i32);
        let attributes = DAT_EP_ATTR {
            service_type: DAT_SERVICE_TYPE_RC,
            max_message_size: device.attributes().max_transfer,
            max_rdma_size: device.attributes().max_transfer,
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
        let (reservation, evd) = rail.reserve_completions(sends + receives)?;
        let (ia, zone) = (device.ia().handle(), rail.zone().handle());
        // SAFETY: the rail keeps all these objects live, and the queue keeps the rail.
        let created = Handle::create("dat_ep_create", |ep| unsafe {
            dat_ep_create(ia, zone, evd, evd, device.events().dispatcher(), &attributes, ep)
        });
        let handle = match created {
            Ok(handle) => handle,
            Err(error) => {
                rail.tracker().release(reservation);
                return Err(error);
            }
        };
        // SAFETY: the endpoint is new, and only `stop` has it freed.
        let index = unsafe { rail.tracker().insert(handle, key, reservation) };
        device.events().with_routes(|it| it.add_endpoint(handle, rail.mailbox().clone(), index));
        let (is_accepting, stopped_at) = Default::default();
        Ok(Self { rail: rail.clone(), handle, index, is_accepting, stopped_at })
    }

    /// Returns how many reads this end may have outstanding.
    pub(super) fn agreed_reads(&self) -> u32 {
        max_reads(&self.rail).min(self.rail.tracker().endpoint(self.index).remote_max_reads())
    }

    /// Returns whether the queue is stopped, and will not touch memory again.
    pub(super) fn is_quiescent(&self) -> bool {
        self.rail.tracker().endpoint(self.index).is_quiescent()
    }

    fn private_data(&self, payload: &[u8]) -> Vec<u8> {
        PrivateData { max_reads: max_reads(&self.rail) as u8, payload: payload.into() }.to_bytes()
    }

    pub(super) fn dial(&self, address: Address, private: &[u8]) -> io::Result<()> {
        self.rail.tracker().endpoint_mut(self.index).start_dialling()?;
        let (mut host, mut data) = (address.socket_address(), self.private_data(private));
        // SAFETY: the endpoint was not stopped, and the provider copies the address and the data.
        unsafe {
            dat_ep_connect(
                self.handle,
                (&raw mut host).cast(),
                address.qualifier.into(),
                DAT_NO_TIMEOUT,
                data.len() as i32,
                data.as_mut_ptr().cast(),
                DAT_QOS_BEST_EFFORT,
                DAT_CONNECT_DEFAULT_FLAG,
            )
        }
        .check("dat_ep_connect")
    }

    /// Accepts in a worker, because on RoCE the call may wait a second for the dialler's MAC address.
    pub(super) fn accept(
        &self,
        request: ConnectionRequest,
        remote_max_reads: u8,
        private: &[u8],
    ) -> io::Result<()> {
        self.rail.tracker().endpoint_mut(self.index).start_accepting(remote_max_reads)?;
        let (handle, mut data) = (self.handle, self.private_data(private));
        let is_accepting = self.is_accepting.clone();
        is_accepting.store(true, Ordering::SeqCst);
        self.rail.spawn_worker(move |rail| {
            // SAFETY: the teardown does not free the endpoint while `is_accepting` is set.
            let accepted = unsafe { request.accept(handle, &mut data) }
                .inspect_err(|error| tracing::debug!(%error, "cannot accept a connection"));
            rail.device().events().with_routes(|routes| {
                routes.notify(handle, |index| match accepted {
                    Ok(()) => Notice::Established(index, None),
                    Err(_) => {
                        Notice::Disconnected(index, "the provider cannot accept the connection")
                    }
                })
            });
            is_accepting.store(false, Ordering::SeqCst);
        });
        Ok(())
    }

    /// # Safety
    /// The memory must stay valid, as [`Adapter::post`](crate::transport::rdma::adapter::Adapter::post) requires.
    #[inline]
    pub(super) unsafe fn post(&self, work: &[Work]) -> io::Result<()> {
        // SAFETY: the caller keeps the memory valid.
        unsafe { self.rail.tracker().endpoint_mut(self.index).post(work) }
    }

    /// # Safety
    /// The memory must stay valid, as for [`post`](Self::post).
    #[inline]
    pub(super) unsafe fn post_receives(&self, pieces: &[(u64, Piece)]) -> io::Result<()> {
        // SAFETY: the caller keeps the memory valid.
        unsafe { self.rail.tracker().endpoint_mut(self.index).post_receives(pieces) }
    }

    /// Hands the endpoint to a worker that tears it down. Returns the time of the first call.
    pub(super) fn stop(&self) -> Instant {
        *self.stopped_at.get_or_init(|| {
            let (handle, index) = (self.handle, self.index);
            self.rail.device().events().with_routes(|routes| routes.remove_endpoint(handle));
            self.rail.mailbox().retain(|notice| !notice.is_about(index));
            let mut tracker = self.rail.tracker();
            let may_have_work = tracker.endpoint_mut(index).stop();
            if !may_have_work {
                tracker.quiesce(index);
            }
            drop(tracker);
            let is_accepting = self.is_accepting.clone();
            // SAFETY: the endpoint is stopped and has no route, and this closure runs only once.
            self.rail
                .spawn_worker(move |rail| unsafe { tear_down(rail, handle, index, &is_accepting) });
            Instant::now()
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !library::is_inherited() {
            let timeout = STOP_LIMIT.saturating_sub(self.stop().elapsed());
            self.rail.wait_until_quiescent(self.index, timeout).on_queue_dropped(self.index);
        }
    }
}
