//! What a benchmark prints.

use std::fmt;

use serde::Serialize;

use super::idle::Idle;
use super::matching::Matching;
use super::peers::Peers;
use super::recording::Recording;
use super::speed::Speed;
use crate::command::links::Links;
use crate::command::outage::OutageReport;

#[derive(Default, Serialize)]
pub struct Report {
    pub figures: Vec<Figure>,
    pub matching: Vec<Matching>,
    pub recovery: Option<Recovery>,
    pub recording: Vec<Recording>,
    pub peers: Option<Peers>,
    pub idle: Vec<Idle>,
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// One measure at one size, over its batches.
#[derive(Serialize)]
pub struct Figure {
    measure: Speed,
    size: u32,
    unit: &'static str,
    #[serde(flatten)]
    spread: Spread,
}

impl Figure {
    pub fn new(measure: Speed, size: u32, samples: Vec<f64>) -> Self {
        Self { measure, size, unit: measure.unit(), spread: Spread::of(samples) }
    }
}

#[derive(Serialize)]
pub struct Spread {
    pub median: f64,
    lowest: f64,
    highest: f64,
    batches: usize,
}

impl Spread {
    /// There is one sample for each batch, and at least one batch.
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let batches = samples.len();
        let [lowest, median, highest] = [0, batches / 2, batches - 1].map(|rank| samples[rank]);
        Self { median, lowest, highest, batches }
    }
}

#[derive(Serialize)]
pub struct Recovery {
    /// The longest gap between two messages at the follower.
    pub longest_stall_ms: f64,
    /// The longest time from a link's restart until it was a carrier again, if any came back.
    pub longest_absence_ms: Option<f64>,
    /// The cut that the benchmark made itself.
    pub outage: Option<OutageReport>,
    pub links: Links,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.figures.is_empty() {
            writeln!(f, "measure        size     median        lowest   highest  batches")?;
            self.figures.iter().try_for_each(|figure| writeln!(f, "{figure}"))?;
            writeln!(f)?;
        }
        if !self.matching.is_empty() {
            writeln!(f, "{}", Matching::HEADING)?;
            self.matching.iter().try_for_each(|matching| writeln!(f, "{matching}"))?;
            writeln!(f)?;
        }
        if !self.recording.is_empty() {
            writeln!(f, "{}", Recording::HEADING)?;
            self.recording.iter().try_for_each(|recording| writeln!(f, "{recording}"))?;
            writeln!(f)?;
        }
        self.peers.iter().try_for_each(|peers| writeln!(f, "{peers}"))?;
        if !self.idle.is_empty() {
            writeln!(f, "{}", Idle::HEADING)?;
            self.idle.iter().try_for_each(|idle| writeln!(f, "{idle}"))?;
            writeln!(f)?;
        }
        self.recovery.iter().try_for_each(|recovery| recovery.fmt(f))
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, size, unit, spread: Spread { median, lowest, highest, batches } } =
            self;
        let measure = format!("{measure:?}").to_lowercase();
        let size = match size {
            1.. if size % (1 << 20) == 0 => format!("{} MiB", size >> 20),
            1.. if size % (1 << 10) == 0 => format!("{} KiB", size >> 10),
            _ => format!("{size} B"),
        };
        write!(f, "{measure:9} {size:>9} {median:10.3} {unit:4}")?;
        write!(f, "{lowest:9.3} {highest:9.3} {batches:8}")
    }
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "longest stall of a stream at 50 MB/s: {:.1} ms", self.longest_stall_ms)?;
        match (&self.outage, self.longest_absence_ms) {
            (Some(outage), _) => outage.fmt(f)?,
            (None, Some(absence)) => writeln!(f, "longest absence of a link: {absence:.0} ms")?,
            (None, None) => {}
        }
        self.links.fmt(f)
    }
}
