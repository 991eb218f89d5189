//! Queries a port, and chooses the address from which it sends.

use std::io;
use std::net::Ipv6Addr;

use ibverbs_sys as sys;
use if_addrs::IfAddr;
use ipnet::IpNet;

use super::address::Route;
use super::objects::Context;
use crate::RdmaSettings;

/// The value of `IBV_QPF_GRH_REQUIRED`, which the bindings lack.
const NEEDS_GLOBAL_HEADER: u8 = 1;

/// The address from which a port sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Source {
    pub route: Route,
    pub gid_index: u8,
    /// The MTU is in the encoding of verbs, from 1 for 256 bytes to 5 for 4,096.
    pub mtu: u8,
}

impl Source {
    /// Returns the IP subnet of the GID.
    pub fn subnet(&self) -> Option<IpNet> {
        let ip = self.route.gid()?.to_canonical();
        let interface =
            if_addrs::get_if_addrs().ok()?.into_iter().find(|interface| interface.ip() == ip)?;
        let prefix = match interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        };
        IpNet::new(ip, prefix).ok()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PortState {
    pub active: bool,
    /// This is `None` if the port has no usable address.
    pub source: Option<Source>,
    pub max_message: u32,
}

/// Ranks a GID, and the lowest is best. RoCE v2 can be routed, IPv4 takes least room on a card, and a
/// link-local address may lead out of any port.
fn rank(gid: Ipv6Addr, kind: sys::ibv_gid_type) -> (bool, bool, bool) {
    (gid.is_unicast_link_local(), kind != sys::IBV_GID_TYPE_ROCE_V2, gid.to_ipv4_mapped().is_none())
}

/// Returns the route and the index of the best of a port's GIDs, each given with its index and kind.
fn choose(
    gids: &[(u8, Ipv6Addr, sys::ibv_gid_type)],
    lid: u16,
    global: bool,
) -> Option<(Route, u8)> {
    let &(index, gid, kind) = gids.iter().min_by_key(|&&(index, gid, kind)| {
        ((kind != sys::IBV_GID_TYPE_IB).then(|| rank(gid, kind)), index)
    })?;
    let route = match kind {
        sys::IBV_GID_TYPE_ROCE_V1 => Route::RoceV1(gid),
        sys::IBV_GID_TYPE_ROCE_V2 => Route::RoceV2(gid),
        // No subnet manager has given the port a LID.
        _ if lid == 0 => return None,
        _ if global => Route::Global { lid, gid },
        _ => Route::local(lid, gid),
    };
    Some((route, index))
}

impl PortState {
    pub fn query(context: &Context, port: u8, settings: &RdmaSettings) -> io::Result<Self> {
        let attributes = context.port_attributes(port)?;
        let usable = |entry: &sys::ibv_gid_entry| {
            let index = u8::try_from(entry.gid_index)
                .ok()
                .filter(|&index| settings.gid_index.is_none_or(|asked| asked == index))?;
            // SAFETY: any 16 bytes are a GID.
            (entry.port_num == port.into()).then_some((
                index,
                unsafe { entry.gid.raw }.into(),
                entry.gid_type,
            ))
        };
        let gids: Vec<_> = context.gids()?.iter().filter_map(usable).collect();
        let global = attributes.flags & NEEDS_GLOBAL_HEADER != 0 || settings.gid_index.is_some();
        let source = choose(&gids, attributes.lid, global);
        Ok(Self {
            active: attributes.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
            source: source.map(|(route, gid_index)| Source {
                route,
                gid_index,
                mtu: attributes.active_mtu as u8,
            }),
            max_message: attributes.max_msg_sz,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gid_that_reaches_furthest_is_chosen() {
        let (v1, v2, ib) =
            (sys::IBV_GID_TYPE_ROCE_V1, sys::IBV_GID_TYPE_ROCE_V2, sys::IBV_GID_TYPE_IB);
        let [local, ipv6, ipv4] =
            ["fe80::1", "fd00::1", "::ffff:10.0.0.1"].map(|gid| gid.parse().unwrap());
        let roce = [
            (0, local, v1),
            (1, local, v2),
            (2, ipv6, v1),
            (3, ipv6, v2),
            (4, ipv4, v1),
            (5, ipv4, v2),
        ];
        assert_eq!([6, 4, 2, 1].map(|len| choose(&roce[..len], 0, true).unwrap().1), [5, 3, 1, 0]);
        assert_eq!(choose(&roce, 0, true).unwrap().0, Route::RoceV2(ipv4));
        let infiniband = [(0, local, ib), (1, ipv6, ib)];
        assert_eq!(choose(&infiniband, 9, false), Some((Route::local(9, local), 0)));
        assert_eq!(choose(&infiniband, 9, true), Some((Route::Global { lid: 9, gid: local }, 0)));
        assert_eq!((choose(&infiniband, 0, false), choose(&[], 9, false)), (None, None));
    }
}
