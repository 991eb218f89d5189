//! The `rerail` command on these networks.

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::lab::{Host, wait_until};
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{MIB, Pair, pattern};

fn rerail(host: &Host, arguments: &str) -> Command {
    let mut command = host.command(env!("CARGO_BIN_EXE_rerail-under-test"));
    command.args(arguments.split(' ')).env("RERAIL_KEY", "a key").env_remove("RERAIL_RAILS");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// It is killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Sends a file from a to b, and returns the names of the rails that carried part of it.
fn transfer(hosts: &Hosts, listen: &str, to: &str) -> Vec<String> {
    transfer_with(hosts, listen, to, &[])
}

/// The same, with these variables at the receiver.
fn transfer_with(hosts: &Hosts, listen: &str, to: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let (folder, bytes) = (tempfile::tempdir().unwrap(), pattern(0, 64 * MIB));
    let [input, output] = ["in", "out"].map(|name| folder.path().join(name));
    fs::write(&input, &bytes).unwrap();
    let mut receiver = rerail(&hosts.b, &format!("recv --peer-timeout 10 --listen {listen}"));
    let _receiver = Running(receiver.envs(variables.iter().copied()).arg(&output).spawn().unwrap());
    let mut sender = rerail(&hosts.a, &format!("send --peer-timeout 10 --json --to {to}"));
    let sent = sender.arg(input).stderr(Stdio::inherit()).output().unwrap();
    assert!(sent.status.success() && fs::read(output).unwrap() == bytes);
    let report: Value = serde_json::from_slice(&sent.stdout).unwrap();
    let used = report["links"].as_array().unwrap().iter().filter(|it| it["bytes_sent"] != 0);
    let mut rails: Vec<String> = used.map(|link| link["rail"].as_str().unwrap().into()).collect();
    rails.sort();
    rails
}

#[test]
#[ignore = "needs root"]
fn send_and_recv_need_only_the_listening_port() {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.a.filter("input", "iifname != lo tcp flags & (syn | ack) == syn drop");
    hosts.b.filter("input", "iifname != lo tcp flags & (syn | ack) == syn tcp dport != 7000 drop");
    assert!(!plain::connects(&hosts.a, &hosts.b, "10.0.0.2"));
    assert!(!plain::connects(&hosts.b, &hosts.a, "10.0.0.1:7000"));
    for listen in ["10.0.0.2:7000", "0.0.0.0:7000", "[::]:7000"] {
        assert_eq!(transfer(&hosts, listen, "10.0.0.2:7000"), ["tcp:10.0.0.1", "tcp:10.0.1.1"]);
    }
    let only_that_port = [("RERAIL_TCP_PORTS", "7000")];
    assert_eq!(transfer_with(&hosts, "0.0.0.0:7000", "10.0.0.2:7000", &only_that_port).len(), 2);
}

#[test]
#[ignore = "needs root"]
fn two_commands_meet_although_a_card_is_damaged_each_way() {
    let hosts = Hosts::with_a_switch_each(2);
    let first_long_packet = "meta l4proto tcp meta length gt 1000 numgen inc mod 1000000 == 0";
    hosts.each(|host| {
        host.filter(
            "postrouting",
            &format!("{first_long_packet} counter @th,4000,32 set 0x5a5a5a5a"),
        )
    });
    assert_eq!(transfer(&hosts, "10.0.0.2:7000", "10.0.0.2:7000").len(), 2);
    hosts.each(|host| assert!(host.sh("nft list ruleset").contains("packets 1 ")));
}

#[test]
#[ignore = "needs root"]
fn the_address_at_which_two_commands_meet_is_a_link() {
    let hosts = Hosts::with_default_routes(1);
    hosts.b.sh("ip address add 10.2.0.9/24 dev eth0");
    hosts.middle.sh("nft 'add table ip nat { chain in { type nat hook prerouting priority -100
              ip daddr 10.1.0.1 tcp dport 9000 dnat to 10.2.0.9:7000; }; }'");
    hosts.middle.filter("forward", "ct state new ct status & dnat == 0 drop");
    assert!(!plain::connects(&hosts.a, &hosts.b, "10.2.0.9:7000"));
    assert!(!plain::connects(&hosts.b, &hosts.a, "10.1.0.2"));
    assert_eq!(transfer(&hosts, "10.2.0.9:7000", "10.1.0.1:9000"), ["tcp:10.1.0.2"]);
}

#[test]
#[ignore = "needs root"]
fn a_process_that_dies_is_not_taken_for_a_cut() {
    let hosts = Hosts::with_a_switch_each(2);
    let mut receiver = rerail(&hosts.b, "recv --listen 10.0.0.2:7000 /dev/null");
    let receiver = Running(receiver.env("RERAIL_LABEL", "the receiver").spawn().unwrap());
    let mut sender = rerail(&hosts.a, "send --peer-timeout 5 --to 10.0.0.2:7000 /dev/zero");
    let mut sender = Running(sender.stderr(Stdio::piped()).spawn().unwrap());
    let carries = |device| hosts.b.bytes(device)[0] > 8 * MIB as u64;
    wait_until("both rails carry data", || carries("eth0") && carries("eth1"));
    drop(receiver);
    let mut log = String::new();
    sender.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| !line.contains("it moved nothing")).collect();
    let died =
        |line: &&&str| line.contains("process seems to have died") && line.contains("the receiver");
    assert_eq!(lines.iter().filter(died).count(), 1, "{log}");
    assert!(!lines.iter().any(|line| line.contains("link down")), "{log}");
}

/// Returns some fields of each TCP rail that `rerail rails` lists, by device.
fn rails(host: &Host, fields: &[&str]) -> Value {
    let report: Value =
        serde_json::from_slice(&rerail(host, "rails --rail tcp --json").output().unwrap().stdout)
            .unwrap();
    let entry = |rail: &Value| {
        (
            rail["device"].as_str().unwrap().to_owned(),
            Value::from_iter(fields.iter().map(|it| rail[it].clone())),
        )
    };
    report["rails"].as_array().unwrap().iter().map(entry).collect()
}

#[test]
#[ignore = "needs root"]
fn rails_says_which_device_each_rail_uses_and_which_fail_together() {
    let hosts = Hosts::with_a_switch_each(4);
    hosts.a.sh(
        "ip address add 10.5.0.1/24 dev eth0 label eth0:1
         ip link add link eth0 up name child type macvlan; ip address add 10.0.5.1/24 dev child
         ip link add br0 up type bridge; ip link set eth2 master br0; ip address add 10.0.6.1/24 dev br0
         ip link set eth3 down",
    );
    let expected = json!({
        "eth0": ["tcp:10.0.0.1", ["10.5.0.1/24"], ["eth0"], ["tcp:10.0.5.1"], null],
        "child": ["tcp:10.0.5.1", [], ["eth0"], ["tcp:10.0.0.1"], null],
        "eth1": ["tcp:10.0.1.1", [], ["eth1"], [], null],
        "eth2": ["tcp:10.0.2.1", [], ["eth2"], [], "it is a member of br0"],
        "br0": ["tcp:10.0.6.1", [], ["eth2"], [], null],
        "eth3": ["tcp:10.0.3.1", [], ["eth3"], [], "its device is down"],
        "lo": ["tcp:127.0.0.1", ["::1/128"], [], [], null],
    });
    assert_eq!(rails(&hosts.a, &["name", "aliases", "ports", "fails_with", "problem"]), expected);
    let text = String::from_utf8(rerail(&hosts.a, "rails").output().unwrap().stdout).unwrap();
    println!("{text}");
    assert!(text.contains("usable; runs on eth0; fails together with tcp:10.0.0.1"));
}

/// Hosts' kernels often lack these kinds of device. The Soft-RoCE guest's has them.
#[test]
#[ignore = "needs root, and a kernel with bonds and VLANs"]
fn bonds_and_vlans() {
    let hosts = Hosts::apart(3);
    hosts.switch(|device| device / 2, |_, _| String::new());
    for (number, host) in (1..).zip(hosts.both()) {
        host.sh(&format!(
            "ip link add bond0 type bond mode active-backup miimon 50
             for member in eth0 eth1; do ip link set $member down; ip link set $member master bond0; done
             ip link set bond0 up; ip address add 10.0.0.{number}/24 dev bond0
             for id in 5 6; do
                 ip link add link eth2 up name vlan$id type vlan id $id
                 ip address add 10.0.$id.{number}/24 dev vlan$id
             done"
        ));
    }
    let expected = json!({
        "bond0": [["eth0", "eth1"], []],
        "vlan5": [["eth2"], ["tcp:10.0.6.1"]],
        "vlan6": [["eth2"], ["tcp:10.0.5.1"]],
        "lo": [[], []],
    });
    assert_eq!(rails(&hosts.a, &["ports", "fails_with"]), expected);
    let pair = Pair::introduced(&hosts);
    wait_until("all three rails carry", || (pair.exchange(), pair.a.carriers() == 3).1);
    for ports in [&["a0", "a1"][..], &["b2"]] {
        hosts.cut(ports);
        pair.exchange();
    }
}
