//! Naming rails, and finding those that a list of names selects.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::{Error, tcp};

/// Some rails, written `DRIVER[:DEVICE]`: `tcp`, `tcp:eth0`, `tcp:10.0.0.1` or `tcp:10.0.0.0/24`.
///
/// A bare driver means all its devices, and a leading `^` excludes. A list that only excludes
/// starts from all rails. Every address in `127.0.0.0/8` can be named as a rail of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailSpec {
    pub(crate) excludes: bool,
    pub(crate) device: Device,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Device {
    All,
    Name(String),
    Address(IpAddr),
    Subnet(IpNet),
}

impl FromStr for RailSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let wrong = |problem| Error::RailSyntax { text: text.into(), problem };
        let (excludes, rest) =
            text.trim().strip_prefix('^').map_or((false, text.trim()), |rest| (true, rest));
        let (driver, device) =
            rest.split_once(':').map_or((rest, None), |(driver, device)| (driver, Some(device)));
        if !driver.eq_ignore_ascii_case("tcp") {
            return Err(wrong("write DRIVER or DRIVER:DEVICE, where the only driver is tcp"));
        }
        let device = match device.map(|device| device.trim_start_matches('[').trim_end_matches(']'))
        {
            None => Device::All,
            Some("") => {
                return Err(wrong("an interface, an address or a subnet must follow the colon"));
            }
            Some(subnet) if subnet.contains('/') => Device::Subnet(
                subnet.parse().map_err(|_| wrong("a subnet is written like 10.0.0.0/24"))?,
            ),
            Some(device) => {
                device.parse().map_or_else(|_| Device::Name(device.into()), Device::Address)
            }
        };
        Ok(Self { excludes, device })
    }
}

impl fmt::Display for RailSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.excludes { "^tcp" } else { "tcp" })?;
        match &self.device {
            Device::All => Ok(()),
            Device::Name(name) => write!(f, ":{name}"),
            Device::Address(address) => write!(f, ":{address}"),
            Device::Subnet(subnet) => write!(f, ":{subnet}"),
        }
    }
}

/// A rail of this host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundRail {
    /// The [`RailSpec`] that selects just this one.
    pub name: String,
    /// Its device.
    pub device: String,
    /// Its address.
    pub address: String,
    /// Why an endpoint would not use it.
    pub problem: Option<String>,
}

/// The rails that `specs` select; with none, all.
///
/// # Errors
/// If one that is named does not exist, or the system cannot list them.
pub fn find_rails(specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
    let describe = |rail: tcp::Interface| FoundRail {
        name: rail.name(),
        address: rail.address.to_string(),
        problem: rail.problem.map(String::from),
        device: rail.device,
    };
    Ok(tcp::find(specs, true)?.into_iter().map(describe).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_read_as_people_write_them() {
        let cases = [
            ("tcp", "tcp"),
            (" ^TCP:eth0 ", "^tcp:eth0"),
            ("tcp:eth0:1", "tcp:eth0:1"),
            ("tcp:10.0.0.0/24", "tcp:10.0.0.0/24"),
            ("tcp:[fd00::1]", "tcp:fd00::1"),
            ("tcp:::1", "tcp:::1"),
        ];
        for (text, canonical) in cases {
            assert_eq!(text.parse::<RailSpec>().unwrap().to_string(), canonical);
        }
        for text in ["", "^", "eth0", "tcp:", "udp:eth0", "tcp:10.0.0.0/33"] {
            assert!(matches!(text.parse::<RailSpec>(), Err(Error::RailSyntax { .. })), "{text}");
        }
    }
}
