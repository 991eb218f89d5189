//! The unit of work that a speed measure times.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Speed {
    Latency,
    Rate,
    Bandwidth,
    /// Bandwidth when the sender rewrites its buffer before each message, as programs do.
    Rewritten,
}

impl Speed {
    pub fn usual_sizes(self) -> &'static [u32] {
        match self {
            Self::Latency => &[8, 4 << 10],
            Self::Rate => &[8],
            Self::Bandwidth | Self::Rewritten => &[64 << 10, 1 << 20, 16 << 20],
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency => "µs",
            Self::Rate => "M/s",
            Self::Bandwidth | Self::Rewritten => "GB/s",
        }
    }
}

/// Rounds that are timed together. A round is a ping and its pong, or a window of messages and
/// one acknowledgement.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Batch {
    pub speed: Speed,
    pub size: u32,
    pub rounds: u32,
}

impl Batch {
    /// Returns how many messages a round of rate or bandwidth has.
    pub fn window(self) -> u32 {
        if self.size < 16 << 20 { 64 } else { 8 }
    }

    /// Returns the figure, in [`Speed::unit`], of a batch that took `time`.
    pub fn figure(self, time: Duration) -> f64 {
        let round = time.as_secs_f64() / f64::from(self.rounds);
        let rate = f64::from(self.window()) / round;
        match self.speed {
            Speed::Latency => round / 2.0 * 1e6,
            Speed::Rate => rate / 1e6,
            Speed::Bandwidth | Speed::Rewritten => rate * f64::from(self.size) / 1e9,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_their_units() {
        let figure = |speed, size| {
            let figure = Batch { speed, size, rounds: 1000 }.figure(Duration::from_secs(2));
            (figure * 1e3).round() / 1e3
        };
        assert_eq!(figure(Speed::Latency, 8), 1000.0);
        assert_eq!(figure(Speed::Rate, 8), 0.032);
        assert_eq!(figure(Speed::Bandwidth, 1_000_000), 32.0);
        assert_eq!(figure(Speed::Bandwidth, 20_000_000), 80.0);
    }
}
