//! Which TCP rails a host has. A rail is a device with all its addresses, or one address that is named.

use std::net::IpAddr;

use ipnet::IpNet;

use super::network::{Address, Device, Network, Route, State, is_scoped};
use crate::driver::Reach;
use crate::{RailSpec, rail};

/// A rail listens on at most so many addresses.
const MOST_ADDRESSES: usize = 64;

/// What a rail is made of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Interface {
    pub device: String,
    pub index: u32,
    /// It is one address that was asked for, and not the device's rail.
    pub is_named: bool,
    /// The addresses that it listens on, at least one, each with the prefix of its subnet.
    pub addresses: Vec<IpNet>,
    /// All the addresses that select it.
    pub selectors: Vec<Address>,
    pub routes: Vec<Route>,
    /// Its sockets are bound to the device. Otherwise the routing table picks one.
    pub is_bound: bool,
    pub leads_nowhere: bool,
    pub state: State,
    pub ports: Vec<String>,
    /// Why it is not used.
    pub problem: Option<String>,
}

fn selects(spec: &RailSpec, device: &str, address: &Address) -> bool {
    match &spec.device {
        rail::Device::All => true,
        rail::Device::Name(name) => name == device || *name == address.label,
        rail::Device::Address(ip) => *ip == address.net.addr(),
        rail::Device::Subnet(subnet) => subnet.contains(&address.net.addr()),
    }
}

impl Interface {
    /// `wanted` is an address that it must listen on if it has it. `None` says that it has none that peers can use.
    fn new(
        network: &Network,
        device: &Device,
        selectors: Vec<Address>,
        wanted: Option<IpAddr>,
    ) -> Option<Self> {
        let addresses = worth_listening_on(&selectors, network.has_twin(device), wanted);
        let ports = network.ports_of(device).into_iter().map(|port| port.name.clone());
        Some(Self {
            device: device.name.clone(),
            index: device.index,
            is_named: false,
            addresses: addresses
                .first()
                .filter(|it| !is_scoped(it.addr()))
                .map(|_| addresses.clone())?,
            selectors,
            routes: device.routes.clone(),
            is_bound: !device.has_no_way_out(),
            leads_nowhere: network.leads_nowhere(device),
            state: device.state,
            ports: ports.filter(|_| !device.has_no_way_out()).collect(),
            problem: network
                .master_of(device)
                .map(|master| format!("it is a member of {}", master.name)),
        })
    }

    pub fn first_address(&self) -> IpAddr {
        self.addresses[0].addr()
    }

    pub fn name(&self) -> String {
        format!("tcp:{}", self.first_address())
    }

    pub fn is_loopback(&self) -> bool {
        self.first_address().is_loopback()
    }

    pub fn is_in(&self, spec: &RailSpec) -> bool {
        self.selectors.iter().any(|address| selects(spec, &self.device, address))
    }

    pub fn reach(&self) -> Reach {
        match self.is_bound && !self.leads_nowhere && self.state == State::Up {
            true => Reach::Network,
            false if self.is_loopback() => Reach::Host,
            false => Reach::Doubtful,
        }
    }

    /// Returns a subnet whose packets the kernel drops when they arrive on this device, as strict
    /// reverse-path filtering does when its route back there leaves by another.
    pub fn deaf_to(&self) -> Option<IpNet> {
        let mode =
            |device| std::fs::read(format!("/proc/sys/net/ipv4/conf/{device}/rp_filter")).ok();
        let mut routes = self.routes.iter().filter(|route| route.to.addr().is_ipv4());
        let has_rules = routes.clone().any(|route| !route.is_main);
        let second = routes.find(|route| route.is_second && !has_rules)?;
        (mode("all").max(mode(&self.device))?.starts_with(b"1")).then_some(second.to)
    }
}

/// Returns one address in each subnet, with the first of each family in front.
///
/// Link-local IPv6 is of use only to a device that `has_twin` in its IPv4 subnet. There it is the one
/// way that leads to that very device whatever the host's settings, as ARP and `rp_filter` do not.
fn worth_listening_on(all: &[Address], has_twin: bool, wanted: Option<IpAddr>) -> Vec<IpNet> {
    let mut all: Vec<_> = all.iter().filter(|it| has_twin || !is_scoped(it.net.addr())).collect();
    all.sort_by_key(|it| {
        let ip = it.net.addr();
        let is_automatic = is_scoped(ip) || matches!(ip, IpAddr::V4(ip) if ip.is_link_local());
        (is_scoped(ip), Some(ip) != wanted, is_automatic, it.is_passing, ip.is_ipv6())
    });
    let mut chosen = Vec::<IpNet>::new();
    for net in all.into_iter().map(|address| address.net) {
        if !chosen.iter().any(|other| other.contains(&net)) {
            chosen.push(net);
        }
    }
    let kind = |net: &IpNet| (net.addr().is_ipv4(), is_scoped(net.addr()));
    let is_first = |net: &IpNet| chosen.iter().find(|it| kind(it) == kind(net)) == Some(net);
    let (first, rest): (Vec<_>, Vec<_>) = chosen.iter().copied().partition(is_first);
    first.into_iter().chain(rest).take(MOST_ADDRESSES).collect()
}

/// Returns the rail of just one address. The loopback device answers to its whole subnet.
fn named_rail(network: &Network, ip: IpAddr) -> Option<Interface> {
    network.devices().iter().find_map(|device| {
        let has = |it: &&Address| it.net.addr() == ip || ip.is_loopback() && it.net.contains(&ip);
        let address = device.addresses.iter().find(has)?;
        let address =
            Address { net: IpNet::new(ip, address.net.prefix_len()).ok()?, ..address.clone() };
        Some(Interface { is_named: true, ..Interface::new(network, device, vec![address], None)? })
    })
}

/// Returns the rails that `specs` select, usable or not: in the order of the specs, and else the likeliest first.
pub(super) fn select(
    network: &Network,
    specs: &[RailSpec],
    wanted: Option<IpAddr>,
) -> Vec<Interface> {
    let (excluding, including): (Vec<_>, Vec<_>) = specs.iter().partition(|spec| spec.excludes);
    let named_address = |spec: &&RailSpec| match spec.device {
        rail::Device::Address(ip) => Some(ip),
        _ => None,
    };
    let mut rails = Vec::<Interface>::new();
    for rail in including.iter().filter_map(named_address).filter_map(|ip| named_rail(network, ip))
    {
        if !rails.contains(&rail) && !excluding.iter().any(|spec| rail.is_in(spec)) {
            rails.push(rail);
        }
    }
    for device in network.devices() {
        let any =
            |specs: &[&RailSpec], it| specs.iter().any(|spec| selects(spec, &device.name, it));
        let is_selected = |it| {
            (including.is_empty() || any(&including, it))
                && !any(&excluding, it)
                && !including.iter().filter_map(named_address).any(|ip| ip == it.net.addr())
        };
        // An address that other hosts can reach is sometimes put on the loopback device.
        let selected = device.addresses.iter().filter(|it| is_selected(it)).cloned();
        let (inner, outer) = selected.partition(|it| it.net.addr().is_loopback());
        rails.extend(
            [inner, outer].into_iter().flat_map(|it| Interface::new(network, device, it, wanted)),
        );
    }
    for rail in &mut rails {
        // A rail that was asked for may be mended later, and must be on the card by then.
        let is_asked_for = including.iter().any(|spec| !spec.is_bare() && rail.is_in(spec));
        let trouble = rail.state.trouble().filter(|_| !is_asked_for);
        rail.problem =
            rail.problem.take().or(trouble.map(|trouble| format!("its device {trouble}")));
    }
    rails.sort_by_key(|rail| (including.iter().position(|spec| rail.is_in(spec)), rail.reach()));
    rails
}

#[cfg(test)]
mod tests {
    use super::super::network::tests::network;
    use super::*;

    const HOST: &str = "lo=127.0.0.1/8 docker0=kind:bridge docker0=172.17.0.1/16
        eth0=fd00::1/64 eth0=fe80::1/64 eth0=10.0.0.1/24 eth0=10.0.0.9/24
        eth0=10.5.0.1/24 eth0=label:eth0:1 eth1=10.0.1.1/24 eth1=down";

    /// Returns the usable rails, each as its addresses.
    fn usable(host: &str, specs: &str) -> Vec<String> {
        let specs: Vec<RailSpec> = specs.split_whitespace().map(|it| it.parse().unwrap()).collect();
        let rails =
            select(&network(host), &specs, None).into_iter().filter(|it| it.problem.is_none());
        let addresses = |rail: Interface| {
            rail.addresses.iter().map(|it| it.addr().to_string()).collect::<Vec<_>>()
        };
        rails.map(|rail| addresses(rail).join(" ")).collect()
    }

    #[test]
    fn a_device_is_one_rail_and_those_that_lead_somewhere_come_first() {
        assert_eq!(usable(HOST, ""), ["10.0.0.1 fd00::1 10.5.0.1", "127.0.0.1", "172.17.0.1"]);
    }

    #[test]
    fn specs_select_and_exclude() {
        assert_eq!(usable(HOST, "^tcp:lo ^tcp:fd00::/8 ^tcp:eth0:1 ^tcp:docker0"), ["10.0.0.1"]);
        assert_eq!(usable(HOST, "tcp:eth1 tcp:10.0.0.0/24"), ["10.0.1.1", "10.0.0.1"]);
        assert_eq!(usable(HOST, "tcp:10.0.0.9 tcp:eth0:1 tcp:eth7"), ["10.0.0.9", "10.5.0.1"]);
        let loopback = "tcp:127.0.0.2 tcp:127.0.0.1 tcp:127.0.0.2";
        assert_eq!(usable(HOST, loopback), ["127.0.0.2", "127.0.0.1"]);
    }

    #[test]
    fn any_number_of_aliases_is_one_rail() {
        let aliases: String = (0..200).map(|it| format!("eth0=10.{it}.0.1/16 ")).collect();
        let rails = usable(&format!("{aliases} eth0=fd00::1/64 eth1=192.168.0.1/24"), "");
        assert_eq!((rails.len(), rails[0].split(' ').count()), (2, MOST_ADDRESSES));
        assert!(rails[0].starts_with("10.0.0.1 fd00::1 10.1.0.1 "));
    }

    #[test]
    fn only_devices_in_one_subnet_offer_their_link_local_addresses() {
        let host = "a=10.0.0.1/24 a=fe80::1/64 b=10.0.0.2/24 b=fe80::2/64 c=10.1.0.1/24 c=fe80::3/64 d=fe80::4/64";
        assert_eq!(usable(host, ""), ["10.0.0.1 fe80::1", "10.0.0.2 fe80::2", "10.1.0.1"]);
    }

    #[test]
    fn an_outer_address_on_loopback_is_a_rail_with_no_device() {
        let rails = select(&network("lo=127.0.0.1/8 lo=10.9.9.9/32"), &[], None);
        assert_eq!(
            rails.iter().map(|it| (it.reach(), it.is_bound)).collect::<Vec<_>>(),
            [(Reach::Host, false), (Reach::Doubtful, false)]
        );
    }
}
