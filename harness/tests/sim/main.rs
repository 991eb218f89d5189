//! The core in the simulator. A test's name begins with the rule of `docs/protocol.md` that it is for.

mod checker;
mod command;
mod credit;
mod dialling;
mod ending;
mod every_step;
mod files;
mod health;
mod hosts;
mod matching;
mod operations;
mod random;
mod recovery;
mod sessions;
mod shipped;
mod shrinking;
mod striping;

use std::time::Duration;

use rerail_core::{LinkCounters, Methods, Rail};
use rerail_harness::sim::{
    Direction, Fault, FaultKind, Network, Outcome, Rails, Receive, Request, Scenario, Send, Trigger,
};

const GIGABYTE: u64 = 1_000_000_000;
const MIB: u64 = 1 << 20;

/// The ways in which a link can die.
const CUTS: [FaultKind; 8] = [
    FaultKind::Down,
    FaultKind::Reset,
    FaultKind::Error,
    FaultKind::Hole(Direction::Both),
    FaultKind::Hole(Direction::In),
    FaultKind::Hole(Direction::Out),
    FaultKind::Stall(Direction::Both),
    FaultKind::Corrupt,
];

/// Chunks in frames, by put, and by get.
const METHODS: [Methods; 3] = [Methods::empty(), Methods::PUT, Methods::GET];

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Returns two peers with default settings. The rails are streams unless they have `methods`.
fn pair(bandwidths: &[u64], methods: Methods) -> Scenario {
    let network = if methods.is_empty() { Network::stream } else { Network::verbs };
    let rails: Vec<_> = bandwidths.iter().map(|&bandwidth| network(bandwidth)).collect();
    let mut capabilities = Rail::default();
    capabilities.methods = methods;
    Scenario::new(2, &rails, capabilities)
}

fn send(tag: u64, len: u64) -> Request {
    Request::Send(Send { to: 1, tag, len, ..Send::default() })
}

fn receive(tag: u64, capacity: u64) -> Request {
    Request::Receive(Receive { from: Some(0), tag, capacity, ..Receive::default() })
}

/// Peer 0 sends messages to peer 1, which has their receives posted.
fn transfer(mut scenario: Scenario, times: u32, len: u64) -> Scenario {
    scenario.call(ms(0), 0, times, send(0, len));
    scenario.call(ms(0), 1, times, receive(0, len));
    scenario
}

/// Returns a fault at peer 0.
fn fault(kind: FaultKind, rails: Rails, at: Duration, lasts: Duration) -> Fault {
    Fault { peer: Some(0), rails, ..Fault::new(kind, Trigger::At(at), lasts) }
}

#[track_caller]
fn run(scenario: &Scenario) -> Outcome {
    match scenario.run() {
        Ok(outcome) => outcome,
        Err(violation) => panic!("{violation}\nwith {:?}\n{}", scenario.faults, violation.dump),
    }
}

/// Returns how often a fault had an effect, a feature was used or a path taken.
fn count(outcome: &Outcome, name: &str) -> u64 {
    *outcome.coverage.faults.get(name).unwrap_or_else(|| &outcome.coverage.paths[name])
}

fn us(microseconds: u64) -> Duration {
    Duration::from_micros(microseconds)
}

/// Returns when each message of the scenario itself was received. The simulator's own come after them.
fn times(outcome: &Outcome, messages: u32) -> Vec<Duration> {
    outcome.received[..messages as usize].iter().map(|&(at, _)| at).collect()
}

/// Returns the sum of a counter over both ends of the links on these rails.
fn total(outcome: &Outcome, rails: &[u8], counter: fn(&LinkCounters) -> u64) -> u64 {
    let links = outcome.links.iter().filter(|(_, link)| rails.contains(&link.local.0));
    links.map(|(_, link)| counter(&link.counters)).sum()
}
