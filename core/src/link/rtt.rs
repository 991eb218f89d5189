//! The round-trip time of an unloaded link.

use crate::snapshot::stored;
use crate::time::Nanos;

/// It follows the lowest samples, as the higher ones measure queues and busy peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct RttEstimator {
    estimate: Option<Nanos>,
}

impl RttEstimator {
    #[inline]
    pub fn get(&self) -> Option<Nanos> {
        self.estimate
    }

    pub fn update(&mut self, sample: Nanos) {
        self.estimate = Some(match self.estimate {
            Some(known) if sample > known => known + (sample - known).min(known) / 8,
            // Below 8 ns, an eighth of the estimate would be nothing, and it could never rise.
            _ => sample.max(8),
        });
    }
}

stored!(struct RttEstimator as RttEstimator { estimate });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_falls_at_once_and_rises_by_an_eighth_at_most() {
        let mut rtt = RttEstimator::default();
        let estimates = [900, 80, 1_000_000, 0, 100].map(|sample| {
            rtt.update(sample);
            rtt.get().unwrap()
        });
        assert_eq!(estimates, [900, 80, 90, 8, 9]);
    }
}
