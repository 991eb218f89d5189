//! The unreliable queue pair at which a port is dialled. It is off the fast path: its completion
//! queue is always armed, and is polled only after an event.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use ibverbs_sys as sys;
use rerail_core::Access;

use super::chains::scatter;
use super::objects::{AddressHandle, CompletionQueue, Domain, Region};
use super::queue_pair::{QUEUE_KEY, QueuePair};
use crate::transport::rdma::adapter::Order;
use crate::transport::rdma::block::Block;

/// A receive begins with room for a global header.
const HEADER: usize = 40;
const SLOT: usize = 128;
pub(super) const MAX_LEN: usize = SLOT - HEADER;

/// All receives share one buffer for what does not fit their slots, up to the largest MTU. Nothing
/// reads it. Without it, anyone could fail the queue pair with a long datagram.
const OVERFLOW: usize = 4096;

/// The slots for receives come first, then those for sends, and then the overflow. The id of any work is its slot.
const RECEIVES: usize = 40;
const SENDS: usize = 24;

pub(super) struct Datagrams {
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
    block: Block<Region>,
    port: u8,
    pkey_index: u16,
    /// The outstanding sends keep their address handles alive here, oldest first.
    sending: VecDeque<Arc<AddressHandle>>,
    sent: usize,
}

impl Datagrams {
    pub fn new(domain: &Arc<Domain>, port: u8, pkey_index: u16) -> io::Result<Self> {
        let slots = RECEIVES + SENDS;
        let completions = CompletionQueue::new(domain, slots as u32)?;
        let reservation = completions.reserve(slots as u32).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut datagrams = Self {
            pair: QueuePair::new(
                sys::ibv_qp_type::IBV_QPT_UD,
                reservation,
                SENDS as u32,
                RECEIVES as u32,
                None,
                0,
            )?,
            completions,
            block: Block::new(
                slots * SLOT + OVERFLOW,
                Access::LOCAL_WRITE,
                |start, len, access| Region::new(domain, start, len, access, Order::Strict),
            )?,
            port,
            pkey_index,
            sending: VecDeque::new(),
            sent: 0,
        };
        datagrams.start().map(|()| datagrams)
    }

    /// Moves the queue pair to the partition at this index, which it can do only as it starts.
    pub fn set_partition(&mut self, pkey_index: u16) -> io::Result<()> {
        let is_same = std::mem::replace(&mut self.pkey_index, pkey_index) == pkey_index;
        if is_same { Ok(()) } else { self.restart() }
    }

    /// Any failed work stops a queue pair, so this starts it again at the same address.
    fn restart(&mut self) -> io::Result<()> {
        self.pair.reset()?;
        while !self.completions.poll(&mut [Default::default(); SENDS])?.is_empty() {}
        self.sending.clear();
        self.start()
    }

    fn start(&mut self) -> io::Result<()> {
        self.pair.start_datagrams(self.port, self.pkey_index)?;
        self.completions.notify()?;
        (0..RECEIVES).try_for_each(|slot| self.post_receive(slot))
    }

    fn post_receive(&mut self, slot: usize) -> io::Result<()> {
        let ranges =
            [slot * SLOT..(slot + 1) * SLOT, self.block.len() - OVERFLOW..self.block.len()];
        let mut entries = ranges.map(|range| scatter(self.block.piece(range)));
        let (wr_id, sg_list) = (slot as u64, entries.as_mut_ptr());
        let mut request = sys::ibv_recv_wr { wr_id, sg_list, num_sge: 2, ..Default::default() };
        // SAFETY: the block outlives the queue pair, and a slot is read only after its completion.
        unsafe { self.pair.post_receives(&mut request) }
    }

    /// Returns the number of the queue pair, which is part of the port's address.
    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    pub fn has_room(&self) -> bool {
        self.sending.len() < SENDS
    }

    /// Sends to the queue pair with this number. If there is no room, the datagram is dropped.
    pub fn send(&mut self, handle: &Arc<AddressHandle>, number: u32, bytes: &[u8]) {
        if !self.has_room() {
            return;
        }
        let slot = RECEIVES + self.sent % SENDS;
        let range = slot * SLOT..slot * SLOT + bytes.len().min(MAX_LEN);
        // SAFETY: sends complete in order, and fewer than `SENDS` are outstanding, so the slot is free.
        unsafe { self.block.bytes_mut(range.clone()) }.copy_from_slice(&bytes[..range.len()]);
        let mut entry = scatter(self.block.piece(range));
        let mut request = sys::ibv_send_wr {
            wr_id: slot as u64,
            sg_list: &mut entry,
            num_sge: 1,
            opcode: sys::ibv_wr_opcode::IBV_WR_SEND,
            send_flags: sys::ibv_send_flags::IBV_SEND_SIGNALED.0,
            ..Default::default()
        };
        (request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) =
            (handle.raw(), number, QUEUE_KEY);
        // SAFETY: the slot and the handle are kept until the completion.
        if unsafe { self.pair.post(&mut request) }.is_ok() {
            self.sending.push_back(handle.clone());
            self.sent += 1;
        }
    }

    /// Returns all datagrams that have arrived. After an error the adapter is unusable.
    pub fn receive(&mut self) -> io::Result<Vec<Vec<u8>>> {
        self.completions.notify()?;
        let (mut arrived, mut space) = (Vec::new(), [Default::default(); RECEIVES + SENDS]);
        let completions = self.completions.poll(&mut space)?;
        for completion in completions {
            let slot = completion.wr_id() as usize;
            if !completion.is_valid() {
                return self.restart().map(|()| arrived);
            } else if slot < RECEIVES {
                let range =
                    slot * SLOT + HEADER..slot * SLOT + completion.len().clamp(HEADER, SLOT);
                // SAFETY: the slot's receive has completed, so the adapter no longer writes to it.
                arrived.push(unsafe { self.block.bytes(range) }.to_vec());
                self.post_receive(slot)?;
            } else {
                self.sending.pop_front();
            }
        }
        Ok(arrived)
    }
}
