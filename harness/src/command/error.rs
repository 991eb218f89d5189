//! The exit status that an error gives.

use std::fmt::Display;
use std::process::ExitCode;

/// Bad usage or a bad input file, as opposed to work that failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Returns an error that ends the command with status 2.
pub fn usage(text: impl Display) -> anyhow::Error {
    Usage(text.to_string()).into()
}

pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    let bad_setting = error.downcast_ref().is_some_and(rerail_drivers::Error::is_usage);
    ExitCode::from(if bad_setting || error.is::<Usage>() { 2 } else { 1 })
}
