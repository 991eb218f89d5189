//! Measures what many peers cost one engine, the *hub*, in memory and in time.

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
use star::{ACTIVE, KNOWN};

#[derive(Serialize)]
pub struct Peers {
    known: usize,
    active: usize,
    bytes: Memory,
    costs: Vec<Cost>,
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
