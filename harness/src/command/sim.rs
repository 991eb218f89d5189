//! `rerail sim`: runs the simulator.

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;

use indicatif::ProgressBar;
use rerail_harness::sim::{Coverage, Scenario};

use super::terminal::{Format, progress_bar};

/// The sweep stops once it has found this many violations.
const MOST_VIOLATIONS: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Generate the peers, rails, traffic and faults of each run from its seed.
    #[arg(long, required = true)]
    random: bool,
    /// The seeds from A up to, not including, B.
    #[arg(long, value_name = "A..B", default_value = "0..1000", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// How many runs go at once. Default: one for each processor.
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    format: Format,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let ends = text.split_once("..").and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    match ends.ok_or("expected two whole numbers, as in 0..1000")? {
        (start, end) if start < end => Ok(start..end),
        _ => Err("the range is empty; seed 7 alone is 7..8"),
    }
}

#[derive(serde::Serialize)]
struct Finding {
    seed: u64,
    violation: String,
    dump: String,
    repeat: String,
}

#[derive(Default, serde::Serialize)]
struct Report {
    seeds: u64,
    messages: u64,
    #[serde(flatten)]
    coverage: Coverage,
    violations: Vec<Finding>,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Coverage { faults, paths, .. } = &self.coverage;
        for (title, counts) in [("fault or feature", faults), ("recovery path", paths)] {
            writeln!(out, "{title:<28}{:>12}", "reached")?;
            for (name, count) in counts {
                writeln!(out, "  {name:<26}{count:>12}")?;
            }
            writeln!(out)?;
        }
        for Finding { seed, violation, dump, repeat } in &self.violations {
            writeln!(out, "seed {seed}: {violation}\n  to repeat it: {repeat}")?;
            dump.lines().try_for_each(|line| writeln!(out, "  {line}"))?;
        }
        let Self { seeds, messages, violations, .. } = self;
        let (found, unreached) = (violations.len(), self.coverage.unreached().len());
        writeln!(
            out,
            "seeds: {seeds}, messages: {messages}, violations: {found}, never reached: {unreached}"
        )
    }
}

fn sweep(seeds: Range<u64>, threads: usize, bar: &ProgressBar) -> Report {
    let shared = Mutex::new((seeds, Report::default()));
    let lock = || shared.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let next = || {
        let (seeds, report) = &mut *lock();
        seeds.next().filter(|_| report.violations.len() < MOST_VIOLATIONS)
    };
    let work = || {
        while let Some(seed) = next() {
            let result = Scenario::random(seed).run();
            let report = &mut lock().1;
            report.seeds += 1;
            match result {
                Ok(outcome) => {
                    report.messages += outcome.received.len() as u64;
                    report.coverage.add(outcome.coverage);
                }
                Err(violation) => report.violations.push(Finding {
                    seed,
                    violation: violation.to_string(),
                    dump: violation.dump,
                    repeat: format!(
                        "RERAIL_LOG=debug rerail sim --random --seeds {seed}..{}",
                        seed + 1
                    ),
                }),
            }
            bar.inc(1);
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let mut report = std::mem::take(&mut lock().1);
    report.violations.sort_by_key(|finding| finding.seed);
    report
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let count = args.seeds.end - args.seeds.start;
    let threads = args.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let bar = progress_bar("{wide_bar} {pos}/{len} seeds, {eta} left");
    bar.set_length(count);
    let report = sweep(args.seeds, threads.min(count.try_into().unwrap_or(usize::MAX)), &bar);
    bar.finish_and_clear();
    args.format.print(&report)?;
    Ok(if report.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
