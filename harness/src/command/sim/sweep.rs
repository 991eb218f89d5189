//! Runs random seeds.

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;

use indicatif::ProgressBar;

use super::Args;
use super::shrink::ViolationReport;
use crate::command::terminal::progress_bar;
use crate::sim::{Coverage, Scenario, Violation};

/// The sweep stops once it has found this many violations.
const MOST_VIOLATIONS: usize = 20;

#[derive(serde::Serialize)]
struct Finding {
    seed: u64,
    #[serde(skip)]
    violation: Violation,
    #[serde(flatten)]
    breach: ViolationReport,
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
        for Finding { seed, breach, repeat, .. } in &self.violations {
            writeln!(out, "seed {seed}: {breach}  to repeat it: {repeat}")?;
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
                    breach: ViolationReport::of(&violation),
                    violation,
                    repeat: format!(
                        "RERAIL_LOG=debug rerail sim --random --seeds {seed}..{} --no-shrink",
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

/// Returns whether every seed kept the promise.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    let count = args.seeds.end - args.seeds.start;
    let threads = args.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let bar = progress_bar("{wide_bar} {pos}/{len} seeds, {eta} left");
    bar.set_length(count);
    let mut report =
        sweep(args.seeds.clone(), threads.min(count.try_into().unwrap_or(usize::MAX)), &bar);
    bar.finish_and_clear();
    // Of the seeds that break the same rule, the lowest is shrunk.
    let mut rules = Vec::new();
    for Finding { seed, violation, breach, .. } in &mut report.violations {
        if !rules.contains(&violation.rule) {
            rules.push(violation.rule);
            breach.shrunk =
                args.shrink.save(&Scenario::random(*seed), violation, &format!("seed-{seed}"));
        }
    }
    args.format.print(&report)?;
    let first = report.violations.first().map_or(args.seeds.start, |finding| finding.seed);
    args.record(&Scenario::random(first))?;
    Ok(report.violations.is_empty())
}
