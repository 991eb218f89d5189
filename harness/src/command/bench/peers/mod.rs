//! What many peers cost an engine, the *hub*, in memory and in time.

mod cost;
mod memory;
mod node;
mod star;
mod wire;

use std::fmt;
use std::time::Duration;

use rerail_drivers::Config;
use serde::Serialize;

use cost::Cost;
use memory::Memory;

const KNOWN: usize = 100_000;
const ACTIVE: usize = 1000;

#[derive(Serialize)]
pub struct Peers {
    known: usize,
    active: usize,
    bytes: Memory,
    costs: Vec<Cost>,
}

/// Spread evenly over the known peers.
fn active_ids(known: usize, active: usize) -> impl Iterator<Item = usize> {
    (1..=active).map(move |nth| nth * known / active)
}

/// `config` is for the endpoint that is given cards.
pub fn measure(config: Config, time: Duration) -> anyhow::Result<Peers> {
    let (bytes, costs) = (memory::measure(config)?, cost::measure(time)?);
    Ok(Peers { known: KNOWN, active: ACTIVE, bytes, costs })
}

impl fmt::Display for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { known, active, bytes, costs } = self;
        writeln!(f, "{known} known peers, {active} of them active\n{bytes}\n{}", Cost::heading())?;
        costs.iter().try_for_each(|cost| writeln!(f, "{cost}"))
    }
}
