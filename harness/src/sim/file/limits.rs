//! The limits on the size of a scenario, and the conditions under which the simulator can run one.

use rerail_core::MAX_LINKS;

use crate::sim::scenario::{FaultKind, Request, Scenario, Tables, Trigger};
use crate::sim::time::nanos;

pub(super) const MOST_PEERS: u64 = 64;
pub(super) const MOST_RAILS: usize = MAX_LINKS;
pub(super) const MOST_CALLS: u64 = 1_000_000;
const MOST_CHUNKS: u64 = 2_000_000;
pub(super) const MOST_FLAPS: u64 = 1000;
const MOST_FAULTS: u64 = 10_000;
pub(super) const LARGEST_MESSAGE: u64 = 64 << 30;
pub(super) const LONGEST_TIME: u64 = 24 * 3600 * 1_000_000_000;
/// This limits a rail's delays and a peer's reaction time.
pub(super) const LONGEST_DELAY: u64 = 100_000_000;

fn need(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.to_owned()) }
}

/// The totals of the calls that have been read so far.
#[derive(Default)]
pub(super) struct Load {
    calls: u64,
    bytes: u64,
    chunks: u64,
    least_chunk: u64,
}

impl Load {
    /// The scenario must have all its peers already.
    pub fn new(scenario: &Scenario) -> Self {
        let sizes = scenario.peers.iter().flat_map(|peer| {
            let capabilities = peer
                .ports
                .iter()
                .flat_map(|port| [port.capabilities.max_frame, port.capabilities.max_rdma]);
            capabilities.chain([peer.settings.chunk_size])
        });
        Self { least_chunk: sizes.min().unwrap_or(u32::MAX).into(), ..Self::default() }
    }

    pub fn add(&mut self, times: u32, request: &Request) -> Result<(), String> {
        // The simulator fills a receive that nobody sends to, so receives count too.
        let len = match request {
            Request::Send(send) => send.len,
            Request::Receive(receive) => receive.capacity,
            _ => 0,
        };
        self.calls += u64::from(times);
        self.bytes += u64::from(times) * len;
        need(self.calls <= MOST_CALLS, "a scenario can make at most 1,000,000 calls")?;
        need(
            self.bytes <= 2 * LARGEST_MESSAGE,
            "sends and receives can add up to at most 128 GiB",
        )?;
        // A run takes time for each chunk, however small.
        if let Request::Send(_) = request {
            self.chunks += u64::from(times) * (len / self.least_chunk);
        }
        need(
            self.chunks <= MOST_CHUNKS,
            "sends can be at most 2,000,000 times the least `chunk_size`, `max_frame` or `max_rdma`",
        )
    }
}

/// Checks the limits on faults, after one has been added.
pub(super) fn check_faults(scenario: &Scenario) -> Result<(), String> {
    let faults: u64 = scenario.faults.iter().map(|fault| 1 + u64::from(fault.flaps)).sum();
    need(faults <= MOST_FAULTS, "a scenario can have at most 10,000 faults, flaps included")?;
    let Some(fault) = scenario.faults.last() else { return Ok(()) };
    let (Trigger::At(start)
    | Trigger::Bytes { delay: start, .. }
    | Trigger::Step { delay: start, .. }) = fault.trigger;
    let end = nanos(start + fault.lasts * (2 * fault.flaps + 1));
    need(end <= LONGEST_TIME, "a fault must be over within 24 h, with all its flaps")?;
    let restarts = scenario.faults.iter().filter(|fault| fault.kind == FaultKind::Restart);
    need(
        scenario.tables != Tables::Fixed || restarts.count() <= 3,
        "fixed tables have room for 3 restarts",
    )
}

/// Every run ends with messages between any two peers, so each two must be able to connect.
pub(super) fn check_peers(scenario: &Scenario) -> Result<(), String> {
    let (peers, rails) = (&scenario.peers, scenario.rails.len());
    let fits = scenario.tables != Tables::Fixed || peers.len() <= 5 && rails <= 3;
    need(fits, "fixed tables have room for 5 peers and 3 rails")?;
    for (one, other) in (0..peers.len()).flat_map(|other| (0..other).map(move |one| (one, other))) {
        let shared = |rail| [one, other].iter().all(|&peer| scenario.port(peer, rail).is_some());
        if !(0..rails).any(shared) {
            return Err(format!("peers {one} and {other} share no rail"));
        }
        let pair = [&peers[one].settings, &peers[other].settings];
        if pair.iter().all(|settings| !settings.listens) {
            return Err(format!("neither peer {one} nor peer {other} listens"));
        }
        if pair.iter().any(|ours| !ours.listens)
            && pair.iter().any(|ours| ours.peer_timeout.is_none())
        {
            return Err(
                "with a peer that does not listen, every peer needs a `peer_timeout`".into()
            );
        }
    }
    Ok(())
}
