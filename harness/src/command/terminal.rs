//! Reports, notes, logs and progress bars. A closed stream is never a panic here.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use anyhow::Context;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use super::error::usage;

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
    let filter = std::env::var("RERAIL_LOG").ok().filter(|text| !text.trim().is_empty());
    let filter = EnvFilter::try_new(filter.as_deref().unwrap_or("info"))
        .map_err(|error| usage(format!("RERAIL_LOG: {error}")))?;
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

/// How a command prints its report.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Format {
    /// Print the report as JSON.
    #[arg(long)]
    json: bool,
}

impl Format {
    /// Prints `report` on standard output.
    pub fn print(self, report: &(impl Display + Serialize)) -> anyhow::Result<()> {
        self.write(io::stdout(), report)
    }

    pub fn write(
        self,
        mut stream: impl Write,
        report: &(impl Display + Serialize),
    ) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string(report)? } else { report.to_string() };
        let line = format!("{}\n", text.trim_end());
        stream.write_all(line.as_bytes()).context("cannot print the report")
    }
}

/// Returns a bar that shows only on a terminal, and disappears when it is dropped.
pub fn progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    BARS.add(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Hides the bars of a process that shares its terminal with another that draws some.
pub fn hide_progress_bars() {
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

/// Escapes everything in a text from a peer that a terminal would interpret.
pub fn sanitised(text: &[u8]) -> String {
    let mut clean = String::new();
    for character in String::from_utf8_lossy(text).chars() {
        match character {
            '"' | '\'' | '\\' => clean.push(character),
            _ => clean.extend(character.escape_debug()),
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_words_are_kept() {
        let text = "can't write é\x1b[2J\r\n\u{9b}\u{202e}";
        assert_eq!(sanitised(text.as_bytes()), r"can't write é\u{1b}[2J\r\n\u{9b}\u{202e}");
        assert_eq!(sanitised(b"a\xffb"), "a\u{fffd}b");
    }
}
