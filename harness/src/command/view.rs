//! `rerail view`: draws a timeline of traces.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use super::error::usage;
use super::replay::{open, unreadable};
use super::terminal::{note, sanitised};
use crate::view::{Gatherer, Survey, ViewError};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The traces: of one end, of several, or of a simulation.
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The file to write (`-`: standard output).
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Write Perfetto's format in place of HTML. A FILE that ends in .pftrace implies it.
    #[arg(long)]
    perfetto: bool,
    /// Leave out all before this many seconds on the timeline.
    #[arg(long, value_name = "SECONDS", value_parser = moment)]
    from: Option<Duration>,
    /// Leave out all after this many.
    #[arg(long, value_name = "SECONDS", value_parser = moment)]
    to: Option<Duration>,
}

fn moment(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 1.5")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let window = args.from.unwrap_or_default()..=args.to.unwrap_or(Duration::MAX);
    if window.is_empty() {
        return Err(usage("--to is before --from"));
    }
    let (mut survey, output) = (Survey::default(), args.output.canonicalize().ok());
    for path in &args.traces {
        if path == Path::new("-") || path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(unreadable(path, "a trace is read twice, so it must be a plain file"));
        }
        if output.is_some() && path.canonicalize().ok() == output {
            return Err(usage(format!("the output would replace the trace {path:?}")));
        }
        survey.add(open(path, true)?).map_err(|error| unreadable(path, error))?;
    }
    let mut gatherer = Gatherer::new(survey, window);
    for path in &args.traces {
        gatherer.add(open(path, true)?).map_err(|error| match error {
            ViewError::TooMany(_) => usage(format!("{error}; choose a part with --from and --to")),
            error => unreadable(path, error),
        })?;
    }
    let timeline = gatherer.finish();
    for warning in timeline.warnings() {
        note(format_args!("warning: {}", sanitised(warning.as_bytes())));
    }

    let perfetto = args.perfetto || args.output.extension().is_some_and(|it| it == "pftrace");
    let write = || {
        let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match args.output.to_str() {
            Some("-") => Box::new(io::stdout().lock()),
            _ => Box::new(File::create(&args.output)?),
        });
        if perfetto { timeline.write_perfetto(&mut out) } else { timeline.write_page(&mut out) }?;
        out.flush()
    };
    write().with_context(|| format!("cannot write {:?}", args.output))?;
    note(format_args!("{} events are in {:?}", timeline.event_count(), args.output));
    Ok(ExitCode::SUCCESS)
}
