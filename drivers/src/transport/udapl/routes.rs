//! The table that takes an adapter's connection events to the mailboxes of the rails that they concern.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::dat::*;
use super::mailbox::{ConnectionRequest, Mailbox, Notice};
use super::private_data::PrivateData;
use crate::transport::rdma::adapter::FAR_END_CLOSED;

/// This is the cause of a dial that the far host has not answered.
pub(super) const UNREACHABLE: &str = "the provider cannot reach the far host";

pub(super) struct Routes {
    listeners: HashMap<Handle, Arc<Mailbox>>,
    /// Each endpoint has its rail's mailbox, and its index in that rail's tracker.
    endpoints: HashMap<Handle, (Arc<Mailbox>, usize)>,
    is_iwarp: bool,
}

impl Routes {
    pub fn new(is_iwarp: bool) -> Self {
        Self { listeners: HashMap::new(), endpoints: HashMap::new(), is_iwarp }
    }

    pub fn add_listener(&mut self, service_point: Handle, mailbox: Arc<Mailbox>) {
        self.listeners.insert(service_point, mailbox);
    }

    /// Requests for this service point are rejected from now on.
    pub fn remove_listener(&mut self, service_point: Handle) {
        self.listeners.remove(&service_point);
    }

    /// Returns the mailbox of each rail that listens.
    pub fn listeners(&self) -> impl Iterator<Item = &Mailbox> {
        self.listeners.values().map(|mailbox| &**mailbox)
    }

    /// The endpoint must be removed again before it is freed.
    pub fn add_endpoint(&mut self, endpoint: Handle, mailbox: Arc<Mailbox>, index: usize) {
        self.endpoints.insert(endpoint, (mailbox, index));
    }

    pub fn remove_endpoint(&mut self, endpoint: Handle) {
        self.endpoints.remove(&endpoint);
    }

    /// Posts the notice that is made from an endpoint's index, unless the endpoint has been removed.
    pub fn notify(&self, endpoint: Handle, notice: impl FnOnce(usize) -> Notice) {
        if let Some((mailbox, index)) = self.endpoints.get(&endpoint) {
            mailbox.post(notice(*index));
        }
    }

    /// Delivers every event that waits in a dispatcher. Returns whether any was a connection request.
    ///
    /// # Safety
    /// `evd` must be a live event dispatcher.
    pub unsafe fn deliver_from(&self, evd: Handle) -> bool {
        let (mut event, mut any_request) = (DAT_EVENT::default(), false);
        // SAFETY: the caller guarantees that the dispatcher is live.
        while unsafe { event.dequeue(evd) } {
            match event.event_number {
                DAT_CONNECTION_REQUEST_EVENT => {
                    // SAFETY: the event's number says which field of the union is set.
                    self.deliver_request(unsafe { event.event_data.cr_arrival_event_data });
                    any_request = true;
                }
                number @ DAT_CONNECTION_EVENT_ESTABLISHED..=DAT_CONNECTION_EVENT_UNREACHABLE => {
                    // SAFETY: the event's number says which field of the union is set.
                    self.deliver_change(number, unsafe { event.event_data.connect_event_data });
                }
                _ => {}
            }
        }
        any_request
    }

    fn deliver_request(&self, arrival: DAT_CR_ARRIVAL_EVENT_DATA) {
        // SAFETY: DAT reports each request once, and this event has just been dequeued.
        let request = unsafe { ConnectionRequest::new(arrival.cr_handle) };
        // SAFETY: both fields of the union are handles.
        let service_point = unsafe { arrival.sp_handle.psp_handle };
        if let Some((mailbox, data)) =
            self.listeners.get(&service_point).zip(request.private_data())
        {
            mailbox.post(Notice::Request(request, data, Instant::now()));
        }
    }

    fn deliver_change(&self, number: DAT_EVENT_NUMBER, change: DAT_CONNECTION_EVENT_DATA) {
        let (data, len) = (change.private_data, change.private_data_size);
        // SAFETY: the endpoint owns the private data. It is live, as only a route leads to this call.
        let private_data = || unsafe { PrivateData::read(data, len) };
        self.notify(change.ep_handle, |index| match number {
            DAT_CONNECTION_EVENT_ESTABLISHED => Notice::Established(index, private_data()),
            DAT_CONNECTION_EVENT_PEER_REJECTED => Notice::Rejected(index, private_data()),
            // libdapl recognises a rejection by the listener only from InfiniBand's code for it.
            // On iWARP, such a rejection differs from a refusal only in that it carries data.
            DAT_CONNECTION_EVENT_NON_PEER_REJECTED if !self.is_iwarp || len <= 0 => {
                Notice::Refused(index, Instant::now())
            }
            DAT_CONNECTION_EVENT_NON_PEER_REJECTED => Notice::Rejected(index, None),
            DAT_CONNECTION_EVENT_DISCONNECTED => Notice::Disconnected(index, FAR_END_CLOSED),
            DAT_CONNECTION_EVENT_TIMED_OUT | DAT_CONNECTION_EVENT_UNREACHABLE => {
                Notice::Disconnected(index, UNREACHABLE)
            }
            _ => Notice::Disconnected(index, "the provider has reported the connection broken"),
        });
    }
}
