//! A stream between two network namespaces, while its rails are cut and mended.
//!
//! The rails are slower than the feed, so each has data in flight unless the processor falls behind.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::process::{Process, number, rerail_under, wait_until};
use crate::stream::{MIB, Stream};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/network.sh");

/// The two hosts of `network.sh`, which go when this is dropped.
struct Network(String);

impl Network {
    fn create() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let network = Self(format!("rerail-test-{}-{number}", std::process::id()));
        network.run("create 160mbit");
        network
    }

    fn try_run(&self, action: &str) -> bool {
        let status = Command::new("bash").args([SCRIPT, &self.0]).args(action.split(' ')).status();
        status.is_ok_and(|status| status.success())
    }

    fn run(&self, action: &str) {
        println!("network: {action}");
        assert!(self.try_run(action), "network.sh could not {action}");
    }

    /// A stream from host a to host b. The cards are swapped over rail 0.
    fn start_stream(&self, rails: &str) -> Stream {
        self.start_stream_with(rails, &[])
    }

    fn start_stream_with(&self, rails: &str, variables: &[(&str, &Path)]) -> Stream {
        let start = |host: &str, arguments: &str| {
            let namespace = format!("{}-{host}", self.0);
            let mut command = rerail_under(&["ip", "netns", "exec", &namespace], arguments);
            Process::start(command.env("RERAIL_RAILS", rails).envs(variables.iter().copied()))
        };
        let receiver = start("b", "recv --listen 10.71.0.2:7000 --no-key -");
        let stream =
            Stream::start(start("a", "send --to 10.71.0.2:7000 --no-key --json -"), receiver);
        stream.assert_flows();
        stream
    }

    /// The same, once both rails carry it.
    fn stream(&self, rails: &str) -> Stream {
        let stream = self.start_stream(rails);
        assert_carries(&stream, 0);
        assert_carries(&stream, 1);
        stream
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.try_run("remove");
    }
}

/// Waits until the kernel has counted more on `rail` than probes and dials could explain.
#[track_caller]
fn assert_carries(stream: &Stream, rail: usize) {
    let received = || -> u64 {
        let table = fs::read_to_string(stream.receiver.proc_path("net/dev")).unwrap();
        let (_, row) = table.split_once(&format!("rail{rail}:")).unwrap();
        row.split_whitespace().next().unwrap().parse().unwrap()
    };
    let target = received() + 4 * MIB;
    wait_until(&format!("rail{rail} carries data"), || received() >= target);
}

/// Runs `faults` on a stream over `rails`. The stream must arrive intact, and each of the sender's
/// links at the addresses `cut` must restart, every time. A run in which one of them had no data in
/// flight has proved too little, and is done again.
fn stream_through(rails: &str, cut: &[&str], faults: impl Fn(&Network, &Stream)) {
    let hit_data = (0..10).any(|_| {
        let network = Network::create();
        let stream = network.stream(rails);
        faults(&network, &stream);
        let report = stream.finish();
        let links = report["links"].as_array().unwrap();
        let stranded = cut.iter().filter(|address| {
            let link = links.iter().find(|link| link["rail"] == format!("tcp:{address}")).unwrap();
            assert!(number(&link["restarts"]) > 0.0);
            number(&link["bytes_stranded"]) > 0.0
        });
        stranded.count() == cut.len()
    });
    assert!(hit_data, "no run cut a rail that had data in flight");
}

const IPV4_RAILS: &str = "tcp:10.71.0.0/24,tcp:10.71.1.0/24";
const SENDER: [&str; 2] = ["10.71.0.1", "10.71.1.1"];

fn survive(network: &Network, stream: &Stream, rail: usize, how: &str) {
    network.run(&format!("cut {rail} {how}"));
    stream.assert_flows();
    network.run(&format!("mend {rail}"));
    assert_carries(stream, rail);
}

fn one_rail(rail: usize, how: &str) {
    stream_through(IPV4_RAILS, &[SENDER[rail]], |network, stream| {
        survive(network, stream, rail, how)
    });
}

fn both_rails(how: &str) {
    // Rail 1 may resume with no restart, as nothing ever shows that it alone is dead.
    stream_through(IPV4_RAILS, &[SENDER[0]], |network, stream| {
        network.run(&format!("cut 0 {how}"));
        network.run(&format!("cut 1 {how}"));
        let fed = stream.feeder.fed();
        // This is the length of the outage, not a wait for anything.
        thread::sleep(Duration::from_secs(5));
        assert!(stream.arrived() <= fed + MIB, "the cuts let data through");
        for rail in [1, 0] {
            network.run(&format!("mend {rail}"));
            stream.assert_flows();
            assert_carries(stream, rail);
        }
    });
}

macro_rules! cut_tests {
    ($($name:ident: $how:literal,)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs root, iproute2 and nftables"]
            fn on_the_rail_first_dialled() {
                super::one_rail(0, $how);
            }

            #[test]
            #[ignore = "needs root, iproute2 and nftables"]
            fn on_the_other_rail() {
                super::one_rail(1, $how);
            }

            #[test]
            #[ignore = "needs root, iproute2 and nftables"]
            fn on_both_rails_for_five_seconds() {
                super::both_rails($how);
            }
        }
    )*};
}

cut_tests! {
    link_down: "down",
    dropped_both_ways: "drop",
    data_dropped: "drop-forth",
    acknowledgements_dropped: "drop-back",
    reset: "reset",
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn rails_found_by_default_take_turns_to_fail() {
    stream_through("", &SENDER, |network, stream| {
        for (turn, how) in ["down", "drop", "reset", "drop-forth"].into_iter().enumerate() {
            survive(network, stream, turn % 2, how);
        }
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn ipv6_rails_fail_and_return() {
    let rails = "tcp:fd71:0::/64,tcp:fd71:1::/64";
    stream_through(rails, &["fd71::1", "fd71:1::1"], |network, stream| {
        survive(network, stream, 0, "drop");
        survive(network, stream, 1, "down");
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_rail_returns_under_new_addresses() {
    let network = Network::create();
    let stream = network.stream(IPV4_RAILS);
    // On rail 0 the ends move in turn, and on rail 1 together.
    for (rail, hosts) in [(0, "a"), (0, "b"), (1, "ab")] {
        network.run(&format!("cut {rail} drop"));
        hosts.chars().for_each(|host| network.run(&format!("move {rail} {host}")));
        stream.assert_flows();
        network.run(&format!("mend {rail}"));
        assert_carries(&stream, rail);
    }
    stream.finish();
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_rail_that_was_down_at_the_start_joins_when_it_is_mended() {
    let network = Network::create();
    network.run("cut 1 down");
    let stream = network.start_stream("");
    network.run("mend 1");
    assert_carries(&stream, 1);
    stream.finish();
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn an_unreachable_rail_and_a_subnet_that_both_hosts_have_delay_nothing() {
    let network = Network::create();
    network.run("cut 1 drop");
    network.run("twin");
    let report = network.start_stream("tcp:172.17.0.1,tcp:rail1,tcp:rail0").finish();
    let links = report["links"].as_array().unwrap();
    let used = links.iter().filter(|link| number(&link["bytes_sent"]) > 0.0);
    assert!(used.map(|link| &link["rail"]).eq(["tcp:10.71.0.1"]), "{links:?}");
    assert!(links.iter().all(|link| link["rail"] != "tcp:172.17.0.1"), "{links:?}");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_flapping_rail_raises_no_storm() {
    let network = Network::create();
    let stream = network.stream(IPV4_RAILS);
    for how in ["drop", "reset", "down"].into_iter().cycle().take(18) {
        network.run(&format!("cut 0 {how}"));
        stream.assert_flows();
        network.run("mend 0");
    }
    assert_carries(&stream, 0);
    let report = stream.finish();
    let links = report["links"].as_array().unwrap();
    let flapped = links.iter().find(|link| link["rail"] == format!("tcp:{}", SENDER[0])).unwrap();
    // After each restart the pause between dials doubles from 2 ms, so 9 take it to its cap of half a second.
    let most = 9.0 * (number(&flapped["restarts"]) + 1.0) + 4.0 * number(&report["seconds"]);
    assert!(number(&flapped["restarts"]) > 0.0 && number(&flapped["dials"]) <= most, "{report}");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_traces_of_a_stream_through_cuts_replay() {
    let (network, folder) = (Network::create(), tempfile::tempdir().unwrap());
    let stream = network.start_stream_with(IPV4_RAILS, &[("RERAIL_TRACE", folder.path())]);
    for (rail, how) in [(0, "drop"), (1, "reset")] {
        assert_carries(&stream, rail);
        survive(&network, &stream, rail, how);
    }
    stream.finish();
    crate::traces::assert_replays_a_cut(folder.path());
}
