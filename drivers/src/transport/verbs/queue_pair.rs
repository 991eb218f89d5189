//! Creates queue pairs, changes their state, and posts work to them.

use std::ffi::c_int;
use std::sync::Arc;
use std::{io, ptr};

use ibverbs_sys::{self as sys, ibv_qp_attr_mask as Mask, ibv_qp_state as State};

use super::objects::{Context, Raw, Reservation, SharedReceiveQueue, check};

/// One try lasts 4.096 µs × 2^14, so an adapter gives a dead link up after half a second. The engine
/// notices sooner if the peer answers on another link. Many adapters would round a shorter timeout up,
/// so a single lost packet is left to the driver's tail loss probes.
const TIMEOUT: u8 = 14;
const RETRIES: u8 = 6;

/// A shared receive queue may be empty while its process computes. The sender tries for ever, every 0.64 ms.
const RNR_RETRIES: u8 = 7;
const RNR_TIMER: u8 = 12;

/// Datagrams without this key are dropped by the adapter. It is no secret, and the same in every version.
pub(super) const QUEUE_KEY: u32 = 0x7272_6c01;

pub(super) struct QueuePair {
    raw: Raw<sys::ibv_qp>,
    number: u32,
    max_inline: u32,
    reservation: Reservation,
    _shared: Option<Arc<SharedReceiveQueue>>,
}

/// The parameters on which the two ends of a reliable connection have agreed.
#[derive(Clone, Copy)]
pub(super) struct ConnectionParameters {
    pub path: sys::ibv_ah_attr,
    pub remote_number: u32,
    pub mtu: u8,
    /// Packet sequence numbers start here in both directions.
    pub first_sequence: u32,
    /// This many RDMA reads may be outstanding in each direction.
    pub max_reads: u8,
}

impl QueuePair {
    /// `reservation` must have an entry for each send, and for each receive that is not `shared`.
    /// The receive of a datagram can have two pieces, and all other work has one.
    pub fn new(
        kind: sys::ibv_qp_type::Type,
        reservation: Reservation,
        sends: u32,
        receives: u32,
        shared: Option<&Arc<SharedReceiveQueue>>,
        inline: u32,
    ) -> io::Result<Self> {
        let mut wanted = sys::ibv_qp_init_attr {
            send_cq: reservation.queue().raw(),
            recv_cq: shared.map_or(reservation.queue(), |shared| shared.completion_queue()).raw(),
            srq: shared.map_or(ptr::null_mut(), |shared| shared.raw()),
            qp_type: kind,
            ..Default::default()
        };
        // No attribute says how much can go inline, so the loop asks for less until it succeeds.
        let mut inline = inline;
        let raw = loop {
            wanted.cap = sys::ibv_qp_cap {
                max_send_wr: sends,
                max_recv_wr: receives,
                max_send_sge: 1,
                max_recv_sge: if kind == sys::ibv_qp_type::IBV_QPT_UD {
                    2
                } else {
                    receives.min(1)
                },
                max_inline_data: inline,
            };
            // SAFETY: the queue pair holds the domain and the queues that it names, which so outlive it.
            match Raw::new(unsafe {
                sys::ibv_create_qp(reservation.domain().protection(), &mut wanted)
            }) {
                Err(_) if inline > 0 => inline = if inline > 32 { inline / 2 } else { 0 },
                made => break made?,
            }
        };
        // SAFETY: the queue pair has just been created.
        let number = unsafe { (*raw.get()).qp_num };
        Ok(Self {
            raw,
            number,
            max_inline: inline.min(wanted.cap.max_inline_data),
            reservation,
            _shared: shared.cloned(),
        })
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    /// Returns the length of the longest payload that can be copied into a work request.
    #[inline]
    pub fn max_inline(&self) -> u32 {
        self.max_inline
    }

    fn modify(
        &self,
        qp_state: State::Type,
        attributes: sys::ibv_qp_attr,
        mask: &[Mask],
    ) -> io::Result<()> {
        let mask = mask.iter().fold(Mask::IBV_QP_STATE, |all, &one| all | one);
        let mut attributes = sys::ibv_qp_attr { qp_state, ..attributes };
        // SAFETY: this value owns the queue pair.
        check(unsafe { sys::ibv_modify_qp(self.raw.get(), &mut attributes, mask.0 as c_int) })
    }

    /// Lets a reliable queue pair take receives. The remote end may not read or write yet, if the
    /// adapter heeds the access flags.
    pub fn initialise(&self, port_num: u8, pkey_index: u16) -> io::Result<()> {
        let mask = [Mask::IBV_QP_PKEY_INDEX, Mask::IBV_QP_PORT, Mask::IBV_QP_ACCESS_FLAGS];
        self.modify(
            State::IBV_QPS_INIT,
            sys::ibv_qp_attr { port_num, pkey_index, ..Default::default() },
            &mask,
        )
    }

    pub fn connect(&self, agreed: ConnectionParameters) -> io::Result<()> {
        let attributes = sys::ibv_qp_attr {
            ah_attr: agreed.path,
            path_mtu: agreed.mtu.into(),
            dest_qp_num: agreed.remote_number,
            rq_psn: agreed.first_sequence,
            sq_psn: agreed.first_sequence,
            max_dest_rd_atomic: agreed.max_reads,
            max_rd_atomic: agreed.max_reads,
            min_rnr_timer: RNR_TIMER,
            timeout: TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RNR_RETRIES,
            ..Default::default()
        };
        let to_receive = [
            Mask::IBV_QP_AV,
            Mask::IBV_QP_PATH_MTU,
            Mask::IBV_QP_DEST_QPN,
            Mask::IBV_QP_RQ_PSN,
            Mask::IBV_QP_MAX_DEST_RD_ATOMIC,
            Mask::IBV_QP_MIN_RNR_TIMER,
        ];
        let to_send = [
            Mask::IBV_QP_SQ_PSN,
            Mask::IBV_QP_MAX_QP_RD_ATOMIC,
            Mask::IBV_QP_TIMEOUT,
            Mask::IBV_QP_RETRY_CNT,
            Mask::IBV_QP_RNR_RETRY,
        ];
        self.modify(State::IBV_QPS_RTR, attributes, &to_receive)?;
        self.modify(State::IBV_QPS_RTS, attributes, &to_send)
    }

    /// Lets the remote end read and write.
    pub fn admit(&self) -> io::Result<()> {
        use sys::ibv_access_flags as Flags;
        let qp_access_flags = (Flags::IBV_ACCESS_REMOTE_READ | Flags::IBV_ACCESS_REMOTE_WRITE).0;
        let attributes = sys::ibv_qp_attr { qp_access_flags, ..Default::default() };
        self.modify(State::IBV_QPS_RTS, attributes, &[Mask::IBV_QP_ACCESS_FLAGS])
    }

    /// Discards all posted work, and keeps the number. Some adapters (irdma) cannot start the queue pair again.
    pub fn reset(&self) -> io::Result<()> {
        self.modify(State::IBV_QPS_RESET, Default::default(), &[])
    }

    /// Makes a new or reset datagram queue pair ready to send and receive.
    pub fn start_datagrams(&self, port_num: u8, pkey_index: u16) -> io::Result<()> {
        let attributes =
            sys::ibv_qp_attr { port_num, pkey_index, qkey: QUEUE_KEY, ..Default::default() };
        self.modify(
            State::IBV_QPS_INIT,
            attributes,
            &[Mask::IBV_QP_PKEY_INDEX, Mask::IBV_QP_PORT, Mask::IBV_QP_QKEY],
        )?;
        self.modify(State::IBV_QPS_RTR, attributes, &[])?;
        self.modify(State::IBV_QPS_RTS, attributes, &[Mask::IBV_QP_SQ_PSN])
    }

    /// Moves the queue pair to the error state. That fails only on a dead adapter, which does no more work anyway.
    pub fn stop(&self) {
        let _ = self.modify(State::IBV_QPS_ERR, Default::default(), &[]);
    }

    pub fn lands_in_order(&self) -> bool {
        // SAFETY: this value owns the queue pair.
        unsafe {
            sys::ibv_query_qp_data_in_order(
                self.raw.get(),
                sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE,
                0,
            ) == 1
        }
    }

    fn context(&self) -> &Context {
        self.reservation.domain().context()
    }

    /// # Safety
    /// Every pointer in the chain must be valid. The memory must stay valid, as
    /// [`Adapter::post`](crate::transport::rdma::adapter::Adapter::post) requires.
    #[inline]
    pub unsafe fn post(&self, first: *mut sys::ibv_send_wr) -> io::Result<()> {
        let post = self.context().operations().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the caller guarantees the chain and its memory.
        check(unsafe { post(self.raw.get(), first, &mut ptr::null_mut()) })
    }

    /// # Safety
    /// The chain and its memory must be valid, as for [`post`](Self::post).
    #[inline]
    pub unsafe fn post_receives(&self, first: *mut sys::ibv_recv_wr) -> io::Result<()> {
        let post = self.context().operations().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the caller guarantees the chain and its memory.
        check(unsafe { post(self.raw.get(), first, &mut ptr::null_mut()) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: this value owns the queue pair, and each of its events was acknowledged as it was read.
        unsafe { sys::ibv_destroy_qp(self.raw.get()) };
    }
}
