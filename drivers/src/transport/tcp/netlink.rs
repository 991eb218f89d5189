//! Asking the kernel for its devices, addresses and routes, and hearing when they change. The
//! formats are those of rtnetlink(7).

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use ipnet::IpNet;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::network::{Address, Device, Route, State};

/// The kernel fills a reply up to the size of the reader's buffer, and at most to this.
const LONGEST_REPLY: usize = 32 << 10;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// `struct ifinfomsg`
#[derive(FromBytes)]
#[repr(C)]
struct LinkMessage {
    _family_and_type: u32,
    index: u32,
    flags: u32,
    _change: u32,
}

/// `struct ifaddrmsg`
#[derive(FromBytes)]
#[repr(C)]
struct AddressMessage {
    _family: u8,
    prefix: u8,
    flags: u8,
    _scope: u8,
    index: u32,
}

/// `struct rtmsg`
#[derive(FromBytes)]
#[repr(C)]
struct RouteMessage {
    family: u8,
    prefix: u8,
    _source_prefix_and_tos: [u8; 2],
    table: u8,
    _protocol_and_scope: [u8; 2],
    kind: u8,
    _flags: u32,
}

/// Splits records whose length, of type `L`, comes first. Each is padded to 4 bytes.
fn records<L: FromBytes + Into<u64>>(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = L::read_from_prefix(bytes).ok()?.0.into() as usize;
        let record = bytes.get(..len).filter(|record| record.len() >= 4)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let is_it =
        |it: &&[u8]| u16::from_ne_bytes([it[2], it[3]]) & libc::NLA_TYPE_MASK as u16 == kind;
    records::<u16>(attributes).find(is_it).map(|it| &it[4..])
}

fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    u32::read_from_bytes(attribute(attributes, kind)?).ok()
}

fn text(attributes: &[u8], kind: u16) -> Option<String> {
    Some(String::from_utf8_lossy(attribute(attributes, kind)?).trim_end_matches('\0').into())
}

fn ip(attributes: &[u8], kind: u16) -> Option<IpAddr> {
    super::address::ip(attribute(attributes, kind)?)
}

fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    Ok(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?)
}

/// Returns a socket that is readable when a device, an address or a route has changed.
pub(super) fn subscribe() -> io::Result<OwnedFd> {
    let groups = libc::RTMGRP_LINK
        | libc::RTMGRP_IPV4_IFADDR
        | libc::RTMGRP_IPV6_IFADDR
        | libc::RTMGRP_IPV4_ROUTE
        | libc::RTMGRP_IPV6_ROUTE;
    let socket = socket(SocketFlags::NONBLOCK)?;
    net::bind(&socket, &SocketAddrNetlink::new(0, groups as u32))?;
    Ok(socket)
}

/// Shows `each` all the kernel's entries of a kind: the fixed part, and the attributes.
fn dump<M: FromBytes>(
    socket: &OwnedFd,
    kind: u16,
    mut each: impl FnMut(M, &[u8]),
) -> io::Result<()> {
    let (len, flags) =
        (size_of::<Header>() + size_of::<M>(), libc::NLM_F_REQUEST | libc::NLM_F_DUMP);
    let header = Header { len: len as u32, kind, flags: flags as u16, sequence_and_port: [0; 2] };
    let mut buffer = header.as_bytes().to_vec();
    buffer.resize(LONGEST_REPLY, 0);
    net::send(socket, &buffer[..len], SendFlags::empty())?;
    loop {
        let (len, _) =
            rustix::io::retry_on_intr(|| net::recv(socket, &mut *buffer, RecvFlags::empty()))?;
        for (header, body) in records::<u32>(&buffer[..len]).flat_map(Header::read_from_prefix) {
            if matches!(header.kind.into(), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                return match i32::read_from_prefix(body) {
                    Ok((error @ ..0, _)) => Err(io::Error::from_raw_os_error(error.wrapping_neg())),
                    _ => Ok(()),
                };
            }
            if let Ok((message, attributes)) = M::read_from_prefix(body) {
                each(message, attributes);
            }
        }
    }
}

fn device(LinkMessage { index, flags, .. }: LinkMessage, attributes: &[u8]) -> Device {
    let has = |flag: libc::c_int| flags & flag as u32 != 0;
    let kind = attribute(attributes, libc::IFLA_LINKINFO);
    let kind = kind.and_then(|info| text(info, libc::IFLA_INFO_KIND)).unwrap_or_default();
    // The link of a veth is its other end, and one in another namespace has an index of that.
    let has_parent = kind != "veth" && attribute(attributes, libc::IFLA_LINK_NETNSID).is_none();
    Device {
        index,
        name: text(attributes, libc::IFLA_IFNAME).unwrap_or_default(),
        kind: if has(libc::IFF_LOOPBACK) { "loopback".into() } else { kind },
        state: match (has(libc::IFF_UP), has(libc::IFF_LOWER_UP)) {
            (false, _) => State::Down,
            (true, false) => State::NoCarrier,
            (true, true) => State::Up,
        },
        master: number(attributes, libc::IFLA_MASTER),
        parent: number(attributes, libc::IFLA_LINK).filter(|_| has_parent),
        ..Device::default()
    }
}

fn address(message: &AddressMessage, attributes: &[u8]) -> Option<Address> {
    // On a point-to-point device, IFA_ADDRESS is the far end's.
    let ip = ip(attributes, libc::IFA_LOCAL).or_else(|| ip(attributes, libc::IFA_ADDRESS))?;
    let has = |flags| u32::from(message.flags) & flags != 0;
    (!has(libc::IFA_F_DADFAILED)).then_some(Address {
        net: IpNet::new(ip, message.prefix).ok()?,
        label: text(attributes, libc::IFA_LABEL).unwrap_or_default(),
        is_passing: ip.is_ipv6() && has(libc::IFA_F_TEMPORARY | libc::IFA_F_DEPRECATED),
    })
}

/// Returns the destination of a unicast route, and for each next hop its device and whether that has a gateway.
fn route(message: &RouteMessage, attributes: &[u8]) -> Option<(IpNet, Vec<(u32, bool)>)> {
    const RTA_VIA: u16 = 18;
    let anywhere = match message.family.into() {
        libc::AF_INET => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let to = IpNet::new(ip(attributes, libc::RTA_DST).unwrap_or(anywhere), message.prefix).ok()?;
    let has_gateway =
        |of| [libc::RTA_GATEWAY, RTA_VIA].iter().any(|&it| attribute(of, it).is_some());
    let hops = records::<u16>(attribute(attributes, libc::RTA_MULTIPATH).unwrap_or_default());
    // A `struct rtnexthop` has its device's index second, and is followed by its attributes.
    let hops = hops.flat_map(<[u32; 2]>::read_from_prefix);
    let hops = hops.map(|([_, index], attributes)| (index, has_gateway(attributes)));
    let only = number(attributes, libc::RTA_OIF).map(|index| (index, has_gateway(attributes)));
    (message.kind == libc::RTN_UNICAST).then(|| (to, hops.chain(only).collect()))
}

/// Returns the devices of this network namespace, with their addresses and routes.
pub(super) fn devices() -> io::Result<Vec<Device>> {
    let (socket, mut devices) = (socket(SocketFlags::empty())?, std::collections::BTreeMap::new());
    dump(&socket, libc::RTM_GETLINK, |message: LinkMessage, attributes| {
        devices.insert(message.index, device(message, attributes));
    })?;
    dump(&socket, libc::RTM_GETADDR, |message: AddressMessage, attributes| {
        if let Some(device) = devices.get_mut(&message.index) {
            device.addresses.extend(address(&message, attributes));
        }
    })?;
    // The routes to one destination come together, the one that the kernel prefers first.
    let mut previous = None;
    dump(&socket, libc::RTM_GETROUTE, |message: RouteMessage, attributes| {
        let Some((to, hops)) = route(&message, attributes) else { return };
        let is_second = previous.replace((message.table, to)) == Some((message.table, to));
        for (index, has_gateway) in hops {
            let route =
                Route { to, has_gateway, is_second, is_main: message.table == libc::RT_TABLE_MAIN };
            devices.entry(index).and_modify(|device| device.routes.push(route));
        }
    })?;
    Ok(devices.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_lists_loopback() {
        let devices = devices().unwrap();
        let lo = devices.iter().find(|device| device.kind == "loopback").unwrap();
        assert_eq!((&*lo.name, lo.state), ("lo", State::Up));
        assert_eq!(lo.addresses[0].net.to_string(), "127.0.0.1/8");
    }

    #[test]
    fn attributes_end_where_they_stop_making_sense() {
        let first = [5u16, 3].as_bytes().iter().chain(b"a\0\0\0");
        for rest in [[0u16, 4], [2, 4], [99, 4]] {
            let bytes: Vec<_> = first.clone().chain(rest.as_bytes()).copied().collect();
            assert_eq!((attribute(&bytes, 3), attribute(&bytes, 4)), (Some(&b"a"[..]), None));
        }
    }
}
