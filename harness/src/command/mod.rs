//! The subcommands, and the exit status that they share.

pub mod terminal;

use std::fmt::Display;
use std::process::ExitCode;

/// What `rerail` is asked to do.
#[derive(Debug, clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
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
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}
