//! Queries a port, and chooses the address from which it sends.

use std::net::Ipv6Addr;
use std::{fmt, io};

use ibverbs_sys as sys;
use if_addrs::IfAddr;
use ipnet::IpNet;

use super::address::Route;
use super::objects::Context;
use super::partition::Partition;
use crate::RdmaSettings;
use crate::transport::rdma::adapter::PORT_DOWN;
use crate::transport::rdma::sysfs;

/// The value of `IBV_QPF_GRH_REQUIRED`, which the bindings lack.
const NEEDS_GLOBAL_HEADER: u8 = 1;

/// The address from which a port sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Source {
    pub route: Route,
    pub gid_index: u8,
    /// RoCE has no partitions.
    pub partition: Option<Partition>,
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

    pub fn pkey_index(&self) -> u16 {
        self.partition.map_or(0, Partition::index)
    }
}

/// Why a port cannot send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PortProblem {
    Down,
    /// The port has a physical link, but has not been made active.
    NoSubnetManager,
    NoGid,
    NoGidAt(u8),
    /// The port is not in the partition with this key or, with `None`, in any.
    NoPartition(Option<u16>),
}

impl fmt::Display for PortProblem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Down => f.write_str(PORT_DOWN),
            Self::NoSubnetManager => f.write_str("no subnet manager has set its port up"),
            Self::NoGid => {
                f.write_str("its port has no usable GID; its interface needs an IP address")
            }
            Self::NoGidAt(index) => write!(f, "its port has no usable GID at index {index}"),
            Self::NoPartition(Some(key)) => {
                write!(f, "its port is not a member of partition {key:#06x}")
            }
            Self::NoPartition(None) => f.write_str("its port is not a member of any partition"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PortState {
    pub source: Result<Source, PortProblem>,
    pub max_message: u32,
}

/// An entry of a port's table of GIDs.
#[derive(Clone, Copy)]
struct Gid {
    index: u8,
    value: Ipv6Addr,
    kind: sys::ibv_gid_type,
}

/// Chooses the GID of a RoCE port: the one at the `wanted` index, or else the best.
///
/// A link-local GID comes last, as it may lead out of any port. The kernel lists one even if IPv6 is
/// off, but with RoCE v2 it works only while the interface `has_ip`. With v1 it needs no IP at
/// either end, and so is preferred. Of other GIDs, v2 can be routed, and IPv4 takes least room on a card.
fn choose_roce(
    gids: &[Gid],
    wanted: Option<u8>,
    has_ip: impl Fn(Ipv6Addr) -> bool,
) -> Result<(Route, u8), PortProblem> {
    let is_v2 = |gid: &Gid| gid.kind == sys::IBV_GID_TYPE_ROCE_V2;
    let works = |gid: &Gid| !(is_v2(gid) && gid.value.is_unicast_link_local()) || has_ip(gid.value);
    let usable =
        gids.iter().filter(|gid| wanted.is_none_or(|index| index == gid.index) && works(gid));
    let best = usable.min_by_key(|gid| {
        let is_link_local = gid.value.is_unicast_link_local();
        (
            is_link_local,
            is_v2(gid) == is_link_local,
            gid.value.to_ipv4_mapped().is_none(),
            gid.index,
        )
    });
    let gid = best.ok_or(wanted.map_or(PortProblem::NoGid, PortProblem::NoGidAt))?;
    Ok((if is_v2(gid) { Route::RoceV2(gid.value) } else { Route::RoceV1(gid.value) }, gid.index))
}

/// Chooses the GID of an InfiniBand port. If it has one at the `wanted` index, packets carry that.
/// Otherwise the index is taken to be meant for the host's RoCE ports.
fn choose_infiniband(
    gids: &[Gid],
    wanted: Option<u8>,
    lid: u16,
    needs_global_header: bool,
) -> Result<(Route, u8), PortProblem> {
    // An unused entry may hold the subnet prefix with no GUID.
    let gids = gids.iter().filter(|gid| gid.value.to_bits() as u64 != 0);
    let best = gids.min_by_key(|gid| (Some(gid.index) != wanted, gid.index));
    let gid = best.filter(|_| lid != 0).ok_or(PortProblem::NoSubnetManager)?;
    let route = match needs_global_header || Some(gid.index) == wanted {
        true => Route::Global { lid, gid: gid.value },
        false => Route::local(lid, gid.value),
    };
    Ok((route, gid.index))
}

fn gids(context: &Context, port: u8) -> io::Result<Vec<Gid>> {
    let entries = context.gids()?.into_iter().filter(|entry| entry.port_num == port.into());
    let convert = |entry: sys::ibv_gid_entry| {
        // SAFETY: any 16 bytes are a GID.
        let value = unsafe { entry.gid.raw }.into();
        Some(Gid { index: entry.gid_index.try_into().ok()?, value, kind: entry.gid_type })
    };
    Ok(entries.filter_map(convert).collect())
}

impl PortState {
    pub fn query(context: &Context, port: u8, settings: &RdmaSettings) -> io::Result<Self> {
        let attributes = context.port_attributes(port)?;
        let source = match attributes.state {
            sys::ibv_port_state::IBV_PORT_ACTIVE => {
                choose_source(context, port, &attributes, &gids(context, port)?, settings)
            }
            sys::ibv_port_state::IBV_PORT_INIT => Err(PortProblem::NoSubnetManager),
            _ => Err(PortProblem::Down),
        };
        Ok(Self { source, max_message: attributes.max_msg_sz })
    }
}

fn choose_source(
    context: &Context,
    port: u8,
    attributes: &sys::ibv_port_attr,
    gids: &[Gid],
    settings: &RdmaSettings,
) -> Result<Source, PortProblem> {
    let mtu = attributes.active_mtu as u8;
    if u32::from(attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET {
        let addresses = sysfs::ipv6_addresses();
        let (route, gid_index) =
            choose_roce(gids, settings.gid_index, |ip| addresses.contains(&ip))?;
        return Ok(Source { route, gid_index, partition: None, mtu });
    }
    let is_global = attributes.flags & NEEDS_GLOBAL_HEADER != 0;
    let (route, gid_index) =
        choose_infiniband(gids, settings.gid_index, attributes.lid, is_global)?;
    let table = (0..attributes.pkey_tbl_len).map(|index| context.pkey(port, index).unwrap_or(0));
    let partition = Partition::choose(table, settings.pkey);
    let partition = Some(partition.ok_or(PortProblem::NoPartition(settings.pkey))?);
    Ok(Source { route, gid_index, partition, mtu })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(entries: &[(&str, sys::ibv_gid_type)]) -> Vec<Gid> {
        let entry = |(index, &(gid, kind)): (u8, &(&str, _))| Gid {
            index,
            value: gid.parse().unwrap(),
            kind,
        };
        (0..).zip(entries).map(entry).collect()
    }

    fn roce() -> Vec<Gid> {
        let kinds = [sys::IBV_GID_TYPE_ROCE_V1, sys::IBV_GID_TYPE_ROCE_V2];
        let entries =
            ["fe80::1", "fd00::1", "::ffff:10.0.0.1"].map(|gid| kinds.map(|kind| (gid, kind)));
        table(entries.as_flattened())
    }

    #[test]
    fn the_gid_that_reaches_furthest_is_chosen() {
        let gids = roce();
        let chosen = [6, 4, 3].map(|len| choose_roce(&gids[..len], None, |_| true).unwrap().1);
        assert_eq!(chosen, [5, 3, 2]);
        assert_eq!(choose_roce(&gids, None, |_| true).unwrap().0, Route::RoceV2(gids[5].value));
        assert_eq!(choose_roce(&gids, Some(4), |_| true), Ok((Route::RoceV1(gids[4].value), 4)));
        assert_eq!(choose_roce(&gids, Some(6), |_| true), Err(PortProblem::NoGidAt(6)));
    }

    #[test]
    fn a_link_local_gid_is_v1_if_possible_and_v2_only_with_ipv6() {
        let gids = roce();
        for has_ipv6 in [false, true] {
            assert_eq!(choose_roce(&gids[..2], None, |_| has_ipv6).unwrap().1, 0);
        }
        assert_eq!(choose_roce(&gids[1..2], None, |_| true).unwrap().1, 1);
        assert_eq!(choose_roce(&gids[1..2], None, |_| false), Err(PortProblem::NoGid));
    }

    #[test]
    fn an_infiniband_port_ignores_an_index_at_which_it_has_no_gid() {
        let gids = table(&["fe80::1", "fe80::2", "fe80::"].map(|gid| (gid, sys::IBV_GID_TYPE_IB)));
        let global =
            |index: u8| Ok((Route::Global { lid: 9, gid: gids[usize::from(index)].value }, index));
        for wanted in [None, Some(2), Some(3)] {
            assert_eq!(
                choose_infiniband(&gids, wanted, 9, false),
                Ok((Route::local(9, gids[0].value), 0))
            );
            assert_eq!(choose_infiniband(&gids, wanted, 9, true), global(0));
        }
        assert_eq!(choose_infiniband(&gids, Some(1), 9, false), global(1));
        assert_eq!(choose_infiniband(&gids, None, 0, false), Err(PortProblem::NoSubnetManager));
    }
}
