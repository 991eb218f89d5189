//! Seeing inside an endpoint.

use std::fmt;

use rerail_core::{LinkReport, Observation, PeerId, PeerReport, Usage, Waiting};

use super::{Endpoint, Request};
use crate::memory::Name;

/// Observations go to `tracing` under this target, at the level `TRACE`.
pub(super) const STEPS: &str = "rerail::steps";

/// Takes each [`Observation`] of an endpoint.
pub type Observer = Box<dyn FnMut(Observation) + Send>;

impl Endpoint {
    /// All peers, ended ones included.
    pub fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.host.engine.peers()
    }

    /// The state and the counters of a peer: who it is, and whether it has ended. `None` once it
    /// has been [removed](Self::remove_peer) and its name is void.
    pub fn peer(&self, peer: PeerId) -> Option<PeerReport> {
        self.host.engine.peer(peer)
    }

    /// The state and the counters of each link to a peer.
    pub fn links(&self, peer: PeerId) -> impl Iterator<Item = LinkReport> {
        self.host.engine.links(peer)
    }

    /// How full the engine's tables are.
    #[inline]
    pub fn usage(&self) -> Usage {
        self.host.engine.usage()
    }

    /// How many buffers it holds: of requests that have not been waited for, and of copies.
    /// For tests of leaks. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn buffers_held(&self) -> usize {
        self.host.memory.operations.len()
    }

    /// How often each detour from the fast path was taken, by name.
    /// For tests of coverage. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn detours(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.host.engine.detours()
    }

    /// The running totals of the drivers in use, and how many resources they hold: driver, name and
    /// value. The names are for people, and may change.
    pub fn driver_counters(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        self.drivers.iter().flat_map(|driver| {
            driver.counters().into_iter().map(|(name, value)| (driver.name(), name, value))
        })
    }

    /// Why a request is not complete, or `None` if it is.
    pub fn explain<T, B>(&self, request: &Request<T, B>) -> Option<Waiting> {
        match self.pending(request)? {
            Name::Send(send) => self.host.engine.explain_send(send),
            Name::Receive(receive) => self.host.engine.explain_receive(receive),
        }
    }

    /// The rails, peers, links, requests and unmatched messages, with what each waits for.
    /// The text is for people, and may change.
    pub fn dump(&self) -> String {
        let rails: String =
            self.rails().map(|(rail, name)| format!("rail {}: {name}\n", rail.0)).collect();
        format!("{rails}{}", self.host.engine.dump())
    }

    /// Has `observer` called with each step in the life of a request or a link, or stops that.
    ///
    /// The steps also go to `tracing` if the target `rerail::steps` is enabled at the level `TRACE` when the
    /// endpoint is opened or this is called. With neither, they are not recorded at all.
    pub fn set_observer(&mut self, observer: Option<Observer>) {
        self.observing =
            observer.is_some() || tracing::enabled!(target: STEPS, tracing::Level::TRACE);
        self.host.engine.set_observing(self.observing);
        self.observer = observer;
    }

    #[cold]
    pub(super) fn pass_on_observations(&mut self) {
        while let Some(observation) = self.host.engine.poll_observation() {
            tracing::trace!(target: STEPS, nanos = observation.time.as_nanos(), "{:?}", observation.step);
            if let Some(observer) = &mut self.observer {
                observer(observation);
            }
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("identity", &self.host.engine.identity())
            .field("usage", &self.usage())
            .finish_non_exhaustive()
    }
}
