//! `rerail rails`: lists the rails found, why any is unusable, and which would fail together.

use std::fmt;
use std::process::ExitCode;

use rerail_drivers::FoundRail;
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
    aliases: Vec<String>,
    ports: Vec<String>,
    /// The other usable rails that one fault can take along with this one.
    fails_with: Vec<String>,
    problem: Option<String>,
    note: Option<String>,
}

/// Whether the failure of one port or device ends both rails. A bond outlives any one of its ports,
/// so rails on it fail together only as a whole.
fn fail_together(one: &FoundRail, other: &FoundRail) -> bool {
    let is_within = |a: &FoundRail, b: &FoundRail| {
        !a.ports.is_empty() && a.ports.iter().all(|port| b.ports.contains(port))
    };
    one.name != other.name
        && (one.problem.is_none() && other.problem.is_none())
        && (is_within(one, other) || is_within(other, one))
}

impl Rail {
    fn new(rail: &FoundRail, all: &[FoundRail]) -> Self {
        let fails_with = all.iter().filter(|other| fail_together(rail, other));
        let fails_with = fails_with.map(|other| other.name.clone()).collect();
        let FoundRail { name, device, address, aliases, ports, problem, note, .. } = rail.clone();
        Self { name, device, address, aliases, ports, fails_with, problem, note }
    }

    fn state(&self) -> String {
        let mut parts = vec![match &self.problem {
            Some(problem) => format!("unusable: {problem}"),
            None => "usable".into(),
        }];
        if !self.ports.is_empty() && self.ports != [&*self.device] {
            parts.push(format!("runs on {}", self.ports.join(" and ")));
        }
        if !self.fails_with.is_empty() {
            parts.push(format!("fails together with {}", self.fails_with.join(" and ")));
        }
        match &self.aliases[..] {
            [] => {}
            [alias] => parts.push(format!("also at {alias}")),
            aliases => parts.push(format!("also at {} other addresses", aliases.len())),
        }
        parts.extend(self.note.clone());
        parts.join("; ")
    }
}

#[derive(Serialize)]
struct Report {
    rails: Vec<Rail>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rails.iter().map(|rail| rail.name.len()).max().unwrap_or(0).max(4);
        writeln!(f, "{:width$}  {:15}  state", "rail", "device")?;
        let mut rails = self.rails.iter();
        rails.try_for_each(|it| writeln!(f, "{:width$}  {:15}  {}", it.name, it.device, it.state()))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let found = rerail_drivers::find_rails(&args.rails.config()?)?;
    args.format
        .print(&Report { rails: found.iter().map(|rail| Rail::new(rail, &found)).collect() })?;
    Ok(ExitCode::SUCCESS)
}
