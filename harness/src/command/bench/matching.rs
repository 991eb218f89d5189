//! The cost of matching against the depth of a queue: messages to oneself, matched last first.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rerail_drivers::{Config, Endpoint, Envelope, Message, PeerId, Request, Selector};
use serde::Serialize;

use super::summary::{Spread, verdict};

const DEPTHS: [u64; 3] = [1, 10_000, 100_000];

/// The cost at each depth should be at most this many times the cost at the depth before.
const MOST_RATIOS: [f64; 2] = [2.0, 3.0];

/// Each batch passes this many messages, whatever the depth.
const BATCH: u64 = 100_000;
const FEWEST_BATCHES: usize = 3;

/// Wildcard receives ignore these tag bits, and every message has them set.
const IGNORED: u64 = 0xff << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Queue {
    /// The receives wait for their messages.
    Posted,
    /// The messages wait for their receives.
    Unexpected,
}

/// The cost of one kind of queue at each depth.
#[derive(Serialize)]
pub struct Matching {
    queue: Queue,
    wildcards: bool,
    depths: [u64; 3],
    /// These are the nanoseconds to send, receive and collect one message of 8 bytes.
    nanos: [Spread; 3],
}

struct Bench {
    endpoint: Endpoint,
    own: PeerId,
    buffers: Vec<Vec<u8>>,
    receives: Vec<Request<Envelope>>,
}

impl Bench {
    fn post(&mut self, tag: u64, wildcards: bool) -> anyhow::Result<()> {
        // With wildcards, three masks are in use at once.
        let selector = match if wildcards { tag % 3 } else { 3 } {
            0 => Selector::any_source(tag).ignore(IGNORED),
            1 => Selector::new(self.own, tag).ignore(IGNORED),
            2 => Selector::any_source(tag | IGNORED),
            _ => Selector::new(self.own, tag | IGNORED),
        };
        let buffer = self.buffers.pop().unwrap_or_else(|| vec![0; 8]);
        self.receives.push(self.endpoint.receive(selector, buffer)?);
        Ok(())
    }

    fn send(&mut self, tag: u64) -> anyhow::Result<()> {
        Ok(self.endpoint.send_copy(Message::new(self.own, tag | IGNORED), &tag.to_le_bytes())?)
    }

    fn round(&mut self, queue: Queue, wildcards: bool, depth: u64) -> anyhow::Result<()> {
        if queue == Queue::Posted {
            (0..depth).try_for_each(|tag| self.post(tag, wildcards))?;
            (0..depth).rev().try_for_each(|tag| self.send(tag))?;
        } else {
            (0..depth).try_for_each(|tag| self.send(tag))?;
            (0..depth).rev().try_for_each(|tag| self.post(tag, wildcards))?;
        }
        for (index, receive) in (0..).zip(self.receives.drain(..)) {
            let tag = if queue == Queue::Posted { index } else { depth - 1 - index };
            let buffer = self.endpoint.wait(receive).buffer;
            ensure!(buffer == tag.to_le_bytes(), "a receive got the wrong message");
            self.buffers.push(buffer);
        }
        Ok(())
    }

    fn batch(&mut self, queue: Queue, wildcards: bool, depth: u64) -> anyhow::Result<f64> {
        let start = Instant::now();
        (0..BATCH / depth).try_for_each(|_| self.round(queue, wildcards, depth))?;
        Ok(start.elapsed().as_nanos() as f64 / BATCH as f64)
    }
}

/// Spends about `time` on each kind of queue.
pub fn measure(time: Duration) -> anyhow::Result<Vec<Matching>> {
    let open = || -> anyhow::Result<Bench> {
        let mut config = Config::default();
        config.rails = vec!["tcp:127.0.0.1".parse()?];
        let mut endpoint = Endpoint::open(config)?;
        let own = endpoint.add_peer(&endpoint.card())?;
        Ok(Bench { endpoint, own, buffers: Vec::new(), receives: Vec::new() })
    };
    let one = |(queue, wildcards)| {
        let (mut benches, mut samples) = ([open()?, open()?, open()?], [const { Vec::new() }; 3]);
        let start = Instant::now();
        // The depths take turns, so that they meet the same noise. The first batch grows the tables.
        while samples[0].len() <= FEWEST_BATCHES || start.elapsed() < time {
            for (index, depth) in DEPTHS.into_iter().enumerate() {
                samples[index].push(benches[index].batch(queue, wildcards, depth)?);
            }
        }
        let nanos = samples.map(|mut samples| Spread::of(samples.split_off(1)));
        Ok(Matching { queue, wildcards, depths: DEPTHS, nanos })
    };
    let kinds = [Queue::Posted, Queue::Unexpected].map(|queue| [(queue, false), (queue, true)]);
    kinds.into_iter().flatten().map(one).collect()
}

impl Matching {
    pub const HEADING: &str =
        "ns a message at depth           1   10,000  100,000   ratios (at most 2, 3)";
}

impl fmt::Display for Matching {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = format!("{:?}{}", self.queue, if self.wildcards { ", wildcards" } else { "" });
        let [one, deep, deeper] = self.nanos.each_ref().map(|nanos| nanos.median);
        write!(f, "{:24}{one:9.1}{deep:9.1}{deeper:9.1}", kind.to_lowercase())?;
        let ratios = [deep / one, deeper / deep];
        let met = ratios.iter().zip(MOST_RATIOS).all(|(&ratio, most)| ratio <= most);
        write!(f, "   {:.2}, {:.2}: {}", ratios[0], ratios[1], verdict(met))
    }
}
