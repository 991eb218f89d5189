//! Which peers share their paths, so that the engine can test each path once for them all.
//!
//! Peers do if they are on one host and their rails of the same number are on the same device. The
//! ranks of a job usually are, and those that are given rails of their own form groups of their own.

use std::collections::HashMap;

use rerail_core::{HostId, PeerId};

use super::{Drivers, Host};
use crate::card::{HostTag, Routes};

#[derive(Clone, Copy, Debug)]
struct Group {
    /// Its routes stand for the group's.
    latest: PeerId,
    /// A peer that is alone needs no host, so the group gets a number only with its second,
    /// unless more are expected.
    id: Option<HostId>,
}

#[derive(Debug)]
pub(super) struct Hosts {
    groups: HashMap<HostTag, Box<[Group]>>,
    numbered: u16,
    /// Many processes share each host. They all meet rank 0 first, and would each give it every link.
    expects_company: bool,
}

/// Whether the rails that both list are on the same devices. A short card may leave some out.
fn agree(drivers: &Drivers, one: &Routes, other: &Routes) -> bool {
    one.addresses().all(|first| {
        let of_rail = |routes| Routes::addresses(routes).filter(move |it| it.rail == first.rail);
        let is_shared = |ours| of_rail(other).any(|theirs| drivers.share_device(ours, theirs));
        of_rail(other).next().is_none() || of_rail(one).any(is_shared)
    })
}

impl Hosts {
    pub fn new(processes_per_host: u32) -> Self {
        Self { groups: HashMap::new(), numbered: 0, expects_company: processes_per_host > 2 }
    }

    /// Puts a peer in its group, unless it is in one.
    pub fn place(&mut self, host: &mut Host, drivers: &Drivers, peer: PeerId) {
        let Host { engine, directory, .. } = host;
        let is_new = engine
            .peer(peer)
            .is_some_and(|it| it.host.is_none() && it.identity != engine.identity());
        let Some(routes) = directory.of(peer).filter(|_| is_new) else { return };
        let groups = self.groups.entry(routes.origin().tag).or_default();
        let routes_of = |group: &Group| directory.of(group.latest);
        let fits = |group: &Group| routes_of(group).is_some_and(|it| agree(drivers, it, routes));
        // A group whose last peer is forgotten takes any other.
        let place =
            groups.iter().position(fits).or(groups.iter().position(|it| routes_of(it).is_none()));
        let place = place.unwrap_or_else(|| {
            *groups = groups.iter().copied().chain([Group { latest: peer, id: None }]).collect();
            groups.len() - 1
        });
        let group = &mut groups[place];
        let former = std::mem::replace(&mut group.latest, peer);
        let has_company = former != peer && engine.peer(former).is_some_and(|it| it.end.is_none());
        if group.id.is_none() && (has_company || self.expects_company) && self.numbered < u16::MAX {
            group.id = Some(HostId(self.numbered));
            self.numbered += 1;
            group.id.map(|id| engine.set_host(former, id));
        }
        // Without its host a peer is merely watched by itself.
        group.id.map(|id| engine.set_host(peer, id));
    }
}
