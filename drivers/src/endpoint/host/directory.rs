//! The addresses of our rails, and what each peer's card or hello has said.

use std::collections::HashSet;

use rerail_core::{PeerId, RailId};

use crate::card::{HostTag, Routes, Secret};

#[derive(Debug, Default)]
pub(in crate::endpoint) struct Directory {
    own: Routes,
    /// By [`PeerId::index`]. A later peer may have the index of a removed one, so the id is kept too.
    peers: Vec<Option<(PeerId, Secret, Routes)>>,
    /// The peers whose hello has brought all their rails, which are yet to be paired with ours.
    unpaired: Vec<PeerId>,
    has_far_peer: bool,
    /// The other hosts from which a peer has called us.
    callers: HashSet<HostTag>,
}

impl Directory {
    pub fn own(&self) -> &Routes {
        &self.own
    }

    pub fn set_own(&mut self, routes: Routes) {
        self.own = routes;
    }

    fn entry(&self, peer: PeerId) -> Option<&(PeerId, Secret, Routes)> {
        self.peers.get(peer.index())?.as_ref().filter(|entry| entry.0 == peer)
    }

    pub fn of(&self, peer: PeerId) -> Option<&Routes> {
        self.entry(peer).map(|entry| &entry.2)
    }

    pub fn secret_of(&self, peer: PeerId) -> Option<Secret> {
        self.entry(peer).map(|entry| entry.1)
    }

    /// Returns the first address of one of a peer's rails, if it is that driver's.
    pub fn address(&self, peer: PeerId, driver: u8, rail: RailId) -> Option<&[u8]> {
        let found = self.of(peer)?.addresses().find(|it| (it.driver, it.rail) == (driver, rail));
        found.map(|found| found.address)
    }

    pub fn set(&mut self, peer: PeerId, secret: Secret, routes: Routes) {
        self.has_far_peer |= !self.own.same_host(&routes);
        self.peers.resize(self.peers.len().max(peer.index() + 1), None);
        self.peers[peer.index()] = Some((peer, secret, routes));
    }

    /// Takes what came with a peer's hello. The addresses at which we have met it still hold.
    pub fn learn(&mut self, peer: PeerId, secret: Secret, routes: Routes) {
        let met: Vec<_> = self.of(peer).into_iter().flat_map(Routes::met_at).collect();
        self.set(peer, secret, routes.with_met(&met));
        self.unpaired.push(peer);
    }

    /// Whether a peer is on another host.
    pub fn is_far(&self, peer: PeerId) -> bool {
        self.of(peer).is_some_and(|routes| !self.own.same_host(routes))
    }

    pub fn on_called_by(&mut self, peer: PeerId) {
        let tag = self.of(peer).filter(|_| self.is_far(peer)).map(|routes| routes.origin().tag);
        self.callers.extend(tag);
    }

    /// Whether a peer is on this host, or on one from which a call has come.
    pub fn has_host_called(&self, peer: PeerId) -> bool {
        self.of(peer)
            .is_some_and(|it| self.own.same_host(it) || self.callers.contains(&it.origin().tag))
    }

    #[inline]
    pub fn callers(&self) -> usize {
        self.callers.len()
    }

    /// Returns the most peers that it has known at once.
    pub fn len(&self) -> usize {
        self.peers.len()
    }

    /// Whether we have peers on other hosts, and none has shown that it can dial us.
    pub fn may_be_hidden(&self) -> bool {
        self.has_far_peer && self.callers.is_empty()
    }

    #[inline]
    pub fn next_unpaired(&mut self) -> Option<PeerId> {
        self.unpaired.pop()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rerail_core::{Engine, Growable, Identity, Settings};

    use super::*;

    #[test]
    fn a_peer_does_not_inherit_the_addresses_of_the_last_with_its_index() {
        let mut engine = Engine::<Growable>::new(Identity::default(), Settings::default()).unwrap();
        let old = engine.add_peer(Identity { id: 1, incarnation: 1 }, true).unwrap();
        engine.remove_peer(old, Duration::ZERO).unwrap();
        let new = engine.add_peer(Identity { id: 1, incarnation: 2 }, true).unwrap();
        assert_eq!(old.index(), new.index());

        let mut directory = Directory::default();
        directory.learn(old, Secret([0; 16]), Routes::default());
        assert_eq!((directory.of(old).is_some(), directory.of(new)), (true, None));
    }
}
