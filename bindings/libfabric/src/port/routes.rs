//! Between the rows of an address vector and one endpoint's peers, both ways without a search.

use rerail_drivers::PeerId;

use crate::boundary::{Errno, Result};
use crate::sys::*;

#[derive(Debug, Default)]
pub struct Routes {
    by_address: Vec<Option<PeerId>>,
    /// By [`PeerId::index`].
    addresses: Vec<fi_addr_t>,
}

impl Routes {
    pub fn add(&mut self, address: usize, peer: PeerId) {
        self.by_address.resize(self.by_address.len().max(address + 1), None);
        self.by_address[address] = Some(peer);
        self.addresses.resize(self.addresses.len().max(peer.index() + 1), FI_ADDR_NOTAVAIL);
        self.addresses[peer.index()] = address as fi_addr_t;
    }

    pub fn remove(&mut self, address: usize) {
        self.by_address.get_mut(address).map(Option::take);
    }

    #[inline]
    pub fn peer_at(&self, address: fi_addr_t) -> Result<PeerId> {
        let row = usize::try_from(address).ok().and_then(|row| self.by_address.get(row));
        row.copied().flatten().ok_or(Errno(FI_EADDRNOTAVAIL))
    }

    pub fn address_of(&self, source: Option<PeerId>) -> fi_addr_t {
        let address = source.and_then(|peer| self.addresses.get(peer.index()).copied());
        address.filter(|&address| self.peer_at(address).ok() == source).unwrap_or(FI_ADDR_NOTAVAIL)
    }
}
