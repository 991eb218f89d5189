//! `rerail sim`: runs the simulator.

mod files;
mod shrink;
mod sweep;

use std::io::Write;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::error::usage;
use super::options::threads;
use super::terminal::Format;
use crate::sim::Scenario;
use crate::trace::Writer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Scenario files to run.
    #[arg(value_name = "SCENARIO.toml", required_unless_present = "random")]
    files: Vec<PathBuf>,
    /// Run the files with this seed in place of their own. It decides where frames are cut.
    #[arg(long, value_name = "N", conflicts_with = "random")]
    seed: Option<u64>,
    /// Also report every measure of each file's run that is not zero.
    #[arg(long, conflicts_with = "random")]
    measures: bool,
    /// Generate the peers, rails, traffic and faults of each run from its seed.
    #[arg(long, conflicts_with = "files")]
    random: bool,
    /// The random seeds from A up to, not including, B.
    #[arg(long, value_name = "A..B", default_value = "0..1000", value_parser = parse_seeds, conflicts_with = "files")]
    seeds: Range<u64>,
    /// Print the scenario file of one random seed, and run nothing.
    #[arg(long, conflicts_with_all = ["files", "json"])]
    print: bool,
    /// How many random runs go at once. Default: one for each processor.
    #[arg(long, value_name = "N", value_parser = threads, conflicts_with = "files")]
    threads: Option<NonZeroUsize>,
    /// Record the first run that fails, or else the first run, for `rerail replay` and `rerail view`.
    #[arg(long, value_name = "FILE", conflicts_with = "print")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    shrink: shrink::Options,
    #[command(flatten)]
    format: Format,
}

impl Args {
    /// If a trace is asked for, runs a scenario again and writes it.
    fn record(&self, scenario: &Scenario) -> anyhow::Result<()> {
        let (Some(path), writer) = (&self.trace, Writer::default()) else { return Ok(()) };
        // The run ends as it did the first time, and the report has that result already.
        let _ = scenario.record(&writer);
        std::fs::write(path, writer.bytes()).with_context(|| format!("cannot write {path:?}"))
    }
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let ends = text.split_once("..").and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    match ends.ok_or("expected two whole numbers, as in 0..1000")? {
        (start, end) if start < end => Ok(start..end),
        _ => Err("the range is empty; seed 7 alone is 7..8"),
    }
}

fn print(seeds: Range<u64>) -> anyhow::Result<()> {
    if seeds.end - seeds.start > 1 {
        return Err(usage("--print takes one seed, as in --seeds 7..8"));
    }
    let file = Scenario::random(seeds.start).to_toml();
    std::io::stdout().write_all(file.as_bytes()).context("cannot print the scenario")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let passed = match args {
        Args { print: true, .. } => print(args.seeds).map(|()| true),
        Args { random: true, .. } => sweep::run(&args),
        _ => files::run(&args),
    };
    Ok(if passed? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
