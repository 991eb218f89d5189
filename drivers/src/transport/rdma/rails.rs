//! The driver's rails: opening them, at the start or when they come, and closing those that vanish.

use rerail_core::{Rail as Capabilities, RailId};

use super::Rdma;
use super::adapter::{Adapter, Found};
use super::port::Port;
use super::search::{Scope, Search};
use super::selection::{Query, Selection, names};
use super::sizes::{Sizes, lock_limit};
use crate::driver::{Host, RailOffer};
use crate::{Error, FoundRail, RailSpec, RdmaSettings};

/// How many unacknowledged frames a link may have. The window of packets keeps their bytes in check.
const WINDOW: u16 = 4096;

/// RDMA is preferred to TCP.
const CLASS: u8 = 1;

pub(super) struct Rail<A: Adapter> {
    /// It has none until its adapter has first been opened.
    id: Option<RailId>,
    name: String,
    device: String,
    /// Its [hardware ports](FoundRail::ports).
    hardware: Vec<String>,
    address: Option<Vec<u8>>,
    /// It has a port, or will when its adapter comes back.
    wanted: bool,
    pub port: Option<Port<A>>,
}

impl<A: Adapter> Rail<A> {
    fn offer(
        &mut self,
        host: &mut Host,
        adapter: &A,
        settings: &RdmaSettings,
    ) -> Result<RailId, Error> {
        let mut capabilities = Capabilities::default();
        (capabilities.window, capabilities.class, capabilities.methods) =
            (WINDOW, CLASS, settings.methods);
        (capabilities.max_rdma, capabilities.refuses) = (adapter.limits().max_transfer, A::REFUSES);
        let address = self.address.insert(adapter.address());
        let mut offer = RailOffer::new(&self.name, &self.device, address, capabilities);
        offer.ports.clone_from(&self.hardware);
        let id =
            host.place_rail(self.id, offer, |spec| spec.is_bare() || names(spec, &self.name))?;
        Ok(*self.id.insert(id))
    }
}

/// Leaves at most `room` of the rails usable.
fn limit(found: &mut [Found], room: usize, settings: &RdmaSettings) {
    for found in found.iter_mut().filter(|found| found.rail.problem.is_none()).skip(room) {
        found.rail.problem = Some(format!("`max_rails` allows only {}", settings.max_rails));
    }
}

impl<A: Adapter> Rdma<A> {
    /// Returns the rails that `query` selects, and the specs that name none.
    fn examine<'a>(&self, query: Query<'a>) -> Result<(Vec<Found>, Vec<&'a RailSpec>), Error> {
        let mut found = A::find(&self.settings, query)?;
        let absent = query.absent(&found.iter().map(|it| &*it.rail.name).collect::<Vec<_>>());
        found.retain(|found| query.selection(&found.rail.name) != Selection::None);
        Ok((found, absent))
    }

    pub(super) fn find_rails(&self, specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
        let (mut found, absent) = self.examine(Query::new(specs, None))?;
        if let Some(spec) = absent.first() {
            return Err(Error::NoSuchRail { name: spec.to_string(), existing: Vec::new() });
        }
        limit(&mut found, self.settings.max_rails as usize, &self.settings);
        Ok(found.into_iter().map(|found| found.rail).collect())
    }

    pub(super) fn open_rails(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        let (mut search, query) = (Search::new(host.now()), Query::new(specs, None));
        let (found, absent) = self.examine(query)?;
        let named = found.iter().filter(|it| query.selection(&it.rail.name) == Selection::Named);
        for Found { rail, .. } in named.filter(|found| !found.may_mend) {
            rail.problem.iter().for_each(|it| tracing::warn!(rail = rail.name, "not in use: {it}"));
        }
        let expected = found.iter().filter(|it| it.rail.problem.is_none() || it.may_mend).count();
        self.rail_count = (expected + absent.len()).min(self.settings.max_rails as usize);
        self.take_up(host, query, found, &mut search);
        (self.specs, self.search) = (specs.to_vec(), Some(search));
        Ok(())
    }

    /// Opens the rails that are usable and not open yet, and returns their names. It has `search`
    /// wait for those that may be repaired.
    fn take_up(
        &mut self,
        host: &mut Host,
        query: Query,
        mut found: Vec<Found>,
        search: &mut Search,
    ) -> Vec<String> {
        found.retain(|Found { rail: new, .. }| {
            // Two entries of DAT's registry can lead to one port.
            let is_named = query.selection(&new.name) == Selection::Named;
            let is_same =
                |rail: &Rail<A>| rail.name == new.name || (rail.device == new.device && !is_named);
            let is_open = self.rails.iter().any(|rail| rail.port.is_some() && is_same(rail));
            if is_open {
                search.settle(&new.name);
            }
            !is_open
        });
        let room = (self.settings.max_rails as usize).saturating_sub(self.ports().count());
        limit(&mut found, room, &self.settings);
        let mut opened = Vec::new();
        for Found { rail, may_mend } in &found {
            let problem = match &rail.problem {
                Some(problem) => may_mend.then(|| problem.clone()),
                None => {
                    let place = self.find_place(rail, &found);
                    let result = self.open_rail(host, place);
                    opened.extend(result.is_ok().then(|| rail.name.clone()));
                    result.err().map(|error| error.to_string())
                }
            };
            match problem {
                None => search.settle(&rail.name),
                Some(problem) => {
                    if search.wait_for(FoundRail { problem: Some(problem.clone()), ..rail.clone() })
                    {
                        tracing::warn!(rail = rail.name, "not in use until it works: {problem}");
                    }
                }
            }
        }
        opened
    }

    /// Returns the place of a rail that is about to be opened, which is one of those `found`.
    fn find_place(&mut self, new: &FoundRail, found: &[Found]) -> usize {
        // A rail that was not found again gives up its number, and so its links, to a new one.
        let is_spare =
            |rail: &Rail<A>| !rail.wanted && found.iter().all(|it| it.rail.name != rail.name);
        if let Some(same) = self.rails.iter().position(|rail| rail.name == new.name) {
            self.rails[same].device.clone_from(&new.device);
            self.rails[same].hardware.clone_from(&new.ports);
            return same;
        }
        let place = self.rails.iter().position(is_spare).unwrap_or(self.rails.len());
        let (id, name) = (self.rails.get(place).and_then(|rail| rail.id), new.name.clone());
        let (device, hardware) = (new.device.clone(), new.ports.clone());
        let rail = Rail { id, name, device, hardware, address: None, wanted: false, port: None };
        self.rails.splice(place..self.rails.len().min(place + 1), [rail]);
        place
    }

    fn open_rail(&mut self, host: &mut Host, place: usize) -> Result<(), Error> {
        self.rail_count = self.rail_count.max(self.ports().count() + 1);
        let rail = &mut self.rails[place];
        let opened =
            A::open(&rail.name, rail.address.as_deref(), &self.settings, host, place as u64);
        let mut adapter = opened.map_err(Error::system(format_args!("open {}", rail.name)))?;
        let id = rail.offer(host, &adapter, &self.settings).inspect_err(|_| adapter.close(host))?;
        let sizes = Sizes::new(adapter.limits(), lock_limit(), self.rail_count);
        let port = Port::new(adapter, id, sizes, &self.settings, host.settings(), &self.key);
        (rail.port, rail.wanted) = (Some(port), true);
        Ok(())
    }

    /// Gives the engine a rail's present address. Its links are then dialled at once.
    fn publish(&mut self, host: &mut Host, place: usize) -> Result<(), Error> {
        let rail = &mut self.rails[place];
        let Some(port) = rail.port.take() else { return Ok(()) };
        let offered = rail.offer(host, &port.adapter, &self.settings);
        rail.port = Some(port);
        offered.map(drop)
    }

    fn close_rail(&mut self, host: &mut Host, place: usize) {
        if let Some(mut port) = self.rails[place].port.take() {
            port.adapter.close(host);
            host.retract_rail(port.id);
        }
    }

    pub(super) fn release_rails(&mut self, host: &mut Host) {
        for place in 0..self.rails.len() {
            self.close_rail(host, place);
            self.rails[place].wanted = false;
        }
        self.search = None;
    }

    #[inline]
    pub(super) fn follow_adapters(&mut self, host: &mut Host) {
        for place in 0..self.rails.len() {
            let Rail { port: Some(port), name, .. } = &mut self.rails[place] else { continue };
            if let Some(cause) = port.gone.as_ref().filter(|_| port.channels.is_empty()) {
                tracing::warn!(rail = name, "its adapter has failed or gone: {cause}");
                self.close_rail(host, place);
                self.search.iter_mut().for_each(|search| search.on_change(host.now()));
            } else if std::mem::take(&mut port.changed)
                && let Err(error) = self.publish(host, place)
            {
                tracing::warn!("cannot follow a change of address: {error}");
            }
        }
        if let Some(mut search) = self.search.take_if(|search| host.now() >= search.deadline()) {
            self.search_again(host, &mut search);
            self.search = Some(search);
        }
    }

    #[cold]
    fn search_again(&mut self, host: &mut Host, search: &mut Search) {
        let only = match search.poll(host.now()) {
            None => return,
            Some(Scope::All) => None,
            Some(Scope::Only(rails)) => Some(rails),
        };
        let specs = self.specs.clone();
        let query = Query::new(&specs, only.as_deref());
        let found = match self.examine(query) {
            Ok((found, _)) => found,
            Err(error) => {
                tracing::debug!(%error, "cannot look for rails");
                return search.on_change(host.now());
            }
        };
        // A device that has gone is not waited for, as its return changes the list of devices.
        let gone =
            only.iter().flatten().filter(|it| found.iter().all(|new| new.rail.name != it.name));
        gone.for_each(|rail| search.settle(&rail.name));
        for rail in self.take_up(host, query, found, search) {
            tracing::info!(rail, "taken into use");
        }
    }
}
