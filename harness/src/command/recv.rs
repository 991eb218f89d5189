//! `rerail recv`: takes one transfer from `rerail send`.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use super::bootstrap::{self, Purpose};
use super::end::End;
use super::options::PeerOptions;
use super::requirements;
use super::terminal::Format;
use super::transfer::{self, Sink};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to store it; - is standard output. A file appears under its name only when whole.
    out: PathBuf,
    /// Where to wait for the sender. Port 0 picks a free one. Off loopback and with no key, it makes
    /// one, and prints the command for the sender.
    #[arg(long, value_name = "IP:PORT")]
    listen: SocketAddr,
    #[command(flatten)]
    peer: PeerOptions,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut config, trust) = args.peer.config(Some(args.listen))?;
    requirements::requests(&config, transfer::MOST_REQUESTS)?;
    let listener = bootstrap::bind(args.listen, &mut config)?;
    let mut end = End::open(config)?.catch_signals()?;
    let sink = Sink::create(&args.out)?;
    let takes_stdout = sink.is_standard_output();
    let sender = bootstrap::listen(&mut end, listener, Purpose::Transfer, trust)?;
    let report = transfer::receive(&mut end, sender, sink)?;
    if takes_stdout {
        args.format.write(io::stderr(), &report)?;
    } else {
        args.format.print(&report)?;
    }
    Ok(ExitCode::SUCCESS)
}
