//! A rail's endpoints, and the dispatchers at which their work completes.
//!
//! For each completion libdapl follows a pointer into the endpoint, even if that has been freed. So
//! all work is signalled and counted, and the count says when an endpoint may be freed.

use std::io;

use slab::Slab;

use super::dat::*;
use super::device::Device;
use super::endpoint::{Cookie, Endpoint};
use crate::transport::rdma::adapter::{Completion, Key, Outcome};

const FIRST_DISPATCHER_LEN: u32 = 2048;

struct Dispatcher {
    handle: Handle,
    len: u32,
    reserved: u32,
}

/// Entries of one dispatcher that are set aside for the completions of one endpoint.
pub(super) struct Reservation {
    dispatcher: usize,
    entries: u32,
}

/// A slot stays until its queue has been dropped and its endpoint has been freed.
struct Slot {
    endpoint: Endpoint,
    /// This is the driver's name for the queue, or `None` once the queue has been dropped.
    key: Option<Key>,
    is_freed: bool,
    reservation: Reservation,
}

#[derive(Default)]
pub(super) struct Tracker {
    dispatchers: Vec<Dispatcher>,
    slots: Slab<Slot>,
    /// These completions have left the dispatchers, and wait for the driver to poll.
    ready: Vec<Completion>,
    is_armed: bool,
}

impl Tracker {
    /// Reserves room for completions, and returns the dispatcher that has that room.
    ///
    /// When all dispatchers are full, it adds one twice as long as the last. libdapl's
    /// `dat_evd_resize` would swap the completion queue from under the endpoints that use it.
    ///
    /// # Safety
    /// `cno` must be a notification object of the device, and both must outlive the dispatchers.
    pub unsafe fn reserve(
        &mut self,
        device: &Device,
        cno: Handle,
        entries: u32,
    ) -> io::Result<(Reservation, Handle)> {
        let found = self.dispatchers.iter().position(|it| it.reserved + entries <= it.len);
        if found.is_none() {
            let last = self.dispatchers.last();
            let len = last.map_or(FIRST_DISPATCHER_LEN, |last| last.len.saturating_mul(2));
            let len = len.min(device.attributes().max_dispatcher_len).max(entries);
            // SAFETY: the device is open, and the caller guarantees `cno`.
            let handle = unsafe { device.ia().create_dispatcher(len, cno, DAT_EVD_DTO_FLAG) }?;
            if !self.is_armed {
                // SAFETY: the dispatcher has just been created.
                unsafe { dat_evd_disable(handle) };
            }
            self.dispatchers.push(Dispatcher { handle, len, reserved: 0 });
        }
        let dispatcher = found.unwrap_or(self.dispatchers.len() - 1);
        self.dispatchers[dispatcher].reserved += entries;
        Ok((Reservation { dispatcher, entries }, self.dispatchers[dispatcher].handle))
    }

    pub fn release(&mut self, reservation: Reservation) {
        self.dispatchers[reservation.dispatcher].reserved -= reservation.entries;
    }

    /// Starts to track an endpoint, and returns its index.
    ///
    /// # Safety
    /// `handle` must be as [`Endpoint::new`] requires.
    pub unsafe fn insert(&mut self, handle: Handle, key: Key, reservation: Reservation) -> usize {
        // SAFETY: the caller guarantees the handle.
        let endpoint = unsafe { Endpoint::new(handle, self.slots.vacant_key()) };
        self.slots.insert(Slot { endpoint, key: Some(key), is_freed: false, reservation })
    }

    #[inline]
    pub fn endpoint(&self, index: usize) -> &Endpoint {
        &self.slots[index].endpoint
    }

    #[inline]
    pub fn endpoint_mut(&mut self, index: usize) -> &mut Endpoint {
        &mut self.slots[index].endpoint
    }

    /// Returns the driver's name for an endpoint's queue, unless the queue has been dropped.
    pub fn key(&self, index: usize) -> Option<Key> {
        self.slots[index].key
    }

    /// Discards the queue's completions, as the driver may give its key to another.
    pub fn on_queue_dropped(&mut self, index: usize) {
        let key = self.slots[index].key.take();
        self.ready.retain(|completion| completion.key != key);
        self.remove_if_unused(index);
    }

    pub fn on_endpoint_freed(&mut self, index: usize) {
        self.slots[index].is_freed = true;
        self.remove_if_unused(index);
    }

    fn remove_if_unused(&mut self, index: usize) {
        if self.slots[index].is_freed && self.slots[index].key.is_none() {
            let slot = self.slots.remove(index);
            self.release(slot.reservation);
        }
    }

    /// Counts the endpoints that have outlived their queues.
    pub fn unfreed(&self) -> usize {
        self.slots.iter().filter(|(_, slot)| slot.key.is_none()).count()
    }

    /// Sets whether completions trigger the notification object, which costs an interrupt for each.
    /// Returns false if some dispatcher could not be changed.
    #[inline]
    pub fn set_armed(&mut self, armed: bool) -> bool {
        if std::mem::replace(&mut self.is_armed, armed) == armed {
            return true;
        }
        let change = if armed { dat_evd_enable } else { dat_evd_disable };
        // SAFETY: the dispatchers in the list are live.
        let changed = self.dispatchers.iter().all(|it| unsafe { change(it.handle) }.is_ok());
        self.is_armed &= changed;
        changed
    }

    /// Appends all completions, and returns whether there were any. If so, the dispatchers are disarmed.
    #[inline]
    pub fn poll(&mut self, completions: &mut Vec<Completion>) -> bool {
        self.drain_dispatchers();
        let any = !self.ready.is_empty();
        if any {
            self.set_armed(false);
            completions.append(&mut self.ready);
        }
        any
    }

    /// Empties the dispatchers, and returns whether that gave the driver something new to poll.
    /// The loop ends because nothing can be posted meanwhile.
    #[inline]
    pub fn drain_dispatchers(&mut self) -> bool {
        let (mut event, before) = (DAT_EVENT::default(), self.ready.len());
        for dispatcher in 0..self.dispatchers.len() {
            let Dispatcher { handle, reserved, .. } = self.dispatchers[dispatcher];
            // SAFETY: the dispatchers in the list are live.
            while reserved > 0 && unsafe { event.dequeue(handle) } {
                let completion = self.on_event(&event);
                self.ready.extend(completion);
            }
        }
        self.ready.len() > before
    }

    #[inline]
    fn on_event(&mut self, event: &DAT_EVENT) -> Option<Completion> {
        // The extension reports writes with immediate data, and may also report a failed receive.
        if !matches!(event.event_number, DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT) {
            return None;
        }
        // SAFETY: both kinds of event set this field of the union.
        let completion = unsafe { &event.event_data.dto_completion_event_data };
        let is_write = event.extension_type() == Some(DAT_IB_RDMA_WRITE_IMMED_DATA);
        let slot = self.slots.get_mut(Cookie::of(completion).endpoint())?;
        let (id, outcome) = slot.endpoint.on_completion(completion, is_write)?;
        Some(Completion { id, key: Some(slot.key?), outcome })
    }

    /// Marks a stopped endpoint as one that will not touch memory again, and fails its remaining work.
    pub fn quiesce(&mut self, index: usize) {
        let Slot { endpoint, key, .. } = &mut self.slots[index];
        let failures = endpoint.quiesce().map(|id| Completion {
            id,
            key: *key,
            outcome: Outcome::Failed(DAT_DTO_ERR_FLUSHED),
        });
        self.ready.extend(failures.filter(|_| key.is_some()));
    }

    /// # Safety
    /// No endpoint may be in use any more.
    pub unsafe fn free_dispatchers(&mut self) {
        for dispatcher in self.dispatchers.drain(..) {
            // SAFETY: the dispatcher is live, and the caller guarantees that it is unused.
            unsafe { dat_evd_free(dispatcher.handle) };
        }
    }
}
