//! `rerail cluster`: what a job of thousands of ranks costs each of them, in a simulation.
//!
//! Every rank is the engine that ships. The network around them is far plainer than that of
//! `rerail sim`, so that millions of connections fit: it has a latency, and no limit on bandwidth.

mod job;
mod network;
mod rank;
mod shape;

use std::fmt;
use std::process::ExitCode;

use serde::Serialize;

use self::job::Figures;
use self::shape::{Fault, Pattern, Shape};
use super::error::usage;
use super::terminal::Format;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The size of a job, a multiple of the hosts. May be repeated.
    #[arg(long, value_name = "N", default_values_t = [64, 512, 4096], value_parser = clap::value_parser!(u32).range(2..=16_384))]
    ranks: Vec<u32>,
    /// How many hosts the ranks are spread over.
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(2..=1024))]
    hosts: u32,
    /// The rails of each host, each with a switch of its own. May be repeated.
    #[arg(long, value_name = "N", default_values_t = [2], value_parser = clap::value_parser!(u8).range(2..=8))]
    rails: Vec<u8>,
    /// Who exchanges messages with whom. May be repeated.
    #[arg(long, default_values = ["halo", "all-to-all"])]
    pattern: Vec<Pattern>,
    /// What fails. May be repeated.
    #[arg(long, default_values = ["cable", "switch"])]
    fault: Vec<Fault>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    shape: Shape,
    fault: Fault,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Report {
    jobs: Vec<Row>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:43}for a rank of the first host{:16}for the job", "", "")?;
        write!(
            f,
            "pattern     ranks  hosts  rails  fault        KiB  connections  frames/s  lines    stall, ms"
        )?;
        self.jobs.iter().try_for_each(|Row { shape, fault, figures }| {
            let Shape { pattern, ranks, hosts, rails } = shape;
            let Figures { memory, connections, background_frames, log_lines, stall, .. } = figures;
            let (memory, stall) = (memory / 1024.0, 1e3 * stall);
            write!(f, "\n{pattern:10} {ranks:6} {hosts:6} {rails:6}  {fault:7}")?;
            write!(
                f,
                "{memory:9.0} {connections:12} {background_frames:9.1} {log_lines:6} {stall:12.1}"
            )
        })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let hosts = args.hosts;
    if let Some(ranks) = args.ranks.iter().find(|&ranks| ranks % hosts != 0 || ranks / hosts > 256)
    {
        return Err(usage(format!(
            "{ranks} ranks do not fill {hosts} hosts evenly, with up to 256 on each"
        )));
    }
    let mut jobs = Vec::new();
    for &pattern in &args.pattern {
        for (&rails, &ranks) in
            args.rails.iter().flat_map(|it| std::iter::repeat(it).zip(&args.ranks))
        {
            for &fault in &args.fault {
                let shape = Shape { pattern, ranks, hosts, rails };
                jobs.push(Row { shape, fault, figures: job::run(shape, fault)? });
            }
        }
    }
    args.format.print(&Report { jobs })?;
    Ok(ExitCode::SUCCESS)
}
