//! The completion queues of a port's reliable connections. Not every adapter can resize one, so
//! another, twice as large, is added when the peers need it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use ibverbs_sys::{self as sys, ibv_wc_opcode as Opcode};

use super::objects::{CompletionQueue, Domain, Room};
use crate::transport::rdma::adapter::{Completion, Key, Outcome};

const BATCH: usize = 32;

pub(super) struct Completions {
    /// Each with whether its next completion will make an event.
    queues: Vec<(Arc<CompletionQueue>, bool)>,
    /// The size of the last, and the largest that the adapter has.
    size: u32,
    largest: u32,
    /// By the number of the queue pair, which even a failed completion has.
    pub keys: BTreeMap<u32, Key>,
    space: [sys::ibv_wc; BATCH],
}

fn outcome(completion: &sys::ibv_wc) -> Outcome {
    // The opcode of a failed one is undefined.
    match completion.error().map_or(Ok(completion.opcode()), Err) {
        Ok(Opcode::IBV_WC_RECV) => Outcome::Received(completion.len() as u32),
        Ok(Opcode::IBV_WC_RECV_RDMA_WITH_IMM) => Outcome::Written,
        Ok(_) => Outcome::Done,
        Err((sys::ibv_wc_status::IBV_WC_WR_FLUSH_ERR, _)) => Outcome::Failed,
        Err((status, vendor_error)) => {
            tracing::debug!(status, vendor_error, queue_pair = completion.qp_num, "work failed");
            Outcome::Failed
        }
    }
}

impl Completions {
    pub fn new(largest: u32) -> Self {
        Self {
            queues: Vec::new(),
            size: 0,
            largest,
            keys: BTreeMap::new(),
            space: Default::default(),
        }
    }

    pub fn claim(&mut self, domain: &Arc<Domain>, entries: u32) -> io::Result<Room> {
        if let Some(room) = self.queues.iter().find_map(|(queue, _)| queue.claim(entries)) {
            return Ok(room);
        }
        // Some adapters add an entry and round up to a power of two.
        let size = ((2 * self.size).max(4 * entries).next_power_of_two() - 1).min(self.largest);
        let queue = CompletionQueue::new(domain, size)?;
        let room = queue.claim(entries).ok_or(io::ErrorKind::OutOfMemory)?;
        self.queues.push((queue, false));
        self.size = size;
        Ok(room)
    }

    /// Says whether some queue filled its batch.
    #[inline]
    pub fn poll(&mut self, completions: &mut Vec<Completion>) -> io::Result<bool> {
        let mut more = false;
        for (queue, _) in &self.queues {
            let found = queue.poll(&mut self.space)?;
            more |= found.len() == BATCH;
            for completion in found {
                let key = self.keys.get(&completion.qp_num).copied();
                completions.push(Completion {
                    id: completion.wr_id(),
                    key,
                    outcome: outcome(completion),
                });
            }
        }
        Ok(more)
    }

    pub fn arm(&mut self) -> io::Result<()> {
        let mut unarmed = self.queues.iter_mut().filter(|(_, armed)| !armed);
        unarmed.try_for_each(|(queue, armed)| queue.notify().map(|()| *armed = true))
    }

    /// A queue has made its event.
    pub fn disarm(&mut self, raw: *mut sys::ibv_cq) {
        self.queues.iter_mut().for_each(|(queue, armed)| *armed &= queue.raw.get() != raw);
    }
}
