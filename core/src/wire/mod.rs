//! The bytes on a link: little-endian, unaligned, and laid out in `docs/protocol.md`.

mod eager;
mod frame;
#[cfg(test)]
mod golden;
mod hello;
mod status;

pub(crate) use eager::{Eager, Encoded};
pub(crate) use frame::{
    Advice, Body, CreditTotals, EnvelopeHeader, Flags, Kind, Name, Prefix, Range, Reply,
};
pub(crate) use hello::{Hello, Verdict};
pub(crate) use status::{LinkStatus, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::names::{MAX_HEADER, MAX_LINKS};

const MAX_STATUS: usize = 1 + MAX_LINKS * size_of::<LinkStatus>();

/// The length of the longest hello.
pub const MAX_HELLO: usize = 512;

const _: () = assert!(size_of::<Prefix>() + MAX_STATUS <= MAX_HEADER);
const _: () = assert!(hello::FIXED_LEN + MAX_STATUS <= MAX_HELLO);

/// No honest epoch or running total gets here, and below it sums cannot overflow.
pub(crate) const MAX_TOTAL: u64 = 1 << 62;

/// The peer broke the protocol (rule W2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

/// Returns `Ok` if the peer kept to the protocol in this respect.
#[inline]
pub(crate) fn ensure(holds: bool) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(Malformed) }
}

/// Widens a counter that the wire shortened, given that it is within 2^16 above `base` (rule W3).
#[inline]
pub(crate) fn widen(short: u16, base: u64) -> u64 {
    base + u64::from(short.wrapping_sub(base as u16))
}

/// Takes a struct off the front of `bytes`.
#[inline]
pub(crate) fn take<'a, T>(bytes: &mut &'a [u8]) -> Result<&'a T, Malformed>
where
    T: FromBytes + KnownLayout + Immutable + Unaligned,
{
    let (value, rest) = T::ref_from_prefix(bytes).map_err(|_| Malformed)?;
    *bytes = rest;
    Ok(value)
}

/// Appends structs to a buffer that is known to have room for them.
pub(crate) struct Writer<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, len: 0 }
    }

    #[inline]
    pub fn put<T: IntoBytes + Immutable>(&mut self, value: T) {
        self.bytes[self.len..][..size_of::<T>()].copy_from_slice(value.as_bytes());
        self.len += size_of::<T>();
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }
}
