//! Which of our rails should have a link to which of a peer's.
//!
//! Both ends reckon alike as far as they can, and the links are the union of what they find.

use std::net::IpAddr;

use rerail_core::RailId;

use super::address::{Mark, TcpAddress};
use super::interface::Interface;
use super::network::{Network, is_scoped};
use super::ways::{Kind, Way, ways};

type Pair = (RailId, RailId);

/// What is known of a peer's TCP rails.
#[derive(Debug)]
pub(super) struct Peer {
    pub rails: Vec<(RailId, Vec<TcpAddress>)>,
    /// It has the same host tag as we have.
    pub seems_near: bool,
    /// It may have more rails.
    pub is_partial: bool,
}

impl Peer {
    /// Whether it is on this host. Its addresses tell that better than its tag, where it has any but loopback.
    fn is_near(&self, network: &Network) -> bool {
        let addresses =
            self.rails.iter().flat_map(|rail| &rail.1).filter(|it| it.mark != Some(Mark::Met));
        let outer =
            addresses.filter(|it| !it.socket.ip().is_loopback() && !is_scoped(it.socket.ip()));
        // Every host with containers has the same address on their bridge.
        let tells = outer.clone().any(|it| it.mark.is_none());
        (self.seems_near || tells) && outer.into_iter().all(|it| network.has(it.socket.ip()))
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    pair: Pair,
    way: Way,
    /// One of its two devices seems to lead nowhere.
    is_doubtful: bool,
}

impl Candidate {
    /// Returns its place in the order of choice, the likeliest first.
    fn rank(&self) -> impl Ord + use<> {
        let bits = |address| match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        // Devices in one subnet pair in their order, as cables are plugged. Elsewhere like addresses do.
        let distance = match (self.way.kind, self.way.from) {
            (Kind::Direct, _) | (_, None) => 0,
            (_, Some(from)) => bits(from) ^ bits(self.way.to.ip()),
        };
        let (ours, theirs) = (u16::from(self.pair.0.0), u16::from(self.pair.1.0));
        (self.is_doubtful, self.way.kind, distance, ours + theirs, ours.min(theirs))
    }
}

/// Our rails and a peer's.
#[derive(Debug)]
pub(super) struct Pairing<'a> {
    pub network: &'a Network,
    pub ours: Vec<(RailId, &'a Interface)>,
    pub peer: Peer,
}

impl Pairing<'_> {
    fn all_ways(&self, ours: &Interface, theirs: &[TcpAddress]) -> Vec<Way> {
        ways(self.network, ours, theirs, self.peer.seems_near || self.peer.is_near(self.network))
    }

    /// Returns the ways for a link, best first. It leaves by another device than its own only if
    /// no rail has a route to the peer, as it would otherwise just share that rail's fate.
    pub fn ways(&self, (local, remote): Pair) -> Vec<Way> {
        let ours = self.ours.iter().find(|rail| rail.0 == local);
        let theirs = self.peer.rails.iter().find(|rail| rail.0 == remote);
        let mut ways = ours
            .zip(theirs)
            .map(|(ours, theirs)| self.all_ways(ours.1, &theirs.1))
            .unwrap_or_default();
        ways.retain(|way| {
            way.kind != Kind::Unrouted
                || self.candidates().iter().any(|it| it.pair == (local, remote))
        });
        ways
    }

    /// Returns every pair that might work, the likeliest first.
    fn candidates(&self) -> Vec<Candidate> {
        let mut all = Vec::new();
        for &(local, ours) in &self.ours {
            for (remote, theirs) in &self.peer.rails {
                let is_doubtful =
                    ours.leads_nowhere || theirs.iter().any(|it| it.mark == Some(Mark::Inner));
                let candidate = |&way: &Way| Candidate {
                    pair: (local, *remote),
                    way,
                    is_doubtful: is_doubtful && way.kind != Kind::Met,
                };
                all.extend(self.all_ways(ours, theirs).first().map(candidate));
            }
        }
        let is_routed =
            |it: &Candidate| matches!(it.way.kind, Kind::Met | Kind::Direct | Kind::Routed(_));
        let has_route = all.iter().any(|it| is_routed(it) && !it.is_doubtful);
        all.retain(|it| it.way.kind != Kind::Unrouted || !(has_route || it.is_doubtful));
        all.sort_by_key(Candidate::rank);
        all
    }

    /// Returns the pairs that should have a link, and the spare ones, each best first.
    pub fn pairs(&self) -> [Vec<Pair>; 2] {
        let (all, is_near) = (self.candidates(), self.peer.is_near(self.network));
        let has_loopback = all.iter().any(|it| it.way.kind == Kind::Loopback);
        let is_wanted = |it: &&Candidate| match it.way.kind {
            Kind::Met => true,
            Kind::Loopback => is_near,
            Kind::Own => is_near && !has_loopback,
            _ if is_near => false,
            Kind::Direct => true,
            Kind::Routed(_) | Kind::Unrouted => !it.is_doubtful,
        };
        let mut chosen = Vec::<Candidate>::new();
        // First the rails pair one to one. Then each that is left gets the best partner that is like it:
        // a rail that shares no subnet with the peer may not be meant to reach it at all.
        for most_taken in [0, 1] {
            for candidate in all.iter().filter(is_wanted) {
                let (local, remote) = candidate.pair;
                let taken = [
                    chosen.iter().find(|it| it.pair.0 == local),
                    chosen.iter().find(|it| it.pair.1 == remote),
                ];
                let is_direct = |it: &Candidate| it.way.kind <= Kind::Direct;
                let may_share = |other: &Candidate| {
                    !self.peer.is_partial && (is_direct(candidate) || !is_direct(other))
                };
                if taken.iter().flatten().count() <= most_taken
                    && taken.into_iter().flatten().all(may_share)
                {
                    chosen.push(*candidate);
                }
            }
        }
        let wanted: Vec<_> = chosen.iter().map(|it| it.pair).collect();
        let spare = all.iter().map(|it| it.pair).filter(|pair| !wanted.contains(pair)).collect();
        [wanted, spare]
    }
}

#[cfg(test)]
mod tests {
    use super::super::interface::select;
    use super::super::network::tests::network;
    use super::*;

    /// Has `inspect` look at the pairing of two hosts, which are written as for [`network`].
    fn pairing<T>(
        ours: &str,
        theirs: &str,
        seems_near: bool,
        inspect: impl FnOnce(Pairing) -> T,
    ) -> T {
        let (network, far) = (network(ours), select(&network(theirs), &[], None));
        let addresses = |rail: &Interface| {
            let mark = rail.leads_nowhere.then_some(Mark::Inner);
            rail.addresses
                .iter()
                .map(|it| TcpAddress { socket: (it.addr(), 1).into(), mark })
                .collect()
        };
        let rails = (0..).map(RailId).zip(far.iter().map(addresses)).collect();
        let own = select(&network, &[], None);
        let (ours, peer) =
            ((0..).map(RailId).zip(&own).collect(), Peer { rails, seems_near, is_partial: false });
        inspect(Pairing { network: &network, ours, peer })
    }

    /// Returns the wanted pairs and the spare ones, as in `00 11 / 01 10`.
    fn pairs(ours: &str, theirs: &str, seems_near: bool) -> String {
        let words = |pairs: Vec<Pair>| {
            pairs.iter().map(|(a, b)| format!("{}{}", a.0, b.0)).collect::<Vec<_>>().join(" ")
        };
        pairing(ours, theirs, seems_near, |pairing| pairing.pairs().map(words).join(" / "))
    }

    const TWO: &str = "a=10.0.0.1/24 b=10.0.1.1/24";
    const ROUTED: &str = "a=10.0.0.1/24 a=route:0.0.0.0/0 b=10.0.1.1/24 b=route:0.0.0.0/0";

    #[test]
    fn rails_pair_by_subnet_not_by_position() {
        assert_eq!(pairs(TWO, "a=10.0.1.2/24 b=10.0.0.2/24", false), "01 10 / ");
        assert_eq!(pairs(ROUTED, "a=10.0.1.2/24", false), "10 / 00");
    }

    #[test]
    fn every_rail_in_a_shared_subnet_gets_a_link() {
        let theirs = "a=10.0.0.3/24 b=10.0.0.4/24";
        assert_eq!(pairs("a=10.0.0.1/24", theirs, false), "00 01 / ");
        assert_eq!(pairs("a=10.0.0.1/24 b=10.0.0.2/24", theirs, false), "00 11 / 01 10");
    }

    #[test]
    fn routed_rails_pair_one_to_one_by_their_routes() {
        let theirs = "a=10.9.0.1/24 b=10.9.1.1/24";
        assert_eq!(pairs(ROUTED, theirs, false), "00 11 / 01 10");
        assert_eq!(pairs(ROUTED, "a=10.9.0.1/24", false), "00 10 / ");
        let crossed = format!("{ROUTED} a=route:10.9.1.0/24 b=route:10.9.0.0/24");
        assert_eq!(pairs(&crossed, theirs, false), "01 10 / 00 11");
    }

    #[test]
    fn a_rail_with_no_route_is_used_only_if_none_has_one() {
        let far = "a=10.9.0.1/24";
        assert_eq!(pairs(&format!("{TWO} a=route:0.0.0.0/0"), far, false), "00 / ");
        assert_eq!(pairs("b=10.0.1.1/24", far, false), "00 / ");
        let ways =
            |ours, local| pairing(ours, far, false, |it| it.ways((RailId(local), RailId(0))));
        assert!(!ways("b=10.0.1.1/24", 0)[0].is_bound);
        assert_eq!(ways(&format!("{TWO} a=route:0.0.0.0/0"), 1), []);
    }

    #[test]
    fn addresses_that_lead_back_here_are_not_dialled() {
        let host = |last| {
            format!(
                "a=10.0.0.{last}/24 a=route:0.0.0.0/0 lo=127.0.0.1/8 d=kind:bridge d=172.17.0.1/16"
            )
        };
        assert_eq!(pairs(&host(1), &host(2), false), "00 / ");
        assert!(pairs(&host(1), &host(1), true).starts_with("11 / 00"));
    }

    #[test]
    fn addresses_outrank_the_host_tag() {
        let host = |last| format!("a=10.0.0.{last}/24 lo=127.0.0.1/8");
        assert_eq!(pairs(&host(1), &host(2), true), "00 / 11");
        assert_eq!(pairs(&host(1), &host(1), false), "11 / 00");
    }

    #[test]
    fn a_link_has_a_way_for_each_family_and_link_local_first_between_twins() {
        let targets = |ours, theirs| {
            let ways = pairing(ours, theirs, false, |it| it.ways((RailId(0), RailId(0))));
            ways.iter().map(|way| way.to.ip().to_string()).collect::<Vec<_>>()
        };
        let both = "a=10.0.0.1/24 a=fd00::1/64";
        assert_eq!(targets(both, "a=10.0.0.2/24 a=fd00::2/64"), ["10.0.0.2", "fd00::2"]);
        assert_eq!(targets(both, "a=fd00::2/64"), ["fd00::2"]);
        assert_eq!(
            targets(both, "a=10.0.0.2/24 a=fe80::2/64 b=10.0.0.3/24"),
            ["fe80::2", "10.0.0.2"]
        );
    }
}
