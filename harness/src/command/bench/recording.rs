//! What recording a trace costs: the message rate with and without, in alternate batches.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Context;
use rerail_drivers::{Endpoint, PeerId, TraceConfig};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::orders::{Order, tell};
use super::report::Spread;
use super::speed::{self, Batch, Buffers, Speed};

/// Small enough to wrap several times in a turn.
const KEEP: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Off,
    Whole,
    Flight,
}

impl Mode {
    /// Records so until the next call, into a folder that goes when it is dropped.
    pub fn begin(self, endpoint: &mut Endpoint) -> anyhow::Result<TempDir> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mut config = TraceConfig::new(folder.path());
        config.keep = (self == Self::Flight).then_some(KEEP);
        endpoint.set_trace((self != Self::Off).then_some(config))?;
        Ok(folder)
    }
}

/// The 8-byte message rate while both ends record.
#[derive(Serialize)]
pub struct Recording {
    mode: Mode,
    /// In M/s.
    rate: Spread,
    /// The rate that is lost against the same turn's without recording, in percent.
    cost: Spread,
}

pub fn measure(
    endpoint: &mut Endpoint,
    peer: PeerId,
    time: Duration,
) -> anyhow::Result<Vec<Recording>> {
    let modes = [Mode::Off, Mode::Whole, Mode::Flight];
    let mut buffers = Buffers::default();
    let batch = speed::warm_up(endpoint, peer, Speed::Rate, 8, &mut buffers)?;
    // Long enough for the writes to the file to take their share.
    let batch = Batch { rounds: 4 * batch.rounds, ..batch };
    let (start, mut turns) = (Instant::now(), Vec::new());
    while turns.is_empty() || start.elapsed() < 3 * time {
        let mut rates = [0.0; 3];
        for place in (0..3).map(|place| (place + turns.len()) % 3) {
            tell(endpoint, peer, &Order::Record(modes[place]))?;
            let _folder = modes[place].begin(endpoint)?;
            rates[place] = batch.figure(speed::lead(endpoint, peer, batch, &mut buffers)?);
        }
        turns.push(rates);
    }
    tell(endpoint, peer, &Order::Record(Mode::Off))?;
    Mode::Off.begin(endpoint)?;
    let spread = |figure: &dyn Fn(&[f64; 3]) -> f64| Spread::of(turns.iter().map(figure).collect());
    let recordings = modes.into_iter().enumerate().map(|(place, mode)| Recording {
        mode,
        rate: spread(&|rates| rates[place]),
        cost: spread(&|rates| 100.0 * (1.0 - rates[place] / rates[0])),
    });
    Ok(recordings.collect())
}

impl Recording {
    pub const HEADING: &str = "recording   8 B rate, M/s   cost";
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = format!("{:?}", self.mode).to_lowercase();
        write!(f, "{mode:9} {:15.3} {:5.1}%", self.rate.median, self.cost.median)
    }
}
