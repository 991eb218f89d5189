//! The choices that make a random run more like a job of many ranks.

use super::Generator;
use crate::sim::scenario::{Fault, FaultKind, Trigger};

impl Generator {
    /// Puts most peers on two hosts, whose cables often fail for all of them at once.
    pub(super) fn share_hosts(&mut self) {
        for peer in 0..self.scenario.peers.len() {
            self.scenario.peers[peer].host = self.pick(&[None, Some(0), Some(0), Some(0), Some(1)]);
            self.scenario.peers[peer].adds_all = self.one_in(2);
        }
        for fault in self.scenario.faults.clone() {
            let host = fault.peer.and_then(|peer| self.scenario.peers[peer].host);
            let is_cut =
                matches!(fault.kind, FaultKind::Down | FaultKind::Hole(_) | FaultKind::Stall(_));
            let is_shared = is_cut && matches!(fault.trigger, Trigger::At(_));
            if host.is_some() && is_shared && !self.one_in(3) {
                let peers = self.scenario.peers.iter().enumerate();
                let mates = peers.filter(|&(peer, it)| it.host == host && Some(peer) != fault.peer);
                let copies: Vec<_> =
                    mates.map(|(peer, _)| Fault { peer: Some(peer), ..fault }).collect();
                self.scenario.faults.extend(copies);
            }
        }
    }

    /// Gives some peers tables that grow or few descriptors, and some drivers more to say.
    pub(super) fn vary_resources(&mut self) {
        let peers = self.scenario.peers.len();
        for peer in 0..peers {
            self.scenario.peers[peer].settings.grow_unmatched = self.one_in(3);
            self.scenario.peers[peer].descriptors = self.one_in(6).then_some(peers as u32 + 1);
        }
        for rail in 0..self.scenario.rails.len() {
            self.scenario.rails[rail].tells_transit = !self.one_in(3);
        }
    }
}
