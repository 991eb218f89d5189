//! The host's network devices, and how they are stacked.

use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Up,
    NoCarrier,
    Down,
}

impl State {
    /// Says what is wrong with a device in this state.
    pub fn trouble(self) -> Option<&'static str> {
        match self {
            Self::Up => None,
            Self::NoCarrier => Some("has no carrier"),
            Self::Down => Some("is down"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// The address, with the prefix of its subnet.
    pub net: IpNet,
    /// The name that it was added under, such as `eth0:1`.
    pub label: String,
    /// It is a temporary or a deprecated one, which the kernel will take away.
    pub is_passing: bool,
}

/// A route that leaves by some device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub to: IpNet,
    pub has_gateway: bool,
    /// The kernel prefers another route to the same destination, for a socket that has no device.
    pub is_second: bool,
    /// It is in the main table, and so needs no routing rule.
    pub is_main: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Device {
    pub index: u32,
    pub name: String,
    /// The kind of a virtual device, such as `bond`. Hardware has none.
    pub kind: String,
    pub state: State,
    /// The bond, bridge or VRF that it is a member of.
    pub master: Option<u32>,
    /// The device that it runs on, as a VLAN does.
    pub parent: Option<u32>,
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
}

/// Whether an address is an IPv6 one that means something only on one link.
pub(super) fn is_scoped(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

impl Device {
    /// Whether it merely holds addresses, whose packets leave by other devices.
    pub fn has_no_way_out(&self) -> bool {
        matches!(&*self.kind, "loopback" | "dummy" | "vrf")
    }

    fn takes_members(&self) -> bool {
        matches!(&*self.kind, "bridge" | "bond" | "team" | "openvswitch")
    }

    /// Returns the subnets of its addresses that mean the same on every link.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        let nets = self.addresses.iter().map(|address| address.net);
        nets.filter(|net| !is_scoped(net.addr())).map(|net| net.trunc())
    }
}

#[derive(Debug, Default)]
pub(super) struct Network {
    devices: Vec<Device>,
}

impl Network {
    pub fn new(devices: Vec<Device>) -> Self {
        Self { devices }
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn device(&self, index: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.index == index)
    }

    /// Whether this host has an address itself.
    pub fn has(&self, address: IpAddr) -> bool {
        self.devices
            .iter()
            .flat_map(|device| &device.addresses)
            .any(|own| own.net.addr() == address)
    }

    /// Returns the bond or the bridge that takes all of a device's input.
    pub fn master_of(&self, device: &Device) -> Option<&Device> {
        self.device(device.master?).filter(|master| master.takes_members())
    }

    /// Returns the devices that a device's packets pass next.
    fn below<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = &'a Device> {
        self.devices.iter().filter(move |lower| {
            lower.index != device.index
                && (device.parent == Some(lower.index)
                    || device.takes_members() && lower.master == Some(device.index))
        })
    }

    /// Returns the devices at the bottom of a device's stack. Hardware among them stands for all.
    pub fn ports_of<'a>(&'a self, device: &'a Device) -> Vec<&'a Device> {
        let (mut all, mut ports, mut next) = (vec![device], Vec::new(), 0);
        while let Some(&upper) = all.get(next) {
            ports.extend(self.below(upper).next().is_none().then_some(upper));
            let new: Vec<_> = self.below(upper).filter(|lower| !all.contains(lower)).collect();
            all.extend(new);
            next += 1;
        }
        if ports.iter().any(|port| port.kind.is_empty()) {
            ports.retain(|port| port.kind.is_empty());
        }
        ports
    }

    /// Whether a device seems to serve only this host's containers or guests, or to have failed to get an address.
    pub fn leads_nowhere(&self, device: &Device) -> bool {
        let is_inner =
            device.kind == "bridge" && self.ports_of(device).iter().all(|it| !it.kind.is_empty());
        let is_automatic = |net: IpNet| matches!(net.addr(), IpAddr::V4(it) if it.is_link_local());
        (is_inner || device.subnets().all(is_automatic))
            && !device.routes.iter().any(|it| it.has_gateway)
    }

    /// Whether another device has an address in one of this one's IPv4 subnets.
    pub fn has_twin(&self, device: &Device) -> bool {
        let others =
            self.devices.iter().filter(|it| it.index != device.index && !it.has_no_way_out());
        let mut theirs = others.flat_map(Device::subnets).filter(|net| net.addr().is_ipv4());
        theirs.any(|theirs| {
            device.subnets().any(|ours| ours.contains(&theirs) || theirs.contains(&ours))
        })
    }

    /// Returns the devices that are plugged in and stand alone, but have no address yet.
    pub fn without_address(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| {
            (device.state == State::Up && matches!(&*device.kind, "" | "veth" | "bond" | "vlan"))
                && (device.subnets().next().is_none() && device.master.is_none())
                && device.routes.iter().all(|route| route.to.addr().is_ipv6())
                && self.devices.iter().all(|upper| upper.parent != Some(device.index))
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Reads a host from words such as `eth0=10.0.0.1/24`. A device can have several, which also
    /// say `kind:bond`, `master:NAME`, `parent:NAME`, `route:SUBNET`, `label:TEXT` or `down`.
    pub fn network(words: &str) -> Network {
        let mut devices = Vec::<Device>::new();
        for (name, fact) in words.split_whitespace().filter_map(|word| word.split_once('=')) {
            let mut place = |name: &str| {
                devices.iter().position(|device| device.name == name).unwrap_or_else(|| {
                    let (index, kind) =
                        (devices.len() as u32, if name == "lo" { "loopback" } else { "" });
                    devices.push(Device {
                        index,
                        name: name.into(),
                        kind: kind.into(),
                        ..Device::default()
                    });
                    devices.len() - 1
                })
            };
            let (key, value) = fact.split_once(':').unwrap_or((fact, ""));
            let (own, other) =
                (place(name), matches!(key, "master" | "parent").then(|| place(value) as u32));
            let device = &mut devices[own];
            match key {
                "kind" => device.kind = value.into(),
                "master" => device.master = other,
                "parent" => device.parent = other,
                "down" => device.state = State::Down,
                "label" => device.addresses.last_mut().unwrap().label = value.into(),
                "route" => {
                    let to = value.parse().unwrap();
                    device.routes.push(Route {
                        to,
                        has_gateway: true,
                        is_second: false,
                        is_main: true,
                    })
                }
                _ => {
                    let (net, label) = (fact.parse().unwrap(), name.into());
                    device.addresses.push(Address { net, label, is_passing: false })
                }
            }
        }
        Network::new(devices)
    }

    fn named<'a>(network: &'a Network, name: &str) -> &'a Device {
        network.devices.iter().find(|device| device.name == name).unwrap()
    }

    const STACKED: &str = "eth0=master:bond0 eth1=master:bond0 bond0=kind:bond
        vlan5=kind:vlan vlan5=parent:bond0 vlan5=master:br0 br0=kind:bridge br0=10.0.0.1/24
        tap0=kind:tun tap0=master:br0 veth0=kind:veth veth0=master:docker0
        docker0=kind:bridge docker0=172.17.0.1/16 eth2=169.254.3.4/16 eth3=fe80::1/64";

    #[test]
    fn ports_are_the_hardware_beneath_a_stack() {
        let network = network(STACKED);
        let ports = |name| {
            network.ports_of(named(&network, name)).iter().map(|it| &*it.name).collect::<Vec<_>>()
        };
        assert_eq!([ports("br0"), ports("vlan5")], [["eth0", "eth1"]; 2]);
        assert_eq!([ports("docker0"), ports("eth2")], [["veth0"], ["eth2"]]);
    }

    #[test]
    fn inner_bridges_and_automatic_addresses_lead_nowhere() {
        let network = network(STACKED);
        let nowhere =
            ["br0", "docker0", "eth2"].map(|it| network.leads_nowhere(named(&network, it)));
        assert_eq!(nowhere, [false, true, true]);
        assert!(network.without_address().eq([named(&network, "eth3")]));
    }
}
