//! The names of rails.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::Error;

pub(crate) const DRIVERS: [&str; 4] = ["shm", "verbs", "udapl", "tcp"];

/// Whether a driver of the caller's can have this name. The prefix leaves all others to this crate.
pub(crate) fn is_callers(name: &str) -> bool {
    let plain = |letter| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '_');
    name.strip_prefix("x-").is_some_and(|rest| !rest.is_empty() && rest.chars().all(plain))
}

/// Some rails, written `DRIVER[:DEVICE]`: `tcp:eth0`, `tcp:10.0.0.1`, `tcp:10.0.0.0/24`,
/// `verbs:mlx5_0`, `verbs:mlx5_0:1`, `udapl:ofa-v2-ib0` or `shm`.
///
/// A bare driver means all its devices, and a leading `^` excludes. A list that only excludes
/// starts from all rails. Every address in `127.0.0.0/8` can be named as a rail of its own.
///
/// A [driver of the caller's](crate::driver) has a name that begins with `x-`, as in `x-unix` or
/// `x-serial:ttyS0`.
///
/// ```
/// use rerail_drivers::RailSpec;
///
/// let specs: Vec<RailSpec> = "shm,tcp,^tcp:docker0".split(',').map(str::parse).collect::<Result<_, _>>()?;
/// assert_eq!(specs[2].to_string(), "^tcp:docker0");
/// assert!("eth0".parse::<RailSpec>().is_err());
/// # Ok::<(), rerail_drivers::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailSpec {
    pub(crate) excludes: bool,
    pub(crate) driver: String,
    pub(crate) device: Device,
}

impl RailSpec {
    /// Whether it means all the devices of its driver.
    pub(crate) fn is_bare(&self) -> bool {
        self.device == Device::All
    }

    /// Whether it means a device of a caller's driver, to include or to exclude it.
    pub(crate) fn covers(&self, device: &str) -> bool {
        self.is_bare() || matches!(&self.device, Device::Name(name) if name == device)
    }
}

/// Whether the `specs` that [`Driver::open`](crate::driver::Driver::open) is given select a device.
///
/// ```
/// use rerail_drivers::driver::selects;
///
/// let specs = ["x-serial".parse()?, "^x-serial:ttyS0".parse()?];
/// assert!(selects(&specs, "ttyS1") && !selects(&specs, "ttyS0"));
/// assert!(!selects(&["x-serial:ttyS0".parse()?], "ttyS1"));
/// assert!(selects(&[], "ttyS1"));
/// # Ok::<(), rerail_drivers::Error>(())
/// ```
pub fn selects(specs: &[RailSpec], device: &str) -> bool {
    let any = |excludes| specs.iter().any(|spec| spec.excludes == excludes && spec.covers(device));
    !any(true) && (any(false) || specs.iter().all(|spec| spec.excludes))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Device {
    All,
    Name(String),
    Address(IpAddr),
    Subnet(IpNet),
}

/// Only an address or a subnet can stand in brackets. In a name they are part of it.
fn without_brackets(device: &str) -> &str {
    let inner = device.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inner
        .filter(|inner| inner.parse::<IpAddr>().is_ok() || inner.parse::<IpNet>().is_ok())
        .unwrap_or(device)
}

impl FromStr for RailSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let wrong = |problem| Error::RailSyntax { text: text.into(), problem };
        let (excludes, rest) =
            text.trim().strip_prefix('^').map_or((false, text.trim()), |rest| (true, rest));
        let (driver, device) =
            rest.split_once(':').map_or((rest, None), |(driver, device)| (driver, Some(device)));
        let driver = driver.to_ascii_lowercase();
        if !DRIVERS.contains(&&*driver) && !is_callers(&driver) {
            return Err(wrong(
                "write DRIVER or DRIVER:DEVICE, where DRIVER is shm, verbs, udapl or tcp",
            ));
        }
        let device = match device.map(without_brackets) {
            None => Device::All,
            Some(_) if driver == "shm" => return Err(wrong("shared memory has no devices")),
            Some("") => return Err(wrong("a device must follow the colon")),
            Some(name) if driver != "tcp" => Device::Name(name.into()),
            Some(subnet) if subnet.contains('/') => Device::Subnet(
                subnet.parse().map_err(|_| wrong("a subnet is written like 10.0.0.0/24"))?,
            ),
            Some(device) => {
                device.parse().map_or_else(|_| Device::Name(device.into()), Device::Address)
            }
        };
        Ok(Self { excludes, driver, device })
    }
}

impl fmt::Display for RailSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.excludes { "^" } else { "" }, self.driver)?;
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
    /// Its other addresses.
    pub aliases: Vec<String>,
    /// Why an endpoint would not use it.
    pub problem: Option<String>,
    /// What a user should know of a rail that is used all the same.
    pub note: Option<String>,
    /// The hardware ports that its traffic passes, by the names of their network interfaces where
    /// they have one: the parent of a VLAN, the members of a bond, or the interface of a RoCE port.
    /// Rails with the same ports fail together. It is empty if the rail does not leave the host.
    pub ports: Vec<String>,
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
            ("tcp:[eth0 ]", "tcp:[eth0 ]"),
            ("tcp:eth0]]", "tcp:eth0]]"),
            ("Verbs:mlx5_0:1", "verbs:mlx5_0:1"),
            ("^shm", "^shm"),
            ("^X-Serial:ttyS0", "^x-serial:ttyS0"),
        ];
        for (text, canonical) in cases {
            assert_eq!(text.parse::<RailSpec>().unwrap().to_string(), canonical);
        }
        for text in ["", "^", "eth0", "tcp:", "udp:eth0", "x-", "x-a b", "shm:0", "tcp:10.0.0.0/33"]
        {
            assert!(matches!(text.parse::<RailSpec>(), Err(Error::RailSyntax { .. })), "{text}");
        }
    }
}
