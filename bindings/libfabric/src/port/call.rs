//! How a call of `fi_msg` or `fi_tagged` describes an operation.

use std::ffi::c_void;

use rerail_drivers::Piece;

use crate::boundary::{Errno, Result, require};
use crate::sys::*;

pub const MOST_PIECES: usize = 1024;

/// Tagged messages are in context 0 and the others in this, so that neither kind can match the other.
pub const UNTAGGED_CONTEXT: u32 = 1;

/// The arguments of any send or receive.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// `FI_TAGGED` or `FI_MSG`.
    pub kind: u64,
    pub pieces: &'a [Piece],
    pub address: fi_addr_t,
    pub tag: u64,
    pub ignore: u64,
    pub data: Option<u64>,
    pub context: *mut c_void,
    pub flags: Flags,
}

impl Call<'_> {
    #[inline]
    pub(super) fn matching_context(&self) -> u32 {
        if self.kind == FI_TAGGED { 0 } else { UNTAGGED_CONTEXT }
    }

    /// Returns the length of its buffer, if a buffer can have such pieces.
    #[inline]
    pub(super) fn len(&self) -> Result<usize> {
        if let [piece] = self.pieces {
            return Ok(piece.len);
        }
        require(self.pieces.len() <= MOST_PIECES, FI_EINVAL)?;
        let sum = self.pieces.iter().try_fold(0usize, |sum, piece| sum.checked_add(piece.len));
        sum.ok_or(Errno(FI_EMSGSIZE))
    }
}

#[derive(Clone, Copy)]
pub enum Flags {
    /// The call has the endpoint's flags.
    Default,
    Given(u64),
    /// It has those of `fi_inject`, which has no completion.
    Inject,
}

/// The sending or the receiving side of an endpoint that is enabled.
#[derive(Clone, Copy)]
pub struct Side {
    /// Its completions go into this lane.
    pub lane: usize,
    pub defaults: u64,
    /// This is `FI_COMPLETION`, unless completions are selective.
    pub always: u64,
}

/// Returns the lane and the flags of a call, which may give only `known` ones.
#[inline]
pub(super) fn resolve(side: &Option<Side>, call: &Call, known: u64) -> Result<(usize, u64)> {
    let side = side.as_ref().ok_or(Errno(FI_EOPBADSTATE))?;
    let flags = match call.flags {
        Flags::Default => side.defaults | side.always,
        Flags::Given(flags) => {
            require(flags & !known == 0, FI_EBADFLAGS).map(|()| flags | side.always)?
        }
        Flags::Inject => FI_INJECT,
    };
    Ok((side.lane, flags))
}
