//! The sockets of a rail, and what the kernel knows about them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::Interface;

/// An address as a rail's address carries it: the IP address, then the port in little-endian.
pub(super) fn encode(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_le_bytes();
    match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &port].concat(),
        IpAddr::V6(ip) => [&ip.octets()[..], &port].concat(),
    }
}

pub(super) fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    let (ip, port) = bytes.split_last_chunk()?;
    let ip = <[u8; 4]>::try_from(ip)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(ip).map(IpAddr::from));
    Some(SocketAddr::new(ip.ok()?, u16::from_le_bytes(*port)))
}

/// A non-blocking socket for the rail's address. Accepted sockets inherit its options.
fn open(rail: &Interface) -> io::Result<Socket> {
    let domain = if rail.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 };
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    // The address may be tentative, or gone while its interface is down. This option serves both families.
    socket.set_freebind_v4(true)?;
    // Loopback cannot be congested, and an algorithm that paces, such as BBR, halves its speed.
    // Every kernel has this one. If it is forbidden, the host's choice still works.
    if rail.address.addr().is_loopback() {
        let _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(socket)
}

/// Returns the listener and its port. Port 0 is any.
pub(super) fn listen(rail: &Interface, port: u16) -> io::Result<(Socket, u16)> {
    let socket = open(rail)?;
    // Closed connections of an earlier listener may linger on its port.
    socket.set_reuse_address(port != 0)?;
    socket.bind(&SocketAddr::new(rail.address.addr(), port).into())?;
    // Set only now, so that the choice of a free port ignores none that is in use. Accepted sockets inherit it.
    socket.set_reuse_address(true)?;
    socket.listen(4096)?;
    let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
    Ok((socket, address.port()))
}

/// Begins to connect. The socket becomes writable when that has ended.
pub(super) fn dial(rail: &Interface, to: SocketAddr) -> io::Result<Socket> {
    let socket = open(rail)?;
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
    socket.bind(&SocketAddr::new(rail.address.addr(), 0).into())?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Makes closing reset the connection, and drop what is queued on it.
pub(super) fn reset_on_close(socket: &Socket) {
    // If this fails the close is orderly, which fences our memory just as well.
    let _ = socket.set_linger(Some(Duration::ZERO));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_bytes() {
        for (address, bytes) in [
            ("10.0.0.1:12345", &b"\x0a\0\0\x01\x39\x30"[..]),
            ("[fd00::9]:12345", b"\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09\x39\x30"),
        ] {
            let address = address.parse().unwrap();
            assert_eq!((&encode(address)[..], decode(bytes)), (bytes, Some(address)));
        }
    }
}
