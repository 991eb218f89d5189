//! The cost of recording a trace: the message rate with and without it, in alternate batches.

use std::fmt;
use std::time::{Duration, Instant};

use rerail_drivers::{Endpoint, PeerId};
use serde::Serialize;

use super::batch::{Batch, Speed};
use super::control::{Command, send_control};
use super::speed::{self, Buffers};
use super::summary::Spread;
use super::trace_mode::Mode;

/// The 8-byte message rate while both ends record.
#[derive(Serialize)]
pub struct Recording {
    mode: Mode,
    /// The rate is in millions of messages a second.
    rate: Spread,
    /// This is the percentage of the rate that is lost, against the neighbouring batch without a trace.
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
    // A longer batch includes its share of the writes to the file.
    let batch = Batch { rounds: 4 * batch.rounds, ..batch };
    let (start, mut turns) = (Instant::now(), Vec::new());
    while turns.is_empty() || start.elapsed() < 3 * time {
        let mut rates = [0.0; 3];
        for index in (0..3).map(|index| (index + turns.len()) % 3) {
            send_control(endpoint, peer, &Command::Record(modes[index]))?;
            let _folder = modes[index].begin(endpoint)?;
            rates[index] = batch.figure(speed::lead(endpoint, peer, batch, &mut buffers)?);
        }
        turns.push(rates);
    }
    send_control(endpoint, peer, &Command::Record(Mode::Off))?;
    Mode::Off.begin(endpoint)?;
    let spread = |figure: &dyn Fn(&[f64; 3]) -> f64| Spread::of(turns.iter().map(figure).collect());
    let recordings = modes.into_iter().enumerate().map(|(index, mode)| Recording {
        mode,
        rate: spread(&|rates| rates[index]),
        cost: spread(&|rates| 100.0 * (1.0 - rates[index] / rates[0])),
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
