//! Two hosts, and the usual ways to join them. Their devices are `eth0`, `eth1` and so on.

use crate::lab::Host;

pub struct Hosts {
    pub a: Host,
    pub b: Host,
    /// The switch or the router between them. Its device `a0` leads to a's `eth0`, and so on.
    pub middle: Host,
    pub devices: usize,
}

impl Hosts {
    pub fn apart(devices: usize) -> Self {
        Self {
            a: Host::new("node-a"),
            b: Host::new("node-b"),
            middle: Host::new("middle"),
            devices,
        }
    }

    pub fn both(&self) -> [&Host; 2] {
        [&self.a, &self.b]
    }

    pub fn each<T>(&self, mut change: impl FnMut(&Host) -> T) {
        self.both().into_iter().for_each(|host| _ = change(host));
    }

    /// Cables each device to the middle, at a rate that the processor outruns even with all of them.
    /// `addresses` gives its addresses and those of its port,
    /// from its host's number, 1 or 2, and its own.
    fn wire(&self, addresses: impl Fn(usize, usize) -> (String, String)) {
        let rate = 1600 / self.devices.max(2);
        for (number, (host, letter)) in (1..).zip(self.both().into_iter().zip(["a", "b"])) {
            for device in 0..self.devices {
                let (own, port) = addresses(number, device);
                let [own, port] =
                    [format!("eth{device} {own}"), format!("{letter}{device} {port}")];
                host.cable(own.trim_end(), &self.middle, port.trim_end());
                host.sh(&format!(
                    "tc qdisc add dev eth{device} root tbf rate {rate}mbit burst 128k limit 8m"
                ));
            }
        }
    }

    /// Puts the devices on switches: `switch` names the one for a device's number.
    pub fn switch(
        &self,
        switch: impl Fn(usize) -> usize,
        addresses: impl Fn(usize, usize) -> String,
    ) {
        self.middle.disable_ipv6();
        self.wire(|host, device| (addresses(host, device), String::new()));
        for device in 0..self.devices {
            let name = format!("switch{}", switch(device));
            self.middle.sh(&format!(
                "ip link show {name} || ip link add {name} up type bridge mcast_snooping 0
                 ip link set a{device} master {name}; ip link set b{device} master {name}"
            ));
        }
    }

    /// Device N of host H is 10.0.N.H, on a switch for that subnet.
    pub fn with_a_switch_each(devices: usize) -> Self {
        let hosts = Self::apart(devices);
        hosts.switch(|device| device, |host, device| format!("10.0.{device}.{host}/24"));
        hosts
    }

    /// Device N of host H is 10.H.N.2, in a subnet of its own with the router at 10.H.N.1. The hosts have no routes yet.
    pub fn with_a_router(devices: usize) -> Self {
        let hosts = Self::apart(devices);
        hosts.wire(|host, device| {
            (format!("10.{host}.{device}.2/24"), format!("10.{host}.{device}.1/24"))
        });
        hosts.middle.set("ipv4/ip_forward", 1);
        hosts
    }

    /// As [`Self::with_a_router`], and each device has a default route.
    pub fn with_default_routes(devices: usize) -> Self {
        let hosts = Self::with_a_router(devices);
        for (number, host) in (1..).zip(hosts.both()) {
            for device in 0..devices {
                host.sh(&format!(
                    "ip route add default via 10.{number}.{device}.1 metric {}",
                    100 + device
                ));
            }
        }
        hosts
    }

    /// Has ports of the middle drop everything, with no sign to the hosts. With none it mends them all.
    pub fn cut(&self, ports: &[&str]) {
        let hooks = |port| {
            ["ingress", "egress"].map(|hook| {
            format!("chain {hook}_{port} {{ type filter hook {hook} device {port} priority 0; policy drop; }};")
        })
        };
        let chains: String = ports.iter().flat_map(hooks).collect();
        self.middle.sh(&format!("nft 'add table netdev cut; delete table netdev cut; add table netdev cut {{ {chains} }}'"));
    }
}
