//! The drivers of one endpoint.

use std::slice;
use std::time::Duration;

use rerail_core::{Connection, RailId};

use super::host::{Driver, Host};
use super::pairing::merge;
use crate::card::{RailAddress, Routes};
use crate::rail::{DRIVERS, is_callers};
use crate::{Error, FoundRail, RailSpec};

/// Lower numbers are kept for drivers of this crate.
const FIRST_FREE_NUMBER: u8 = 128;

/// [`Driver::pair`] or [`Driver::spare_pairs`].
pub(super) type Pairing = fn(&(dyn Driver + 'static), &Host, &Routes) -> Vec<(RailId, RailId)>;

/// The specs that are a driver's, or `None` if the list selects nothing of it.
fn specs_for(driver: &dyn Driver, specs: &[RailSpec]) -> Option<Vec<RailSpec>> {
    let own: Vec<_> = specs.iter().filter(|spec| spec.driver == driver.name()).cloned().collect();
    let included = |specs: &[RailSpec]| specs.iter().any(|spec| !spec.excludes);
    let banned = own.iter().any(|spec| spec.excludes && spec.is_bare());
    (!banned && included(&own) == included(specs)).then_some(own)
}

pub(crate) struct Drivers {
    all: Vec<Box<dyn Driver>>,
    /// The places in `all` of those that are open.
    open: Vec<u8>,
}

impl Drivers {
    pub fn new(built_in: Vec<Box<dyn Driver>>) -> Self {
        Self { all: built_in, open: Vec::new() }
    }

    /// Adds a driver of the caller's.
    pub fn add(&mut self, driver: Box<dyn Driver>) -> Result<(), Error> {
        let (name, number) = (driver.name(), driver.number());
        let problem = if !is_callers(name) {
            "needs a name of `x-` and then small letters, digits, `-` or `_`"
        } else if number < FIRST_FREE_NUMBER {
            "needs a number from 128 up"
        } else if self.labels().iter().any(|other| other.0 == name || other.1 == number) {
            "has the name or the number of another"
        } else {
            self.all.push(driver);
            return Ok(());
        };
        Err(Error::Driver { name, problem })
    }

    /// By place: each one's name and number.
    pub fn labels(&self) -> Vec<(&'static str, u8)> {
        self.all.iter().map(|driver| (driver.name(), driver.number())).collect()
    }

    /// Has the host note what a driver adds to it as that driver's.
    #[inline]
    pub fn get(&mut self, host: &mut Host, place: u8) -> &mut dyn Driver {
        host.running = place;
        &mut *self.all[usize::from(place)]
    }

    /// Returns a driver for a call that does not lend it the host.
    #[inline]
    pub fn at(&mut self, place: u8) -> &mut dyn Driver {
        &mut *self.all[usize::from(place)]
    }

    /// Any driver can answer for a connection that none has heard of.
    #[inline]
    pub fn of_connection(&mut self, host: &mut Host, connection: Connection) -> &mut dyn Driver {
        self.get(host, host.connections.owner(connection))
    }

    pub fn of_rail(&mut self, host: &mut Host, rail: RailId) -> Option<&mut dyn Driver> {
        let number = host.rails.iter().find(|&(id, ..)| id == rail)?.2;
        let place = self.all.iter().position(|driver| driver.number() == number)?;
        Some(self.get(host, place as u8))
    }

    /// Visits those that are open.
    #[inline]
    pub fn each(&mut self, host: &mut Host, mut visit: impl FnMut(&mut dyn Driver, &mut Host)) {
        for &place in &self.open {
            host.running = place;
            visit(&mut *self.all[usize::from(place)], host);
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &dyn Driver> {
        self.open.iter().map(|&place| &*self.all[usize::from(place)])
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.iter().filter_map(Driver::deadline).min()
    }

    /// The rails that `specs` select; with none, all.
    pub fn find(&self, specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
        self.check_built(specs)?;
        let mut found = Vec::new();
        for driver in &self.all {
            if let Some(specs) = specs_for(&**driver, specs) {
                found.extend(driver.find(&specs).map_err(|error| self.list_rails_in(error))?);
            }
        }
        Ok(found)
    }

    /// Takes up the rails that `specs` select. After an error, [`release`](Self::release) them.
    pub fn open(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        self.check_built(specs)?;
        for place in 0..self.all.len() as u8 {
            if let Some(specs) = specs_for(self.get(host, place), specs) {
                self.open.push(place);
                let opened = self.get(host, place).open(host, &specs);
                opened.map_err(|error| self.list_rails_in(error))?;
            }
        }
        let missing = self.missing(host, specs);
        if host.rails.iter().next().is_none() {
            return Err(missing.into_iter().next().unwrap_or_else(|| self.no_usable_rail(specs)));
        }
        for error in &missing {
            tracing::warn!("running without a rail until it appears: {error}");
        }
        host.rails.set_incomplete(!missing.is_empty());
        Ok(())
    }

    pub fn release(&mut self, host: &mut Host) {
        self.each(host, |driver, host| driver.release(host));
        host.rails.on_released();
        self.open.clear();
    }

    /// Leaks them all. In the child of a fork, they share memory with the parent's.
    pub fn forget(&mut self) {
        self.open.clear();
        std::mem::forget(std::mem::take(&mut self.all));
    }

    /// Whether two addresses on one host are on the same device.
    pub fn share_device(&self, one: RailAddress, other: RailAddress) -> bool {
        let driver = self.all.iter().find(|driver| driver.number() == one.driver);
        one.driver == other.driver
            && driver.is_none_or(|it| it.share_device(one.address, other.address))
    }

    /// Writes an address as its driver does, if this build has that driver.
    pub fn describe(&self, it: RailAddress) -> Option<String> {
        self.all.iter().find(|driver| driver.number() == it.driver)?.describe(it.address)
    }

    /// The names of the addresses in `routes`, as far as this build knows their drivers.
    pub fn names(&self, routes: &Routes) -> Vec<String> {
        routes.addresses().filter_map(|it| self.describe(it)).collect()
    }

    /// The pairs of our rails and a peer's that all drivers list, best first.
    pub fn pairs(&self, host: &mut Host, routes: &Routes, list: Pairing) -> Vec<(RailId, RailId)> {
        let of_driver = |&place: &u8| {
            host.running = place;
            list(&*self.all[usize::from(place)], host, routes)
        };
        merge(self.open.iter().map(of_driver).collect())
    }

    fn check_built(&self, specs: &[RailSpec]) -> Result<(), Error> {
        let is_built = |spec: &RailSpec| self.all.iter().any(|driver| driver.name() == spec.driver);
        let Some(spec) = specs.iter().find(|spec| !spec.excludes && !is_built(spec)) else {
            return Ok(());
        };
        let ours = DRIVERS.into_iter().find(|&name| name == spec.driver);
        Err(ours.map_or_else(|| self.no_such_rail(spec.to_string()), Error::NotBuilt))
    }

    /// Returns an error for each device that is named and does not exist.
    fn missing(&self, host: &Host, specs: &[RailSpec]) -> Vec<Error> {
        let is_missing =
            |spec: &&RailSpec| match self.all.iter().find(|it| it.name() == spec.driver) {
                _ if host.rails.named(&spec.to_string()).is_some() => false,
                Some(driver) if !is_callers(driver.name()) => {
                    matches!(driver.find(slice::from_ref(spec)), Err(Error::NoSuchRail { .. }))
                }
                _ => true,
            };
        let named = specs.iter().filter(|spec| !spec.excludes && !spec.is_bare());
        named.filter(is_missing).map(|spec| self.no_such_rail(spec.to_string())).collect()
    }

    fn no_usable_rail(&self, specs: &[RailSpec]) -> Error {
        let found = self.find(specs).unwrap_or_default().into_iter();
        let describe = |rail: FoundRail| Some(format!("{}: {}", rail.name, rail.problem?));
        let problems: Vec<_> = found.filter_map(describe).collect();
        if problems.is_empty() { Error::RailCount(0) } else { Error::NoUsableRail { problems } }
    }

    /// A driver knows only its own rails, and the error for a missing one lists all.
    fn list_rails_in(&self, error: Error) -> Error {
        let Error::NoSuchRail { name, .. } = error else { return error };
        self.no_such_rail(name)
    }

    fn no_such_rail(&self, name: String) -> Error {
        let found = self.all.iter().flat_map(|driver| driver.find(&[]).unwrap_or_default());
        let found = found.map(|rail| format!("{} ({})", rail.name, rail.device));
        let callers = self.all.iter().map(|driver| driver.name()).filter(|name| is_callers(name));
        let existing = found.chain(callers.map(String::from)).collect();
        Error::NoSuchRail { name, existing }
    }
}
