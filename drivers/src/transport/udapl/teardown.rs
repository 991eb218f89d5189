//! Disconnects and frees an endpoint, in a worker thread.
//!
//! None of the calls for that is safe in an event loop. On a cut rail the cma provider waits a quarter
//! of a second for the remote end. And libdapl spins until every receive is flushed, which never
//! happens on a dead adapter.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::address::Provider;
use super::dat::*;
use super::endpoint::Endpoint;
use super::event_thread::REQUEST_TIMEOUT;
use super::library::poll_until;
use super::rail::Rail;

/// The provider's thread gets this long to finish a disconnection that it has begun.
pub(super) const DISCONNECT_TIMEOUT: Duration = Duration::from_millis(200);

/// Once the connection is made, the remote end's `dat_cr_accept` gets this long to return.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);

/// Flushed work gets this long to complete.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(20);

/// # Safety
/// `handle` must be the live endpoint at `index` in the rail's tracker. It must be stopped and have no
/// route. Nothing else may use it, but for an accept while `is_accepting` is set.
pub(super) unsafe fn tear_down(
    rail: &Rail,
    handle: Handle,
    index: usize,
    is_accepting: &AtomicBool,
) {
    poll_until(Duration::MAX, || !is_accepting.load(Ordering::SeqCst));
    Teardown { rail, handle, index }.run();
}

/// The only user of an endpoint, which is live until [`free`](Self::free).
struct Teardown<'a> {
    rail: &'a Rail,
    handle: Handle,
    index: usize,
}

impl Teardown<'_> {
    fn run(self) {
        self.wait_for_remote_accept();
        // Once work has failed, a receive may have been posted too late to be flushed. Disconnecting
        // would spin on that receive, if the provider's thread is halfway through disconnecting too.
        if self.poll_endpoint(Endpoint::has_failed) && !self.drain(Duration::ZERO) {
            poll_until(DISCONNECT_TIMEOUT, || self.state() == DAT_EP_STATE_DISCONNECTED);
        }
        let is_dead = self.rail.device().query().is_err();
        let can_disconnect = !is_dead && !self.poll_endpoint(Endpoint::has_refused_receive);
        let is_freed = can_disconnect && self.free();
        if !is_freed {
            tracing::debug!("a DAT endpoint cannot be freed");
            mem::forget(self.rail.zone().clone());
        }
        // An endpoint that was never disconnected may still be at work. The driver then revokes its keys.
        if is_dead || can_disconnect {
            self.rail.quiesce(self.index);
        }
        // An endpoint that lives on keeps its index, so that no other is credited with its completions.
        if is_freed {
            self.rail.tracker().on_endpoint_freed(self.index);
        }
    }

    /// Keeps a dial standing until the remote end has sent something, or has had ample time.
    ///
    /// The cma provider leaks a queue pair when it accepts a dial that has been withdrawn. And
    /// `dat_cr_accept` writes to its request last of all, though the provider's thread has freed that
    /// if the connection has ended by then. The remote end sends only after that call.
    fn wait_for_remote_accept(&self) {
        let began = Instant::now();
        let must_go = || self.rail.is_closing() && began.elapsed() >= DISCONNECT_TIMEOUT;
        poll_until(REQUEST_TIMEOUT + REQUEST_TIMEOUT / 2, || {
            self.state() != DAT_EP_STATE_ACTIVE_CONNECTION_PENDING || must_go()
        });
        poll_until(ACCEPT_TIMEOUT, || {
            !self.poll_endpoint(Endpoint::awaits_first_receive)
                || self.state() != DAT_EP_STATE_CONNECTED
                || must_go()
        });
    }

    /// Returns whether the provider has freed the endpoint.
    fn free(&self) -> bool {
        // A graceful disconnect breaks the connection and flushes its work, as an abrupt one does, but
        // does not wait for the remote end. On iWARP either kind is an orderly close, which an adapter
        // may finish before it flushes.
        // SAFETY: the endpoint is live.
        unsafe { dat_ep_disconnect(self.handle, DAT_CLOSE_GRACEFUL_FLAG) };
        let is_drained = self.drain(DRAIN_TIMEOUT);
        // SAFETY: the endpoint is live.
        unsafe { dat_ep_disconnect(self.handle, DAT_CLOSE_ABRUPT_FLAG) };
        if !is_drained && self.rail.device().attributes().provider == Provider::Cma {
            // Of cma's calls, only this one flushes a queue pair before it destroys it.
            // SAFETY: the endpoint is live.
            unsafe { dat_ep_reset(self.handle) };
        }
        self.poll_endpoint(|_| ());
        // SAFETY: the endpoint is live, and none of its completions is left in a dispatcher.
        let is_freed = unsafe { dat_ep_free(self.handle) }.is_ok();
        self.poll_endpoint(|_| ());
        is_freed
    }

    /// Returns whether all work completes within `timeout`. If some of it failed, the adapter starts
    /// no more, so the endpoint is then quiescent.
    fn drain(&self, timeout: Duration) -> bool {
        let is_drained = poll_until(timeout, || self.poll_endpoint(Endpoint::is_drained));
        if is_drained && self.poll_endpoint(Endpoint::has_failed) {
            self.rail.quiesce(self.index);
        }
        is_drained
    }

    fn state(&self) -> DAT_EP_STATE {
        let mut state = DAT_EP_STATE_UNCONNECTED;
        // SAFETY: the endpoint is live.
        unsafe { dat_ep_get_status(self.handle, &mut state, &mut 0, &mut 0) };
        state
    }

    /// Collects all completions, wakes the driver if there are new ones, and then reads the endpoint.
    fn poll_endpoint<T>(&self, read: impl FnOnce(&Endpoint) -> T) -> T {
        let mut tracker = self.rail.tracker();
        if tracker.drain_dispatchers() {
            self.rail.mailbox().wake();
        }
        read(tracker.endpoint(self.index))
    }
}
