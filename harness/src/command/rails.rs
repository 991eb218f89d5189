//! `rerail rails`: lists the rails found, and why any is unusable.

use std::fmt;
use std::process::ExitCode;

use serde::Serialize;

use super::options::RailOptions;
use super::terminal::Format;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    rails: RailOptions,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Rail {
    name: String,
    device: String,
    address: String,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Report {
    rails: Vec<Rail>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rails.iter().map(|rail| rail.name.len()).max().unwrap_or(0);
        writeln!(f, "{:width$}  {:15}  state", "rail", "device")?;
        self.rails.iter().try_for_each(|Rail { name, device, problem, .. }| match problem {
            Some(problem) => writeln!(f, "{name:width$}  {device:15}  unusable: {problem}"),
            None => writeln!(f, "{name:width$}  {device:15}  usable"),
        })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let rails = rerail_drivers::find_rails(&args.rails.config()?)?.into_iter().map(|rail| Rail {
        name: rail.name,
        device: rail.device,
        address: rail.address,
        problem: rail.problem,
    });
    args.format.print(&Report { rails: rails.collect() })?;
    Ok(ExitCode::SUCCESS)
}
