//! The sockets of a rail.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::time::Duration;

use rustix::net::{SendFlags, sockopt};
use socket2::{Domain, Socket, Type};

use super::network::is_scoped;
use super::ways::Way;
use crate::driver::Medium;

/// Makes a socket send by one device, and take only what arrives there.
fn bind_to_device(socket: &Socket, index: u32) -> io::Result<()> {
    // This option serves both families.
    match socket.bind_device_by_index_v4(NonZeroU32::new(index)) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOPROTOOPT)) => {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "cannot bind sockets to devices, which needs Linux 5.7, \
                     so the routing table may put all rails on one: {error}"
                )
            });
            Ok(())
        }
        result => result,
    }
}

/// Returns a non-blocking socket for addresses like this one. Accepted sockets inherit its options.
fn open(like: SocketAddr, device: Option<u32>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(like), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    // The address may be tentative, or gone while its device is down. This option serves both families.
    socket.set_freebind_v4(true)?;
    // Loopback cannot be congested, and an algorithm that paces, such as BBR, halves its speed.
    // Every kernel has this one. If it is forbidden, the host's choice still works.
    if like.ip().is_loopback() {
        let _ = socket.set_tcp_congestion(b"reno");
    }
    device.map_or(Ok(()), |index| bind_to_device(&socket, index)).map(|()| socket)
}

fn with_scope(mut address: SocketAddr, device: Option<u32>) -> socket2::SockAddr {
    if let (true, SocketAddr::V6(address)) = (is_scoped(address.ip()), &mut address) {
        address.set_scope_id(device.unwrap_or(0));
    }
    address.into()
}

/// Returns a listener and its port. Port 0 is any.
pub(super) fn listen(address: SocketAddr, device: Option<u32>) -> io::Result<(Socket, u16)> {
    let socket = open(address, device)?;
    // Connections of an earlier listener may linger on its port.
    socket.set_reuse_address(address.port() != 0)?;
    socket.bind(&with_scope(address, device))?;
    // Set only now, so that the choice of a free port ignores none that is in use. Accepted sockets inherit it.
    socket.set_reuse_address(true)?;
    socket.listen(4096)?;
    let port = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?.port();
    Ok((socket, port))
}

/// Returns a listener for the calls to the address of `bound` that arrive on other devices than that one's.
pub(super) fn listen_beside(bound: &Socket, address: SocketAddr) -> io::Result<Socket> {
    // The two can share a port only while both have this option. It must not stay, as the kernel
    // would then take the first of them that it finds, and another endpoint could join them.
    let share = |socket: &Socket, shared| socket.set_reuse_port(shared);
    let socket = open(address, None)?;
    socket.set_reuse_address(true)?;
    share(&socket, true).and_then(|()| share(bound, true))?;
    let listening = socket.bind(&address.into()).and_then(|()| socket.listen(4096));
    share(bound, false).and(share(&socket, false)).and(listening).map(|()| socket)
}

/// Begins to connect. The socket becomes writable when that has ended.
pub(super) fn dial(way: &Way, index: u32) -> io::Result<Socket> {
    let device = way.is_bound.then_some(index);
    let socket = open(way.to, device)?;
    // Leaves the port to `connect`, which can use one for many destinations. This option serves
    // both families, and without it there are merely fewer ports.
    let on: libc::c_int = 1;
    // SAFETY: the kernel reads one `c_int` from `on`.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            (&raw const on).cast(),
            size_of_val(&on) as _,
        )
    };
    way.from.map_or(Ok(()), |from| socket.bind(&SocketAddr::new(from, 0).into()))?;
    match socket.connect(&with_scope(way.to, device)) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

pub(super) fn local_ip(socket: &Socket) -> Option<IpAddr> {
    Some(socket.local_addr().ok()?.as_socket()?.ip())
}

/// Returns the size of the largest packet on a socket's route.
pub(super) fn mtu(socket: &Socket) -> Option<u32> {
    match local_ip(socket)? {
        IpAddr::V4(_) => sockopt::ip_mtu(socket).ok(),
        IpAddr::V6(_) => sockopt::ipv6_mtu(socket).ok(),
    }
}

pub(super) fn medium(socket: &Socket) -> Medium {
    let peer_ip = || Some(socket.peer_addr().ok()?.as_socket()?.ip());
    match local_ip(socket) {
        // Packets for one of the host's own addresses go through the loopback device too.
        Some(ip) if ip.is_loopback() || peer_ip() == Some(ip) => Medium::new(true, 0),
        _ => Medium::new(false, mtu(socket).unwrap_or(0) as usize),
    }
}

/// Makes closing reset the connection, and drop what is queued on it.
pub(super) fn reset_on_close(socket: &Socket) {
    // If this fails the close is orderly, which fences our memory just as well.
    let _ = socket.set_linger(Some(Duration::ZERO));
}

/// Tells the hosts on a device's link that `address` is on that device.
///
/// Linux answers ARP for all its addresses on all its devices, so where two are on one switch, a
/// neighbour may have learnt the wrong one. It learns the right one from any ARP request that it
/// overhears. A process without privilege can cause one only by sending a packet. This one is for
/// the address that RFC 7600 keeps from every host, so nobody answers and it never leaves.
pub(super) fn announce(address: Ipv4Addr, index: u32) -> io::Result<()> {
    const NOBODY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 0, 8), 9);
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.bind_device_by_index_v4(NonZeroU32::new(index))?;
    socket.bind(&SocketAddr::from((address, 0)).into())?;
    // A router that answers ARP for all addresses must not pass it on.
    socket.set_ttl_v4(1)?;
    rustix::net::sendto(&socket, &[], SendFlags::DONTROUTE, &NOBODY)?;
    Ok(())
}
