//! The parts that the reports of several commands share: each link's counters, and the longest stall.

use std::fmt;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use rerail_drivers::{Endpoint, PeerId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
struct Link {
    rail: String,
    /// This is the peer's number for its own rail.
    remote_rail: u8,
    bytes_sent: u64,
    bytes_received: u64,
    restarts: u64,
    bytes_stranded: u64,
    bytes_resent: u64,
    dials: u64,
}

/// The counters of every link to one peer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Links(Vec<Link>);

impl Links {
    pub fn bytes_sent(&self) -> u64 {
        self.0.iter().map(|link| link.bytes_sent).sum()
    }

    pub fn bytes_received(&self) -> u64 {
        self.0.iter().map(|link| link.bytes_received).sum()
    }

    pub fn to(peer: PeerId, endpoint: &Endpoint) -> Self {
        let links = endpoint.links(peer).map(|link| Link {
            rail: endpoint.rail_name(link.local).unwrap_or_default().into(),
            remote_rail: link.remote.0,
            bytes_sent: link.counters.bytes_sent,
            bytes_received: link.counters.bytes_received,
            restarts: link.counters.restarts,
            bytes_stranded: link.counters.bytes_stranded,
            bytes_resent: link.counters.bytes_resent,
            dials: link.counters.dials,
        });
        Self(links.collect())
    }
}

impl fmt::Display for Links {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|link| link.rail.len()).max().unwrap_or(0);
        let mut row = |rail: &str, cells: [String; 5]| {
            write!(f, "{rail:width$}")?;
            cells.iter().try_for_each(|cell| write!(f, " {cell:>11}"))?;
            writeln!(f)
        };
        row("rail", ["sent", "received", "restarts", "stranded", "sent twice"].map(String::from))?;
        self.0.iter().try_for_each(|link| {
            let [sent, received, stranded, resent] =
                [link.bytes_sent, link.bytes_received, link.bytes_stranded, link.bytes_resent]
                    .map(|bytes| HumanBytes(bytes).to_string());
            row(&link.rail, [sent, received, link.restarts.to_string(), stranded, resent])
        })
    }
}

/// Measures the longest wait for progress.
#[derive(Debug, Default)]
pub struct Stall {
    waiting_since: Option<Instant>,
    longest: Duration,
}

impl Stall {
    /// Starts a wait, unless one is under way.
    pub fn wait(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    /// Ends the wait, if there is one.
    pub fn progress(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            self.longest = self.longest.max(since.elapsed());
        }
    }

    pub fn longest(&self) -> Duration {
        self.longest
    }
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
