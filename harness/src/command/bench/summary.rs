//! Summarises the samples of a measure.

use serde::Serialize;

/// The median and the range of the samples, of which each batch gives one.
#[derive(Serialize)]
pub struct Spread {
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
    pub batches: usize,
}

impl Spread {
    /// There must be at least one sample.
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let batches = samples.len();
        let [lowest, median, highest] = [0, batches / 2, batches - 1].map(|rank| samples[rank]);
        Self { median, lowest, highest, batches }
    }
}

/// Returns the word that says whether a target was met.
pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
