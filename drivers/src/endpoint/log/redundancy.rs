//! The lines for a peer that is reached, but by fewer ways than its rails promise.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rerail_core::{LinkReport, PeerId, RailId};

use super::names::{Names, line};
use super::paths::AFTERMATH;
use super::unreachable::answers;
use super::works;
use crate::card::HostTag;
use crate::endpoint::{Drivers, Host, Reach};

/// A link is reported when its dials have failed for this long. That is time for a second address.
const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Shortfall {
    /// The link between these rails, ours first, does not come up.
    NoLink(RailId, RailId),
    SharedDevice,
}

/// Each shortfall is logged once for a host, however many peers are there.
#[derive(Debug, Default)]
pub(in crate::endpoint) struct RedundancyLog {
    told: HashSet<(HostTag, Shortfall)>,
    /// When each was last said to be over. Dials that began before that go on failing for a while.
    ended: HashMap<(HostTag, Shortfall), Duration>,
}

fn leaves_the_host(host: &Host, link: &LinkReport) -> bool {
    host.rails.offer(link.local).is_some_and(|offer| offer.reach == Reach::Network)
}

impl RedundancyLog {
    /// Says whether a shortfall is news.
    fn tell(&mut self, host: &Host, peer: PeerId, shortfall: Shortfall) -> bool {
        let tag = host.directory.of(peer).map(|routes| routes.origin().tag);
        let Some(key) = tag.map(|tag| (tag, shortfall)) else { return false };
        self.ended.get(&key).is_none_or(|at| host.now() >= *at + AFTERMATH) && self.told.insert(key)
    }

    /// Logs a link that does not come up while others do, if one of its rails is left with none.
    pub fn on_dial_failed(&mut self, host: &Host, drivers: &Drivers, link: &LinkReport) {
        let working: Vec<_> = host.engine.links(link.peer).filter(works).collect();
        let is_needed = working.iter().all(|other| other.local != link.local)
            || working.iter().all(|other| other.remote != link.remote);
        let failures = host.attempts.failures(link.link);
        let lasts = failures.is_some_and(|it| it.count > 1 && host.now() >= it.since + PATIENCE);
        if (lasts && is_needed && !working.is_empty() && leaves_the_host(host, link))
            && self.tell(host, link.peer, Shortfall::NoLink(link.local, link.remote))
        {
            let answers = answers(host, drivers, link).join("; ");
            line!(warn, Names::of_link(host, drivers, link), "link stays down: {answers}");
        }
    }

    /// Looks at a peer's links when one may have come up.
    pub fn on_hello(&mut self, host: &Host, drivers: &Drivers, peer: PeerId) {
        let Some(tag) = host.directory.of(peer).map(|routes| routes.origin().tag) else { return };
        for link in host.engine.links(peer).filter(works) {
            let key = (tag, Shortfall::NoLink(link.local, link.remote));
            if self.told.remove(&key) {
                self.ended.insert(key, host.now());
                line!(info, Names::of_link(host, drivers, &link), "link up");
            }
        }
        self.check_sharing(host, drivers, peer);
    }

    /// Logs it if a peer has several links, and one device carries them all.
    fn check_sharing(&mut self, host: &Host, drivers: &Drivers, peer: PeerId) {
        let may_work = |link: &LinkReport| {
            works(link) || host.attempts.failures(link.link).is_none() && !link.has_been_up
        };
        let links: Vec<_> = host.engine.links(peer).filter(may_work).collect();
        let [first, ..] = &links[..] else { return };
        if links.iter().filter(|link| works(link)).count() < 2
            || !links.iter().all(|link| leaves_the_host(host, link))
        {
            return;
        }
        let ports = |link: &LinkReport| host.rails.offer(link.local).map(|offer| &offer.ports);
        let shared = if links.iter().all(|link| ports(link) == ports(first)) {
            ports(first).map(|ports| ports.join(" and ")).unwrap_or_default()
        } else if links.iter().all(|link| link.remote == first.remote) {
            "one device of the peer's".into()
        } else {
            return;
        };
        if self.tell(host, peer, Shortfall::SharedDevice) {
            let names = Names::of_link(host, drivers, first);
            line!(warn, names, "all links to the peer share {shared}, so they fail together");
        }
    }
}
