//! What the provider keeps for an endpoint, and how a call describes an operation.

use std::collections::VecDeque;
use std::ffi::c_void;

use rerail_drivers::Claim;
use slab::Slab;

use super::completions::{Completion, Operation};
use super::routes::Routes;
use crate::boundary::{Errno, Result, require};
use crate::sys::*;

/// Tagged messages are in context 0 and the others in this, so that neither kind can match the other.
/// Peers of every release rely on both numbers.
pub const UNTAGGED_CONTEXT: u32 = 1;

/// The arguments of any send or receive.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// `FI_TAGGED` or `FI_MSG`.
    pub kind: u64,
    pub pieces: &'a [iovec],
    pub address: fi_addr_t,
    pub tag: u64,
    pub ignore: u64,
    pub data: Option<u64>,
    pub context: *mut c_void,
    pub flags: Flags,
}

impl Call<'_> {
    #[inline(always)]
    pub fn matching_context(&self) -> u32 {
        if self.kind == FI_TAGGED { 0 } else { UNTAGGED_CONTEXT }
    }
}

#[derive(Clone, Copy)]
pub enum Flags {
    /// The endpoint's.
    Default,
    Given(u64),
    /// Those of `fi_inject`, which has no completion.
    Inject,
}

/// Sending or receiving, once it is enabled.
#[derive(Clone, Copy)]
pub struct Side {
    /// Where its completions go.
    pub lane: usize,
    pub defaults: u64,
    /// `FI_COMPLETION`, unless completions are selective.
    pub always: u64,
}

/// The lane and the flags of a call, which may give only `known` ones.
#[inline(always)]
pub fn resolve(side: &Option<Side>, call: &Call, known: u64) -> Result<(usize, u64)> {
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

#[derive(Default)]
pub struct State {
    pub(super) sending: Option<Side>,
    pub(super) receiving: Option<Side>,
    /// Without this, a receive's address is ignored.
    pub(super) directed: bool,
    pub(super) eager_limit: usize,
    pub(super) routes: Routes,
    /// By the token that the endpoint watches each with.
    pub(super) operations: Slab<Operation>,
    /// The completions that wait to be read, for each of up to two queues.
    pub(super) lanes: [VecDeque<Completion>; 2],
    /// Each with the context that it was claimed with, which holds its key.
    pub(super) claims: Slab<(*mut c_void, Claim)>,
    pub(super) polls: u32,
    /// Since the last of those.
    pub(super) has_sent: bool,
    /// An inject beyond the copy limit has been sent with no handle.
    pub(super) has_loose_injects: bool,
    /// The last call polled, and had something to report.
    pub(super) just_polled: bool,
    /// The token of the last operation that was to be cancelled.
    pub(super) last_cancelled: usize,
}

impl State {
    pub(super) fn new(eager_limit: usize) -> Self {
        Self { eager_limit, ..Self::default() }
    }

    pub(super) fn enable(&mut self, [sending, receiving]: [Option<Side>; 2], directed: bool) {
        (self.sending, self.receiving, self.directed) = (sending, receiving, directed);
    }
}
