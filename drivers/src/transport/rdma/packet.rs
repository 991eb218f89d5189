//! What travels on a reliable connection. Frames, each after its length, form a stream of bytes,
//! which is cut into packets: so small frames share one, and a frame need not fit a receive buffer.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Kinds of packet. None is 0, which marks an empty slot of a ring.
pub(super) const STREAM: u8 = 1;
pub(super) const RING_OFFER: u8 = 2;

/// The end of every packet. It comes last, so that a ring can be polled by its last byte.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Trailer {
    /// The bytes before it.
    pub len: U16,
    /// The low bits of how many receives its sender has posted again.
    pub taken: U16,
    pub kind: u8,
}

pub(super) const TRAILER: usize = size_of::<Trailer>();

impl Trailer {
    /// The body and the trailer of a packet that ends where `bytes` do.
    pub fn split(bytes: &[u8]) -> Option<(&[u8], Self)> {
        let (before, trailer) = Self::read_from_suffix(bytes).ok()?;
        Some((&before[before.len().checked_sub(trailer.len.get().into())?..], trailer))
    }
}

/// What an end can receive. It says so in the private data of its dial or its acceptance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Parameters {
    /// How many packets may be on their way.
    pub window: U16,
    /// The longest of them.
    pub slot: U16,
}

impl Parameters {
    pub fn new(window: usize, slot: usize) -> Self {
        Self { window: (window as u16).into(), slot: (slot as u16).into() }
    }

    pub fn is_sane(self) -> bool {
        (4..=1 << 14).contains(&self.window.get()) && self.slot.get() >= 256
    }
}

/// Where packets may be written instead of sent: number `n` at the end of slot `n % slots`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RingOffer {
    pub address: U64,
    pub key: U32,
    pub slots: U16,
    pub slot: U16,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_keeps_its_bytes() {
        let (body, trailer) = Trailer::split(b"..abc\x03\0\x07\x01\x02").unwrap();
        assert_eq!((body, trailer.taken.get(), trailer.kind), (&b"abc"[..], 263, RING_OFFER));
        let offer = RingOffer { address: 1.into(), key: 2.into(), slots: 3.into(), slot: 4.into() };
        assert_eq!(offer.as_bytes(), b"\x01\0\0\0\0\0\0\0\x02\0\0\0\x03\0\x04\0");
    }

    #[test]
    fn nonsense_is_refused() {
        assert!(Trailer::split(b"ab\x03\0\0\0\x01").is_none());
        assert!(Trailer::split(b"\0\0\0\x01").is_none());
    }

    #[test]
    fn version_2_keeps_its_stream() {
        let (body, trailer) = Trailer::split(b"\x03\0\0\0abc\x07\0\x09\0\x01").unwrap();
        assert_eq!((&body[4..], trailer.taken.get(), trailer.kind), (&b"abc"[..], 9, STREAM));
    }
}
