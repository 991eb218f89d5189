//! Runs scenario files.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::Args;
use super::shrink::ViolationReport;
use crate::command::error::usage;
use crate::command::terminal::{note, progress_bar, sanitised};
use crate::sim::{Scenario, Verdict};

#[derive(Default, serde::Serialize)]
struct Run {
    file: String,
    seed: u64,
    passed: bool,
    expectations: Vec<Verdict>,
    #[serde(flatten)]
    breach: Option<ViolationReport>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    measures: BTreeMap<&'static str, String>,
}

#[derive(serde::Serialize)]
struct Report {
    passed: usize,
    failed: usize,
    scenarios: Vec<Run>,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Run { file, passed, expectations, breach, measures, .. } in &self.scenarios {
            writeln!(
                out,
                "{} {}",
                if *passed { "ok    " } else { "FAILED" },
                sanitised(file.as_bytes())
            )?;
            // Among many files, only what went wrong is of interest.
            let shown = |verdict: &&Verdict| !verdict.holds || self.scenarios.len() == 1;
            for Verdict { name, expected, found, holds, .. } in expectations.iter().filter(shown) {
                let (mark, but) = if *holds { ("ok    ", "") } else { ("FAILED", "but ") };
                writeln!(out, "  {mark} {name}: {found}, {but}expected {expected}")?;
            }
            breach.iter().try_for_each(|breach| write!(out, "  {breach}"))?;
            measures.iter().try_for_each(|(name, value)| writeln!(out, "    {name:<28}{value}"))?;
        }
        writeln!(out, "passed: {}, failed: {}", self.passed, self.failed)
    }
}

fn read(path: &Path) -> Result<Scenario, String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(Scenario::LARGEST_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{name} cannot be read: {error}"))?;
    Scenario::from_toml(&bytes).map_err(|error| format!("{name}:{error}"))
}

/// Reads all files, so that every bad one is reported before any is run.
fn read_all(args: &Args) -> anyhow::Result<Vec<Scenario>> {
    let (mut scenarios, mut problems) = (Vec::new(), Vec::new());
    for path in &args.files {
        match read(path) {
            Ok(scenario) => scenarios.push(scenario),
            Err(problem) => problems.push(
                problem.chars().map(|c| if c.is_control() { '?' } else { c }).collect::<String>(),
            ),
        }
    }
    let last = problems.pop();
    problems.iter().for_each(|problem| note(format_args!("error: {problem}")));
    last.map_or(Ok(scenarios), |problem| Err(usage(problem)))
}

/// Returns whether all files passed.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    let (mut scenarios, mut runs) = (read_all(args)?, Vec::new());
    let bar = progress_bar("{wide_bar} {pos}/{len} scenarios");
    bar.set_length(scenarios.len() as u64);
    for (path, scenario) in args.files.iter().zip(&mut scenarios) {
        scenario.seed = args.seed.unwrap_or(scenario.seed);
        let mut run =
            Run { file: path.display().to_string(), seed: scenario.seed, ..Run::default() };
        match scenario.run() {
            Ok(outcome) => {
                run.expectations = scenario.judge(&outcome);
                run.passed = run.expectations.iter().all(|verdict| verdict.holds);
                if args.measures {
                    run.measures.extend(scenario.measures(&outcome));
                }
            }
            Err(violation) => {
                let mut breach = ViolationReport::of(&violation);
                if args.shrink.is_asked_for() {
                    let name = format!("{}-shrunk", path.file_stem().unwrap_or_default().display());
                    breach.shrunk = args.shrink.save(scenario, &violation, &name);
                }
                run.breach = Some(breach);
            }
        }
        runs.push(run);
        bar.inc(1);
    }
    bar.finish_and_clear();
    let passed = runs.iter().filter(|run| run.passed).count();
    let report = Report { passed, failed: runs.len() - passed, scenarios: runs };
    args.format.print(&report)?;
    args.record(&scenarios[report.scenarios.iter().position(|run| !run.passed).unwrap_or(0)])?;
    Ok(report.failed == 0)
}
