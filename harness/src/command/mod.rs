//! The `rerail` command and its subcommands.

mod bench;
mod black_hole;
mod bootstrap;
mod check;
mod cluster;
mod demo;
mod end;
mod error;
mod heap;
mod key;
mod links;
mod options;
mod outage;
mod partner;
mod rails;
mod recv;
mod replay;
mod requirements;
mod send;
mod sim;
mod terminal;
mod transfer;
mod view;

use std::process::ExitCode;

use clap::Parser;

/// Tagged messaging over several network rails that survives the failure of a rail.
#[derive(Debug, Parser)]
#[command(name = "rerail", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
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
    /// Simulate a job of thousands of ranks through a cut, and report what it costs a rank.
    Cluster(cluster::Args),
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
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Send(args) => send::run(args),
            Self::Recv(args) => recv::run(args),
            Self::Rails(args) => rails::run(args),
            Self::Sim(args) => sim::run(args),
            Self::Cluster(args) => cluster::run(args),
            Self::Replay(args) => replay::run(args),
            Self::View(args) => view::run(args),
            Self::Check(args) => check::run(args),
            Self::Bench(args) => bench::run(args),
        }
    }
}

/// Runs the subcommand that the process's arguments name, and returns its exit status.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::start_logging().and_then(|()| cli.command.run()).unwrap_or_else(|error| {
        terminal::note(format_args!("error: {error:#}"));
        error::exit_code(&error)
    })
}
