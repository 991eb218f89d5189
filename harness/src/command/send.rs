//! `rerail send`: sends a file or standard input to `rerail recv`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::bootstrap::{self, Purpose};
use super::end::End;
use super::options::PeerOptions;
use super::requirements;
use super::terminal::Format;
use super::transfer::{self, Source};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to send; - is standard input, which is passed on as it comes.
    file: PathBuf,
    /// Where the receiver listens. The data takes every rail that works.
    #[arg(long, value_name = "HOST:PORT")]
    to: String,
    #[command(flatten)]
    peer: PeerOptions,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = Source::open(&args.file)?;
    let (config, trust) = args.peer.config(None)?;
    requirements::requests(&config, transfer::MOST_REQUESTS)?;
    let mut end = End::open(config)?.catch_signals()?;
    let receiver = bootstrap::connect(&mut end, &args.to, Purpose::Transfer, trust)?;
    args.format.print(&transfer::send(&mut end, receiver, source)?)?;
    Ok(ExitCode::SUCCESS)
}
