//! Address cards.

mod routes;
mod secret;
mod short;

use std::fmt;

use rerail_core::Identity;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::routes::Routes;
pub(crate) use self::routes::{HostTag, MAX_ROUTES, Origin, RailAddress};
pub(crate) use self::secret::Secret;
use crate::Error;

const VERSION: u8 = 2;

/// The second byte of a whole card. A short one has its flags there.
const WHOLE: u8 = 0x80;

/// The start of a whole card. Its routes follow, and then a CRC-32 of all that.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    version: u8,
    form: u8,
    secret: [u8; 16],
    id: U64,
    incarnation: U64,
}

/// All that is needed to reach an endpoint: who it is, its host and label, and its rails.
///
/// **A card is the permission to connect**, as it holds a secret that callers must prove. So give
/// it only to those who may. It is good for one endpoint's life: one that is opened again has a new
/// card.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let bytes = endpoint.card().to_vec();
/// // They travel by a file, a pipe, a launcher or any other means.
/// let card = Card::from_bytes(&bytes)?;
/// assert_eq!(card, endpoint.card());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Card {
    identity: Identity,
    secret: Secret,
    routes: [u8; MAX_ROUTES],
    routes_len: usize,
}

impl Card {
    /// The length of the longest card that [`to_vec`](Self::to_vec) gives.
    pub const MAX_LEN: usize = size_of::<Head>() + MAX_ROUTES + size_of::<u32>();

    pub(crate) fn new(identity: Identity, secret: Secret, routes: &Routes) -> Self {
        let (bytes, mut routes) = (routes.as_bytes(), [0; _]);
        routes[..bytes.len()].copy_from_slice(bytes);
        Self { identity, secret, routes, routes_len: bytes.len() }
    }

    /// The whole card as it travels, with every rail.
    pub fn to_vec(&self) -> Vec<u8> {
        let (id, incarnation) = (self.identity.id.into(), self.identity.incarnation.into());
        let head = Head { version: VERSION, form: WHOLE, secret: self.secret.0, id, incarnation };
        let mut bytes = [head.as_bytes(), &self.routes[..self.routes_len]].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// The card in 64 bytes, for where no more can travel. They hold shared memory and six IPv4
    /// rails, or fewer with IPv6, RDMA or a chosen [`id`](crate::Config::id). The first connection
    /// brings the rest, so one of those that fit must work, or the other end must dial first.
    pub fn to_bytes(&self) -> [u8; 64] {
        short::write(self)
    }

    /// The card that [`to_vec`](Self::to_vec) or [`to_bytes`](Self::to_bytes) gave these bytes for.
    ///
    /// # Errors
    /// If they are not a card of this version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let card = match *bytes {
            [VERSION, WHOLE, ..] => Self::from_whole(bytes),
            [VERSION, ..] => bytes.try_into().ok().and_then(short::read),
            [1, ..] if bytes.len() == short::LEN => {
                return Err(Error::Card(
                    "it has version 1, and this end has 2: run one release of rerail in all processes",
                ));
            }
            _ => return Err(Error::Card("its version is unknown")),
        };
        card.ok_or(Error::Card("it is damaged, or not all of it is there"))
    }

    fn from_whole(bytes: &[u8]) -> Option<Self> {
        let (body, crc) = bytes.split_last_chunk().filter(|_| bytes.len() <= Self::MAX_LEN)?;
        let (head, routes) = Head::read_from_prefix(body).ok()?;
        let identity = Identity { id: head.id.get(), incarnation: head.incarnation.get() };
        (crc32fast::hash(body) == u32::from_le_bytes(*crc))
            .then(|| Self::new(identity, Secret(head.secret), &Routes::from_bytes(routes)))
    }

    /// Whose card it is.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub(crate) fn secret(&self) -> Secret {
        self.secret
    }

    pub(crate) fn routes(&self) -> Routes {
        Routes::from_bytes(&self.routes[..self.routes_len])
    }
}

/// Cards are equal if their [64 bytes](Card::to_bytes) are, so a card equals its short form.
impl PartialEq for Card {
    fn eq(&self, other: &Self) -> bool {
        self.to_bytes() == other.to_bytes()
    }
}

impl Eq for Card {}

/// It leaves the secret out.
impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let routes = self.routes();
        f.debug_struct("Card")
            .field("identity", &self.identity)
            .field("host", &routes.host_name())
            .field("label", &routes.label())
            .field("addresses", &routes.addresses().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rerail_core::RailId;

    use super::*;

    const SECRET: Secret = Secret(*b"0123456789abcdef");
    const ORIGIN: Origin =
        Origin { tag: *b"tag", partial: false, met: 0, host: b"node7", label: b"rank 258" };
    const SHM: RailAddress = RailAddress { driver: 2, rail: RailId(0), address: &[] };
    const IPV4: &[u8] = b"\x0a\0\0\x01\x39\x30";
    const IPV6: &[u8] = b"\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09\x39\x30";

    fn card(identity: Identity, tcp: &[&[u8]]) -> Card {
        let tcp = (1..).zip(tcp);
        let tcp = tcp.map(|(rail, address)| RailAddress { driver: 1, rail: RailId(rail), address });
        Card::new(identity, SECRET, &Routes::new(ORIGIN, [SHM].into_iter().chain(tcp)))
    }

    /// Returns the rails that are left in the short form, and whether that says that some are not.
    fn kept(card: Card) -> (Vec<u8>, bool) {
        let routes = Card::from_bytes(&card.to_bytes()).unwrap().routes();
        (routes.addresses().map(|it| it.rail.0).collect(), routes.is_partial())
    }

    #[test]
    fn version_2_keeps_its_bytes() {
        let card = card(Identity { id: 7, incarnation: 9 }, &[IPV4, IPV4]);
        let identity = b"\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0";
        let entries = b"\x20\x02\0\x21\x01\x06\x0a\0\0\x01\x39\x30\x62\x0a\0\0\x01\x80\x05node7";
        let short = [b"\x02\x01", &SECRET.0[..], b"tag\x03\x01\0", identity, entries].concat();
        let routes =
            [b"tag\0\0\x05node7\x08rank 258\x02\0\0\x01\x01\x06", IPV4, b"\x01\x02\x06", IPV4];
        let mut whole = [b"\x02\x80", &SECRET.0[..], identity, &routes.concat()].concat();
        whole.extend(crc32fast::hash(&whole).to_le_bytes());
        assert_eq!((&card.to_bytes()[..], card.to_vec()), (&short[..], whole.clone()));
        for bytes in [short, whole] {
            let read = Card::from_bytes(&bytes).unwrap();
            assert_eq!((read.identity, read.secret), (card.identity, SECRET));
            assert_eq!(read.routes(), card.routes());
        }
    }

    #[test]
    fn the_short_form_holds_the_addresses_that_fit() {
        let derived = SECRET.identity();
        assert_eq!(kept(card(derived, &[IPV4; 6])), ((0..=6).collect(), false));
        assert_eq!(kept(card(derived, &[IPV4; 8])), ((0..=6).collect(), true));
        assert_eq!(kept(card(derived, &[IPV4, IPV4, IPV6, IPV6])), (vec![0, 1, 2, 3], true));
        assert_eq!(kept(card(Identity::default(), &[IPV6, IPV4])), (vec![0, 1], true));
    }

    #[test]
    fn a_card_of_the_last_release_is_refused_by_version() {
        let message = Card::from_bytes(&[1; 64]).unwrap_err().to_string();
        assert!(message.contains("version 1, and this end has 2"), "{message}");
    }

    #[test]
    fn a_whole_card_that_is_cut_or_changed_is_refused() {
        let bytes = card(SECRET.identity(), &[IPV6; 3]).to_vec();
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 4;
            assert!(Card::from_bytes(&changed).is_err() && Card::from_bytes(&bytes[..at]).is_err());
        }
    }

    #[test]
    fn any_short_bytes_are_refused_or_read_back_the_same() {
        let (mut rng, mut read) = (rand_pcg::Pcg32::seed_from_u64(1), 0);
        for _ in 0..2000 {
            let mut bytes = card(SECRET.identity(), &[IPV4, IPV6, IPV4]).to_bytes();
            bytes[rng.random_range(1..64)] = rng.random();
            if let Ok(card) = Card::from_bytes(&bytes) {
                assert_eq!(Card::from_bytes(&card.to_bytes()).unwrap(), card);
                read += 1;
            }
        }
        assert!((1000..2000).contains(&read), "{read}");
    }

    #[test]
    fn the_debug_form_hides_the_secret() {
        let text = format!("{:?}", card(SECRET.identity(), &[]));
        assert!(text.contains("node7") && !text.contains("48, 49, 50"), "{text}");
    }
}
