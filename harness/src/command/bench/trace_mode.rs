//! The ways in which the ends of a benchmark can record a trace.

use anyhow::Context;
use rerail_drivers::{Endpoint, TraceConfig};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// The flight recorder's buffer is small enough to wrap several times in a batch.
const KEEP: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Off,
    Whole,
    Flight,
}

impl Mode {
    /// Has the endpoint record in this mode until the next call. The trace goes into the returned
    /// folder, which is deleted when it is dropped.
    pub fn begin(self, endpoint: &mut Endpoint) -> anyhow::Result<TempDir> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mut config = TraceConfig::new(folder.path());
        config.keep = (self == Self::Flight).then_some(KEEP);
        endpoint.set_trace((self != Self::Off).then_some(config))?;
        Ok(folder)
    }
}
