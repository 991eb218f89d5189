//! The ways from one of our rails to one of a peer's: which of its addresses to dial, and from which of ours.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use super::address::{Mark, TcpAddress};
use super::interface::Interface;
use super::network::{Network, is_scoped};

/// A link tries at most so many ways in turn, as each that is dead costs a dial timeout.
const MOST_WAYS: usize = 4;

/// Why a way should work, the best reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// The two ends have met at that address.
    Met,
    Loopback,
    /// The address is this host's own.
    Own,
    /// The two rails share a subnet.
    Direct,
    /// Our device has a route there, with a prefix of this length.
    Routed(Reverse<u8>),
    /// It has none, so the packets must leave by another device.
    Unrouted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Way {
    pub kind: Kind,
    /// `None` stands for the link-local address of our device.
    pub from: Option<IpAddr>,
    pub to: SocketAddr,
    /// The socket is bound to our device.
    pub is_bound: bool,
}

/// Returns the way to one address that is not link-local, if our rail has an address to dial it from.
fn way(network: &Network, ours: &Interface, theirs: TcpAddress) -> Option<Way> {
    let (to, ip) = (theirs.socket, theirs.socket.ip());
    let is_alike = |own: IpAddr| {
        (own.is_ipv4(), own.is_loopback()) == (ip.is_ipv4(), ip.is_loopback()) && !is_scoped(own)
    };
    let mut sources = ours.addresses.iter().filter(|net| is_alike(net.addr()));
    let neighbour = sources.clone().find(|net| net.contains(&ip));
    let from = neighbour.or(sources.next())?.addr();
    let routes = ours.routes.iter().filter(|route| route.to.contains(&ip));
    let kind = match routes.map(|route| route.to.prefix_len()).max() {
        _ if ip.is_loopback() => Kind::Loopback,
        _ if network.has(ip) => Kind::Own,
        _ if neighbour.is_some() => Kind::Direct,
        Some(prefix) => Kind::Routed(Reverse(prefix)),
        // The routing table serves a rail that has no device.
        None if !ours.is_bound => Kind::Routed(Reverse(0)),
        None => Kind::Unrouted,
    };
    let is_bound = ours.is_bound && matches!(kind, Kind::Direct | Kind::Routed(_));
    // A reply to another of our devices would leave by the wire, as the far socket is bound to its own.
    let from = if kind == Kind::Own { ip } else { from };
    let is_met = theirs.mark == Some(Mark::Met) && kind != Kind::Unrouted;
    Some(Way { kind: if is_met { Kind::Met } else { kind }, from: Some(from), to, is_bound })
}

/// Returns the ways to a rail with these addresses, best first. `is_near` says that it may be on
/// this host; from another, loopback and our own addresses would lead back here.
pub(super) fn ways(
    network: &Network,
    ours: &Interface,
    theirs: &[TcpAddress],
    is_near: bool,
) -> Vec<Way> {
    let (scoped, global): (Vec<_>, Vec<_>) =
        theirs.iter().partition(|it| is_scoped(it.socket.ip()));
    let mut ways: Vec<_> =
        global.into_iter().filter_map(|&theirs| way(network, ours, theirs)).collect();
    ways.retain(|way| is_near || !matches!(way.kind, Kind::Loopback | Kind::Own));
    if ways.iter().any(|way| way.kind != Kind::Unrouted) {
        ways.retain(|way| way.kind != Kind::Unrouted);
    }
    // A shared subnet shows that the two devices are on one link.
    if ways.iter().any(|way| way.kind == Kind::Direct && way.is_bound) {
        let way = |it: &&TcpAddress| Way {
            kind: Kind::Direct,
            from: None,
            to: it.socket,
            is_bound: true,
        };
        ways.splice(..0, scoped.iter().map(way));
    }
    ways.sort_by_key(|way| way.kind);
    ways.truncate(MOST_WAYS);
    ways
}
