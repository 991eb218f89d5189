//! An `Endpoint` with its progress thread, and our state under the same lock.

mod call;
mod completions;
mod lanes;
mod receive;
mod routes;
mod send;

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::time::Duration;

use rerail_drivers::{Card, Config, Endpoint, SharedEndpoint};

use self::call::UNTAGGED_CONTEXT;
pub use self::call::{Call, Flags, MOST_PIECES, Side};
pub use self::completions::{Entry, Failure};
use self::lanes::Lanes;
pub use self::receive::RECEIVE_DEFAULTS;
use self::receive::Receiver;
pub use self::routes::Routes;
use self::send::Sender;
pub use self::send::{INJECT_SIZE, SEND_DEFAULTS};
use crate::boundary::Result;
use crate::sys::fi_addr_t;

/// How long a close goes on delivering sends that have been reported complete.
const LINGER: Duration = Duration::from_secs(10);

/// How long it then takes to tell the peers, if it is abandoning other sends.
const FAREWELL: Duration = Duration::from_millis(200);

/// How long a process that exits with an open endpoint waits for injects beyond the copy limit.
const AT_EXIT: Duration = Duration::from_secs(1);

/// The `tracing` target of each rail's totals, which a close logs at the level `DEBUG`.
const TOTALS: &str = "rerail::totals";

#[derive(Default)]
struct State {
    routes: Routes,
    sender: Sender,
    receiver: Receiver,
    lanes: Lanes,
}

pub struct Port {
    shared: SharedEndpoint,
    state: UnsafeCell<State>,
}

// SAFETY: the state is reached only under the endpoint's lock. Its pointers are the program's
// contexts, which it only hands back, from whichever thread reads the queue.
unsafe impl Send for Port {}
// SAFETY: as above.
unsafe impl Sync for Port {}

impl Port {
    pub fn open(config: Config) -> Result<Self> {
        let mut endpoint = Endpoint::open(config)?;
        endpoint.add_context(UNTAGGED_CONTEXT)?;
        let rails: Vec<_> = endpoint.rails().map(|(_, name)| name).collect();
        tracing::debug!(id = endpoint.card().identity().id, "open on {}", rails.join(", "));
        Ok(Self {
            shared: SharedEndpoint::with_progress_thread(endpoint)?,
            state: UnsafeCell::default(),
        })
    }

    #[inline]
    fn with<R>(&self, call: impl FnOnce(&mut Endpoint, &mut State) -> R) -> R {
        // SAFETY: the closure holds the lock.
        self.shared.with(|endpoint| call(endpoint, unsafe { &mut *self.state.get() }))
    }

    pub fn card(&self) -> Card {
        self.shared.card()
    }

    pub fn enable(&self, [sending, receiving]: [Option<Side>; 2], directed: bool) {
        self.with(|_, state| {
            state.sender.enable(sending);
            state.receiver.enable(receiving, directed);
        });
    }

    /// # Safety
    /// The buffer must be as the manual asks for a send.
    #[inline]
    pub unsafe fn send(&self, call: &Call) -> Result {
        // SAFETY: the caller's promise.
        self.with(|endpoint, state| unsafe {
            state.sender.send(endpoint, &state.routes, &mut state.lanes, call)
        })
    }

    /// # Safety
    /// The buffer and the context must be as the manual asks for a receive.
    #[inline]
    pub unsafe fn receive(&self, call: &Call) -> Result {
        // SAFETY: the caller's promise.
        self.with(|endpoint, state| unsafe {
            state.receiver.receive(endpoint, &state.routes, &mut state.lanes, call)
        })
    }

    pub fn cancel(&self, context: *mut c_void) {
        if !context.is_null() {
            self.shared.with(|endpoint| endpoint.cancel_token(context.addr() as u64));
        }
    }

    /// Makes progress, and gives `take` up to `wanted` successes, each with a way to find its
    /// sender's address. If an entry is left, it returns whether that is a failure.
    #[inline]
    pub fn read(
        &self,
        lane: usize,
        wanted: usize,
        mut take: impl FnMut(&Entry, &Routes),
    ) -> Option<bool> {
        self.with(|endpoint, State { lanes, routes, .. }| {
            lanes.read(endpoint, lane, wanted, |entry| take(entry, routes));
            lanes.is_failure_next(lane)
        })
    }

    /// Takes the next entry if it is a failure, with its sender's address.
    pub fn read_failure(&self, lane: usize) -> Option<(Entry, fi_addr_t)> {
        self.with(|endpoint, State { lanes, routes, .. }| {
            lanes.collect(endpoint);
            lanes.next_failure(lane).map(|entry| (entry, routes.address_of(entry.source)))
        })
    }

    /// Sleeps, with the lock free, until a lane has an entry, `is_released` says so or `timeout` is over.
    pub fn wait(&self, lane: usize, timeout: Duration, is_released: impl Fn() -> bool) {
        self.shared.wait_for(Some(timeout), |endpoint| {
            // SAFETY: the closure holds the lock.
            let lanes = unsafe { &mut (*self.state.get()).lanes };
            lanes.collect(endpoint);
            (lanes.is_failure_next(lane).is_some() || is_released()).then_some(())
        });
    }

    /// Has those who [wait](Self::wait) look again.
    pub fn wake(&self) {
        self.shared.with(|_| ());
    }

    pub fn add_route(&self, address: usize, card: &Card) -> Result {
        self.with(|endpoint, state| {
            state.routes.add(address, endpoint.add_peer(card)?);
            Ok(())
        })
    }

    pub fn remove_route(&self, address: usize) {
        self.with(|_, state| state.routes.remove(address));
    }

    /// Goes on delivering the sends that have been reported complete, for a moment.
    pub fn linger(&self) {
        self.shared.with(Endpoint::linger);
        // That does not wait for injects beyond the copy limit, which are among the incomplete sends.
        let has_sent_all = |endpoint: &mut Endpoint| (endpoint.usage().sends == 0).then_some(());
        if self.with(|_, state| state.sender.has_loose_injects())
            && self.shared.wait_for(Some(AT_EXIT), has_sent_all).is_none()
        {
            tracing::warn!("some sends that were complete may be lost: the process exits first");
        }
    }

    /// Drops the operations that are not complete. Afterwards nothing uses the program's buffers.
    pub fn close(&self) {
        self.with(|endpoint, state| {
            // A drain does not wait for injects beyond the copy limit, so only a full close delivers those.
            let abandoning = endpoint.cancel_tokens() && !state.sender.has_loose_injects();
            let drained = !abandoning || endpoint.drain(Some(LINGER));
            match endpoint.close(if abandoning { FAREWELL } else { LINGER }) {
                Err(end) if !(abandoning && drained) => {
                    tracing::warn!("some sends may not have been delivered: {end}");
                }
                _ => {}
            }
            log_totals(endpoint);
        });
    }
}

fn log_totals(endpoint: &Endpoint) {
    let mut totals = BTreeMap::<_, [u64; 6]>::new();
    for link in endpoint.peers().flat_map(|peer| endpoint.links(peer)) {
        let [sent, received, resent, restarts, frames, links] =
            totals.entry(link.local).or_default();
        *sent += link.counters.bytes_sent;
        *received += link.counters.bytes_received;
        *resent += link.counters.bytes_resent;
        *restarts += link.counters.restarts;
        *frames += link.frames_sent;
        *links += u64::from(link.has_been_up);
    }
    for (rail, name) in endpoint.rails() {
        let [sent, received, resent, restarts, frames, links] =
            totals.get(&rail).copied().unwrap_or_default();
        tracing::debug!(target: TOTALS, rail = name, sent, received, resent, restarts, frames, links, "totals");
    }
    let counts = endpoint.detours().filter(|&(_, count)| count > 0);
    let counts: Vec<_> = counts.map(|(name, count)| format!("{name}={count}")).collect();
    tracing::debug!(target: TOTALS, "detours {}", counts.join(" "));
}
