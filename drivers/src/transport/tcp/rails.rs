//! The driver's rails, which come and go with the host's devices and with suspension.

use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::interface::{self, Interface};
use super::network::{Network, State};
use super::rail::{self, TcpRail};
use super::{CHANGES, Tcp, netlink};
use crate::Error;
use crate::driver::{Host, Interest, Reach, selects};
use crate::endpoint::is_out_of_descriptors;
use crate::private::Private;

/// Rails that seem to lead nowhere leave so many numbers free, for devices that come later.
const ROOM_KEPT: usize = 8;

pub(super) fn read_network() -> Result<Network, Error> {
    netlink::devices().map(Network::new).map_err(Error::system("list the network devices"))
}

/// Whether two descriptions are of the same rail, if need be by a looser `test`: 0 asks for the same
/// name, 1 for a device that has been renamed, and 2 for one that has been made again under another name.
fn is_same(old: &Interface, new: &Interface, test: u8) -> bool {
    let shares_address = old.addresses.iter().any(|net| new.addresses.contains(net));
    let are_alike = !old.is_named && !new.is_named && old.is_loopback() == new.is_loopback();
    match test {
        0 if are_alike => old.device == new.device,
        0 => old.is_named && new.is_named && old.first_address() == new.first_address(),
        1 => are_alike && old.index == new.index,
        _ => shares_address,
    }
}

fn warn_of_failure(error: &Error) {
    tracing::warn!("running without a rail: {error}");
}

impl Tcp {
    /// Listens on the rails that its specs select, and from then on follows the host's devices.
    pub(super) fn open_rails(&mut self, host: &mut Host) -> Result<(), Error> {
        if self.changes.is_none() {
            let watched = netlink::subscribe().and_then(|socket| {
                host.watch(&socket, CHANGES, Interest::READ).map(|()| Private::new(socket))
            });
            let warn =
                |error: &_| tracing::warn!("cannot follow changes of the network devices: {error}");
            self.changes = watched.inspect_err(warn).ok();
        }
        self.network = read_network()?;
        let present = interface::select(&self.network, &self.specs, self.wanted_address);
        let named = present.iter().filter(|rail| rail.is_named).count();
        let failures = self.add_rails(host, &present);
        let has_a_rail = !self.rails.iter().all(TcpRail::is_released);
        // It does without a rail that the host denies it, but not with settings that cannot work,
        // nor without the descriptors that its links will need too.
        for failure in failures {
            match &failure {
                Error::System { cause, .. } if is_out_of_descriptors(cause) => return Err(failure),
                Error::System { .. } if has_a_rail => warn_of_failure(&failure),
                Error::RailCount(_) if named <= self.rails.len() => warn_of_failure(&failure),
                _ => return Err(failure),
            }
        }
        self.warn_of_dead_rails(&present);
        Ok(())
    }

    fn warn_of_dead_rails(&self, present: &[Interface]) {
        for rail in present.iter().filter(|rail| !rail.leads_nowhere && rail.is_bound) {
            if let Some(trouble) = rail.state.trouble() {
                let (device, rail) = (&rail.device, rail.name());
                tracing::warn!(
                    rail,
                    device,
                    "running without a rail until it works: {device} {trouble}"
                );
            }
        }
        // Many hosts have a port to spare, so one with no address is news only where redundancy is lacking.
        if present.iter().filter(|rail| rail.reach() == Reach::Network).count() < 2 {
            let is_chosen = |name| {
                self.specs.iter().all(|it| it.excludes || it.is_bare())
                    && selects(&self.specs, name)
            };
            for device in
                self.network.without_address().map(|it| &it.name).filter(|it| is_chosen(it))
            {
                tracing::warn!(
                    device,
                    "running without a rail until it works: {device} has no address"
                );
            }
        }
    }

    /// What has changed is not read from the notices: everything is listed anew.
    #[cold]
    pub(super) fn follow_changes(&mut self, host: &mut Host) {
        // The kernel says NOBUFS if it has dropped notices, and has more after that.
        while self.changes.as_ref().is_some_and(|socket| {
            matches!(
                rustix::net::recv(socket, &mut [0; 16], RecvFlags::empty()),
                Ok(_) | Err(Errno::NOBUFS)
            )
        }) {}
        let before: Vec<_> = self.rails.iter().map(|rail| rail.trouble(&self.network)).collect();
        match read_network() {
            Ok(network) => {
                let present = interface::select(&network, &self.specs, self.wanted_address);
                self.network = network;
                self.add_rails(host, &present).iter().for_each(warn_of_failure);
            }
            Err(error) => tracing::warn!("cannot follow a change of the network devices: {error}"),
        }
        for (place, rail) in
            self.rails.iter().enumerate().filter(|(_, it)| !it.interface().leads_nowhere)
        {
            let (trouble, interface) = (rail.trouble(&self.network), rail.interface());
            let (rail, device) = (interface.name(), &interface.device);
            match (before.get(place), trouble) {
                (Some(before), trouble) if *before == trouble => {}
                (_, Some(trouble)) => tracing::warn!(rail, device, "rail down: {trouble}"),
                (_, None) => tracing::info!(rail, device, "rail up"),
            }
        }
    }

    /// Listens on each usable one of `present`, and returns an error for each that has failed.
    fn add_rails(&mut self, host: &mut Host, present: &[Interface]) -> Vec<Error> {
        let mut failures = Vec::new();
        for interface in present.iter().filter(|interface| interface.problem.is_none()) {
            let place = self.place_for(host, interface, present);
            let is_current = self.rails.get(place).is_some_and(|rail| {
                let is_down =
                    interface.state != State::Up && interface.index == rail.interface().index;
                !rail.is_released() && (is_down || rail.interface() == interface)
            });
            // A host may have more bridges for its containers than an endpoint has rails.
            let has_room = place < self.rails.len()
                || host.room_for_rails() > ROOM_KEPT
                || !interface.leads_nowhere;
            if !is_current && has_room {
                failures.extend(self.open_rail(host, place, interface).err());
            }
        }
        failures
    }

    /// Returns the place of the rail that `interface` continues, whose number and links it inherits.
    fn place_for(&self, host: &Host, interface: &Interface, present: &[Interface]) -> usize {
        let position = |test: &dyn Fn(&TcpRail) -> bool| self.rails.iter().position(test);
        let is_gone = |rail: &TcpRail| !present.iter().any(|it| is_same(rail.interface(), it, 0));
        let heir = |test| {
            position(&|rail| {
                (test == 0 || is_gone(rail)) && is_same(rail.interface(), interface, test)
            })
        };
        let spare = || {
            position(&|rail| is_gone(rail) && (rail.is_released() || host.room_for_rails() == 0))
        };
        (0..3).find_map(heir).or_else(spare).unwrap_or(self.rails.len())
    }

    fn open_rail(
        &mut self,
        host: &mut Host,
        place: usize,
        interface: &Interface,
    ) -> Result<(), Error> {
        let listening = self.listeners.serve(host, place, interface);
        let addresses =
            listening.map_err(Error::system(format_args!("listen on {}", interface.name())));
        let former = self.rails.get(place).map(TcpRail::id);
        let placed = addresses.and_then(|addresses| {
            host.place_rail(former, rail::offer(interface, &addresses), |spec| {
                interface.is_in(spec)
            })
        });
        let id = placed
            .inspect_err(|_| self.listeners.close(host, |listener| listener.rail == place))?;
        match self.rails.get_mut(place) {
            Some(rail) => rail.renew(interface.clone()),
            None => self.rails.push(TcpRail::new(id, interface.clone())),
        }
        Ok(())
    }

    /// Closes every socket that the engine does not know of.
    pub(super) fn release_rails(&mut self, host: &mut Host) {
        self.listeners.close(host, |_| true);
        self.rails.iter_mut().for_each(|rail| rail.release(host));
        self.streams.release(host);
        if let Some(socket) = self.changes.take() {
            host.unwatch(&socket);
        }
    }
}
