//! An address of a TCP rail, as cards and hellos carry it: a mark if it has one, the IP address,
//! and the port in little-endian. A link-local IPv6 address leaves out its first 8 bytes, and
//! the IPv6 loopback address all 16.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

const LINK_LOCAL_PREFIX: [u8; 8] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    /// Its device seems to lead nowhere, so it is worth a dial only from its own subnet.
    Inner = 1,
    /// The two ends have met at it, so it is known to work.
    Met = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TcpAddress {
    pub socket: SocketAddr,
    pub mark: Option<Mark>,
}

/// Reads an IP address of either family.
pub(super) fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v6 = || <[u8; 16]>::try_from(bytes).map(IpAddr::from);
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| v6()).ok()
}

impl TcpAddress {
    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::from_iter(self.mark.map(|mark| mark as u8));
        match self.socket.ip() {
            IpAddr::V4(ip) => bytes.extend(ip.octets()),
            IpAddr::V6(Ipv6Addr::LOCALHOST) => {}
            IpAddr::V6(ip) => {
                let octets = ip.octets();
                bytes.extend(octets.strip_prefix(&LINK_LOCAL_PREFIX).unwrap_or(&octets));
            }
        }
        bytes.extend(self.socket.port().to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mark, rest) = bytes.split_at(bytes.len() % 2);
        let mark = match mark {
            [] => None,
            [mark] => Some([Mark::Inner, Mark::Met].into_iter().find(|&it| it as u8 == *mark)?),
            _ => return None,
        };
        let (short, port) = rest.split_last_chunk()?;
        let ip = match short.len() {
            0 => Ipv6Addr::LOCALHOST.into(),
            8 => ip(&[&LINK_LOCAL_PREFIX, short].concat())?,
            _ => ip(short)?,
        };
        Some(Self { socket: SocketAddr::new(ip, u16::from_le_bytes(*port)), mark })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_keeps_its_bytes() {
        for (socket, mark, bytes) in [
            ("10.0.0.1:12345", None, &b"\x0a\0\0\x01\x39\x30"[..]),
            ("10.0.0.1:12345", Some(Mark::Inner), b"\x01\x0a\0\0\x01\x39\x30"),
            ("[fd00::9]:12345", None, b"\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09\x39\x30"),
            ("[::1]:12345", None, b"\x39\x30"),
            ("[fe80::9]:12345", Some(Mark::Met), b"\x02\0\0\0\0\0\0\0\x09\x39\x30"),
        ] {
            let address = TcpAddress { socket: socket.parse().unwrap(), mark };
            assert_eq!((&address.encode()[..], TcpAddress::decode(bytes)), (bytes, Some(address)));
        }
        assert!(
            [&[][..], &[1; 4], &[9; 7], &[1; 20]].iter().all(|it| TcpAddress::decode(it).is_none())
        );
    }
}
