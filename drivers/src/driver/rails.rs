//! The rails of all drivers, under the numbers that the engine knows them by.

use rerail_core::{MAX_RAILS, Rail, RailId};

use super::Host;
use crate::card::Way;
use crate::{Error, RailSpec, RailTuning};

/// A rail, as its driver describes it.
#[derive(Clone, Debug)]
pub(crate) struct RailEntry {
    /// The spec that selects just this rail.
    pub name: String,
    /// Rails of one device fail together, so a card lists one of each first.
    pub device: String,
    /// The driver's number, and the address, of its way in.
    pub driver: u8,
    pub address: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Rails {
    /// By [`RailId`]: what it was last set to, and whether it still is.
    entries: Vec<(Option<RailEntry>, bool)>,
    tuning: Vec<RailTuning>,
    /// A way in has come, gone or changed. The endpoint clears this.
    pub changed: bool,
    /// A bit for each rail that its driver has removed, and may set again. Releasing all clears it.
    pub absent: u32,
}

impl Rails {
    pub fn new(tuning: Vec<RailTuning>) -> Self {
        Self { tuning, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() == MAX_RAILS
    }

    /// A number for a new rail. It stays its driver's for good, as links are named by it.
    pub fn allot(&mut self) -> Result<RailId, Error> {
        if self.is_full() {
            return Err(Error::RailCount(MAX_RAILS + 1));
        }
        self.entries.push((None, false));
        Ok(RailId(self.entries.len() as u8 - 1))
    }

    /// Also of a rail that has been removed.
    pub fn name(&self, rail: RailId) -> Option<&str> {
        Some(&self.entries.get(usize::from(rail.0))?.0.as_ref()?.name)
    }

    /// The number that a rail has, or had last.
    pub fn named(&self, name: &str) -> Option<RailId> {
        (0..self.entries.len() as u8).map(RailId).find(|&id| self.name(id) == Some(name))
    }

    /// The rails that are set.
    pub fn iter(&self) -> impl Iterator<Item = (RailId, &RailEntry)> {
        let numbered = (0..).map(RailId).zip(&self.entries);
        numbered.filter_map(|(id, (entry, set))| Some((id, entry.as_ref().filter(|_| *set)?)))
    }

    /// A card may have no room for all. So one of each device comes first, and the drivers take turns.
    pub fn ways(&self) -> impl Iterator<Item = Way<'_>> {
        let mut rails: Vec<_> = self.iter().collect();
        rails.sort_by_cached_key(|&(id, rail)| {
            let elders =
                || self.iter().filter(|other| other.0 < id && other.1.driver == rail.driver);
            (elders().any(|(_, twin)| twin.device == rail.device), elders().count())
        });
        rails.into_iter().map(|(id, rail)| Way {
            driver: rail.driver,
            rail: id,
            address: &rail.address,
        })
    }
}

impl Host {
    /// Puts a rail to use, or changes it. `is_in` says whether a spec of its driver names it, so
    /// that the user's tuning can replace the class and weight of `terms`.
    pub(crate) fn set_rail(
        &mut self,
        id: RailId,
        entry: RailEntry,
        mut terms: Rail,
        is_in: impl Fn(&RailSpec) -> bool,
    ) -> Result<(), Error> {
        let driver = entry.name.split(':').next();
        let fits =
            |spec: &RailSpec| (Some(&*spec.driver) == driver && is_in(spec)) != spec.excludes;
        if let Some(tuning) = self.rails.tuning.iter().rfind(|tuning| fits(&tuning.rails)) {
            (terms.class, terms.weight) = (tuning.class, tuning.weight);
        }
        self.engine.set_rail(id, terms)?;
        self.rails.entries[usize::from(id.0)] = (Some(entry), true);
        self.rails.absent &= !(1 << id.0);
        self.rails.changed = true;
        Ok(())
    }

    /// Takes a rail out of use. Its links go on if it is set again.
    pub(crate) fn remove_rail(&mut self, id: RailId) {
        self.engine.remove_rail(id);
        self.rails.entries[usize::from(id.0)].1 = false;
        self.rails.absent |= 1 << id.0;
        self.rails.changed = true;
    }
}
