//! `rerail replay`: feeds a trace's calls to the core again, and prints them.

mod printer;
mod verdict;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use self::printer::Printer;
use self::verdict::Verdict;
use super::error::usage;
use super::terminal::progress_bar;
use crate::trace::{Mode, Request, replay};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The trace (`-`: standard input).
    trace: PathBuf,
    /// Print each event. The filters below imply it.
    #[arg(long)]
    events: bool,
    /// Only the events of this end, by its name or its number.
    #[arg(long, value_name = "NAME")]
    end: Option<String>,
    /// Only the events that concern the peer with this identity.
    #[arg(long, value_name = "ID")]
    peer: Option<u64>,
    /// Only the events of the link with this number at its end.
    #[arg(long, value_name = "N")]
    link: Option<usize>,
    /// Only the events of this request, such as s7 (the seventh send) or r7.
    #[arg(long, value_name = "NAME")]
    request: Option<Request>,
    /// Stop after this step, and dump the state there. Step 0 is the first snapshot.
    #[arg(long, value_name = "STEP")]
    stop: Option<u64>,
    /// Print what was recorded, and replay nothing.
    #[arg(long, conflicts_with = "stop")]
    recorded: bool,
    /// Print JSON, one object to a line. The last is the report.
    #[arg(long)]
    json: bool,
}

impl Args {
    fn prints_events(&self) -> bool {
        let filters = self.peer.is_some() || self.link.is_some() || self.request.is_some();
        self.events || self.recorded || filters || self.end.is_some()
    }
}

/// Opens a trace, with a progress bar if `shows_progress`.
pub fn open(path: &Path, shows_progress: bool) -> anyhow::Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).map_err(|error| unreadable(path, error))?;
    if !shows_progress {
        return Ok(Box::new(BufReader::new(file)));
    }
    let bar = progress_bar("{wide_bar} {bytes}/{total_bytes}, {eta} left");
    bar.set_length(file.metadata().map_or(0, |metadata| metadata.len()));
    Ok(Box::new(BufReader::with_capacity(1 << 16, bar.wrap_read(file))))
}

pub fn unreadable(path: &Path, why: impl std::fmt::Display) -> anyhow::Error {
    usage(format!("cannot read {path:?}: {why}"))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Only observations tell which request a frame belongs to.
    let mode = match args.request {
        _ if args.recorded => Mode::Read,
        Some(_) => Mode::Observe,
        None => Mode::Check,
    };
    let input = open(&args.trace, !args.prints_events())?;
    let mut printer = Printer::new(&args);
    let result = replay(input, mode, |event| printer.take(event));
    let (steps, stopped) = (printer.steps, printer.stopped);
    let printed = match &result {
        Ok(report) => printer.finish(Some(&Verdict { report, replayed: !args.recorded, stopped })),
        Err(_) => printer.finish(None),
    };
    match printed {
        // The reader of the events has closed the pipe, which is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
        printed => printed.context("cannot print")?,
    }
    let report = result.map_err(|error| match steps {
        0 => unreadable(&args.trace, error),
        _ => unreadable(&args.trace, format!("{error}; the {steps} steps before that were read")),
    })?;
    if !(args.recorded || report.is_faithful()) || report.ends.iter().any(|end| end.panic.is_some())
    {
        return Ok(ExitCode::FAILURE);
    }
    if let Some(stop) = args.stop.filter(|_| !stopped) {
        return Err(usage(format!("there is no step {stop}: the trace has {steps}")));
    }
    match &args.end {
        Some(end) if !stopped && !printer.knows_end(end) => {
            let names: Vec<_> = report.ends.iter().map(|end| &end.name).collect();
            Err(usage(format!("there is no end {end:?}: the trace has {names:?}")))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
