//! Address cards, and the lists of rail addresses that they and hellos carry.

use rerail_core::{Identity, RailId};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;

const VERSION: u8 = 1;

/// Equal at two endpoints that share their loopback addresses.
pub(crate) type HostTag = [u8; 4];

/// How to dial one rail. On the wire: driver, rail, the address's length, the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RailAddress<'a> {
    /// Not 0, which ends a list.
    pub driver: u8,
    pub rail: RailId,
    pub address: &'a [u8],
}

/// Where a peer is, and its rails. See [`Host::rails_in`](crate::driver::Host::rails_in).
// A host tag, and then rail addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes(Box<[u8]>);

impl Routes {
    /// As many of `addresses` as fit in `limit` bytes, first come first.
    pub(crate) fn new<'a>(
        host: HostTag,
        addresses: impl IntoIterator<Item = RailAddress<'a>>,
        limit: usize,
    ) -> Self {
        let mut bytes = host.to_vec();
        for entry in addresses {
            if bytes.len() + 3 + entry.address.len() <= limit {
                bytes.extend([entry.driver, entry.rail.0, entry.address.len() as u8]);
                bytes.extend(entry.address);
            }
        }
        Self(bytes.into())
    }

    /// Any bytes will do: the addresses end where they stop making sense.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn same_host(&self, other: &Self) -> bool {
        self.0.first_chunk::<4>() == other.0.first_chunk::<4>()
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = RailAddress<'_>> {
        let mut rest = self.0.get(size_of::<HostTag>()..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (&[driver, rail, len], after) =
                rest.split_first_chunk().filter(|(head, _)| head[0] != 0)?;
            let address;
            (address, rest) = after.split_at_checked(len.into())?;
            Some(RailAddress { driver, rail: RailId(rail), address })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    version: u8,
    id: U64,
    incarnation: U64,
    routes: [u8; 47],
}

/// All that is needed to reach an endpoint, in 64 bytes: who it is, and as many of its rails as fit.
/// The first connection brings the rest.
///
/// It holds no secret. It is good for one endpoint's life: one that is opened again has a new card.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let bytes: [u8; 64] = endpoint.card().to_bytes();
/// // They travel by a file, a pipe, a launcher or any other means.
/// let card = Card::from_bytes(&bytes)?;
/// assert_eq!(card, endpoint.card());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card(Layout);

impl Card {
    pub(crate) fn new(identity: Identity, routes: &Routes) -> Self {
        let mut card = Layout {
            version: VERSION,
            id: identity.id.into(),
            incarnation: identity.incarnation.into(),
            routes: [0; _],
        };
        let host = routes.0.first_chunk().copied().unwrap_or_default();
        let fitting = Routes::new(host, routes.addresses(), card.routes.len());
        card.routes[..fitting.0.len()].copy_from_slice(&fitting.0);
        Self(card)
    }

    /// The card as it travels.
    pub fn to_bytes(&self) -> [u8; 64] {
        zerocopy::transmute!(self.0)
    }

    /// The card that [`to_bytes`](Self::to_bytes) gave these bytes for.
    ///
    /// # Errors
    /// If they are not a card of a known version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let card =
            Layout::read_from_bytes(bytes).map_err(|_| Error::Card("it is not 64 bytes long"))?;
        if card.version == VERSION {
            Ok(Self(card))
        } else {
            Err(Error::Card("its version is unknown"))
        }
    }

    /// Whose card it is.
    pub fn identity(&self) -> Identity {
        Identity { id: self.0.id.get(), incarnation: self.0.incarnation.get() }
    }

    pub(crate) fn routes(&self) -> Routes {
        Routes::from_bytes(&self.0.routes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(rail: u8, address: &[u8]) -> RailAddress<'_> {
        RailAddress { driver: 1, rail: RailId(rail), address }
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        let mut sample = [0; 64];
        sample[..30].copy_from_slice(
            b"\x01\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0host\x01\x02\x06\x0a\0\0\x01\x39\x30",
        );
        let addresses = [address(2, &[10, 0, 0, 1, 0x39, 0x30])];
        let card =
            Card::new(Identity { id: 7, incarnation: 9 }, &Routes::new(*b"host", addresses, 999));
        assert_eq!(card.to_bytes(), sample);
        assert_eq!(
            Card::from_bytes(&sample).unwrap().routes().addresses().collect::<Vec<_>>(),
            addresses
        );
    }

    #[test]
    fn a_card_holds_the_ways_that_fit() {
        let addresses =
            [address(0, &[6; 18]), address(1, &[4; 6]), address(2, &[6; 18]), address(3, &[4; 6])];
        let card = Card::new(Identity::default(), &Routes::new([0; 4], addresses, 999));
        assert_eq!(
            card.routes().addresses().map(|entry| entry.rail.0).collect::<Vec<_>>(),
            [0, 1, 3]
        );
    }

    #[test]
    fn junk_is_refused_or_has_no_ways() {
        assert!(Card::from_bytes(&[1; 63]).is_err());
        assert!(Card::from_bytes(&[2; 64]).is_err());
        let mut long_way = [0xff; 64];
        long_way[0] = VERSION;
        assert_eq!(Card::from_bytes(&long_way).unwrap().routes().addresses().count(), 0);
    }
}
