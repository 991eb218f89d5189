//! The heap that each idle peer takes, with the tables' spare room and the allocator's overhead.

use std::fmt;

use anyhow::ensure;
use rerail_drivers::{Card, Config, Endpoint};
use serde::Serialize;

use super::node::Behaviour;
use super::star::{ACTIVE, KNOWN, Star, active_ids};
use crate::command::bench::summary::verdict;
use crate::command::heap::{growth, weigh};
use crate::command::requirements::name_variable;

const MOST_BYTES: f64 = 256.0;

/// The bytes that each peer takes.
#[derive(Serialize)]
pub struct Memory {
    /// These two are for a peer that is known and has never been used.
    engine: f64,
    endpoint: f64,
    met: bool,
    /// This is for a peer that was used once, whose session and link the engine keeps.
    used_once: f64,
}

/// Returns the size of a hub that has exchanged one message with each of `used` peers, all of them idle again.
fn hub(used: usize) -> anyhow::Result<f64> {
    let mut star = Star::new(KNOWN, Behaviour::Reply)?;
    for (index, id) in active_ids(KNOWN, used).enumerate() {
        star.connect(id)?;
        star.step(1, Some(index))?;
        star.settle()?;
    }
    ensure!(star.answers() == used as u64, "not every message was answered");
    weigh(star.into_hub())
}

/// Returns the bytes that cards add to an endpoint. They are copies of its own card with other
/// secrets, and so other identities, and none is dialled.
fn cards(config: Config) -> anyhow::Result<f64> {
    let mut endpoint = Endpoint::open(config).map_err(name_variable)?;
    let mut card = endpoint.card().to_bytes();
    let bytes = growth(|| {
        for other in 1..=KNOWN as u64 {
            card[2..10].copy_from_slice(&other.to_le_bytes());
            endpoint.add_peer(&Card::from_bytes(&card)?)?;
        }
        Ok(())
    })?;
    ensure!(endpoint.peers().count() == KNOWN, "the cards are not of distinct peers");
    Ok(bytes)
}

pub fn measure(config: Config) -> anyhow::Result<Memory> {
    let unused = hub(0)?;
    let (engine, endpoint) = (unused / KNOWN as f64, cards(config)? / KNOWN as f64);
    let used_once = engine + (hub(ACTIVE)? - unused) / ACTIVE as f64;
    Ok(Memory { engine, endpoint, met: engine.max(endpoint) <= MOST_BYTES, used_once })
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { engine, endpoint, met, used_once } = *self;
        writeln!(f, "{:36}   engine endpoint", "bytes for each idle peer")?;
        write!(f, "{:36}{engine:9.0}{endpoint:9.0}", "never used")?;
        writeln!(f, "   at most {MOST_BYTES}: {}", verdict(met))?;
        write!(f, "{:36}{used_once:9.0}", "used once, with one link")
    }
}
