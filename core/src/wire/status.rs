//! The Status: every link's floor, and how many frames it has received (rule R2).

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{MAX_TOTAL, Malformed, Writer, ensure, take};
use crate::names::MAX_LINKS;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned,
)]
#[repr(C)]
pub(crate) struct LinkStatus {
    /// The link's rail at the end that wrote this.
    pub writer_rail: u8,
    pub reader_rail: u8,
    /// This changes whenever part of a frame arrives.
    pub pulse: U16,
    pub floor: U64,
    pub received: U64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status<'a>(pub &'a [LinkStatus]);

impl<'a> Status<'a> {
    pub fn parse(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let len = usize::from(*take::<u8>(bytes)?);
        let (links, rest) =
            <[LinkStatus]>::ref_from_prefix_with_elems(bytes, len).map_err(|_| Malformed)?;
        *bytes = rest;
        ensure(len <= MAX_LINKS && links.iter().all(|link| link.floor.get() < MAX_TOTAL))?;
        Ok(Self(links))
    }

    pub fn write(&self, out: &mut Writer) {
        out.put(self.0.len() as u8);
        for &link in self.0 {
            out.put(link);
        }
    }
}
