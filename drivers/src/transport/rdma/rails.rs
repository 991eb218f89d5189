//! The driver's rails: choosing them, and following adapters that vanish and come back.

use std::io;
use std::time::Duration;

use rerail_core::{Rail as Capabilities, RailId};

use super::Rdma;
use super::adapter::{Adapter, Selection};
use super::port::Port;
use super::sizes::{Sizes, lock_limit};
use crate::driver::{Host, RailOffer};
use crate::{Error, FoundRail, RailSpec, RdmaSettings};

/// How many unacknowledged frames a link may have. The window of packets keeps their bytes in check.
const WINDOW: u16 = 4096;

/// RDMA is preferred to TCP.
const CLASS: u8 = 1;

/// How often an adapter that has vanished is looked for.
const SEARCH: Duration = Duration::from_millis(500);

pub(super) struct Rail<A: Adapter> {
    /// It has none until its adapter has first been opened.
    id: Option<RailId>,
    name: String,
    device: String,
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
        let offer = RailOffer::new(&self.name, &self.device, address, capabilities);
        let id =
            host.place_rail(self.id, offer, |spec| spec.is_bare() || names(spec, &self.name))?;
        Ok(*self.id.insert(id))
    }
}

/// Whether a spec means this rail by its name, with or without the port.
fn names(spec: &RailSpec, name: &str) -> bool {
    let rest = name.strip_prefix(spec.to_string().trim_start_matches('^'));
    !spec.is_bare() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

fn is_named(specs: &[RailSpec], name: &str) -> bool {
    specs.iter().any(|spec| !spec.excludes && names(spec, name))
}

fn selection(specs: &[RailSpec], name: &str) -> Selection {
    if specs.iter().any(|spec| spec.excludes && names(spec, name)) {
        Selection::None
    } else if is_named(specs, name) {
        Selection::Named
    } else if specs.iter().any(RailSpec::is_bare) {
        Selection::Driver
    } else if specs.iter().all(|spec| spec.excludes) {
        Selection::Default
    } else {
        Selection::None
    }
}

/// Those of `all` that `specs` select, of which at most `most` are usable.
fn select(mut all: Vec<FoundRail>, specs: &[RailSpec], most: u32) -> Result<Vec<FoundRail>, Error> {
    let exists = |spec: &RailSpec| spec.is_bare() || all.iter().any(|rail| names(spec, &rail.name));
    if let Some(spec) = specs.iter().find(|spec| !spec.excludes && !exists(spec)) {
        return Err(Error::NoSuchRail { name: spec.to_string(), existing: Vec::new() });
    }
    all.retain(|rail| selection(specs, &rail.name) != Selection::None);
    for rail in all.iter_mut().filter(|rail| rail.problem.is_none()).skip(most as usize) {
        rail.problem = Some(format!("`max_rails` allows only {most}"));
    }
    Ok(all)
}

impl<A: Adapter> Rdma<A> {
    pub(super) fn find_rails(&self, specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
        let all = A::find(&self.settings, &|name| selection(specs, name))?;
        select(all, specs, self.settings.max_rails)
    }

    pub(super) fn open_rails(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        let mut found = self.find_rails(specs)?;
        for FoundRail { name, problem, .. } in &found {
            if let Some(problem) = problem.as_deref().filter(|_| is_named(specs, name)) {
                let error = Error::system(format_args!("use {name}"))(io::Error::other(problem));
                if found.iter().all(|rail| rail.problem.is_some()) {
                    return Err(error);
                }
                tracing::warn!("{error}");
            }
        }
        found.retain(|rail| rail.problem.is_none());
        self.rail_count = found.len();
        for FoundRail { name, device, .. } in &found {
            // A rail that was not found again gives up its number, and so its links, to a new one.
            let is_spare =
                |rail: &Rail<A>| !rail.wanted && found.iter().all(|other| other.name != rail.name);
            let same = self.rails.iter().position(|rail| rail.name == *name);
            let place =
                same.or_else(|| self.rails.iter().position(is_spare)).unwrap_or(self.rails.len());
            let id = self.rails.get(place).and_then(|rail| rail.id);
            let address = same.and_then(|same| self.rails[same].address.take());
            let rail = Rail {
                id,
                name: name.clone(),
                device: device.clone(),
                address,
                wanted: false,
                port: None,
            };
            self.rails.splice(place..self.rails.len().min(place + 1), [rail]);
            match self.open_rail(host, place) {
                Err(error) if !is_named(specs, name) => tracing::warn!("{error}"),
                result => result?,
            }
        }
        Ok(())
    }

    fn open_rail(&mut self, host: &mut Host, place: usize) -> Result<(), Error> {
        let rail = &mut self.rails[place];
        let opened =
            A::open(&rail.name, rail.address.as_deref(), &self.settings, host, place as u64);
        let mut adapter = opened.map_err(Error::system(format_args!("open {}", rail.name)))?;
        let id = rail.offer(host, &adapter, &self.settings).inspect_err(|_| adapter.close(host))?;
        let sizes = Sizes::new(adapter.limits(), lock_limit(), self.rail_count);
        (rail.port, rail.wanted) = (Some(Port::new(adapter, id, sizes, &self.settings)), true);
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
        self.search_at = None;
    }

    #[inline]
    pub(super) fn follow_adapters(&mut self, host: &mut Host) {
        for place in 0..self.rails.len() {
            let Some(port) = &mut self.rails[place].port else { continue };
            if port.gone && port.channels.is_empty() {
                tracing::warn!(rail = self.rails[place].name, "its adapter has failed or gone");
                self.close_rail(host, place);
                self.search_at.get_or_insert(host.now() + SEARCH);
            } else if std::mem::take(&mut port.changed)
                && let Err(error) = self.publish(host, place)
            {
                tracing::warn!("cannot follow a change of address: {error}");
            }
        }
        if self.search_at.take_if(|due| host.now() >= *due).is_some() {
            self.search(host);
        }
    }

    #[cold]
    fn search(&mut self, host: &mut Host) {
        for place in 0..self.rails.len() {
            if self.rails[place].wanted && self.rails[place].port.is_none() {
                match self.open_rail(host, place) {
                    Ok(()) => tracing::info!(rail = self.rails[place].name, "its adapter is back"),
                    Err(_) => self.search_at = Some(host.now() + SEARCH),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usable(specs: &str, most: u32) -> Result<String, Error> {
        let found = |name: &str| FoundRail {
            name: format!("verbs:{name}"),
            device: name.into(),
            address: String::new(),
            problem: None,
            ports: Vec::new(),
        };
        let all = ["mlx5_1:1", "mlx5_1:2", "mlx5_10:1"].map(found).to_vec();
        let specs: Vec<RailSpec> =
            specs.split_whitespace().map(|spec| spec.parse().unwrap()).collect();
        let usable = select(all, &specs, most)?.into_iter().filter(|rail| rail.problem.is_none());
        Ok(usable.map(|rail| rail.device).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn specs_include_and_exclude_up_to_the_maximum() {
        assert_eq!(usable("verbs:mlx5_1", 8).unwrap(), "mlx5_1:1 mlx5_1:2");
        assert_eq!(usable("verbs:mlx5_1:2 verbs:mlx5_10", 8).unwrap(), "mlx5_1:2 mlx5_10:1");
        assert_eq!(usable("^verbs:mlx5_1", 8).unwrap(), "mlx5_10:1");
        assert_eq!(usable("verbs ^verbs:mlx5_1:1", 1).unwrap(), "mlx5_1:2");
        assert!(matches!(usable("verbs:mlx5", 8), Err(Error::NoSuchRail { .. })));
    }
}
