//! Peers that share a host, and a simulated cluster of them.

use std::process::Command;

use rerail_core::SendFlags;
use serde_json::Value;

use super::*;

const PEERS: usize = 9;

/// Peer 0 exchanges a copied message with each of eight peers on one host, every `period` ms for `time` ms.
fn star(len: u64, period: usize, time: u64) -> Scenario {
    let mut network = Network::stream(GIGABYTE);
    (network.tells_transit, network.inline_room) = (true, MIB);
    let mut scenario = Scenario::new(PEERS, &[network; 2], Rail::default());
    for peer in 1..PEERS {
        scenario.peers[peer].host = Some(0);
        for at in (0..time).step_by(period).map(ms) {
            for (from, to) in [(0, peer), (peer, 0)] {
                let message = Send { to, len, flags: SendFlags::COPIED, ..Send::default() };
                let wanted = Receive { from: Some(from), capacity: len, ..Receive::default() };
                scenario.call(at, from, 1, Request::Send(message));
                scenario.call(at, to, 1, Request::Receive(wanted));
            }
        }
    }
    scenario
}

/// Cuts a busy star, and returns how long the slowest message has taken.
fn longest_delay(cut: Fault) -> Duration {
    const EACH_ROUND: usize = 2 * (PEERS - 1);
    let mut scenario = star(2000, 2, 800);
    scenario.faults.push(Fault { trigger: Trigger::At(us(700_500)), lasts: ms(2000), ..cut });
    let times = times(&run(&scenario), 400 * EACH_ROUND as u32);
    let delay =
        |(place, at): (usize, Duration)| at.saturating_sub(ms(2 * (place / EACH_ROUND) as u64));
    times.into_iter().enumerate().map(delay).max().unwrap()
}

#[test]
fn n4_every_cut_of_a_shared_path_is_mended_within_milliseconds() {
    for kind in CUTS {
        let delay = longest_delay(fault(kind, Rails::One(0), ms(0), ms(0)));
        assert!(delay < ms(12), "{kind:?}: {delay:?}");
    }
}

#[test]
fn n3_a_cut_of_one_connection_is_found_with_no_help_from_the_sentry() {
    for peer in (1..PEERS).map(Some) {
        let hole = fault(FaultKind::Hole(Direction::Both), Rails::One(0), ms(0), ms(0));
        let delay = longest_delay(Fault { peer, ..hole });
        assert!(delay < ms(12), "{peer:?}: {delay:?}");
    }
}

#[test]
fn l6_a_message_that_finds_the_timer_standing_by_is_acknowledged_before_its_sender_worries() {
    let mut scenario = star(8, 1, 0);
    for (number, peer) in scenario.peers.iter_mut().enumerate() {
        peer.host = Some(number as u16 % 2);
    }
    let pairs = (0..PEERS).flat_map(|from| (0..PEERS).map(move |to| (from, to)));
    for (from, to) in pairs.filter(|(from, to)| from != to) {
        let never = Receive { from: Some(from), tag: 2, ..Receive::default() };
        scenario.call(ms(0), to, 1, Request::Receive(never));
        // A pair's last message is a reply, whose acknowledgement has nothing to ride on.
        for at in [0, if from < to { 1100 } else { 1000 }].map(ms) {
            let message = Send { to, len: 8, flags: SendFlags::COPIED, ..Send::default() };
            let wanted = Receive { from: Some(from), capacity: 8, ..Receive::default() };
            scenario.call(at, from, 1, Request::Send(message));
            scenario.call(at, to, 1, Request::Receive(wanted));
        }
    }
    // The run goes on until then.
    scenario.call(ms(4000), 0, 1, send(1, 8));
    assert_eq!(count(&run(&scenario), "peer_alerted"), 0);
}

#[test]
fn n6_a_covered_peer_whose_death_goes_unheard_is_given_up() {
    for peer in 1..PEERS {
        let mut scenario = star(8, 1000, 1);
        for from in (1..PEERS).map(Some) {
            scenario.call(
                ms(10),
                0,
                1,
                Request::Receive(Receive { from, tag: 1, ..Receive::default() }),
            );
        }
        scenario.peers[0].settings.refusal_timeout = ms(20_000);
        for (kind, at) in [(FaultKind::Hole(Direction::Out), 5000), (FaultKind::Kill, 5001)] {
            scenario
                .faults
                .push(Fault { peer: Some(peer), ..fault(kind, Rails::All, ms(at), ms(2)) });
        }
        assert!(count(&run(&scenario), "peer_given_up") > 0, "peer {peer}");
    }
}

#[test]
fn n4_a_visit_that_goes_unanswered_soon_brings_another_link() {
    for peer in 1..PEERS {
        let mut scenario = star(8, 1000, 1);
        for from in (1..PEERS).map(Some) {
            let wanted = Receive { from, tag: 1, ..Receive::default() };
            scenario.call(ms(10), 0, 1, Request::Receive(wanted));
        }
        let hole = fault(FaultKind::Hole(Direction::Both), Rails::One(0), ms(5000), ms(15_500));
        scenario.faults.push(Fault { peer: Some(peer), ..hole });
        // The hole lasts for one round of visits, so no second visit can be what finds it.
        assert!(count(&run(&scenario), "restart_on_suspicion") > 0, "peer {peer}");
    }
}

fn cluster(options: &str) -> Vec<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rerail"));
    let output = command.args(["cluster", "--json"]).args(options.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    report["jobs"].as_array().unwrap().clone()
}

#[test]
fn background_frames_and_log_lines_grow_with_hosts_and_not_with_ranks() {
    let jobs = ["--hosts 4 --ranks 32 --ranks 128", "--hosts 8 --ranks 128"]
        .map(|sizes| cluster(&format!("{sizes} --pattern all-to-all --rails 3")));
    assert_eq!(jobs.concat().len(), 6);
    for job in jobs.concat() {
        let figure = |name: &str| job[name].as_f64().unwrap();
        let (far_hosts, ranks) = (figure("hosts") - 1.0, figure("ranks"));
        // Each second a keepalive and an answer for each path, and the visits.
        assert!(figure("background_frames") <= (far_hosts + 1.0) * (2.0 * 3.0 + 1.0), "{job}");
        assert_eq!(figure("log_lines"), far_hosts, "{job}");
        assert!(figure("connections") <= ranks + 10.0 * far_hosts, "{job}");
        assert!(figure("frames_for_a_message") <= 1.5, "{job}");
        assert!(figure("stall") < 0.01, "{job}");
    }
}

#[test]
fn a_halo_exchange_stripes_and_survives_a_dead_switch() {
    for job in cluster("--hosts 16 --ranks 64 --pattern halo --fault switch") {
        let figure = |name: &str| job[name].as_f64().unwrap();
        assert!(figure("connections") > 6.0 && figure("log_lines") > 0.0, "{job}");
        assert!(figure("stall") < 0.01, "{job}");
    }
}

#[test]
fn ranks_that_do_not_fill_the_hosts_are_bad_usage() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rerail"));
    assert_eq!(
        command.args(["cluster", "--ranks", "100"]).output().unwrap().status.code(),
        Some(2)
    );
}
