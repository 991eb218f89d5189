//! The rails of all drivers, under the numbers that the engine knows them by.

use rerail_core::{MAX_RAILS, Rail, RailId};

use super::Host;
use crate::card::RailAddress;
use crate::{Error, RailSpec, RailTuning};

/// Where a rail leads. A card that has no room for all of a driver's rails lists them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reach {
    /// To other hosts. Only these count for [`Config::min_rails`](crate::Config::min_rails).
    Network,
    /// To this host alone.
    Host,
    /// Perhaps nowhere, as its device is down or is a bridge for this host's containers.
    Doubtful,
}

/// A rail in full, for [`Host::place_rail`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RailOffer {
    /// The [`RailSpec`] that selects just this rail.
    pub name: String,
    /// Other names by which [`Endpoint::rail_named`](crate::Endpoint::rail_named) finds it. Default: none.
    pub synonyms: Vec<String>,
    /// What it runs on.
    pub device: String,
    /// The hardware [ports](crate::FoundRail::ports) beneath it. Rails with the same ones fail
    /// together, so a card lists one of them first. Default: its device.
    pub ports: Vec<String>,
    /// Where peers dial it.
    pub address: Vec<u8>,
    /// Other addresses that lead to the same rail. Default: none.
    pub aliases: Vec<Vec<u8>>,
    /// Where it leads. Default: to other hosts.
    pub reach: Reach,
    /// What it can do.
    pub capabilities: Rail,
}

impl RailOffer {
    /// An offer with these fields.
    pub fn new(name: &str, device: &str, address: &[u8], capabilities: Rail) -> Self {
        Self {
            name: name.into(),
            synonyms: Vec::new(),
            device: device.into(),
            ports: vec![device.into()],
            address: address.into(),
            aliases: Vec::new(),
            reach: Reach::Network,
            capabilities,
        }
    }
}

/// A number stays its driver's for good, as links are named by it.
#[derive(Debug)]
struct Entry {
    /// What the rail was last offered as.
    offer: RailOffer,
    driver: u8,
    presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    InUse,
    /// Its driver has retracted it, and may offer it again at any time.
    Away,
    /// Its driver has been released.
    Released,
}

#[derive(Debug)]
pub(in crate::endpoint) struct Rails {
    /// By [`RailId`].
    entries: Vec<Entry>,
    tuning: Vec<RailTuning>,
    /// A rail has come, gone or moved since the endpoint last asked.
    changed: bool,
    /// A rail that was named did not exist when the drivers were opened.
    incomplete: bool,
}

impl Rails {
    pub fn new(tuning: Vec<RailTuning>) -> Self {
        Self { entries: Vec::new(), tuning, changed: false, incomplete: false }
    }

    /// Says whether a rail has come, gone or moved since the last call.
    #[inline]
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn set_incomplete(&mut self, incomplete: bool) {
        self.incomplete = incomplete;
    }

    /// Whether some rail is away for now, or has yet to appear.
    pub fn is_any_away(&self) -> bool {
        self.incomplete || self.entries.iter().any(|entry| entry.presence == Presence::Away)
    }

    /// Notes that the drivers have been released, so that no rail is expected back.
    pub fn on_released(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.presence == Presence::Away) {
            entry.presence = Presence::Released;
        }
    }

    /// Returns what a rail was last offered as, even if it has been retracted.
    pub fn offer(&self, rail: RailId) -> Option<&RailOffer> {
        Some(&self.entries.get(usize::from(rail.0))?.offer)
    }

    pub fn name(&self, rail: RailId) -> Option<&str> {
        self.offer(rail).map(|offer| &*offer.name)
    }

    /// Returns the rail in use that has this name, or else this synonym.
    pub fn named(&self, name: &str) -> Option<RailId> {
        let find = |test: &dyn Fn(&RailOffer) -> bool| self.in_use().find(|it| test(&it.1.offer));
        let by_synonym = || find(&|offer| offer.synonyms.iter().any(|synonym| synonym == name));
        find(&|offer| offer.name == name).or_else(by_synonym).map(|(id, _)| id)
    }

    /// Returns the names of the rails in use that lead to other hosts.
    pub fn leaving_the_host(&self) -> impl Iterator<Item = &str> {
        let offers = self.in_use().map(|(_, entry)| &entry.offer);
        offers.filter(|offer| offer.reach == Reach::Network).map(|offer| &*offer.name)
    }

    /// Returns the rails in use, each with its name and its driver's number.
    pub fn iter(&self) -> impl Iterator<Item = (RailId, &str, u8)> {
        self.in_use().map(|(id, entry)| (id, &*entry.offer.name, entry.driver))
    }

    fn in_use(&self) -> impl Iterator<Item = (RailId, &Entry)> {
        (0..).map(RailId).zip(&self.entries).filter(|(_, entry)| entry.presence == Presence::InUse)
    }

    /// Returns the addresses for a card, which may have no room for all. So the drivers take turns.
    pub fn addresses(&self) -> impl Iterator<Item = RailAddress<'_>> {
        let mut drivers: Vec<_> = self.in_use().map(|(_, entry)| entry.driver).collect();
        drivers.sort_unstable();
        drivers.dedup();
        let turns = drivers.into_iter().flat_map(|driver| self.addresses_of(driver).zip(0..));
        let mut turns: Vec<_> = turns.collect();
        turns.sort_by_key(|&(address, turn)| (turn, address.rail));
        turns.into_iter().map(|(address, _)| address)
    }

    /// Returns a driver's addresses, the most useful first. Two rails come before all else, so that
    /// one may be cut. Then comes an address of each other kind, for a peer that has only that kind.
    fn addresses_of(&self, driver: u8) -> impl Iterator<Item = RailAddress<'_>> {
        let rails = || self.in_use().filter(|(_, entry)| entry.driver == driver);
        let mut all = Vec::new();
        for (rail, Entry { offer, .. }) in rails() {
            let is_twin = rails().any(|(id, other)| id < rail && other.offer.ports == offer.ports);
            for (place, address) in [&offer.address].into_iter().chain(&offer.aliases).enumerate() {
                all.push(((place, offer.reach, is_twin), RailAddress { driver, rail, address }));
            }
        }
        all.sort_by_key(|&(rank, _)| rank);
        let (mut tiers, mut lengths) = ([const { Vec::new() }; 3], Vec::new());
        for ((_, reach, _), it) in all {
            let tier = match reach {
                Reach::Network if tiers[0].len() < 2 => 0,
                Reach::Network if !lengths.contains(&it.address.len()) => 1,
                _ => 2,
            };
            lengths.extend((tier < 2).then_some(it.address.len()));
            tiers[tier].push(it);
        }
        tiers.into_iter().flatten()
    }
}

impl Host {
    /// Puts the driver's rail on `device` to use, or changes it. It is called `DRIVER:DEVICE`, and gets
    /// the number that it had before, if any. Peers dial it at `address`, which should be short: a
    /// [short card](crate::Card::to_bytes) has 40 bytes for all rails, and each takes 3 besides its address.
    ///
    /// A rail that does not fit on the card is used once another has connected. The class and the
    /// weight in `capabilities` give way to [`Config::tuning`](crate::Config::tuning).
    ///
    /// # Errors
    /// If the address is longer than 255 bytes, a field of `capabilities` is out of range, or there are too many rails.
    pub fn offer_rail(
        &mut self,
        device: &str,
        address: &[u8],
        capabilities: Rail,
    ) -> Result<RailId, Error> {
        let name = format!("{}:{device}", self.driver().0);
        let former = (0..).zip(&self.rails.entries).find(|(_, entry)| entry.offer.name == name);
        let offer = RailOffer::new(&name, device, address, capabilities);
        self.place_rail(former.map(|(id, _)| RailId(id)), offer, |spec| spec.covers(device))
    }

    /// As [`offer_rail`](Self::offer_rail), for a driver that names and numbers its rails itself.
    ///
    /// The rail takes the place of the driver's rail `former`, and so inherits its links. With
    /// `None` it gets a new number. `is_named` says whether a spec for this driver selects the rail,
    /// for [`Config::tuning`](crate::Config::tuning).
    ///
    /// # Errors
    /// As [`offer_rail`](Self::offer_rail); also if `former` is not this driver's. No number is used up then.
    pub fn place_rail(
        &mut self,
        former: Option<RailId>,
        mut offer: RailOffer,
        is_named: impl Fn(&RailSpec) -> bool,
    ) -> Result<RailId, Error> {
        let ((name, driver), rails) = (self.driver(), &mut self.rails);
        let id = former.unwrap_or(RailId(rails.entries.len() as u8));
        let entry = rails.entries.get(usize::from(id.0));
        if [&offer.address].into_iter().chain(&offer.aliases).any(|it| it.len() > u8::MAX.into()) {
            return Err(Error::Driver { name, problem: "has an address of more than 255 bytes" });
        } else if former.is_some() && entry.is_none_or(|entry| entry.driver != driver) {
            return Err(Error::Driver { name, problem: "replaces a rail that is not its own" });
        } else if usize::from(id.0) == MAX_RAILS {
            return Err(Error::RailCount(MAX_RAILS + 1));
        }
        let fits = |spec: &RailSpec| (spec.driver == name && is_named(spec)) != spec.excludes;
        if let Some(tuning) = rails.tuning.iter().rfind(|tuning| fits(&tuning.rails)) {
            (offer.capabilities.class, offer.capabilities.weight) = (tuning.class, tuning.weight);
        }
        self.engine.set_rail(id, offer.capabilities)?;
        let entry = Entry { offer, driver, presence: Presence::InUse };
        match rails.entries.get_mut(usize::from(id.0)) {
            Some(former) => *former = entry,
            None => rails.entries.push(entry),
        }
        rails.changed = true;
        Ok(id)
    }

    /// How many more rails can get a new number.
    pub fn room_for_rails(&self) -> usize {
        MAX_RAILS - self.rails.entries.len()
    }

    /// Takes one of the driver's rails out of use. The engine then restarts its connections, and
    /// its links go on if it is offered again.
    pub fn retract_rail(&mut self, rail: RailId) {
        if self.rails.iter().any(|(id, _, driver)| (id, driver) == (rail, self.driver().1)) {
            self.engine.remove_rail(rail);
            self.rails.entries[usize::from(rail.0)].presence = Presence::Away;
            self.rails.changed = true;
        }
    }

    /// The name of a rail, for the log.
    pub fn rail_name(&self, rail: RailId) -> Option<&str> {
        self.rails.name(rail)
    }
}
