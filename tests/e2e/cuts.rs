//! A stream between two network namespaces, while its rails are cut and mended.
//!
//! The rails are slower than the feed, so each always has data in flight when it is cut.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::process::{Process, number, rerail_under, wait_until};
use crate::stream::{MIB, Stream};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/network.sh");

/// The two hosts of `network.sh`, which go when this is dropped.
struct Network(String);

impl Network {
    fn create() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let network = Self(format!("rerail-test-{}-{number}", std::process::id()));
        network.run("create 400mbit");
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
    fn stream(&self, rails: &str) -> Stream {
        let start = |host: &str, arguments: &str| {
            let namespace = format!("{}-{host}", self.0);
            let mut command = rerail_under(&["ip", "netns", "exec", &namespace], arguments);
            Process::start(command.env("RERAIL_RAILS", rails))
        };
        let receiver = start("b", "recv --listen 10.71.0.2:7000 -");
        let stream = Stream::start(start("a", "send --to 10.71.0.2:7000 --json -"), receiver);
        stream.assert_flows();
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
    let target = received() + 16 * MIB;
    wait_until(&format!("rail{rail} carries data"), || received() >= target);
}

/// Ends the stream. Each of the sender's links at these `addresses` must have restarted with data
/// in flight.
#[track_caller]
fn finish(stream: Stream, addresses: &[&str]) {
    let report = stream.finish();
    let links = report["links"].as_array().unwrap();
    for address in addresses {
        let link = links.iter().find(|link| link["rail"] == format!("tcp:{address}")).unwrap();
        assert!(number(&link["restarts"]) > 0.0);
        assert!(number(&link["bytes_stranded"]) > 0.0);
    }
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
    let network = Network::create();
    let stream = network.stream(IPV4_RAILS);
    survive(&network, &stream, rail, how);
    finish(stream, &[SENDER[rail]]);
}

fn both_rails(how: &str) {
    let network = Network::create();
    let stream = network.stream(IPV4_RAILS);
    network.run(&format!("cut 0 {how}"));
    network.run(&format!("cut 1 {how}"));
    let fed = stream.feeder.fed();
    // This is the length of the outage, not a wait for anything.
    thread::sleep(Duration::from_secs(5));
    assert!(stream.arrived() <= fed + MIB, "the cuts let data through");
    for rail in [1, 0] {
        network.run(&format!("mend {rail}"));
        stream.assert_flows();
        assert_carries(&stream, rail);
    }
    // Rail 1 may resume with no restart, as nothing showed that it alone was dead.
    finish(stream, &[SENDER[0]]);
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
    let network = Network::create();
    let stream = network.stream("");
    for (turn, how) in ["down", "drop", "reset", "drop-forth"].into_iter().enumerate() {
        survive(&network, &stream, turn % 2, how);
    }
    finish(stream, &SENDER);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn ipv6_rails_fail_and_return() {
    let network = Network::create();
    let stream = network.stream("tcp:fd71:0::/64,tcp:fd71:1::/64");
    survive(&network, &stream, 0, "drop");
    survive(&network, &stream, 1, "down");
    finish(stream, &["fd71::1", "fd71:1::1"]);
}
