//! Neither end's memory grows with the stream.

use std::fs;

use crate::process::{Process, recv, send, wait_until};
use crate::stream::{MIB, Stream};

const LIMIT: u64 = 128 * MIB;

fn peak_memory(process: &Process) -> u64 {
    let status = fs::read_to_string(process.proc_path("status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

fn assert_bounded_over(len: u64) {
    let receiver = recv("", "-");
    let stream = Stream::start(send(&receiver, "--json", "-"), receiver);
    for mark in (0..=len).step_by(64 * MIB as usize) {
        wait_until("more has arrived", || stream.arrived() >= mark);
    }
    for (role, process) in [("sender", &stream.sender), ("receiver", &stream.receiver)] {
        let peak = peak_memory(process);
        println!("the {role} held at most {} MiB", peak / MIB);
        assert!(peak < LIMIT);
    }
    stream.finish();
}

#[test]
fn both_ends_stay_under_128_mib_over_512_mib() {
    assert_bounded_over(512 * MIB);
}

#[test]
#[ignore = "takes long"]
fn both_ends_stay_under_128_mib_over_5_gib() {
    assert_bounded_over(5 * 1024 * MIB);
}
