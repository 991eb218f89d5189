//! Which of our addresses should dial which of a peer's.
//!
//! Both ends reckon alike, and the links are the union of what they find. A pair that turns out
//! not to work costs only its dials.

use std::net::IpAddr;

use rerail_core::{MAX_LINKS, RailId};

use super::Interface;

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[derive(Clone, Copy)]
struct Pair<'a> {
    ids: (RailId, RailId),
    ours: &'a Interface,
    theirs: IpAddr,
}

impl Pair<'_> {
    fn shares_subnet(&self) -> bool {
        self.ours.address.contains(&self.theirs)
    }
}

/// The pairs of rails that should have a link, best first.
pub(super) fn pair(
    ours: &[(RailId, &Interface)],
    theirs: &[(RailId, IpAddr)],
    same_host: bool,
) -> Vec<(RailId, RailId)> {
    let is_own = |address| ours.iter().any(|(_, rail)| rail.address.addr() == address);
    let mut candidates: Vec<_> = ours
        .iter()
        .flat_map(|&(local, ours)| {
            theirs.iter().map(move |&(remote, theirs)| Pair { ids: (local, remote), ours, theirs })
        })
        .filter(|pair| {
            let near = pair.ours.address.addr();
            let alike = near.is_ipv4() == pair.theirs.is_ipv4()
                && near.is_loopback() == pair.theirs.is_loopback();
            // From another host, these addresses would lead to this one.
            alike && (same_host || !(near.is_loopback() || is_own(pair.theirs)))
        })
        .collect();
    if candidates.iter().any(|pair| pair.theirs.is_loopback()) {
        candidates.retain(|pair| pair.theirs.is_loopback());
    }
    candidates.sort_by_key(|pair| {
        let (near, far) = (bits(pair.ours.address.addr()), bits(pair.theirs));
        (!pair.shares_subnet(), pair.theirs.is_ipv6(), near ^ far, near.min(far))
    });

    let mut chosen: Vec<Pair> = Vec::new();
    // How many of a pair's two rails have a link already. A device's IPv4 link stands for its IPv6 one.
    let busy = |chosen: &[Pair], pair: &Pair| {
        let twin = |other: &Pair| {
            other.ours.device == pair.ours.device && other.theirs.is_ipv4() != pair.theirs.is_ipv4()
        };
        if !pair.ours.named && chosen.iter().any(twin) {
            return 2;
        }
        u8::from(chosen.iter().any(|other| other.ids.0 == pair.ids.0))
            + u8::from(chosen.iter().any(|other| other.ids.1 == pair.ids.1))
    };
    // Within subnets: one to one, and then a partner for each rail that is left.
    for most_busy in [0, 1] {
        for pair in candidates.iter().filter(|pair| pair.shares_subnet()) {
            if busy(&chosen, pair) <= most_busy {
                chosen.push(*pair);
            }
        }
    }
    // Only dialling tells which of the others have a route.
    let routed = candidates.iter().filter(|pair| busy(&chosen, pair) == 0);
    chosen.iter().chain(routed).map(|pair| pair.ids).take(MAX_LINKS).collect()
}

#[cfg(test)]
mod tests {
    use super::super::interface::tests::interface;
    use super::*;

    /// `ours` is a list of `device=address/prefix`.
    fn pairs(ours: &str, theirs: &str, same_host: bool) -> Vec<(u8, u8)> {
        let rails: Vec<_> = ours
            .split(' ')
            .filter_map(|rail| rail.split_once('='))
            .map(|(a, b)| interface(a, b))
            .collect();
        let ours: Vec<_> = (0..).map(RailId).zip(&rails).collect();
        let theirs: Vec<_> = (0..)
            .map(RailId)
            .zip(theirs.split(' ').map(|address| address.parse().unwrap()))
            .collect();
        let mut pairs: Vec<_> =
            pair(&ours, &theirs, same_host).into_iter().map(|(a, b)| (a.0, b.0)).collect();
        pairs.sort_unstable();
        pairs
    }

    #[test]
    fn rails_pair_by_subnet_not_by_position() {
        assert_eq!(
            pairs("a=10.0.0.1/24 b=10.0.1.1/24", "10.0.1.2 10.0.0.2", false),
            [(0, 1), (1, 0)]
        );
        assert_eq!(pairs("a=10.0.0.1/24 b=10.0.1.1/24", "10.0.1.2", false), [(1, 0)]);
    }

    #[test]
    fn every_rail_in_a_shared_subnet_gets_a_link() {
        assert_eq!(pairs("a=10.0.0.1/24", "10.0.0.2 10.0.0.3", false), [(0, 0), (0, 1)]);
        assert_eq!(
            pairs("a=10.0.0.1/24 b=10.0.0.2/24", "10.0.0.3 10.0.0.4", false),
            [(0, 1), (1, 0)]
        );
    }

    #[test]
    fn addresses_that_lead_back_here_are_not_dialled() {
        let ours = "eth=10.0.0.1/24 bridge=172.17.0.1/16 lo=127.0.0.1/8";
        assert_eq!(pairs(ours, "10.0.0.2 172.17.0.1 127.0.0.1", false), [(0, 0)]);
        assert_eq!(pairs(ours, "10.0.0.1 172.17.0.1 127.0.0.1", true), [(2, 2)]);
    }

    #[test]
    fn a_device_uses_one_family() {
        assert_eq!(pairs("a=10.0.0.1/24 a=fd00::1/64", "10.0.0.2 fd00::2", false), [(0, 0)]);
        assert_eq!(pairs("a=10.0.0.1/24 a=fd00::1/64", "fd00::2", false), [(1, 0)]);
    }

    #[test]
    fn without_a_shared_subnet_all_pairs_are_tried() {
        assert_eq!(
            pairs("a=10.0.0.1/24 b=10.0.1.1/24", "10.9.0.1 10.9.1.1", false),
            [(0, 0), (0, 1), (1, 0), (1, 1)]
        );
    }
}
