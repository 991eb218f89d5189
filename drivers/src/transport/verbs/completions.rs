//! The completion queues of a port's reliable connections. Not every adapter can resize one, so
//! another, twice as large, is added when the peers need it.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::sync::Arc;

use ibverbs_sys::{self as sys, ibv_wc_opcode as Opcode, ibv_wc_status as Status};

use super::objects::{CompletionQueue, Domain, Reservation};
use crate::transport::rdma::adapter::{Completion, Key, Outcome};

const BATCH: usize = 32;

pub(super) struct Completions {
    /// Each queue comes with whether it is armed, so that its next completion raises an event.
    queues: Vec<(Arc<CompletionQueue>, bool)>,
    last_size: u32,
    max_size: u32,
    /// The keys are found by the number of the queue pair, which even a failed completion has.
    keys: BTreeMap<u32, Key>,
    space: [sys::ibv_wc; BATCH],
}

fn outcome(completion: &sys::ibv_wc) -> Outcome {
    // The opcode of a failed completion is undefined.
    match completion.error().map_or(Ok(completion.opcode()), Err) {
        Ok(Opcode::IBV_WC_RECV) => Outcome::Received(completion.len() as u32),
        Ok(Opcode::IBV_WC_RECV_RDMA_WITH_IMM) => Outcome::Written,
        Ok(_) => Outcome::Done,
        Err((status, vendor_error)) => Outcome::Failed(vendor_error << 8 | status & 0xff),
    }
}

/// Explains the status of [`Outcome::Failed`], which has the vendor's code above the low byte.
pub(super) fn describe_status(status: u32) -> String {
    let (vendor_error, status) = (status >> 8, status & 0xff);
    let meaning = match status {
        Status::IBV_WC_WR_FLUSH_ERR => return "the adapter has stopped the queue pair".into(),
        Status::IBV_WC_RETRY_EXC_ERR => "the far adapter does not acknowledge",
        Status::IBV_WC_REM_ACCESS_ERR
        | Status::IBV_WC_REM_INV_REQ_ERR
        | Status::IBV_WC_REM_OP_ERR => "the far adapter has refused some work",
        _ => "some work has failed",
    };
    // SAFETY: the call returns a constant string for any number.
    let name = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) }.to_string_lossy();
    format!("{meaning}: {name} (status {status}, vendor error {vendor_error:#x})")
}

impl Completions {
    pub fn new(max_size: u32) -> Self {
        Self {
            queues: Vec::new(),
            last_size: 0,
            max_size,
            keys: BTreeMap::new(),
            space: Default::default(),
        }
    }

    pub fn add_queue_pair(&mut self, number: u32, key: Key) {
        self.keys.insert(number, key);
    }

    pub fn remove_queue_pair(&mut self, number: u32) {
        self.keys.remove(&number);
    }

    /// Returns the driver's name for the queue pair with this number.
    pub fn key(&self, number: u32) -> Option<Key> {
        self.keys.get(&number).copied()
    }

    /// Reserves entries in some completion queue, and adds a queue if none has room.
    pub fn reserve(&mut self, domain: &Arc<Domain>, entries: u32) -> io::Result<Reservation> {
        if let Some(reservation) = self.queues.iter().find_map(|(queue, _)| queue.reserve(entries))
        {
            return Ok(reservation);
        }
        // Some adapters add an entry and round up to a power of two.
        let size =
            ((2 * self.last_size).max(4 * entries).next_power_of_two() - 1).min(self.max_size);
        let queue = CompletionQueue::new(domain, size)?;
        let reservation = queue.reserve(entries).ok_or(io::ErrorKind::OutOfMemory)?;
        self.queues.push((queue, false));
        self.last_size = size;
        Ok(reservation)
    }

    /// Appends a batch of completions from each queue. Returns whether some queue may have more.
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

    /// Records that a queue has raised its event, and so is no longer armed.
    pub fn on_event(&mut self, raw: *mut sys::ibv_cq) {
        self.queues.iter_mut().for_each(|(queue, armed)| *armed &= queue.raw() != raw);
    }
}
