//! Paths that work in part: they drop large packets, are slow, or lose some.

use std::time::{Duration, Instant};

use rerail_drivers::{Message, PeerEnd, RequestError, Selector};

use crate::lab::{PATIENCE, wait_until};
use crate::node::Node;
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{MIB, Pair, pass, the_peer};

/// The hosts use packets of 9,000 bytes.
fn with_jumbo_frames() -> Hosts {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.each(|host| host.sh("ip link set eth0 mtu 9000; ip link set eth1 mtu 9000"));
    hosts.middle.sh("for port in a0 a1 b0 b1; do ip link set $port mtu 9000; done");
    hosts
}

fn drop_large_packets(hosts: &Hosts, device: usize) {
    hosts.middle.sh(&format!("ip link set a{device} mtu 1500; ip link set b{device} mtu 1500"));
    let arrives = |len| plain::deliver(&hosts.a, &hosts.b, &format!("10.0.{device}.2"), len).len();
    assert_eq!([1000, 5000].map(arrives), [1000, 0]);
}

const DIAGNOSIS: &str = "packets of 9000 bytes get no answer";

#[test]
#[ignore = "needs root"]
fn a_path_that_drops_large_packets_stays_out() {
    let hosts = with_jumbo_frames();
    let pair = Pair::introduced(&hosts);
    pair.assert_carried_by(&hosts, 0..2);
    drop_large_packets(&hosts, 0);
    let start = Instant::now();
    wait_until("the cause is logged", || {
        pair.exchange();
        let said = [&pair.a, &pair.b]
            .map(|node| node.lines(&["link stays down", DIAGNOSIS, r#"device="eth0""#]));
        said.iter().any(|lines| !lines.is_empty()) && start.elapsed() > Duration::from_secs(4)
    });
    assert_eq!(pair.a.lines(&["link back in use", r#"device="eth0""#]), [""; 0]);
    assert_eq!(pair.a.lines(&["link down", r#"device="eth0""#]).len(), 1);
    hosts.middle.sh("ip link set a0 mtu 9000; ip link set b0 mtu 9000");
    pair.assert_carried_by(&hosts, 0..2);
}

#[test]
#[ignore = "needs root"]
fn when_all_paths_drop_large_packets_that_is_diagnosed_and_the_timeout_holds() {
    for from_the_start in [true, false] {
        let hosts = with_jumbo_frames();
        let [a, b] = hosts.both().map(|host| {
            Node::open_with(host, |config| {
                config.settings.peer_timeout = Some(Duration::from_secs(6))
            })
            .unwrap()
        });
        let pair = Pair { a, b }.swap_short_cards();
        if !from_the_start {
            pair.assert_carried_by(&hosts, 0..2);
        }
        (0..2).for_each(|device| drop_large_packets(&hosts, device));
        let result = pair.a.call(|endpoint| {
            let request = endpoint.send(Message::new(the_peer(endpoint), 0), vec![0; MIB]);
            endpoint.wait_timeout(request.unwrap(), PATIENCE).ok().map(|sent| sent.result)
        });
        assert_eq!(result, Some(Err(RequestError::PeerEnded(PeerEnd::Silent))));
        pair.a.wait_to_say(&["no rail reaches the peer", DIAGNOSIS]);
    }
}

/// Passes a small message to and fro so many times.
fn ping_pong(pair: &Pair, rounds: usize) {
    let play = |serves| {
        move |endpoint: &mut rerail_drivers::Endpoint| {
            let peer = the_peer(endpoint);
            for turn in 0..2 * rounds {
                if (turn % 2 == 0) == serves {
                    endpoint.send_copy(Message::new(peer, 0), &[0; 8]).unwrap();
                } else {
                    let request = endpoint.receive(Selector::new(peer, 0), vec![0; 8]).unwrap();
                    assert!(endpoint.wait_timeout(request, PATIENCE).is_ok());
                }
            }
        }
    };
    let answering = pair.b.start(play(false));
    pair.a.call(play(true));
    answering.recv().unwrap();
}

/// Asserts that after a second or so of some traffic, the first rail carries under a twentieth of it.
fn assert_avoided(hosts: &Hosts, traffic: impl Fn(&Pair)) {
    let pair = Pair::introduced(hosts);
    let for_a_second = || {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(1) {
            traffic(&pair);
        }
    };
    for_a_second();
    let bytes = || ["eth0", "eth1"].map(|device| hosts.a.bytes(device).iter().sum::<u64>());
    let before = bytes();
    for_a_second();
    let [bad, good] = [0, 1].map(|device| bytes()[device] - before[device]);
    let paths =
        |node: &Node| node.call(|it| it.detours().filter(|it| it.1 > 0).collect::<Vec<_>>());
    assert!(20 * bad < good, "{bad} and {good} bytes: {:?}", [&pair.a, &pair.b].map(paths));
}

fn with_a_slow_rail(rate: &str) -> Hosts {
    let hosts = Hosts::with_a_switch_each(2);
    for host in hosts.both() {
        host.sh(&format!("tc qdisc replace dev eth0 root tbf rate {rate} burst 16k latency 400ms"));
    }
    let start = Instant::now();
    plain::deliver(&hosts.a, &hosts.b, "10.0.0.2", 100_000);
    assert!(start.elapsed() > Duration::from_millis(30));
    hosts
}

#[test]
#[ignore = "needs root"]
fn small_messages_avoid_a_slow_first_rail() {
    assert_avoided(&with_a_slow_rail("1mbit"), |pair| ping_pong(pair, 100));
}

#[test]
#[ignore = "needs root"]
fn large_messages_avoid_a_slow_first_rail() {
    for rate in ["1mbit", "10mbit"] {
        let hosts = with_a_slow_rail(rate);
        assert_avoided(&hosts, |pair| pass(&pair.a, &pair.b, &[MIB; 4]));
    }
}

#[test]
#[ignore = "needs root"]
fn a_slow_rail_is_named_once() {
    let hosts = with_a_slow_rail("10mbit");
    let pair = Pair::introduced(&hosts);
    let times_set_aside = || {
        pair.a
            .call(|endpoint| endpoint.detours().find(|path| path.0 == "link_set_aside").unwrap().1)
    };
    wait_until("it is set aside three times", || {
        pass(&pair.a, &pair.b, &[MIB; 4]);
        times_set_aside() >= 3
    });
    assert_eq!(pair.a.lines(&["link set aside", r#"device="eth0""#]).len(), 1);
}

#[test]
#[ignore = "needs root"]
fn small_messages_avoid_a_first_rail_that_loses_some() {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.b.filter("input", "iifname eth0 meta l4proto tcp numgen inc mod 50 == 49 counter drop");
    plain::deliver(&hosts.a, &hosts.b, "10.0.0.2", 16 * MIB);
    assert!(!hosts.b.sh("nft list ruleset").contains("packets 0 "));
    assert_avoided(&hosts, |pair| ping_pong(pair, 100));
}
