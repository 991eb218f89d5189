//! The processor time of a connected endpoint that sleeps.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rerail_drivers::{Endpoint, LinkState, PeerId, Selector};
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use super::batch::Speed;
use super::speed::{self, Buffers};
use super::summary::verdict;

const MOST_PERCENT: f64 = 1.0;

/// No message has this tag.
const UNSENT: u64 = 4;

#[derive(Serialize)]
pub struct Idle {
    receive_posted: bool,
    seconds: f64,
    /// This is the whole process's share of one core, in user and kernel mode together.
    percent: f64,
    wake_ups: u64,
    met: bool,
}

fn processor_time() -> anyhow::Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// Sleeps for `time`, and returns how often the endpoint woke.
fn sleep(endpoint: &mut Endpoint, time: Duration) -> u64 {
    let (start, mut wake_ups) = (Instant::now(), 0);
    while let Some(left) = time.checked_sub(start.elapsed()) {
        endpoint.sleep(Some(left));
        wake_ups += 1;
    }
    wake_ups
}

fn watch(endpoint: &mut Endpoint, peer: PeerId, time: Duration) -> anyhow::Result<Idle> {
    let (start, before) = (Instant::now(), processor_time()?);
    let wake_ups = sleep(endpoint, time);
    let (used, seconds) = (processor_time()? - before, start.elapsed().as_secs_f64());
    let is_up = |state| matches!(state, LinkState::Carrying | LinkState::Stalled);
    ensure!(endpoint.links(peer).any(|link| is_up(link.state)), "the other end is gone");
    let (percent, receive_posted) =
        (100.0 * used.as_secs_f64() / seconds, endpoint.usage().receives > 0);
    Ok(Idle { receive_posted, seconds, percent, wake_ups, met: percent < MOST_PERCENT })
}

/// Waits for the peer to go idle, and then sleeps for `time` without a posted receive and with one.
/// The follower waits for a command meanwhile, so its keepalives have to be answered.
pub fn measure(
    endpoint: &mut Endpoint,
    peer: PeerId,
    idle_timeout: Duration,
    time: Duration,
) -> anyhow::Result<Vec<Idle>> {
    speed::warm_up(endpoint, peer, Speed::Latency, 8, &mut Buffers::default())?;
    sleep(endpoint, idle_timeout);
    let empty = watch(endpoint, peer, time)?;
    let receive = endpoint.receive(Selector::new(peer, UNSENT), Vec::new())?;
    let waiting = watch(endpoint, peer, time)?;
    endpoint.cancel(&receive);
    Ok(vec![empty, waiting])
}

impl Idle {
    pub const HEADING: &str = "asleep with          wake-ups   share of a core (under 1%)";
}

impl fmt::Display for Idle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { receive_posted, percent, wake_ups, met, .. } = *self;
        let state = if receive_posted { "a receive posted" } else { "nothing outstanding" };
        write!(f, "{state:20}{wake_ups:9}   {percent:.3}%: {}", verdict(met))
    }
}
