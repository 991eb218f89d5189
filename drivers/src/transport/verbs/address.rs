//! The address of a port. A card encodes it as a kind, the 3-byte number of the port's datagram
//! queue pair, and a route.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::transport::rdma::adapter::Distance;

pub(super) const MAX_LEN: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    /// An InfiniBand port's LID, with a hash of its subnet prefix.
    Local {
        lid: u16,
        subnet: u16,
    },
    /// An InfiniBand port whose packets need a global header.
    Global {
        lid: u16,
        gid: Ipv6Addr,
    },
    RoceV1(Ipv6Addr),
    RoceV2(Ipv6Addr),
}

impl Route {
    pub fn local(lid: u16, gid: Ipv6Addr) -> Self {
        Self::Local {
            lid,
            subnet: gid.segments()[..4]
                .iter()
                .fold(0, |hash: u16, part| hash.rotate_left(5) ^ part),
        }
    }

    pub fn lid(self) -> u16 {
        match self {
            Self::Local { lid, .. } | Self::Global { lid, .. } => lid,
            Self::RoceV1(_) | Self::RoceV2(_) => 0,
        }
    }

    /// Returns the GID, if packets carry it.
    pub fn gid(self) -> Option<Ipv6Addr> {
        match self {
            Self::Local { .. } => None,
            Self::Global { gid, .. } | Self::RoceV1(gid) | Self::RoceV2(gid) => Some(gid),
        }
    }

    /// Returns `None` if this route cannot reach `remote`. `subnet` is this route's IP subnet, if it has one.
    pub fn distance(
        self,
        subnet: Option<IpNet>,
        remote: Self,
        same_host: bool,
    ) -> Option<Distance> {
        match (self, remote) {
            _ if self == remote && same_host => Some(Distance::Subnet(0)),
            // Separate fabrics often keep the default prefix, so an equal one proves nothing.
            (Self::Local { subnet: ours, .. }, Self::Local { subnet, .. }) => {
                (ours == subnet).then_some(Distance::Unknown)
            }
            (Self::Global { .. }, Self::Global { .. }) => Some(Distance::Unknown),
            (Self::RoceV1(ours), Self::RoceV1(theirs))
            | (Self::RoceV2(ours), Self::RoceV2(theirs)) => {
                let alike = ours.to_canonical().is_ipv4() == theirs.to_canonical().is_ipv4()
                    && ours.is_unicast_link_local() == theirs.is_unicast_link_local();
                let near = !ours.is_unicast_link_local()
                    && subnet.is_some_and(|subnet| subnet.contains(&theirs.to_canonical()));
                alike.then_some(if near {
                    Distance::Subnet(ours.to_bits() ^ theirs.to_bits())
                } else {
                    Distance::Unknown
                })
            }
            _ => None,
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local { lid, .. } => write!(f, "LID {lid}"),
            Self::Global { lid, gid } => write!(f, "LID {lid}, GID {gid}"),
            Self::RoceV1(gid) => write!(f, "{} (RoCE v1)", gid.to_canonical()),
            Self::RoceV2(gid) => write!(f, "{} (RoCE v2)", gid.to_canonical()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub route: Route,
    pub number: u32,
}

impl Address {
    pub fn encode(self) -> Vec<u8> {
        let short = |gid: Ipv6Addr| {
            gid.to_ipv4_mapped().map_or(gid.octets().to_vec(), |ip| ip.octets().to_vec())
        };
        let (kind, route) = match self.route {
            Route::Local { lid, subnet } => (1, [lid.to_le_bytes(), subnet.to_le_bytes()].concat()),
            Route::Global { lid, gid } => (2, [&lid.to_le_bytes()[..], &gid.octets()].concat()),
            Route::RoceV1(gid) => (3, short(gid)),
            Route::RoceV2(gid) => (4, short(gid)),
        };
        [&[kind], &self.number.to_le_bytes()[..3], &route].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[kind, low, middle, high], rest) = bytes.split_first_chunk()?;
        let gid = |bytes: &[u8]| {
            let short = <[u8; 4]>::try_from(bytes).map(|ip| Ipv4Addr::from(ip).to_ipv6_mapped());
            short.or_else(|_| <[u8; 16]>::try_from(bytes).map(Ipv6Addr::from)).ok()
        };
        let route = match (kind, rest) {
            (1, &[a, b, c, d]) => {
                Route::Local { lid: u16::from_le_bytes([a, b]), subnet: u16::from_le_bytes([c, d]) }
            }
            (2, [a, b, rest @ ..]) => {
                Route::Global { lid: u16::from_le_bytes([*a, *b]), gid: gid(rest)? }
            }
            (3, _) => Route::RoceV1(gid(rest)?),
            (4, _) => Route::RoceV2(gid(rest)?),
            _ => return None,
        };
        Some(Self { route, number: u32::from_le_bytes([low, middle, high, 0]) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gid(text: &str) -> Ipv6Addr {
        text.parse().unwrap()
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        for (route, bytes) in [
            (Route::local(7, gid("fe80::9")), &b"\x01\x03\x02\x01\x07\0\x40\x7f"[..]),
            (
                Route::Global { lid: 7, gid: gid("fe80::9") },
                b"\x02\x03\x02\x01\x07\0\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x09",
            ),
            (
                Route::RoceV1(gid("fe80::9")),
                b"\x03\x03\x02\x01\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x09",
            ),
            (Route::RoceV2(gid("::ffff:10.0.0.1")), b"\x04\x03\x02\x01\x0a\0\0\x01"),
        ] {
            let address = Address { route, number: 0x01_0203 };
            assert_eq!((&address.encode()[..], Address::decode(bytes)), (bytes, Some(address)));
            assert!(bytes.len() <= MAX_LEN && Address::decode(&bytes[..bytes.len() - 1]).is_none());
        }
    }

    #[test]
    fn only_like_routes_pair() {
        let (ours, subnet) = (Route::RoceV2(gid("::ffff:10.0.0.1")), "10.0.0.1/24".parse().ok());
        let to = |remote| ours.distance(subnet, remote, false);
        assert_eq!(to(Route::RoceV2(gid("::ffff:10.0.0.2"))), Some(Distance::Subnet(3)));
        assert_eq!(to(Route::RoceV2(gid("::ffff:10.0.1.2"))), Some(Distance::Unknown));
        for remote in [
            Route::RoceV2(gid("fd00::2")),
            Route::RoceV1(gid("::ffff:10.0.0.2")),
            Route::local(1, gid("fe80::1")),
        ] {
            assert_eq!(to(remote), None);
        }
        let to = |remote| {
            Route::local(1, gid("fe80::1")).distance(None, Route::local(2, gid(remote)), false)
        };
        assert_eq!([to("fe80::2"), to("fe80:0:0:1::2")], [Some(Distance::Unknown), None]);
    }
}
