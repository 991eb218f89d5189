//! Which user has the far end of a connection within this host.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream};

/// A row can be missed if the kernel's table changes while it is read, so it is read this often.
const READINGS: usize = 3;
const ESTABLISHED: &str = "01";

/// Returns whether only processes of this host can reach `address`.
pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Returns whether the kernel lists the far end of `stream` as a socket of this process's user.
pub fn is_own_user(stream: &TcpStream) -> bool {
    let (Ok(near), Ok(far)) = (stream.local_addr(), stream.peer_addr()) else { return false };
    let ends = [far, near].map(|end| (end.ip().to_canonical(), end.port()));
    // An IPv6 socket can be connected to an IPv4 address, so the row may be in either table.
    let tables = [["/proc/net/tcp", "/proc/net/tcp6"]; READINGS].into_iter().flatten();
    let owner = tables
        .filter_map(|table| fs::read_to_string(table).ok())
        .find_map(|table| table.lines().find_map(|row| owner_in(row, ends)));
    owner == Some(rustix::process::geteuid().as_raw())
}

/// Returns the user in a row of the table, if the row is that of an open socket between `ends`.
fn owner_in(row: &str, ends: [(IpAddr, u16); 2]) -> Option<u32> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, remote, state, _, _, _, user, ..] = columns[..] else { return None };
    let found = [address(local)?, address(remote)?].map(|end| (end.ip(), end.port()));
    // A socket that has been closed is listed as root's, whoever had it.
    user.parse().ok().filter(|_| found == ends && state == ESTABLISHED)
}

/// Parses `IP:PORT` in hexadecimal, where each 32 bits of the address are in the host's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..ip.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(ip.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener};

    use super::*;

    #[test]
    fn only_an_open_socket_has_an_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (called, _) = listener.accept().unwrap();
        assert!(is_own_user(&caller) && is_own_user(&called));
        caller.shutdown(Shutdown::Both).unwrap();
        drop(caller);
        assert!(!is_own_user(&called));
    }
}
