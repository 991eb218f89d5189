//! A driver for a transport that rerail does not ship, and the conformance suite run against it.

mod driver;

use std::process::ExitCode;

use rerail_drivers::Endpoint;
use rerail_drivers::conformance::{self, Options};

fn main() -> ExitCode {
    let report = conformance::run(&Options::default(), |_number, mut config| {
        config.rails = vec!["x-unix".parse()?];
        Endpoint::open_with(config, vec![Box::new(driver::UnixSockets::default())])
    });
    print!("{report}");
    if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
