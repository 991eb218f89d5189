//! The unreliable queue pair at which a port is dialled. It is off the fast path: its completion
//! queue always makes events, and is polled only after one.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use ibverbs_sys as sys;
use rerail_core::Access;

use super::chains::{Chains, scatter};
use super::objects::{CompletionQueue, Domain, Handle, Region};
use super::queue_pair::{QUEUE_KEY, QueuePair};
use crate::transport::rdma::block::Block;

/// A receive begins with room for a global header.
const HEADER: usize = 40;
const SLOT: usize = 128;
pub(super) const LONGEST: usize = SLOT - HEADER;

/// The slots for receives come first. The id of any work is its slot.
const RECEIVES: usize = 40;
const SENDS: usize = 24;

pub(super) struct Datagrams {
    pub pair: QueuePair,
    completions: Arc<CompletionQueue>,
    block: Block<Region>,
    port: u8,
    /// The handles of the sends that are under way, oldest first, and how many there have been.
    sending: VecDeque<Arc<Handle>>,
    sent: usize,
    chains: Chains,
}

impl Datagrams {
    pub fn new(domain: &Arc<Domain>, port: u8) -> io::Result<Self> {
        let slots = RECEIVES + SENDS;
        let completions = CompletionQueue::new(domain, slots as u32)?;
        let room = completions.claim(slots as u32).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut datagrams = Self {
            pair: QueuePair::new(
                sys::ibv_qp_type::IBV_QPT_UD,
                room,
                SENDS as u32,
                RECEIVES as u32,
                None,
                0,
            )?,
            completions,
            block: Block::new(slots * SLOT, Access::LOCAL_WRITE, |start, len, access| {
                Region::new(domain, start, len, access)
            })?,
            port,
            sending: VecDeque::new(),
            sent: 0,
            chains: Chains::default(),
        };
        datagrams.start().map(|()| datagrams)
    }

    /// Any failed work stops a queue pair, so this begins afresh at the same address.
    fn restart(&mut self) -> io::Result<()> {
        self.pair.reset()?;
        while !self.completions.poll(&mut [Default::default(); SENDS])?.is_empty() {}
        self.sending.clear();
        self.start()
    }

    fn start(&mut self) -> io::Result<()> {
        self.pair.start_datagrams(self.port)?;
        self.completions.notify()?;
        self.post_receives(0..RECEIVES)
    }

    fn post_receives(&mut self, slots: impl IntoIterator<Item = usize>) -> io::Result<()> {
        let pieces: Vec<_> = slots
            .into_iter()
            .map(|slot| (slot as u64, self.block.piece(slot * SLOT..(slot + 1) * SLOT)))
            .collect();
        // SAFETY: the block outlives the queue pair, and a slot is read only after its completion.
        unsafe { self.pair.post_receives(self.chains.receives(&pieces)) }
    }

    pub fn has_room(&self) -> bool {
        self.sending.len() < SENDS
    }

    /// Sends to the queue pair with this number, unless there is no room. Then it is as if lost.
    pub fn send(&mut self, handle: &Arc<Handle>, number: u32, bytes: &[u8]) {
        if !self.has_room() {
            return;
        }
        let slot = RECEIVES + self.sent % SENDS;
        let range = slot * SLOT..slot * SLOT + bytes.len().min(LONGEST);
        // SAFETY: sends complete in order, and fewer than a turn of the slots are under way.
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
            (handle.raw.get(), number, QUEUE_KEY);
        // SAFETY: the slot and the handle are kept until the completion.
        if unsafe { self.pair.post(&mut request) }.is_ok() {
            self.sending.push_back(handle.clone());
            self.sent += 1;
        }
    }

    /// All that has come. After an error the adapter is of no more use.
    pub fn receive(&mut self) -> io::Result<Vec<Vec<u8>>> {
        self.completions.notify()?;
        let (mut come, mut space) = (Vec::new(), [Default::default(); RECEIVES + SENDS]);
        let completions = self.completions.poll(&mut space)?;
        for completion in completions {
            let slot = completion.wr_id() as usize;
            if !completion.is_valid() {
                return self.restart().map(|()| come);
            } else if slot < RECEIVES {
                let range =
                    slot * SLOT + HEADER..slot * SLOT + completion.len().clamp(HEADER, SLOT);
                // SAFETY: its receive is complete.
                come.push(unsafe { self.block.bytes(range) }.to_vec());
                self.post_receives([slot])?;
            } else {
                self.sending.pop_front();
            }
        }
        Ok(come)
    }
}
