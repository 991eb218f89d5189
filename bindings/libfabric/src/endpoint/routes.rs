//! Between the rows of an address vector and one endpoint's peers, both ways without a search.

use rerail_drivers::PeerId;

use crate::boundary::{Errno, Result};
use crate::sys::*;

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub peer: PeerId,
    /// How many sends it has had since the poll with the number `poll`.
    pub sends: u32,
    pub poll: u32,
}

#[derive(Debug, Default)]
pub struct Routes {
    by_address: Vec<Option<Route>>,
    /// By [`PeerId::index`].
    addresses: Vec<fi_addr_t>,
}

impl Routes {
    pub fn add(&mut self, address: usize, peer: PeerId) {
        self.by_address.resize(self.by_address.len().max(address + 1), None);
        self.by_address[address] = Some(Route { peer, sends: 0, poll: 0 });
        self.addresses.resize(self.addresses.len().max(peer.index() + 1), FI_ADDR_NOTAVAIL);
        self.addresses[peer.index()] = address as fi_addr_t;
    }

    pub fn remove(&mut self, address: usize) {
        self.by_address.get_mut(address).map(Option::take);
    }

    #[inline(always)]
    pub fn get(&mut self, address: fi_addr_t) -> Result<&mut Route> {
        let row = usize::try_from(address).ok().and_then(|row| self.by_address.get_mut(row));
        row.and_then(Option::as_mut).ok_or(Errno(FI_EADDRNOTAVAIL))
    }

    pub fn address_of(&self, peer: PeerId) -> Option<fi_addr_t> {
        let address = *self.addresses.get(peer.index())?;
        let route = self.by_address.get(usize::try_from(address).ok()?)?.as_ref()?;
        (route.peer == peer).then_some(address)
    }
}
