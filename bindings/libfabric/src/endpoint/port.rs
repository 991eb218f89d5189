//! An `Endpoint` with its progress thread, and our state under the same lock.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::time::Duration;

use rerail_drivers::{Card, Config, Endpoint, SharedEndpoint};

use super::state::{State, UNTAGGED_CONTEXT};
use crate::boundary::Result;

/// How long a close goes on delivering sends that have been reported complete.
const LINGER: Duration = Duration::from_secs(10);

/// How long it then takes to tell the peers, if it is abandoning other sends.
const FAREWELL: Duration = Duration::from_millis(200);

/// The `tracing` target of each rail's totals, which a close logs at the level `DEBUG`.
const TOTALS: &str = "rerail::totals";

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
    pub(super) fn open(config: Config) -> Result<Self> {
        let state = State::new(config.settings.eager_limit as usize);
        let mut endpoint = Endpoint::open(config)?;
        endpoint.add_context(UNTAGGED_CONTEXT)?;
        let rails: Vec<_> = endpoint.rails().map(|(_, name)| name).collect();
        tracing::debug!(id = endpoint.card().identity().id, "open on {}", rails.join(", "));
        Ok(Self { shared: SharedEndpoint::with_progress_thread(endpoint)?, state: state.into() })
    }

    #[inline(always)]
    pub fn with<R>(&self, call: impl FnOnce(&mut Endpoint, &mut State) -> R) -> R {
        // SAFETY: the closure holds the lock.
        self.shared.with(|endpoint| call(endpoint, unsafe { &mut *self.state.get() }))
    }

    /// Sleeps, with the lock free, until `ready` says so or `timeout` is over.
    pub fn wait_until(
        &self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Endpoint, &mut State) -> bool,
    ) {
        self.shared.wait_for(Some(timeout), |endpoint| {
            // SAFETY: the closure holds the lock.
            ready(endpoint, unsafe { &mut *self.state.get() }).then_some(())
        });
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

    /// Drops the operations that are not complete. Afterwards nothing uses the program's buffers.
    pub(super) fn close(&self) {
        self.with(|endpoint, state| {
            // A drain does not wait for injects beyond the copy limit, so only a full close delivers those.
            let abandoning = state.cancel_all(endpoint) && !state.has_loose_injects;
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
    let mut totals = BTreeMap::<_, [u64; 4]>::new();
    for link in endpoint.peers().flat_map(|peer| endpoint.links(peer)) {
        let [sent, received, resent, restarts] = totals.entry(link.local).or_default();
        *sent += link.counters.bytes_sent;
        *received += link.counters.bytes_received;
        *resent += link.counters.bytes_resent;
        *restarts += link.counters.restarts;
    }
    for (rail, name) in endpoint.rails() {
        let [sent, received, resent, restarts] = totals.get(&rail).copied().unwrap_or_default();
        tracing::debug!(target: TOTALS, rail = name, sent, received, resent, restarts, "totals");
    }
}
