//! Networks in which the routing table, or ARP, would put all rails on one device.

use std::net::UdpSocket;

use socket2::SockRef;

use crate::lab::wait_until;
use crate::node::Node;
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{MIB, Pair, pass};

/// All four devices are on one switch. `subnet` gives each device's.
fn one_switch(subnet: fn(usize) -> usize, has_ipv6: bool) -> Hosts {
    let hosts = Hosts::apart(2);
    if !has_ipv6 {
        hosts.each(|host| host.disable_ipv6());
    }
    hosts.switch(|_| 0, |host, device| format!("10.0.{}.{host}{device}/24", subnet(device)));
    hosts
}

/// Has a take b's `eth0` for the place of b's second address, as it does when that answers ARP first.
fn mislead(hosts: &Hosts, address: &'static str) {
    hosts.cut(&["b1"]);
    hosts.a.run(move || {
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        SockRef::from(&socket).bind_device(Some(b"eth1")).unwrap();
        socket.send_to(&[], (address, 9)).unwrap();
    });
    let eth0 = hosts.b.sh("cat /sys/class/net/eth0/address");
    let learnt = || hosts.a.sh(&format!("ip neighbour show {address} dev eth1"));
    wait_until("eth0 answers for eth1", || learnt().contains(eth0.trim()));
    hosts.cut(&[]);
}

#[test]
#[ignore = "needs root"]
fn two_devices_in_one_subnet_both_carry() {
    let hosts = one_switch(|_| 0, true);
    assert_eq!(hosts.a.route("10.0.0.21 from 10.0.0.11"), "eth0");
    mislead(&hosts, "10.0.0.21");
    Pair::introduced(&hosts).assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn two_devices_in_one_subnet_both_carry_without_ipv6() {
    let hosts = one_switch(|_| 0, false);
    assert_eq!(hosts.a.sh("ip -6 address"), "");
    mislead(&hosts, "10.0.0.21");
    Pair::introduced(&hosts).assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn two_devices_in_one_subnet_both_carry_under_strict_rp_filter() {
    let hosts = one_switch(|_| 0, true);
    hosts.each(|host| host.set("ipv4/conf/all/rp_filter", 1));
    hosts.cut(&["b0"]);
    assert!(!plain::connects(&hosts.a, &hosts.b, "10.0.0.21"), "eth1 takes no IPv4");
    hosts.cut(&[]);
    Pair::introduced(&hosts).assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn two_subnets_on_one_switch_both_carry() {
    let hosts = one_switch(|device| device, true);
    mislead(&hosts, "10.0.1.21");
    Pair::introduced(&hosts).assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn crossed_cables_in_one_subnet_both_carry() {
    let hosts = Hosts::apart(2);
    hosts.each(|host| host.disable_ipv6());
    hosts.switch(|device| device, |host, device| format!("10.0.0.{host}{device}/24"));
    hosts.middle.sh("ip link set b0 master switch1; ip link set b1 master switch0");
    hosts.cut(&["b1"]);
    assert!(!plain::connects(&hosts.a, &hosts.b, "10.0.0.20"), "a's eth0 leads to b's eth1");
    hosts.cut(&[]);
    Pair::introduced(&hosts).assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn two_default_routes_both_carry() {
    let hosts = Hosts::with_default_routes(2);
    assert_eq!(hosts.a.route("10.2.1.2 from 10.1.1.2"), "eth0");
    let pair = Pair::introduced(&hosts);
    pair.assert_redundant(&hosts);
    assert_eq!(pair.a.lines(&["share"]), [""; 0]);

    // No pair of like devices is left, so another is tried.
    hosts.cut(&["a0", "b1"]);
    pair.exchange();
}

#[test]
#[ignore = "needs root"]
fn a_route_with_two_next_hops_uses_both_under_strict_rp_filter() {
    let hosts = Hosts::with_a_router(2);
    for (number, host) in (1..).zip(hosts.both()) {
        host.sh(&format!(
            "ip route add default nexthop via 10.{number}.0.1 nexthop via 10.{number}.1.1"
        ));
        host.set("ipv4/conf/all/rp_filter", 1);
        assert_eq!(host.sh("ip route").matches("nexthop").count(), 2);
    }
    Pair::introduced(&hosts).assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn a_second_default_route_that_rp_filter_makes_deaf_is_named() {
    let hosts = Hosts::with_default_routes(2);
    hosts.a.set("ipv4/conf/all/rp_filter", 1);
    assert!(!plain::connects(&hosts.b, &hosts.a, "10.1.1.2"));
    let pair = Pair::introduced(&hosts);
    wait_until("a says why eth1 is idle", || {
        pair.exchange();
        !pair.a.lines(&["link stays down", "strict rp_filter", r#"device="eth1""#]).is_empty()
    });
}

#[test]
#[ignore = "needs root"]
fn a_container_with_one_device_uses_both_of_its_peers_and_says_what_they_share() {
    let hosts = Hosts::with_default_routes(2);
    hosts.a.sh("ip link delete eth1");
    let pair = Pair::introduced(&hosts);
    pair.exchange();
    pair.a.wait_to_say(&["all links to the peer share eth0", r#"host="node-b""#]);
    pair.b.wait_to_say(&["share one device of the peer's"]);
    for port in ["b0", "b1"] {
        hosts.cut(&[port]);
        pair.exchange();
    }
}

#[test]
#[ignore = "needs root"]
fn a_device_with_no_route_makes_no_link_through_another() {
    let hosts = Hosts::with_a_router(2);
    hosts.a.sh("ip route add default via 10.1.0.1");
    hosts.b.sh("ip route add default via 10.2.0.1");
    assert!(plain::connects(&hosts.a, &hosts.b, "10.2.1.2"), "b answers for eth1 through eth0");
    let pair = Pair::introduced(&hosts);
    pair.exchange();
    wait_until("a says that it has no second link", || {
        pair.exchange();
        !pair.a.lines(&["link stays down", "10.2.1.2"]).is_empty()
    });
    assert_eq!((pair.a.carriers(), pair.b.carriers()), (1, 1));

    // A route that comes later is taken up.
    hosts.a.sh("ip route add default via 10.1.1.1 metric 9");
    hosts.b.sh("ip route add default via 10.2.1.1 metric 9");
    pair.assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn addresses_that_belong_to_no_device_are_routed() {
    let hosts = Hosts::with_default_routes(1);
    for (number, host) in (1..).zip(hosts.both()) {
        host.sh(&format!("ip address add 10.9.9.{number}/32 dev lo"));
        hosts.middle.sh(&format!("ip route add 10.9.9.{number} via 10.{number}.0.2"));
    }
    assert!(plain::connects(&hosts.a, &hosts.b, "10.9.9.2"));
    let [a, b] = hosts.both().map(|host| {
        Node::open_with(host, |config| config.rails = vec!["tcp:10.9.9.0/24".parse().unwrap()])
            .unwrap()
    });
    Pair { a, b }.swap_short_cards().exchange();
}

#[test]
#[ignore = "needs root"]
fn a_named_rail_whose_calls_arrive_on_another_device_works_and_says_so() {
    let hosts = Hosts::with_default_routes(2);
    hosts.middle.sh("ip route add 10.2.1.2 via 10.2.0.2");
    assert_eq!(hosts.middle.route("10.2.1.2"), "b0");
    let b = Node::open_with(&hosts.b, |config| config.rails = vec!["tcp:eth1".parse().unwrap()])
        .unwrap();
    let a = Node::open(&hosts.a);
    a.add(b.card());
    pass(&a, &b, &[MIB]);
    b.wait_to_say(&["arrive on another device", r#"device="eth1""#]);
}

#[test]
#[ignore = "needs root"]
fn eight_routed_rails_all_carry() {
    let hosts = Hosts::with_default_routes(8);
    let pair = Pair::introduced(&hosts);
    pair.assert_redundant(&hosts);
    assert_eq!(pair.a.links().len(), 8);
}
