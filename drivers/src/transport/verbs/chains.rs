//! Builds the linked lists of work requests that libibverbs takes, so that many share one doorbell.

use std::ptr;

use ibverbs_sys::{self as sys, ibv_send_flags as Flags, ibv_wr_opcode as Opcode};

use crate::transport::rdma::adapter::{Operation, Piece, Target, Work};

/// The space in which chains are built. A chain is valid until the next one is built.
#[derive(Default)]
pub(super) struct Chains {
    sends: Vec<(sys::ibv_send_wr, sys::ibv_sge)>,
    receives: Vec<(sys::ibv_recv_wr, sys::ibv_sge)>,
}

// SAFETY: the pointers lead only into this value's own vectors, which move with it.
unsafe impl Send for Chains {}

pub(super) fn scatter(piece: Piece) -> sys::ibv_sge {
    sys::ibv_sge { addr: piece.address, length: piece.len, lkey: piece.key }
}

fn request(work: &Work, inline: u32) -> sys::ibv_send_wr {
    let (opcode, remote, is_packet) = match work.operation {
        Operation::Send => (Opcode::IBV_WR_SEND, Target::default(), true),
        Operation::Write { to, immediate: true } => (Opcode::IBV_WR_RDMA_WRITE_WITH_IMM, to, true),
        Operation::Write { to, immediate: false } => (Opcode::IBV_WR_RDMA_WRITE, to, false),
        Operation::Read { from } => (Opcode::IBV_WR_RDMA_READ, from, false),
    };
    let flag = |set: bool, flag: Flags| if set { flag.0 } else { 0 };
    let mut request = sys::ibv_send_wr {
        wr_id: work.id,
        opcode,
        // An entry of length 0 means 2 GiB to some adapters.
        num_sge: (work.piece.len > 0).into(),
        send_flags: flag(work.signalled, Flags::IBV_SEND_SIGNALED)
            | flag(is_packet && work.piece.len <= inline, Flags::IBV_SEND_INLINE),
        ..Default::default()
    };
    (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.address, remote.key);
    request
}

impl Chains {
    /// `work` must not be empty. Packets of up to `inline` bytes are copied into their requests.
    #[inline]
    pub fn sends(&mut self, work: &[Work], inline: u32) -> *mut sys::ibv_send_wr {
        self.sends.clear();
        self.sends.extend(work.iter().map(|work| (request(work, inline), scatter(work.piece))));
        self.sends.iter_mut().rfold(ptr::null_mut(), |next, (request, entry)| {
            (request.next, request.sg_list) = (next, entry);
            request
        })
    }

    /// `pieces` must not be empty.
    #[inline]
    pub fn receives(&mut self, pieces: &[(u64, Piece)]) -> *mut sys::ibv_recv_wr {
        self.receives.clear();
        self.receives.extend(pieces.iter().map(|&(wr_id, piece)| {
            (sys::ibv_recv_wr { wr_id, num_sge: 1, ..Default::default() }, scatter(piece))
        }));
        self.receives.iter_mut().rfold(ptr::null_mut(), |next, (request, entry)| {
            (request.next, request.sg_list) = (next, entry);
            request
        })
    }
}
