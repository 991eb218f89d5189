//! What the log says when a peer cannot be reached.

use std::thread;
use std::time::{Duration, Instant};

use rerail_drivers::JobKey;

use crate::node::Node;
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{MIB, Pair, begin_sending, receive, send};

const UNREACHABLE: &str = "no rail reaches the peer";

fn ranks(hosts: &Hosts, keys: [&'static str; 2]) -> Pair {
    let open = |host, rank: usize| {
        Node::open_with(host, move |config| {
            (config.label, config.key) =
                (Some(format!("rank {rank}")), Some(JobKey::new(keys[rank].as_bytes())))
        })
    };
    Pair { a: open(&hosts.a, 0).unwrap(), b: open(&hosts.b, 1).unwrap() }.swap_short_cards()
}

/// Sends a message, and asserts that within 2 s the log names the peer and has `answers`.
#[track_caller]
fn assert_explains(node: &Node, answers: &[&str]) {
    let start = Instant::now();
    node.call(begin_sending);
    node.wait_to_say(&[UNREACHABLE]);
    assert!(start.elapsed() < Duration::from_secs(2), "{:?}", start.elapsed());
    let names = [
        UNREACHABLE,
        r#"host="node-b""#,
        r#"label="rank 1""#,
        "eth0 to tcp:10.0.0.2:",
        "eth1 to tcp:10.0.1.2:",
    ];
    assert_eq!(node.lines(&[&names, answers].concat()).len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_peer_that_no_rail_reaches_is_named_at_growing_intervals() {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.cut(&["b0"]);
    hosts.b.filter("input", "iifname eth1 meta l4proto tcp reject with icmpx admin-prohibited");
    assert!(["10.0.0.2", "10.0.1.2"].iter().all(|to| !plain::connects(&hosts.a, &hosts.b, to)));
    let pair = ranks(&hosts, ["key"; 2]);
    assert_explains(&pair.a, &["no answer", "No route to host"]);
    thread::sleep(Duration::from_secs(9));
    assert!((3..=4).contains(&pair.a.lines(&[UNREACHABLE]).len()));
}

#[test]
#[ignore = "needs root"]
fn a_peer_that_is_cut_off_later_is_named() {
    let hosts = Hosts::with_a_switch_each(2);
    let pair = ranks(&hosts, ["key"; 2]);
    pair.assert_carried_by(&hosts, 0..2);
    hosts.cut(&["b0", "b1"]);
    assert_explains(&pair.a, &["no answer"]);
}

#[test]
#[ignore = "needs root"]
fn a_peer_with_another_key_is_named() {
    let hosts = Hosts::with_a_switch_each(2);
    let pair = ranks(&hosts, ["one", "other"]);
    assert_explains(&pair.a, &["it has another job key"]);
    assert_eq!(pair.b.lines(&["has our card, but another job key"]).len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_peer_that_computes_is_not_called_unreachable() {
    let hosts = Hosts::with_a_switch_each(2);
    let pair = ranks(&hosts, ["key"; 2]);
    for _before_and_after_first_contact in 0..2 {
        let receiving =
            pair.b.start(|it| (thread::sleep(Duration::from_secs(3)), receive(it, &[MIB])));
        pair.a.call(|it| send(it, &[MIB]));
        receiving.recv().unwrap();
    }
    assert_eq!(pair.a.lines(&[UNREACHABLE]), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn a_cut_names_both_ends_and_the_cause() {
    let hosts = Hosts::with_a_switch_each(2);
    let pair = ranks(&hosts, ["key"; 2]);
    pair.assert_carried_by(&hosts, 0..2);
    hosts.middle.sh("ip link set a1 down");
    pair.exchange();
    let names =
        [r#"device="eth1""#, r#"host="node-b""#, r#"label="rank 1""#, r#"address="tcp:10.0.1.2:"#];
    pair.a.wait_to_say(&[&["link down: "], &names[..]].concat());
    pair.a.wait_to_say(&["rail down: eth1 has no carrier"]);
}
