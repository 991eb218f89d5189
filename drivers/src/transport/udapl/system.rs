//! Asks Linux for those facts about RDMA devices that DAT does not report.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use if_addrs::IfAddr;
use ipnet::Ipv4Net;

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// Lists the RDMA devices that can be opened, which leaves out any that is being removed.
pub(super) fn devices() -> Vec<String> {
    let nodes = fs::read_dir("/sys/class/infiniband_verbs").into_iter().flatten().flatten();
    nodes.filter_map(|node| read(node.path().join("ibdev"))).collect()
}

pub(super) fn is_iwarp(device: &str) -> bool {
    read(format!("/sys/class/infiniband/{device}/node_type")).is_some_and(|it| it.ends_with("RNIC"))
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
    let interface = read(format!("/sys/class/infiniband/{device}/ports/{port}/gid_attrs/ndevs/0"))?;
    find_subnet(|name, _| name == interface)
}
