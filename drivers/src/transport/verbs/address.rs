//! The address of a port. Its first byte holds its kind and the port's [`Place`]. The 3-byte number
//! of the port's datagram queue pair and a route follow.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::transport::rdma::adapter::Distance;

pub(super) const MAX_LEN: usize = 22;

/// The subnet prefix that an InfiniBand fabric has unless it is given another. It is not encoded.
const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

/// The kind of an address is in the low bits of its first byte.
const LOCAL: u8 = 1;
const GLOBAL: u8 = 2;
const ROCE_V1: u8 = 3;
const ROCE_V2: u8 = 4;
const KIND_BITS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    /// An InfiniBand port's LID, with a hash of its subnet prefix. The GUID is the rest of its GID,
    /// for the peers that must send a global header.
    Local {
        lid: u16,
        subnet: u16,
        guid: u64,
    },
    /// An InfiniBand port whose packets need a global header, in both directions.
    Global {
        lid: u16,
        gid: Ipv6Addr,
    },
    RoceV1(Ipv6Addr),
    RoceV2(Ipv6Addr),
}

fn prefix(gid: Ipv6Addr) -> u64 {
    (gid.to_bits() >> 64) as u64
}

fn join(prefix: u64, guid: u64) -> Ipv6Addr {
    Ipv6Addr::from_bits(u128::from(prefix) << 64 | u128::from(guid))
}

/// The default prefix gives 0.
fn hash_prefix(gid: Ipv6Addr) -> u16 {
    let parts = join(prefix(gid) ^ DEFAULT_PREFIX, 0).segments();
    parts[..4].iter().fold(0, |hash: u16, part| hash.rotate_left(5) ^ part)
}

impl Route {
    pub fn local(lid: u16, gid: Ipv6Addr) -> Self {
        Self::Local { lid, subnet: hash_prefix(gid), guid: gid.to_bits() as u64 }
    }

    pub fn lid(self) -> u16 {
        match self {
            Self::Local { lid, .. } | Self::Global { lid, .. } => lid,
            Self::RoceV1(_) | Self::RoceV2(_) => 0,
        }
    }

    /// Returns the GID, if all of the port's packets carry it.
    pub fn gid(self) -> Option<Ipv6Addr> {
        match self {
            Self::Local { .. } => None,
            Self::Global { gid, .. } | Self::RoceV1(gid) | Self::RoceV2(gid) => Some(gid),
        }
    }

    /// Returns the GID for the global header of packets to `remote`, if either port needs one.
    pub fn gid_of(self, remote: Self) -> Option<Ipv6Addr> {
        match (self, remote) {
            (Self::Global { gid, .. }, Self::Local { guid, .. }) => Some(join(prefix(gid), guid)),
            _ => remote.gid(),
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
            (Self::Local { subnet, .. }, Self::Global { gid, .. })
            | (Self::Global { gid, .. }, Self::Local { subnet, .. }) => {
                (hash_prefix(gid) == subnet).then_some(Distance::Unknown)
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
            Self::Local { lid, guid, .. } => write!(f, "LID {lid}, GUID {guid:#018x}"),
            Self::Global { lid, gid } => write!(f, "LID {lid}, GID {gid}"),
            Self::RoceV1(gid) => write!(f, "{} (RoCE v1)", gid.to_canonical()),
            Self::RoceV2(gid) => write!(f, "{} (RoCE v2)", gid.to_canonical()),
        }
    }
}

/// Five bits that stand for a port's place in its host. The hosts of a cluster are cabled alike, so
/// `mlx5_2:1` most likely reaches another host's `mlx5_2:1`, whichever other ports either host lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place(u8);

impl Place {
    /// The place follows from the number at the end of the device's name, and from the port's.
    pub fn new(device: &str, port: u8) -> Self {
        let digits = device.rsplit(|letter: char| !letter.is_ascii_digit()).next();
        let number: u8 = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
        // The bits of the port's number are reversed, so that small numbers of both kinds do not collide.
        Self((number ^ port.wrapping_sub(1).reverse_bits() >> KIND_BITS) & u8::MAX >> KIND_BITS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub route: Route,
    pub place: Place,
    pub number: u32,
}

impl Address {
    pub fn encode(self) -> Vec<u8> {
        let short = |gid: Ipv6Addr| {
            gid.to_ipv4_mapped().map_or(gid.octets().to_vec(), |ip| ip.octets().to_vec())
        };
        let (kind, route) = match self.route {
            Route::Local { lid, subnet, guid } => {
                let subnet = if subnet == 0 { &[][..] } else { &subnet.to_le_bytes() };
                (LOCAL, [&lid.to_le_bytes(), subnet, &guid.to_be_bytes()].concat())
            }
            Route::Global { lid, gid } => {
                let skipped = if prefix(gid) == DEFAULT_PREFIX { 8 } else { 0 };
                (GLOBAL, [&lid.to_le_bytes(), &gid.octets()[skipped..]].concat())
            }
            Route::RoceV1(gid) => (ROCE_V1, short(gid)),
            Route::RoceV2(gid) => (ROCE_V2, short(gid)),
        };
        [&[self.place.0 << KIND_BITS | kind], &self.number.to_le_bytes()[..3], &route].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[first, low, middle, high], rest) = bytes.split_first_chunk()?;
        let gid = || {
            let short = <[u8; 4]>::try_from(rest).map(|ip| Ipv4Addr::from(ip).to_ipv6_mapped());
            short.or_else(|_| <[u8; 16]>::try_from(rest).map(Ipv6Addr::from)).ok()
        };
        let route = match first & !(u8::MAX << KIND_BITS) {
            ROCE_V1 => Route::RoceV1(gid()?),
            ROCE_V2 => Route::RoceV2(gid()?),
            kind => decode_infiniband(kind, rest)?,
        };
        let number = u32::from_le_bytes([low, middle, high, 0]);
        Some(Self { route, place: Place(first >> KIND_BITS), number })
    }
}

fn decode_infiniband(kind: u8, bytes: &[u8]) -> Option<Route> {
    let (&lid, rest) = bytes.split_first_chunk()?;
    let (subnet, &guid) = rest.split_last_chunk()?;
    let (lid, guid) = (u16::from_le_bytes(lid), u64::from_be_bytes(guid));
    Some(match (kind, subnet) {
        (LOCAL, []) => Route::Local { lid, subnet: 0, guid },
        (LOCAL, &[low, high]) => {
            Route::Local { lid, subnet: u16::from_le_bytes([low, high]), guid }
        }
        (GLOBAL, []) => Route::Global { lid, gid: join(DEFAULT_PREFIX, guid) },
        (GLOBAL, _) => {
            Route::Global { lid, gid: join(u64::from_be_bytes(subnet.try_into().ok()?), guid) }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn gid(text: &str) -> Ipv6Addr {
        text.parse().unwrap()
    }

    fn global(text: &str) -> Route {
        Route::Global { lid: 7, gid: gid(text) }
    }

    #[test]
    fn version_2_keeps_its_bytes() {
        for (route, bytes) in [
            (Route::local(7, gid("fe80::9")), &b"\x11\x03\x02\x01\x07\0\0\0\0\0\0\0\0\x09"[..]),
            (
                Route::local(7, gid("fe80:0:0:1::9")),
                b"\x11\x03\x02\x01\x07\0\x01\0\0\0\0\0\0\0\0\x09",
            ),
            (global("fe80::9"), b"\x12\x03\x02\x01\x07\0\0\0\0\0\0\0\0\x09"),
            (global("fec0::9"), b"\x12\x03\x02\x01\x07\0\xfe\xc0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09"),
            (
                Route::RoceV1(gid("fe80::9")),
                b"\x13\x03\x02\x01\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x09",
            ),
            (Route::RoceV2(gid("::ffff:10.0.0.1")), b"\x14\x03\x02\x01\x0a\0\0\x01"),
        ] {
            let address = Address { route, place: Place::new("mlx5_2", 1), number: 0x01_0203 };
            assert_eq!((&address.encode()[..], Address::decode(bytes)), (bytes, Some(address)));
            assert!(bytes.len() <= MAX_LEN && Address::decode(&bytes[..bytes.len() - 1]).is_none());
        }
    }

    #[test]
    fn the_ports_of_a_large_host_have_places_of_their_own() {
        let ports = (0..16).flat_map(|device| [1, 2].map(|port| (format!("mlx5_{device}"), port)));
        let places: BTreeSet<_> = ports.map(|(device, port)| Place::new(&device, port).0).collect();
        assert_eq!(places, (0..32).collect());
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

    #[test]
    fn both_ends_send_a_global_header_if_either_needs_one() {
        let (plain, needy) = (Route::local(1, gid("fec0::1")), global("fec0::2"));
        for (from, to, header) in [(plain, needy, "fec0::2"), (needy, plain, "fec0::1")] {
            assert_eq!(from.distance(None, to, false), Some(Distance::Unknown));
            assert_eq!(from.gid_of(to), Some(gid(header)));
        }
        assert_eq!(plain.gid_of(Route::local(2, gid("fec0::3"))), None);
        assert_eq!(plain.distance(None, global("fe80::2"), false), None);
    }
}
