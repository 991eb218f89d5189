//! The subcommands, and the exit status that they share.

mod bench;
mod black_hole;
mod check;
mod demo;
mod end;
mod links;
mod meeting;
mod options;
mod outage;
mod partner;
mod rails;
mod recv;
mod replay;
mod send;
mod sim;
pub mod terminal;
mod transfer;
mod view;

use std::fmt::Display;
use std::process::ExitCode;

/// What `rerail` is asked to do.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Move a file between two processes while a rail is cut and mended.
    Demo(demo::Args),
    /// Send a file to `rerail recv`, over every rail that reaches it.
    Send(send::Args),
    /// Take one transfer from `rerail send`.
    Recv(recv::Args),
    /// List the rails found, and why any is unusable.
    Rails(rails::Args),
    /// Run the protocol through simulated faults, and check that it keeps its promise.
    Sim(sim::Args),
    /// Feed a trace's calls to the core again, and stop at the first output that differs.
    Replay(replay::Args),
    /// Draw a timeline of traces, as one HTML page or for Perfetto.
    View(view::Args),
    /// Search every interleaving of two ends within bounds, for a broken promise or a run that sticks.
    Check(check::Args),
    /// Measure latency, message rate, bandwidth, matching and recovery, on one host or two.
    Bench(bench::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Send(args) => send::run(args),
            Self::Recv(args) => recv::run(args),
            Self::Rails(args) => rails::run(args),
            Self::Sim(args) => sim::run(args),
            Self::Replay(args) => replay::run(args),
            Self::View(args) => view::run(args),
            Self::Check(args) => check::run(args),
            Self::Bench(args) => bench::run(args),
        }
    }
}

/// Bad usage or a bad input file, as opposed to work that failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error that ends the command with status 2.
pub fn usage(text: impl Display) -> anyhow::Error {
    Usage(text.to_string()).into()
}

pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    let bad_setting = error.downcast_ref().is_some_and(rerail_drivers::Error::is_usage);
    ExitCode::from(if bad_setting || error.is::<Usage>() { 2 } else { 1 })
}
