//! The `rerail` command.

mod command;

use std::process::ExitCode;

use clap::Parser;

use command::{Command, terminal};

/// Tagged messaging over several network rails that survives the failure of a rail.
#[derive(Debug, Parser)]
#[command(name = "rerail", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::start_logging().and_then(|()| cli.command.run()).unwrap_or_else(|error| {
        terminal::note(format_args!("error: {error:#}"));
        command::exit_code(&error)
    })
}
