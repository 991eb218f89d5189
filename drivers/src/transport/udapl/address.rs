//! A rail's address: its provider, its service point, and the IP address of its RDMA port.

use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::transport::rdma::adapter::Distance;

/// The provider decides how connections are set up. Only rails of the same provider can connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provider {
    Other = 0,
    /// The kernel's connection manager connects over the rail itself.
    Cma = 1,
    /// The provider connects by TCP, often over another network.
    Scm = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub provider: Provider,
    pub host: Ipv4Addr,
    pub qualifier: u16,
    /// This is the address of the RDMA port itself, if the port has one.
    pub port: Option<Ipv4Addr>,
}

impl Address {
    /// Encodes the address in 7 bytes, or in 11 if the port's address is not implied.
    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = vec![self.provider as u8];
        bytes.extend(self.host.octets());
        bytes.extend(self.qualifier.to_le_bytes());
        if let Some(port) = self.port.filter(|_| self.provider != Provider::Cma) {
            bytes.extend(port.octets());
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[provider, a, b, c, d, low, high], rest) = bytes.split_first_chunk()?;
        let provider = *[Provider::Other, Provider::Cma, Provider::Scm].get(provider as usize)?;
        let host = Ipv4Addr::new(a, b, c, d);
        let port = match (provider, rest) {
            (Provider::Cma, []) => Some(host),
            (Provider::Cma, _) => return None,
            (_, []) => None,
            (_, port) => Some(<[u8; 4]>::try_from(port).ok()?.into()),
        };
        Some(Self { provider, host, qualifier: u16::from_le_bytes([low, high]), port })
    }

    pub fn socket_address(self) -> libc::sockaddr_in {
        libc::sockaddr_in {
            sin_family: libc::AF_INET as _,
            sin_port: 0,
            sin_addr: libc::in_addr { s_addr: self.host.to_bits().to_be() },
            sin_zero: [0; 8],
        }
    }

    /// Returns `None` if this rail cannot reach `remote`. `subnet` is the subnet of this rail's port.
    pub fn distance(
        self,
        subnet: Option<Ipv4Net>,
        remote: Self,
        same_host: bool,
    ) -> Option<Distance> {
        // From another host, these addresses would lead to this one.
        let is_local =
            self.host.is_loopback() || remote.host.is_loopback() || remote.host == self.host;
        if remote.provider != self.provider || (is_local && !same_host) {
            return None;
        }
        Some(match subnet.zip(remote.port) {
            Some((subnet, remote)) if subnet.contains(&remote) => {
                Distance::Subnet((subnet.addr().to_bits() ^ remote.to_bits()).into())
            }
            _ => Distance::Unknown,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let provider = ["dat", "cma", "scm"][self.provider as usize];
        write!(f, "{provider}@{}", self.host)?;
        let port = self.port.filter(|&port| port != self.host);
        port.map_or(Ok(()), |port| write!(f, " (RDMA port {port})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(provider: Provider, host: &str, port: Option<&str>) -> Address {
        let (host, port) = (host.parse().unwrap(), port.map(|port| port.parse().unwrap()));
        Address { provider, host, qualifier: 0x5001, port }
    }

    fn cma(host: &str) -> Address {
        address(Provider::Cma, host, Some(host))
    }

    #[test]
    fn addresses_keep_their_bytes() {
        let samples: [(Address, &[u8]); 3] = [
            (cma("10.0.0.1"), &[1, 10, 0, 0, 1, 1, 0x50]),
            (address(Provider::Scm, "10.0.0.1", None), &[2, 10, 0, 0, 1, 1, 0x50]),
            (
                address(Provider::Scm, "10.0.0.1", Some("10.1.0.2")),
                &[2, 10, 0, 0, 1, 1, 0x50, 10, 1, 0, 2],
            ),
        ];
        for (address, bytes) in samples {
            assert_eq!(address.to_bytes(), bytes);
            assert_eq!(Address::from_bytes(bytes), Some(address));
        }
        for bytes in [&[][..], &[1; 6], &[3; 7], &[2; 8], &[1; 11], &[2; 12]] {
            assert_eq!(Address::from_bytes(bytes), None);
        }
    }

    #[test]
    fn rails_are_near_by_their_ports_and_dial_only_their_like() {
        let subnet = "10.1.0.1/24".parse().ok();
        let near = |ours: Address, remote, same_host| ours.distance(subnet, remote, same_host);
        let ours = cma("10.1.0.1");
        assert_eq!(near(ours, cma("10.1.0.2"), false), Some(Distance::Subnet(3)));
        assert_eq!(near(ours, cma("10.2.0.2"), false), Some(Distance::Unknown));
        assert_eq!(near(ours, ours, true), Some(Distance::Subnet(0)));
        assert_eq!(near(ours, ours, false), None);

        let scm = |host, port| address(Provider::Scm, host, port);
        assert_eq!(near(ours, scm("10.1.0.2", None), false), None);
        let ours = scm("192.168.0.1", Some("10.1.0.1"));
        let remote = scm("192.168.0.2", Some("10.1.0.2"));
        assert_eq!(near(ours, remote, false), Some(Distance::Subnet(3)));
        assert_eq!(near(ours, scm("192.168.0.2", None), false), Some(Distance::Unknown));
        assert_eq!(near(ours, scm("127.0.0.1", Some("10.1.0.2")), false), None);
    }
}
