//! Which pairs of rails get a link. A peer has room for only so many, so the drivers' guesses come
//! in stages, and a later stage is tried only where the earlier ones do not work.

use std::time::Duration;

use rerail_core::{LinkReport, LinkState, MAX_LINKS, PeerId, RailId};

use super::Endpoint;
use super::host::Driver;
use super::log::works;

type Pair = (RailId, RailId);

/// How many links an end makes before a hello has come. A card may lack some rails, so the two ends
/// may choose different pairs, and a link works only if both have room for it.
const FIRST_LINKS: usize = MAX_LINKS / 2;

/// Spare pairs are tried while a peer has fewer links than this. The rest is left for rails that come later.
const LINKS_WITH_SPARES: usize = MAX_LINKS * 3 / 4;

/// While another link works, one that has never been up has this long before a spare pair is
/// tried. That is time for each of its addresses, and for a neighbour to learn one anew.
const SPARE_AFTER: Duration = Duration::from_millis(2500);

/// Merges the drivers' lists, so that every driver and every rail has a link before any has a second.
pub(super) fn merge(lists: Vec<Vec<Pair>>) -> Vec<Pair> {
    let mut ranked = Vec::new();
    for list in &lists {
        for (turn, &pair) in list.iter().enumerate() {
            let has_link =
                |side: fn(&Pair) -> RailId| list[..turn].iter().any(|it| side(it) == side(&pair));
            let linked = u8::from(has_link(|pair| pair.0)) + u8::from(has_link(|pair| pair.1));
            ranked.push(((linked, turn), pair));
        }
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, pair)| pair).collect()
}

impl Endpoint {
    pub(super) fn add_first_links(&mut self, peer: PeerId) {
        self.add_best_links(peer, FIRST_LINKS);
        self.add_links_if_all_fail(peer);
        if self.links(peer).next().is_none()
            && let Some(&pair) = self.pairs(peer, <dyn Driver>::spare_pairs).first()
        {
            self.add_link(peer, pair);
        }
    }

    pub(super) fn add_links(&mut self, peer: PeerId) {
        self.add_best_links(peer, usize::MAX);
    }

    /// If none of the first links brings a hello, the other pairs are tried too. Says whether all fail still.
    pub(super) fn add_links_if_all_fail(&mut self, peer: PeerId) -> bool {
        let all_fail = |endpoint: &Self| {
            endpoint.links(peer).all(|link| {
                link.state == LinkState::MappedOut
                    || endpoint.host.attempts.failures(link.link).is_some_and(|it| it.count > 0)
            })
        };
        if all_fail(self) {
            self.add_links(peer);
        }
        all_fail(self)
    }

    /// Tries another pair of rails if a link's dials have failed for long enough.
    pub(super) fn add_spare_link(&mut self, failed: &LinkReport) {
        if self.peer(failed.peer).is_some_and(|peer| peer.suspended) {
            return;
        }
        let all_fail = self.add_links_if_all_fail(failed.peer);
        let links: Vec<_> = self.links(failed.peer).collect();
        let failures = self.host.attempts.failures(failed.link);
        let is_overdue = !failed.has_been_up
            && failures.is_some_and(|it| it.count > 0 && self.host.now >= it.since + SPARE_AFTER);
        // A link is never removed, so one dial that a busy host has let run out is no reason for another.
        let fails_again = all_fail && failures.is_some_and(|it| it.count > 1);
        if links.len() >= LINKS_WITH_SPARES || !(fails_again || is_overdue) {
            return;
        }
        let mut spares = self.pairs(failed.peer, <dyn Driver>::spare_pairs);
        spares.retain(|&(local, remote)| {
            links.iter().all(|link| (link.local, link.remote) != (local, remote))
                && (all_fail || local == failed.local || remote == failed.remote)
        });
        let rails_at_work = |&(local, remote): &Pair| {
            let at_work =
                |uses: &dyn Fn(&LinkReport) -> bool| links.iter().any(|it| works(it) && uses(it));
            u8::from(at_work(&|link| link.local == local))
                + u8::from(at_work(&|link| link.remote == remote))
        };
        if let Some(pair) =
            spares.into_iter().min_by_key(rails_at_work).filter(|it| rails_at_work(it) < 2)
        {
            self.add_link(failed.peer, pair);
        }
    }

    fn pairs(&mut self, peer: PeerId, list: super::drivers::Pairing) -> Vec<Pair> {
        let routes = self.host.directory.of(peer).cloned();
        routes.map(|routes| self.drivers.pairs(&mut self.host, &routes, list)).unwrap_or_default()
    }

    fn add_best_links(&mut self, peer: PeerId, most: usize) {
        for pair in self.pairs(peer, <dyn Driver>::pair).into_iter().take(most) {
            self.add_link(peer, pair);
        }
    }

    fn add_link(&mut self, peer: PeerId, (local, remote): Pair) {
        if let Err(error) = self.host.engine.add_link(peer, local, remote) {
            tracing::debug!(%error, rail = self.rail_name(local), "left a pair of rails without a link");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_driver_and_every_rail_comes_before_any_second_link() {
        let pairs = |list: &[(u8, u8)]| list.iter().map(|&(a, b)| (RailId(a), RailId(b))).collect();
        let (fast, slow) = ([(0, 0), (0, 1), (1, 1), (1, 0), (2, 2), (3, 3)], [(8, 8), (9, 9)]);
        let merged: Vec<_> =
            pairs(&[(0, 0), (8, 8), (9, 9), (2, 2), (3, 3), (0, 1), (1, 1), (1, 0)]);
        assert_eq!(merge(vec![pairs(&fast), pairs(&slow)]), merged);
    }
}
