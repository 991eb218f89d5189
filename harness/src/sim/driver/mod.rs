//! The simulated driver, which connects one engine to the fabric.

mod actions;
mod inline;
mod inline_log;
mod input;
mod posts;
mod stashes;

use std::collections::BTreeMap;

use rerail_core::{Connection, MAX_HEADER, RegionId, RemoteKey};

use self::inline_log::InlineLog;
use self::stashes::Stashes;
use super::fabric::Fabric;
use super::map::Map;
use super::violation::{Checked, ensure};

pub(super) struct Driver {
    /// Each connection that has not been restarted has the index of its end in the fabric.
    connections: Map<Connection, usize>,
    /// The engine may have posts for these ends.
    ready: Vec<usize>,
    regions: BTreeMap<RegionId, RemoteKey>,
    stashes: Stashes,
    /// Each connection that has carried an inline frame has a log, until the engine asks for it.
    inline_logs: BTreeMap<Connection, InlineLog>,
    /// The engine writes the header of each post here.
    header: [u8; MAX_HEADER],
}

impl Driver {
    pub fn new() -> Self {
        Self {
            connections: Map::default(),
            ready: Vec::new(),
            regions: BTreeMap::new(),
            stashes: Stashes::default(),
            inline_logs: BTreeMap::new(),
            header: [0; MAX_HEADER],
        }
    }

    /// Returns the connections that have not been restarted, each with the index of its end.
    pub fn connections(&self) -> &[(Connection, usize)] {
        self.connections.entries()
    }

    pub fn exposed_regions(&self) -> usize {
        self.regions.len()
    }

    pub fn stashed_bytes(&self) -> u64 {
        self.stashes.bytes()
    }

    fn add_connection(&mut self, fabric: &mut Fabric, name: Connection, end: usize) -> Checked {
        fabric.socket(end).set_name(name);
        let is_new = self.connections.insert(name, end).is_none();
        ensure!(is_new, Capabilities, "{name:?} is connected twice");
        Ok(())
    }
}
