//! Hosts with many devices or addresses, and with devices that come and go.

use std::time::{Duration, Instant};

use rerail_drivers::Error;

use crate::lab::{Host, wait_until};
use crate::node::Node;
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{Pair, pass};

/// Gives a host a bridge with a container on it.
fn add_bridge(host: &Host, name: &str, address: &str, container: &Host, port: &str) {
    host.sh(&format!("ip link add {name} up type bridge; ip address add {address} dev {name}"));
    host.cable(&format!("{name}v"), container, port);
    host.sh(&format!("ip link set {name}v master {name}"));
}

#[test]
#[ignore = "needs root"]
fn bridges_that_lead_nowhere_do_not_delay_first_contact() {
    let (hosts, container) = (Hosts::apart(2), Host::new("container"));
    for (number, host) in (1..).zip(hosts.both()) {
        let own = (0..6).map(|it| format!("172.{}.{number}.1/24", 20 + it));
        let addresses =
            ["172.17.0.1/16".into(), format!("169.254.{number}.1/16")].into_iter().chain(own);
        for (bridge, address) in addresses.enumerate() {
            add_bridge(
                host,
                &format!("br{bridge}"),
                &address,
                &container,
                &format!("h{number}p{bridge}"),
            );
        }
    }
    hosts.switch(|device| device, |host, device| format!("10.0.{device}.{host}/24"));
    let order = hosts.a.sh("ip -brief -4 address");
    assert!(
        order.find("br7") < order.find("eth0")
            && !plain::connects(&hosts.a, &hosts.b, "169.254.2.1")
    );

    let pair = Pair::introduced(&hosts);
    let start = Instant::now();
    pass(&pair.a, &pair.b, &[MORE_THAN_EAGER]);
    assert!(start.elapsed() < Duration::from_secs(1));
    pair.assert_redundant(&hosts);
    assert_eq!(pair.a.lines(&["WARN", r#"device="br"#]), [""; 0]);
}

/// A send of this length is complete only when it has arrived.
const MORE_THAN_EAGER: usize = 100_000;

#[test]
#[ignore = "needs root"]
fn dozens_of_aliases_are_one_rail() {
    let hosts = Hosts::with_a_switch_each(2);
    for (number, host) in (1..).zip(hosts.both()) {
        host.sh(&format!(
            "for n in $(seq 20); do
                 ip address add 10.1.$n.{number}/24 dev eth0 label eth0:$n
                 ip address add 10.2.$n.{number}/24 dev eth0
                 ip address add 10.0.0.{number}$((n + 10))/24 dev eth0
             done"
        ));
        assert_eq!(host.sh("ip -4 address show dev eth0").matches("inet ").count(), 61);
    }
    let pair = Pair::introduced(&hosts);
    assert_eq!(pair.a.rails(), ["shm", "tcp:10.0.0.1", "tcp:10.0.1.1", "tcp:127.0.0.1"]);
    let names = ["tcp:eth0", "tcp:10.2.7.1", "tcp:10.0.0.115"];
    assert!(pair.a.call(move |it| {
        names.iter().all(|name| it.rail_named(name) == it.rail_named("tcp:10.0.0.1"))
    }));
    pair.assert_redundant(&hosts);
    assert_eq!(pair.a.links().len(), 2);
}

#[test]
#[ignore = "needs root"]
fn hosts_that_share_only_a_late_alias_meet_there() {
    let hosts = Hosts::with_a_switch_each(1);
    hosts.b.sh("ip address flush dev eth0; ip address add 10.1.40.2/24 dev eth0");
    hosts.a.sh("for n in $(seq 40); do ip address add 10.1.$n.1/24 dev eth0; done");
    let pair = Pair::open(&hosts);
    pair.b.add(pair.a.card());
    pass(&pair.b, &pair.a, &[MORE_THAN_EAGER]);
}

#[test]
#[ignore = "needs root"]
fn more_bridges_than_an_endpoint_has_rails_do_no_harm() {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.a.sh("for n in $(seq 40); do
             ip link add br$n up type bridge; ip address add 172.20.$n.1/24 dev br$n
             ip link add v$n up master br$n type veth peer w$n; ip link set w$n up
         done
         ip address flush dev eth1");
    let pair = Pair::introduced(&hosts);
    assert_eq!(pair.a.rails().len(), rerail_drivers::MAX_RAILS - 8);
    hosts.a.sh("ip address add 10.0.1.1/24 dev eth1");
    pair.assert_carried_by(&hosts, 0..2);
}

#[test]
#[ignore = "needs root"]
fn devices_on_one_port_say_that_they_fail_together() {
    let hosts = Hosts::with_a_switch_each(1);
    for (number, host) in (1..).zip(hosts.both()) {
        host.sh(&format!("ip link add link eth0 up name child type macvlan; ip address add 10.0.5.{number}/24 dev child"));
    }
    hosts.cut(&["a0"]);
    assert!(!plain::connects(&hosts.a, &hosts.b, "10.0.5.2"));
    hosts.cut(&[]);
    let pair = Pair::introduced(&hosts);
    wait_until("a says so", || {
        pair.exchange();
        !pair.a.lines(&["all links to the peer share eth0"]).is_empty()
    });
}

#[test]
#[ignore = "needs root"]
fn a_device_that_is_renamed_or_made_again_returns() {
    let hosts = Hosts::with_a_switch_each(2);
    let pair = Pair::introduced(&hosts);
    pair.assert_carried_by(&hosts, 0..2);
    let rails = pair.a.rails();

    hosts.a.sh("ip link set eth0 down; ip link set eth0 name lan; ip link set lan up");
    hosts.cut(&["a1"]);
    pair.exchange();
    hosts.cut(&[]);

    hosts.a.sh("ip link delete lan");
    pair.exchange();
    pair.a.wait_to_say(&["rail down: lan is gone"]);
    hosts.a.cable("eth0 10.0.0.1/24", &hosts.middle, "a0");
    hosts.a.sh("tc qdisc add dev eth0 root tbf rate 800mbit burst 128k limit 8m");
    hosts.middle.sh("ip link set a0 master switch0");
    pair.assert_redundant(&hosts);
    assert_eq!((pair.a.rails(), pair.a.links().len()), (rails, 2));
}

/// Starts without a's `eth1`, whether or not the rails are named, and then gives that back.
fn start_without_a_rail(take_away: &str, give_back: &str, named_says: &str, says: &str) {
    for (rails, says) in [(&[][..], says), (&["tcp:eth0", "tcp:eth1"], named_says)] {
        let hosts = Hosts::with_a_switch_each(2);
        hosts.a.sh(take_away);
        assert!(!plain::connects(&hosts.a, &hosts.b, "10.0.1.2"));
        let open = |min_rails| {
            Node::open_with(&hosts.a, move |config| {
                (config.rails, config.min_rails) =
                    (rails.iter().map(|it| it.parse().unwrap()).collect(), min_rails)
            })
        };
        assert!(
            matches!(open(2), Err(Error::TooFewRails { usable, .. }) if usable == ["tcp:10.0.0.1"])
        );
        let pair = Pair { a: open(1).unwrap(), b: Node::open(&hosts.b) }.swap_short_cards();
        pair.exchange();
        pair.a.wait_to_say(&["WARN", "running without a rail", says]);
        hosts.a.sh(give_back);
        pair.assert_carried_by(&hosts, 0..2);
    }
}

#[test]
#[ignore = "needs root"]
fn a_rail_that_is_down_at_the_start_is_named_and_taken_when_it_comes() {
    start_without_a_rail(
        "ip link set eth1 down",
        "ip link set eth1 up",
        "eth1 is down",
        "eth1 is down",
    );
}

#[test]
#[ignore = "needs root"]
fn a_rail_without_its_address_at_the_start_is_named_and_taken_when_it_comes() {
    let give_back = "ip address add 10.0.1.1/24 dev eth1";
    start_without_a_rail("ip address flush dev eth1", give_back, "tcp:eth1", "eth1 has no address");
}

#[test]
#[ignore = "needs root"]
fn a_rail_that_is_cut_at_the_start_is_named_and_taken_when_it_comes() {
    let hosts = Hosts::with_a_switch_each(2);
    hosts.cut(&["b1"]);
    assert!(!plain::connects(&hosts.a, &hosts.b, "10.0.1.2"));
    let pair = Pair::introduced(&hosts);
    let words = ["link stays down", "no answer", r#"device="eth1""#];
    wait_until("both say so", || {
        pair.exchange();
        [&pair.a, &pair.b].iter().all(|node| !node.lines(&words).is_empty())
    });
    hosts.cut(&[]);
    pair.assert_carried_by(&hosts, 0..2);
    assert_eq!(pair.a.lines(&words).len(), 1);
}
