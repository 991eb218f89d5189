//! `rerail check`: runs the model checker.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::options::threads;
use super::terminal::{Format, progress_bar};
use crate::model::{Bounds, Counterexample, Space};

/// A longer counterexample is printed without its middle.
const STEPS_SHOWN: usize = 120;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Search the deep spaces too. They take as long again.
    #[arg(long, conflicts_with = "space")]
    deep: bool,
    /// Search only this space. It can be repeated.
    #[arg(long, value_name = "NAME", value_parser = space_parser())]
    space: Vec<Space>,
    /// Allow this many faults in each space. Each one more takes ten to a hundred times the states.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=8))]
    faults: Option<u8>,
    /// Where the trace of a counterexample goes.
    #[arg(long, value_name = "FILE", default_value = "counterexample.trace")]
    trace: PathBuf,
    /// How many threads search. Default: one for each processor.
    #[arg(long, value_name = "N", value_parser = threads)]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    format: Format,
}

fn space_parser() -> impl TypedValueParser<Value = Space> {
    let names = Space::DEFAULT.iter().chain(Space::DEEP).map(|space| space.name);
    PossibleValuesParser::new(names).try_map(|name| Space::named(&name).ok_or("no such space"))
}

#[derive(serde::Serialize)]
struct Searched {
    #[serde(flatten)]
    space: Space,
    states: usize,
    transitions: usize,
    met: Vec<String>,
}

#[derive(serde::Serialize)]
struct Finding {
    space: &'static str,
    violation: String,
    steps: Vec<String>,
    dump: String,
    /// This is the path of the trace, or `None` if the trace could not be written.
    trace: Option<String>,
}

#[derive(Default, serde::Serialize)]
struct Report {
    spaces: Vec<Searched>,
    states: usize,
    transitions: usize,
    counterexample: Option<Finding>,
}

fn cells(Searched { space, states, .. }: &Searched) -> [String; 11] {
    let list = |words: Vec<String>| if words.is_empty() { "-".into() } else { words.join(",") };
    let lengths = |side: usize| list(space.messages[side].iter().map(u8::to_string).collect());
    let options = [
        (space.late_calls, ",late_calls"),
        (space.dead_rail, ",dead_rail"),
        (space.tight, ",tight"),
        (space.inline, ",inline"),
    ];
    let options: String = options.iter().filter(|option| option.0).map(|option| option.1).collect();
    let firewall = space.firewall.map(|firewall| format!(",{firewall}")).unwrap_or_default();
    let Bounds { faults, timers, waits, detours, .. } = space.bounds;
    [
        space.name.into(),
        list(space.rails.iter().map(ToString::to_string).collect()),
        lengths(0),
        lengths(1),
        format!("{}{options}{firewall}", space.start),
        space.dials.to_string(),
        faults.to_string(),
        timers.to_string(),
        waits.to_string(),
        detours.map_or("all".into(), |detours| detours.to_string()),
        states.to_string(),
    ]
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "counterexample in {}:", self.space)?;
        let hidden = STEPS_SHOWN - 10..self.steps.len().saturating_sub(10);
        for (index, step) in self.steps.iter().enumerate() {
            if !hidden.contains(&index) {
                writeln!(out, "{:>6}  {step}", index + 1)?;
            } else if index == hidden.start {
                writeln!(out, "{:>6}  {} more steps", "...", hidden.len())?;
            }
        }
        writeln!(out, "violation: {}", self.violation)?;
        self.dump.lines().try_for_each(|line| writeln!(out, "  {line}"))?;
        self.trace.iter().try_for_each(|trace| {
            writeln!(out, "to see it: rerail view {trace} -o counterexample.html")
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let titles = "space links A B start dials faults timers waits detours states".split(' ');
        let mut rows: Vec<Vec<String>> = vec![titles.map(String::from).collect()];
        rows.extend(self.spaces.iter().map(|searched| cells(searched).into()));
        for row in &rows {
            for (column, cell) in row.iter().enumerate() {
                let width = rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
                match column {
                    ..6 => write!(out, "{cell:<width$}  ")?,
                    _ => write!(out, " {cell:>width$}")?,
                }
            }
            writeln!(out)?;
        }
        writeln!(
            out,
            "\nUnder A and B are the lengths of their messages: 1 is eager, and each byte more is a chunk."
        )?;
        let met: BTreeSet<_> = self.spaces.iter().flat_map(|space| &space.met).collect();
        let met: Vec<_> = met.into_iter().map(String::as_str).collect();
        for (line, names) in met.chunks(5).enumerate() {
            writeln!(out, "{:<5}{}", if line == 0 { "met:" } else { "" }, names.join(" "))?;
        }
        self.counterexample.iter().try_for_each(|finding| writeln!(out, "\n{finding}"))?;
        let Self { spaces, states, transitions, counterexample } = self;
        let (spaces, violations) = (spaces.len(), counterexample.iter().count());
        writeln!(
            out,
            "spaces: {spaces}, states: {states}, transitions: {transitions}, violations: {violations}"
        )
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let threads = args.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let mut spaces = if args.space.is_empty() { Space::DEFAULT.to_vec() } else { args.space };
    spaces.extend(Space::DEEP.iter().filter(|_| args.deep));
    let bar = progress_bar("{wide_bar} {pos}/{len} spaces, {msg}");
    bar.set_length(spaces.len() as u64);
    let (mut report, mut written) = (Report::default(), Ok(()));
    for mut space in spaces {
        space.bounds.faults = args.faults.unwrap_or(space.bounds.faults);
        let outcome = space.check(threads, |states| {
            bar.set_message(format!("{states} states in {}", space.name));
        });
        let (states, transitions) = (outcome.states, outcome.transitions);
        report.states += states;
        report.transitions += transitions;
        report.spaces.push(Searched { space, states, transitions, met: outcome.met });
        if let Some(Counterexample { violation, steps, trace, .. }) = outcome.counterexample {
            written = std::fs::write(&args.trace, trace);
            report.counterexample = Some(Finding {
                space: space.name,
                violation: violation.to_string(),
                steps,
                dump: violation.dump,
                trace: written.is_ok().then(|| args.trace.display().to_string()),
            });
            break;
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    args.format.print(&report)?;
    written.with_context(|| format!("cannot write {}", args.trace.display()))?;
    Ok(if report.counterexample.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
