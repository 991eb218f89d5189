//! Ends that cannot be dialled, and firewalls that admit only some ports.

use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use rerail_drivers::Error;

use crate::lab::Host;
use crate::node::Node;
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{MIB, Pair, begin_sending, pass, receive, send};

/// Which end is the preferred dialler goes by their ids, so both orders are tried.
fn pairs(hosts: &Hosts) -> impl Iterator<Item = Pair> {
    [[1, 2], [2, 1]].into_iter().map(|ids| {
        let open = |host, id| Node::open_with(host, move |config| config.id = Some(id)).unwrap();
        let pair = Pair { a: open(&hosts.a, ids[0]), b: open(&hosts.b, ids[1]) };
        pair.a.add(pair.b.card());
        pair.b.add(pair.a.card());
        pair
    })
}

/// Resets all of a host's connections, as a firewall does when it is restarted.
fn reset(hosts: &Hosts, pair: &Pair, host: &Host) {
    let restarts = || pair.a.links().iter().map(|(_, link)| link.counters.restarts).sum::<u64>();
    let before = restarts();
    host.filter("prerouting", "iifname != lo tcp flags & (syn | rst) == 0 reject with tcp reset");
    let sending = pair.a.start(|endpoint| send(endpoint, &[MIB]));
    thread::sleep(Duration::from_millis(300));
    host.filter("prerouting", "");
    pair.b.call(|endpoint| receive(endpoint, &[MIB]));
    sending.recv().unwrap();
    assert!(restarts() >= before + hosts.devices as u64);
}

/// Only a can dial.
fn works_one_way(hosts: &Hosts) {
    for pair in pairs(hosts) {
        let start = Instant::now();
        pass(&pair.a, &pair.b, &[MIB]);
        assert!(start.elapsed() < Duration::from_secs(1));
        pair.assert_carried_by(hosts, 0..hosts.devices);
        reset(hosts, &pair, &hosts.b);
        pair.assert_carried_by(hosts, 0..hosts.devices);
    }
}

fn with_a_firewall_at_a(devices: &str, verdict: &str) -> Hosts {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.a.filter("input", &format!("iifname {devices} tcp flags & (syn | ack) == syn {verdict}"));
    assert!(
        plain::connects(&hosts.a, &hosts.b, "10.0.1.2")
            && !plain::connects(&hosts.b, &hosts.a, "10.0.1.1")
    );
    hosts
}

#[test]
#[ignore = "needs root"]
fn a_host_whose_firewall_drops_calls_connects() {
    works_one_way(&with_a_firewall_at_a("{ eth0, eth1 }", "drop"));
}

#[test]
#[ignore = "needs root"]
fn a_host_whose_firewall_refuses_calls_connects() {
    works_one_way(&with_a_firewall_at_a("{ eth0, eth1 }", "reject with tcp reset"));
}

#[test]
#[ignore = "needs root"]
fn a_firewall_on_one_rail_costs_no_redundancy() {
    works_one_way(&with_a_firewall_at_a("eth1", "drop"));
}

#[test]
#[ignore = "needs root"]
fn a_host_behind_a_nat_connects() {
    let hosts = Hosts::with_default_routes(1);
    hosts.middle.sh("nft 'add table nat { chain out { type nat hook postrouting priority 100; oifname b0 masquerade; }; }'");
    hosts.middle.filter("forward", "iifname b0 ct state new drop");
    let [_, far] = plain::connect(&hosts.a, &hosts.b, "10.2.0.2").unwrap();
    assert_eq!(far.peer_addr().unwrap().ip().to_string(), "10.2.0.1");
    assert!(!plain::connects(&hosts.b, &hosts.a, "10.1.0.2"));
    works_one_way(&hosts);
}

#[test]
#[ignore = "needs root"]
fn an_end_that_cannot_be_dialled_finds_a_sender_that_its_receive_does_not_name() {
    let hosts = with_a_firewall_at_a("{ eth0, eth1 }", "drop");
    pairs(&hosts).for_each(|pair| pass(&pair.b, &pair.a, &[MIB]));
}

#[test]
#[ignore = "needs root"]
fn an_end_that_has_been_dialled_leaves_its_other_peers_alone() {
    let hosts = Hosts::with_a_switch_each(2);
    let (pair, bystander) = (Pair::introduced(&hosts), Node::open(&hosts.b));
    pass(&pair.b, &pair.a, &[8]);
    pair.a.add(bystander.card());
    let receiving = pair.a.start(|endpoint| receive(endpoint, &[8]));
    thread::sleep(Duration::from_secs(2));
    assert_eq!(bystander.call(|endpoint| endpoint.peers().count()), 0);
    pair.b.call(|endpoint| send(endpoint, &[8]));
    receiving.recv().unwrap();
}

#[test]
#[ignore = "needs root"]
fn an_idle_end_dials_for_a_peer_that_cannot() {
    let hosts = with_a_firewall_at_a("{ eth0, eth1 }", "drop");
    for pair in pairs(&hosts) {
        pair.exchange();
        // a falls idle. Then b gives up all its connections, and a hears nothing of that.
        thread::sleep(Duration::from_secs(4));
        hosts.cut(&["a0", "a1"]);
        let sending = pair.b.start(|endpoint| send(endpoint, &[MIB]));
        pair.b.wait_to_say(&["link down", r#"device="eth0""#]);
        pair.b.wait_to_say(&["link down", r#"device="eth1""#]);
        hosts.cut(&[]);
        pair.a.call(|endpoint| receive(endpoint, &[MIB]));
        sending.recv().unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn a_firewall_that_admits_some_ports_is_named_and_then_suited() {
    let hosts = Hosts::with_a_switch_each(2);
    for host in hosts.both() {
        host.filter(
            "input",
            "iifname != lo tcp flags & (syn | ack) == syn tcp dport != 7000-7002 drop",
        );
    }
    assert!(
        plain::connects(&hosts.a, &hosts.b, "10.0.0.2:7002")
            && !plain::connects(&hosts.a, &hosts.b, "10.0.0.2")
    );
    let blocked = Pair::introduced(&hosts);
    blocked.a.call(begin_sending);
    blocked.a.wait_to_say(&[
        "no rail reaches the peer",
        "to tcp:10.0.0.2:",
        "to tcp:10.0.1.2:",
        "no answer",
    ]);

    let open = |host| Node::open_with(host, |config| config.tcp_ports = Some(7000..=7002));
    let pairs = [(); 3].map(|()| {
        Pair { a: open(&hosts.a).unwrap(), b: open(&hosts.b).unwrap() }.swap_short_cards()
    });
    pairs.iter().for_each(|pair| pair.assert_carried_by(&hosts, 0..2));
    let error: Error = open(&hosts.a).err().unwrap();
    assert!(error.to_string().contains("7000 to 7002, are in use"), "{error}");
}

#[test]
#[ignore = "needs root"]
fn a_rail_whose_port_is_taken_leaves_the_others_at_work() {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.a.sh("ip -6 address flush dev eth0");
    let _taken = hosts.a.spawn(|| TcpListener::bind("10.0.0.1:7000").unwrap()).join().unwrap();
    let a = Node::open_with(&hosts.a, |config| config.tcp_ports = Some(7000..=7000)).unwrap();
    a.wait_to_say(&["running without a rail", "tcp:10.0.0.1", "in use"]);
    Pair { a, b: Node::open(&hosts.b) }.swap_short_cards().assert_carried_by(&hosts, [1]);
}
