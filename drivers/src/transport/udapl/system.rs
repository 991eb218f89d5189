//! Asks Linux for those facts about RDMA devices that DAT does not report.

use std::net::{Ipv4Addr, Ipv6Addr};

use if_addrs::IfAddr;
use ipnet::Ipv4Net;

use crate::transport::rdma::sysfs;

pub(super) fn is_iwarp(device: &str) -> bool {
    sysfs::read(device, "node_type").is_some_and(|it| it.ends_with("RNIC"))
}

/// Returns whether the first GID of the port `DEVICE:PORT` is a link-local one of RoCE v2 that its
/// interface lacks, as when IPv6 is off. Nothing can be sent from such a GID.
pub(super) fn first_gid_lacks_ipv6(port: &str) -> bool {
    let is_v2 = sysfs::read_of_port(port, "gid_attrs/types/0").is_some_and(|it| it == "RoCE v2");
    let gid = sysfs::read_of_port(port, "gids/0").and_then(|it| it.parse::<Ipv6Addr>().ok());
    is_v2
        && gid
            .is_some_and(|it| it.is_unicast_link_local() && !sysfs::ipv6_addresses().contains(&it))
}

fn find_subnet(matches: impl Fn(&str, Ipv4Addr) -> bool) -> Option<Ipv4Net> {
    if_addrs::get_if_addrs().ok()?.into_iter().find_map(|interface| match interface.addr {
        IfAddr::V4(it) if matches(&interface.name, it.ip) => Ipv4Net::new(it.ip, it.prefixlen).ok(),
        _ => None,
    })
}

/// Returns one of this host's addresses with its prefix length.
pub(super) fn subnet_of_address(address: Ipv4Addr) -> Option<Ipv4Net> {
    find_subnet(|_, own| own == address)
}

/// Returns the address and the prefix length of a RoCE port.
pub(super) fn subnet_of_port(device: &str, port: &str) -> Option<Ipv4Net> {
    let interface = sysfs::interface(&format!("{device}:{port}"))?;
    find_subnet(|name, _| name == interface)
}
