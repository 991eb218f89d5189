//! How large a scenario can be, and what the simulator needs of one.

use rerail_core::MAX_LINKS;

use crate::sim::{FaultKind, Request, Scenario, Tables, Trigger, nanos};

pub(super) const MOST_PEERS: u64 = 64;
pub(super) const MOST_RAILS: usize = MAX_LINKS;
pub(super) const MOST_CALLS: u64 = 1_000_000;
const MOST_CHUNKS: u64 = 2_000_000;
pub(super) const MOST_FLAPS: u64 = 1000;
const MOST_STRIKES: u64 = 10_000;
pub(super) const LARGEST_MESSAGE: u64 = 64 << 30;
pub(super) const LONGEST_TIME: u64 = 24 * 3600 * 1_000_000_000;
/// Of a rail or a loop.
pub(super) const LONGEST_DELAY: u64 = 100_000_000;

fn need(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.to_owned()) }
}

/// What the calls so far add up to.
#[derive(Default)]
pub(super) struct Load {
    calls: u64,
    bytes: u64,
    chunks: u64,
    least_chunk: u64,
}

impl Load {
    /// For a scenario whose peers are complete.
    pub fn new(scenario: &Scenario) -> Self {
        let sizes = scenario.peers.iter().flat_map(|peer| {
            let terms =
                peer.ports.iter().flat_map(|port| [port.terms.max_frame, port.terms.max_rdma]);
            terms.chain([peer.settings.chunk_size])
        });
        Self { least_chunk: sizes.min().unwrap_or(u32::MAX).into(), ..Self::default() }
    }

    pub fn add(&mut self, times: u32, request: &Request) -> Result<(), String> {
        // The simulator fills a receive that nobody sends to, so receives have their sum too.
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

/// Checks the latest fault.
pub(super) fn check_faults(scenario: &Scenario) -> Result<(), String> {
    let strikes: u64 = scenario.faults.iter().map(|fault| 1 + u64::from(fault.flaps)).sum();
    need(strikes <= MOST_STRIKES, "a scenario can have at most 10,000 faults, flaps included")?;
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

/// Every run ends with messages between any two peers, so each two must be able to meet.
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
