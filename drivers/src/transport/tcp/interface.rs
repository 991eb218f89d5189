//! The addresses of this host that can be TCP rails.

use std::net::IpAddr;

use if_addrs::IfAddr;
use ipnet::IpNet;

use crate::rail::Device;
use crate::{Error, RailSpec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interface {
    pub device: String,
    /// The address, with the prefix of its subnet.
    pub address: IpNet,
    /// It was asked for by its address, so no other address of its device stands in for it.
    pub named: bool,
    pub problem: Option<&'static str>,
}

const DOWN: &str = "its interface is down";

impl Interface {
    pub fn name(&self) -> String {
        format!("tcp:{}", self.address.addr())
    }

    pub fn is_ipv4(&self) -> bool {
        self.address.addr().is_ipv4()
    }

    pub(super) fn is_in(&self, device: &Device) -> bool {
        match device {
            Device::All => true,
            Device::Name(name) => *name == self.device,
            Device::Address(address) => *address == self.address.addr(),
            Device::Subnet(subnet) => subnet.contains(&self.address.addr()),
        }
    }
}

/// The addresses that `specs` select, best first. If `strict`, each spec must select one.
pub(crate) fn find(specs: &[RailSpec], strict: bool) -> Result<Vec<Interface>, Error> {
    let found = if_addrs::get_if_addrs().map_err(Error::system("list the network interfaces"))?;
    let describe = |interface: if_addrs::Interface| {
        let prefix = match &interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        };
        let problem = match interface.ip() {
            IpAddr::V6(address) if address.is_unicast_link_local() => {
                Some("a link-local address means nothing on a card")
            }
            _ => (!interface.is_oper_up()).then_some(DOWN),
        };
        Some(Interface {
            address: IpNet::new(interface.ip(), prefix).ok()?,
            device: interface.name,
            named: false,
            problem,
        })
    };
    select(found.into_iter().filter_map(describe).collect(), specs, strict)
}

fn select(
    mut all: Vec<Interface>,
    specs: &[RailSpec],
    strict: bool,
) -> Result<Vec<Interface>, Error> {
    all.sort_by_key(|rail| (rail.address.addr().is_loopback(), rail.address.addr().is_ipv6()));
    let mut selected =
        if specs.iter().all(|spec| spec.excludes) { all.clone() } else { Vec::new() };
    for spec in specs.iter().filter(|spec| !spec.excludes) {
        let mut found: Vec<_> =
            all.iter().filter(|rail| rail.is_in(&spec.device)).cloned().collect();
        // The loopback device answers to its whole subnet.
        if let Device::Address(address) = spec.device
            && let Some(loopback) =
                all.iter().find(|rail| address.is_loopback() && rail.address.contains(&address))
            && let Ok(address) = IpNet::new(address, loopback.address.prefix_len())
        {
            found = vec![Interface { address, ..loopback.clone() }];
        }
        if strict && found.is_empty() && spec.device != Device::All {
            let existing =
                all.iter().map(|rail| format!("{} ({})", rail.name(), rail.device)).collect();
            return Err(Error::NoSuchRail { name: spec.to_string(), existing });
        }
        for mut rail in found {
            rail.named = matches!(spec.device, Device::Address(_));
            // A rail that was asked for may be mended later.
            rail.problem =
                rail.problem.filter(|&problem| problem != DOWN || spec.device == Device::All);
            match selected.iter_mut().find(|known| known.address == rail.address) {
                Some(known) => {
                    (known.named, known.problem) =
                        (known.named | rail.named, known.problem.and(rail.problem))
                }
                None => selected.push(rail),
            }
        }
    }
    selected.retain(|rail| !specs.iter().any(|spec| spec.excludes && rail.is_in(&spec.device)));
    for later in 0..selected.len() {
        let rail = &selected[later];
        let twin = |other: &Interface| {
            other.device == rail.device && other.address.trunc() == rail.address.trunc()
        };
        if !rail.named && selected[..later].iter().any(twin) {
            selected[later]
                .problem
                .get_or_insert("its interface has another address in the same subnet");
        }
    }
    Ok(selected)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn interface(device: &str, address: &str) -> Interface {
        Interface {
            device: device.into(),
            address: address.parse().unwrap(),
            named: false,
            problem: None,
        }
    }

    fn usable(specs: &str) -> Result<String, Error> {
        let all = vec![
            interface("lo", "127.0.0.1/8"),
            interface("eth0", "fd00::1/64"),
            interface("eth0", "10.0.0.1/24"),
            interface("eth0", "10.0.0.9/24"),
            Interface { problem: Some(DOWN), ..interface("eth1", "10.0.1.1/24") },
        ];
        let specs: Vec<RailSpec> =
            specs.split_whitespace().map(|spec| spec.parse().unwrap()).collect();
        let usable = select(all, &specs, true)?.into_iter().filter(|rail| rail.problem.is_none());
        Ok(usable.map(|rail| rail.address.addr().to_string()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn specs_select_and_exclude() {
        assert_eq!(usable("").unwrap(), "10.0.0.1 fd00::1 127.0.0.1");
        assert_eq!(usable("^tcp:lo ^tcp:fd00::/8").unwrap(), "10.0.0.1");
        assert_eq!(usable("tcp:eth1 tcp:10.0.0.0/24").unwrap(), "10.0.1.1 10.0.0.1");
        assert_eq!(usable("tcp:eth0 tcp:10.0.0.9").unwrap(), "10.0.0.1 10.0.0.9 fd00::1");
        assert_eq!(
            usable("tcp:127.0.0.1 tcp:127.0.0.2 tcp:127.0.0.2").unwrap(),
            "127.0.0.1 127.0.0.2"
        );
    }

    #[test]
    fn a_missing_rail_lists_those_that_exist() {
        let message = usable("tcp:eth7").unwrap_err().to_string();
        assert!(
            message.contains("tcp:eth7") && message.contains("tcp:10.0.1.1 (eth1)"),
            "{message}"
        );
    }
}
