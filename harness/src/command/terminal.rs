//! Reports, notes, logs and progress bars. A closed stream is never a panic here.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use tracing_subscriber::EnvFilter;

use super::usage;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Standard error, with the progress bars moved out of the way.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends the logs that `RERAIL_LOG` selects to standard error.
pub fn start_logging() -> anyhow::Result<()> {
    let filter = std::env::var("RERAIL_LOG").unwrap_or_else(|_| "info".into());
    let filter =
        EnvFilter::try_new(filter).map_err(|error| usage(format!("RERAIL_LOG: {error}")))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| AboveBars)
        .with_ansi(console::colors_enabled_stderr())
        .with_target(false)
        .log_internal_errors(false)
        .init();
    Ok(())
}

/// Writes a line to standard error, if that is still open.
pub fn note(line: impl Display) {
    let _ = AboveBars.write_all(format!("{line}\n").as_bytes());
}
