//! Rails that change bytes in ways that TCP's checksum misses.
//!
//! ```sh
//! DAMAGE_SECONDS=3600 cargo test --test networks damage::random -- --ignored --nocapture
//! ```

use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::lab::wait_until;
use crate::plain;
use crate::topology::Hosts;
use crate::traffic::{MIB, Pair, begin_sending, pass, receive, send};

const DAMAGED: &str = "link down: it delivered damaged bytes";

/// A virtual cable has no use for TCP's checksum, so nothing notices what this rule changes.
fn damage(hosts: &Hosts, devices: &str, every: u32) {
    let rule = format!(
        "meta l4proto tcp meta length gt 1400 numgen inc mod {every} == 0 @th,8000,16 set 0x5a5a"
    );
    hosts.a.filter("postrouting", &format!("oifname {devices} {rule}"));
    assert!(plain::deliver(&hosts.a, &hosts.b, "10.0.0.2", 16 * MIB).contains(&0x5a));
}

#[test]
#[ignore = "needs root"]
fn damaged_payload_is_sent_again_and_its_rail_is_named() {
    let hosts = Hosts::with_a_switch_each(2);
    damage(&hosts, "eth0", 50);
    let pair = Pair::introduced(&hosts);
    wait_until("the rail has done damage", || {
        pass(&pair.a, &pair.b, &[2000, MIB, 20_000, 3 * MIB]);
        pair.b.lines(&[DAMAGED, r#"device="eth0""#, r#"host="node-a""#, "10.0.0.1"]).len() >= 3
    });
    assert_eq!(pair.b.lines(&[DAMAGED, r#"device="eth1""#]), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn rails_that_damage_every_large_packet_are_reported() {
    let hosts = Hosts::with_a_switch_each(2);
    damage(&hosts, "{ eth0, eth1 }", 1);
    let pair = Pair::introduced(&hosts);
    for node in [&pair.a, &pair.b] {
        node.call(begin_sending);
    }
    pair.b.wait_to_say(&["no rail reaches the peer", "eth0", "eth1", "it delivers damaged bytes"]);
    pair.b.wait_to_say(&["a call came with damaged bytes"]);
    hosts.a.filter("postrouting", "");
    pair.exchange();
}

#[test]
#[ignore = "needs root"]
fn a_damaged_length_with_nothing_behind_it_leaves_no_end_waiting() {
    // After TCP's 32 bytes come a frame's CRC, its guard and its length, and a challenge's length.
    for byte in [32 + 9, 32 + 1] {
        let (hosts, bit) = (Hosts::with_a_switch_each(1), 8 * byte);
        let rule = format!("tcp flags & psh != 0 numgen inc mod 7 == 0 @th,{bit},8 set 0x0f");
        hosts.a.filter("postrouting", &format!("oifname eth0 {rule}"));
        assert!(plain::deliver(&hosts.a, &hosts.b, "10.0.0.2", 16 * MIB).contains(&0x0f));
        let pair = Pair::introduced(&hosts);
        for _ in 0..30 {
            pass(&pair.a, &pair.b, &[8]);
        }
        assert!(!pair.b.lines(&["damaged bytes"]).is_empty());
    }
}

/// Returns rules that now and then set one byte of a packet. Half aim at the first bytes, where
/// lengths, checksums and headers are.
fn random_rules(devices: &str, rng: &mut Pcg64Mcg) -> String {
    /// TCP's header, with timestamps.
    const HEADER: u32 = 32;
    let rule = |_| {
        let reach = *[16, 64, 400, 1448, 30_000].choose(rng).unwrap();
        let (bit, value) = (8 * (HEADER + rng.random_range(0..reach)), rng.random::<u8>());
        let chance = "numgen random mod 1000 == 0 counter";
        format!("oifname {devices} tcp flags & (syn | rst) == 0 {chance} @th,{bit},8 set {value}\n")
    };
    (0..20).map(rule).collect()
}

/// Passes mixed traffic both ways at once, through damage that changes with each round. New
/// endpoints begin each round, as old ones would have learnt to keep off a bad rail.
fn random_damage(devices: &str, seconds: u64) {
    let (hosts, start) = (Hosts::with_a_switch_each(2), Instant::now());
    let (mut rng, mut messages, mut bytes, mut caught) =
        (Pcg64Mcg::seed_from_u64(seconds), 0, 0, 0);
    while start.elapsed() < Duration::from_secs(seconds) || caught < 20 {
        assert!(
            start.elapsed() < Duration::from_secs(seconds + 60),
            "only {caught} damaged frames"
        );
        hosts.each(|host| host.filter("postrouting", &random_rules(devices, &mut rng)));
        let pair = Pair::introduced(&hosts);
        for _ in 0..10 {
            let mut length = || {
                let longest = *[40, 40, 400, 5000, 40_000, MIB].choose(&mut rng).unwrap();
                rng.random_range(0..longest)
            };
            let [forth, back] = [(); 2].map(|()| Vec::from_iter((0..50).map(|_| length())));
            (messages, bytes) = (messages + 100, bytes + forth.iter().chain(&back).sum::<usize>());
            let (expected, sent) = (forth.clone(), back.clone());
            let far = pair.b.start(move |it| (receive(it, &expected), send(it, &sent)));
            pair.a.call(move |it| (send(it, &forth), receive(it, &back)));
            far.recv().expect("all messages arrive intact");
        }
        caught += pair.a.lines(&[DAMAGED]).len() + pair.b.lines(&[DAMAGED]).len();
        pair.a.close_quietly();
        pair.b.close_quietly();
    }
    println!("{messages} messages, {} MiB, {caught} damaged frames, no wrong byte", bytes / MIB);
}

fn seconds() -> u64 {
    std::env::var("DAMAGE_SECONDS").map_or(3, |seconds| seconds.parse().unwrap())
}

#[test]
#[ignore = "needs root"]
fn random_damage_on_one_rail_gives_no_wrong_byte() {
    random_damage("eth0", seconds());
}

#[test]
#[ignore = "needs root"]
fn random_damage_on_both_rails_gives_no_wrong_byte() {
    random_damage("{ eth0, eth1 }", seconds());
}
