//! An endpoint's rails: telling peers of them, mapping out, and suspension.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rerail_core::{CallError, PeerId, RailId, Suspension};
use sha2::{Digest, Sha256};

use super::Endpoint;
use crate::card::{HostTag, Origin, Routes};
use crate::{Error, RailSpec};

/// Returns a hash of this network namespace, in this boot of this host.
fn host_tag() -> HostTag {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    let digest =
        Sha256::new().chain_update(boot).chain_update(namespace.as_os_str().as_bytes()).finalize();
    [digest[0], digest[1], digest[2]]
}

impl Endpoint {
    /// Takes up the rails that `specs` select. After an error it has none.
    pub(super) fn acquire_rails(&mut self, specs: Vec<RailSpec>) -> Result<(), Error> {
        let result =
            self.drivers.open(&mut self.host, &specs).and_then(|()| self.check_min_rails());
        match result {
            Ok(()) => self.specs = specs,
            Err(_) => self.drivers.release(&mut self.host),
        }
        self.publish_rails();
        result
    }

    fn check_min_rails(&self) -> Result<(), Error> {
        let usable: Vec<_> = self.host.rails.leaving_the_host().map(String::from).collect();
        if usable.len() < self.min_rails as usize {
            return Err(Error::TooFewRails { wanted: self.min_rails, usable });
        }
        Ok(())
    }

    /// Pairs our rails anew, and tells the peers if their addresses have changed.
    #[cold]
    pub(super) fn publish_rails(&mut self) {
        self.host.rails.take_change();
        let system = rustix::system::uname();
        let (host, label) = (system.nodename().to_bytes(), self.label.as_bytes());
        let origin = Origin { tag: host_tag(), host, label, ..Origin::default() };
        let routes = Routes::new(origin, self.host.rails.addresses());
        let moved = routes != *self.host.directory.own();
        self.host.directory.set_own(routes);
        let used: Vec<_> =
            self.host.engine.peers().filter(|&peer| self.host.engine.is_in_use(peer)).collect();
        used.into_iter().for_each(|peer| self.add_links(peer));
        if moved {
            self.host.engine.announce();
            self.note_names();
        }
    }

    /// The rails in use or mapped out, with their names.
    pub fn rails(&self) -> impl Iterator<Item = (RailId, &str)> {
        self.host.rails.iter().map(|(id, name, _)| (id, name))
    }

    /// The name of a local rail, such as `tcp:10.0.0.1`. A device's TCP rail is named after its first address.
    pub fn rail_name(&self, rail: RailId) -> Option<&str> {
        self.host.rails.name(rail)
    }

    /// The rail with this [name](Self::rail_name), if it is one of [`rails`](Self::rails). A TCP
    /// rail is also found by its device, as in `tcp:eth0`, and by any of its addresses.
    pub fn rail_named(&self, name: &str) -> Option<RailId> {
        self.host.rails.named(name)
    }

    /// Takes a rail out of use for one peer, or for all, with no loss: what was in flight on it
    /// moves to the others, or waits for one. When this returns, the rail carries nothing.
    ///
    /// # Errors
    /// If the rail or the peer is unknown, or the peer is gone.
    pub fn map_out(&mut self, rail: RailId, peer: Option<PeerId>) -> Result<(), CallError> {
        self.host.engine.map_out(rail, peer).map(|()| self.flush())
    }

    /// Undoes [`map_out`](Self::map_out).
    ///
    /// # Errors
    /// As [`map_out`](Self::map_out).
    pub fn map_in(&mut self, rail: RailId, peer: Option<PeerId>) -> Result<(), CallError> {
        self.host.engine.map_in(rail, peer).map(|()| self.flush())
    }

    /// Tells the peers, waits up to `timeout` for what is in flight to be acknowledged, and releases every
    /// rail. Requests and unmatched messages are kept, new requests wait, and timeouts pause.
    /// A peer that has heard waits for us, unless it has a [`peer_timeout`](crate::Settings::peer_timeout).
    /// So [`close`](Self::close) a suspended endpoint: dropping it tells nobody.
    pub fn suspend(&mut self, timeout: Duration) {
        self.flush();
        self.read_clock();
        self.host.engine.suspend(timeout);
        self.wait_until(None, |endpoint| {
            endpoint.host.engine.suspension() == Suspension::Suspended
        });
        self.drivers.release(&mut self.host);
        // Our card stays as it was, as the same addresses may be free when we resume.
        self.host.rails.take_change();
        self.flush();
    }

    /// Goes on after [`suspend`](Self::suspend), on the same list of rails or on `rails`.
    ///
    /// Peers that we have met learn our addresses from us. If they have moved too, or we have
    /// not met, give them the new [`card`](Self::card). It stays the same if the old addresses and ports are free.
    ///
    /// # Errors
    /// If it is not suspended, or as [`open`](Self::open). It then stays as it was.
    pub fn resume(&mut self, rails: Option<&[RailSpec]>) -> Result<(), Error> {
        if self.host.engine.suspension() == Suspension::Running {
            return Err(Error::NotSuspended);
        }
        self.read_clock();
        self.acquire_rails(rails.unwrap_or(&self.specs).to_vec())?;
        self.host.engine.resume();
        self.poll();
        Ok(())
    }
}
