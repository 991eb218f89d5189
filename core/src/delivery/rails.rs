//! This end's rails.

use crate::names::{MAX_RAILS, RailId};
use crate::settings::{Rail, SettingError, require};
use crate::snapshot::{Item, Out, stored};

/// Some of our rails, all of them numbered below [`MAX_RAILS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct RailSet {
    bits: u32,
}

impl RailSet {
    pub fn contains(self, rail: RailId) -> bool {
        self.bits >> rail.0 & 1 == 1
    }

    pub fn set(&mut self, rail: RailId, member: bool) {
        self.bits = self.bits & !(1 << rail.0) | u32::from(member) << rail.0;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rails {
    rails: [Option<Rail>; MAX_RAILS],
    /// The rails that new sessions do not use.
    mapped_out: RailSet,
}

impl Rails {
    pub const EMPTY: Self = Self { rails: [None; MAX_RAILS], mapped_out: RailSet { bits: 0 } };

    pub fn get(&self, id: RailId) -> Option<Rail> {
        *self.rails.get(usize::from(id.0))?
    }

    pub fn set(&mut self, id: RailId, rail: Option<Rail>) -> Result<(), SettingError> {
        require(usize::from(id.0) < MAX_RAILS, "rail", "numbered below 32")?;
        self.rails[usize::from(id.0)] = rail;
        Ok(())
    }

    pub fn mapped_out(&self) -> RailSet {
        self.mapped_out
    }

    pub fn set_mapped_out(&mut self, id: RailId, out: bool) {
        self.mapped_out.set(id, out);
    }
}

stored!(RailSet as u32: |set: RailSet| set.bits, |bits| RailSet { bits });

/// Snapshots.
impl Rails {
    pub fn save(&self, out: Out) {
        for (id, rail) in (0..).zip(self.rails) {
            rail.inspect(|&rail| out(Item::Rail(RailId(id), rail)));
        }
        out(Item::MappedOut(self.mapped_out.bits));
    }

    pub fn restore(&mut self, item: &Item) -> Option<()> {
        match *item {
            Item::Rail(id, rail) => self.set(id, Some(rail)).ok()?,
            Item::MappedOut(bits) => self.mapped_out = RailSet { bits },
            _ => {}
        }
        Some(())
    }
}
