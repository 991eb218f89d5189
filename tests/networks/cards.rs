//! First contact, where a card says too little or misleads.

use rerail_drivers::Config;

use crate::node::Node;
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{MIB, Pair, pass, receive, send};

/// Eight rails, of which only the last works.
fn seven_dead_rails() -> Hosts {
    let hosts = Hosts::with_a_switch_each(8);
    hosts.cut(&["b0", "b1", "b2", "b3", "b4", "b5", "b6"]);
    assert!(
        !plain::connects(&hosts.a, &hosts.b, "10.0.5.2")
            && plain::connects(&hosts.a, &hosts.b, "10.0.7.2")
    );
    hosts
}

#[test]
#[ignore = "needs root"]
fn a_whole_card_leads_to_any_rail_that_works() {
    let hosts = seven_dead_rails();
    let pair = Pair::open(&hosts);
    pair.a.add(pair.b.card());
    pair.exchange();
}

#[test]
#[ignore = "needs root"]
fn a_short_card_whose_rails_are_dead_is_explained() {
    let hosts = seven_dead_rails();
    let pair = Pair::introduced(&hosts);
    let sending = pair.a.start(|endpoint| send(endpoint, &[MIB]));
    pair.a.wait_to_say(&["no rail reaches the peer", "10.0.5.2", "card of 64 bytes"]);
    hosts.cut(&["b0", "b1", "b2", "b3", "b4"]);
    pair.b.call(|endpoint| receive(endpoint, &[MIB]));
    sending.recv().unwrap();
}

#[test]
#[ignore = "needs root"]
fn the_sixth_rail_is_on_a_short_card() {
    let hosts = Hosts::with_a_switch_each(6);
    hosts.cut(&["b0", "b1", "b2", "b3", "b4"]);
    Pair::introduced(&hosts).exchange();
}

#[test]
#[ignore = "needs root"]
fn a_host_with_both_families_meets_one_with_only_ipv6() {
    let hosts = Hosts::apart(4);
    hosts.switch(
        |device| device,
        |host, device| match host {
            1 => format!("10.0.{device}.1/24 fd00:{device}::1/64"),
            _ => format!("fd00:{device}::2/64"),
        },
    );
    assert!(
        !plain::connects(&hosts.b, &hosts.a, "10.0.0.1")
            && plain::connects(&hosts.b, &hosts.a, "fd00::1")
    );
    for b_begins in [false, true] {
        let pair = Pair::open(&hosts);
        let (first, second) = if b_begins { (&pair.b, &pair.a) } else { (&pair.a, &pair.b) };
        first.add(second.short_card());
        pass(first, second, &[MIB]);
        pair.assert_carried_by(&hosts, 0..4);
    }
}

/// Hides `/proc` from this thread, as some containers do.
fn without_proc(_: &mut Config) {
    let (none, private) = (std::ptr::null(), libc::MS_REC | libc::MS_PRIVATE);
    // SAFETY: the strings are valid, and the mounts are changed only in this thread's own copy of them.
    let hidden = unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(none, c"/".as_ptr(), none, private, none.cast()) == 0
            && libc::mount(c"none".as_ptr(), c"/proc".as_ptr(), c"tmpfs".as_ptr(), 0, none.cast())
                == 0
    };
    assert!(hidden);
}

#[test]
#[ignore = "needs root"]
fn hosts_with_the_same_hash_connect() {
    let hosts = Hosts::with_a_switch_each(2);
    let [a, b] = hosts.both().map(|host| Node::open_with(host, without_proc).unwrap());
    let hash = |node: &Node| node.card().to_bytes()[18..21].to_vec();
    assert_eq!(hash(&a), hash(&b));
    Pair { a, b }.swap_short_cards().assert_redundant(&hosts);
}

#[test]
#[ignore = "needs root"]
fn processes_of_one_host_with_different_hashes_connect() {
    let hosts = Hosts::with_a_switch_each(1);
    let (a, b) = (Node::open(&hosts.a), Node::open_with(&hosts.a, without_proc).unwrap());
    assert_ne!(a.card().to_bytes()[18..21], b.card().to_bytes()[18..21]);
    Pair { a, b }.swap_short_cards().exchange();
}

#[test]
#[ignore = "needs root"]
fn processes_of_one_host_connect_over_the_devices_that_they_name() {
    let hosts = Hosts::with_a_switch_each(2);
    for rails in [["tcp:eth0", "tcp:eth0"], ["tcp:eth0", "tcp:eth1"]] {
        let [a, b] = rails.map(|rail| {
            Node::open_with(&hosts.a, move |config| config.rails = vec![rail.parse().unwrap()])
                .unwrap()
        });
        Pair { a, b }.swap_short_cards().exchange();
    }
}

#[test]
#[ignore = "needs root"]
fn nothing_that_a_user_of_the_host_can_list_tells_an_identity() {
    let hosts = Hosts::apart(0);
    let node = Node::open(&hosts.a);
    let (sockets, id) = (hosts.a.sh("cat /proc/net/unix"), node.card().identity().id);
    assert!(sockets.contains("@rerail-") && !sockets.contains(&format!("{id:x}")), "{sockets}");
}
