//! The short form of a card, which has 64 bytes because that is all that libfabric passes on.
//!
//! After the head come the identity, unless it follows from the secret, and then entries until a
//! zero byte. An entry's first byte has its kind in the top three bits, and a rail in the others.

use rerail_core::{Identity, RailId};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Card, HostTag, Origin, RailAddress, Routes, Secret, VERSION};

pub(super) const LEN: usize = 64;

/// The flags of a short card.
const HAS_IDENTITY: u8 = 1;
const PARTIAL: u8 = 2;

/// An entry with a driver, a length and an address.
const WHOLE: u8 = 1 << 5;
/// An entry with a length and an address, which has the driver and the ending of the one before.
const SAME_ENDING: u8 = 2 << 5;
/// As [`SAME_ENDING`], with the length of the one before too.
const SAME_LENGTH: u8 = 3 << 5;
/// An entry with a length and the host's name.
const HOST_NAME: u8 = 4 << 5;
const RAIL_BITS: u8 = (1 << 5) - 1;

/// So many bytes at the end of an address can be shared. For TCP they are the port.
const ENDING: usize = 2;

/// A label fits if it is this and a number.
const RANK: &str = "rank ";

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    version: u8,
    flags: u8,
    secret: [u8; 16],
    tag: HostTag,
    /// One more than the rank in the label, or 0.
    rank: [u8; 3],
}

fn rank_in(label: &[u8]) -> Option<[u8; 3]> {
    let rank: u32 = str::from_utf8(label).ok()?.strip_prefix(RANK)?.parse().ok()?;
    let [a, b, c, high] = rank.checked_add(1)?.to_le_bytes();
    (high == 0).then_some([a, b, c])
}

/// Returns the entry for an address that follows `previous`.
fn entry(it: RailAddress, previous: Option<RailAddress>) -> Vec<u8> {
    let (rail, len) = (it.rail.0, it.address.len() as u8);
    let shared = previous.filter(|previous| previous.driver == it.driver).and_then(|previous| {
        let start = it.address.strip_suffix(previous.address.last_chunk::<ENDING>()?)?;
        Some((start, previous.address.len() == it.address.len()))
    });
    match shared {
        Some((start, true)) => [&[SAME_LENGTH | rail], start].concat(),
        Some((start, false)) => [&[SAME_ENDING | rail, len], start].concat(),
        None => [&[WHOLE | rail, it.driver, len], it.address].concat(),
    }
}

/// Writes a card with as many of its addresses as fit, and then its host's name if that does.
pub(super) fn write(card: &Card) -> [u8; LEN] {
    let (routes, mut flags, mut body) = (card.routes(), 0, Vec::new());
    let origin = routes.origin();
    if card.identity != card.secret.identity() {
        flags |= HAS_IDENTITY;
        body.extend([card.identity.id, card.identity.incarnation].map(U64::new).as_bytes());
    }
    let mut append = |entry: &[u8]| {
        let fits = size_of::<Head>() + body.len() + entry.len() <= LEN;
        fits.then(|| body.extend(entry)).is_some()
    };
    let (mut previous, mut partial) = (None, origin.partial);
    for address in routes.addresses() {
        if address.rail.0 <= RAIL_BITS && append(&entry(address, previous)) {
            previous = Some(address);
        } else {
            partial = true;
        }
    }
    if !origin.host.is_empty() {
        append(&[&[HOST_NAME, origin.host.len() as u8], origin.host].concat());
    }
    flags |= u8::from(partial) * PARTIAL;
    let rank = rank_in(origin.label).unwrap_or_default();
    let head = Head { version: VERSION, flags, secret: card.secret.0, tag: origin.tag, rank };
    let (written, mut bytes) = ([head.as_bytes(), &body].concat(), [0; LEN]);
    bytes[..written.len()].copy_from_slice(&written);
    bytes
}

/// Reads a short card of this version. `None` says that it is damaged.
pub(super) fn read(bytes: &[u8; LEN]) -> Option<Card> {
    let (head, mut rest) = Head::read_from_prefix(bytes).ok()?;
    let secret = Secret(head.secret);
    let identity = if head.flags & HAS_IDENTITY == 0 {
        secret.identity()
    } else {
        let [id, incarnation];
        ([id, incarnation], rest) = <[U64; 2]>::read_from_prefix(rest).ok()?;
        Identity { id: id.get(), incarnation: incarnation.get() }
    };
    let (mut addresses, mut host) = (Vec::<(u8, RailId, Vec<u8>)>::new(), &[][..]);
    while let Some(&first) = rest.split_off_first().filter(|&&first| first != 0) {
        let (kind, rail) = (first & !RAIL_BITS, RailId(first & RAIL_BITS));
        let (driver, ending) = match kind {
            WHOLE => (*rest.split_off_first()?, &[][..]),
            SAME_ENDING | SAME_LENGTH => {
                let (driver, _, previous) = addresses.last()?;
                (*driver, &previous.last_chunk::<ENDING>()?[..])
            }
            HOST_NAME => (0, &[][..]),
            _ => return None,
        };
        let len = match kind {
            SAME_LENGTH => addresses.last()?.2.len(),
            _ => usize::from(*rest.split_off_first()?),
        };
        let start = rest.split_off(..len.checked_sub(ending.len())?)?;
        match kind {
            HOST_NAME => host = start,
            _ => addresses.push((driver, rail, [start, ending].concat())),
        }
    }
    let [a, b, c] = head.rank;
    let rank = u32::from_le_bytes([a, b, c, 0]).checked_sub(1);
    let label = rank.map(|rank| format!("{RANK}{rank}")).unwrap_or_default();
    let partial = head.flags & PARTIAL != 0;
    let origin = Origin { tag: head.tag, partial, met: 0, host, label: label.as_bytes() };
    let addresses =
        addresses.iter().map(|&(driver, rail, ref address)| RailAddress { driver, rail, address });
    Some(Card::new(identity, secret, &Routes::new(origin, addresses)))
}
