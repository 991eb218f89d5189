//! What the shared-memory driver promises beyond the conformance suite.
//!
//! The tests fork, and look at the whole process's mappings, so they take turns.

mod attach;
#[path = "../common/mod.rs"]
mod common;
mod processes;
mod rings;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use common::{Pair, config};
use rerail_drivers::Endpoint;

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open() -> Endpoint {
    Endpoint::open(config(&["shm"])).unwrap()
}

fn connected() -> Pair {
    let mut pair = Pair::with(config(&["shm"]), config(&["shm"]));
    pair.pass(0, 1);
    pair
}

fn counter(endpoint: &Endpoint, name: &str) -> u64 {
    endpoint.driver_counters().find(|counter| (counter.0, counter.1) == ("shm", name)).unwrap().2
}

/// The addresses and the inode of each segment that this process has mapped.
fn segments() -> Vec<(Range<usize>, String)> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let segment = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let mut ends = fields[0].split('-').map(|end| usize::from_str_radix(end, 16).unwrap());
        (ends.next().unwrap()..ends.next().unwrap(), fields[4].to_owned())
    };
    maps.lines().filter(|line| line.contains("/memfd:rerail")).map(segment).collect()
}
