//! Starting receives, peeks and claims.

use std::ffi::c_void;

use rerail_drivers::{Claim, Endpoint, Selector};
use slab::Slab;

use super::call::{Call, Side, resolve};
use super::completions::{Entry, Failure, token};
use super::lanes::Lanes;
use super::routes::Routes;
use crate::boundary::{Errno, Result, require};
use crate::sys::*;

/// The flags that an endpoint can have for all its receives.
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION;

/// These flags are for tagged messages only.
const PROBING: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;

#[derive(Default)]
pub(super) struct Receiver {
    side: Option<Side>,
    /// Without this, a receive's address is ignored.
    directed: bool,
    /// Each claim, with the context that it was made with, which holds its key.
    claims: Slab<(*mut c_void, Claim)>,
}

impl Receiver {
    pub fn enable(&mut self, side: Option<Side>, directed: bool) {
        (self.side, self.directed) = (side, directed);
    }

    /// # Safety
    /// The pieces must be writable, and left alone until the completion.
    /// With `FI_CLAIM`, the context must be null or an `fi_context` that is lent to us.
    #[inline]
    pub unsafe fn receive(
        &mut self,
        endpoint: &mut Endpoint,
        routes: &Routes,
        lanes: &mut Lanes,
        call: &Call,
    ) -> Result {
        let known = RECEIVE_DEFAULTS | FI_MORE | if call.kind == FI_TAGGED { PROBING } else { 0 };
        let (lane, flags) = resolve(&self.side, call, known)?;
        let flags = flags | FI_RECV | call.kind;
        lanes.on_start();
        if flags & PROBING != 0 {
            require(flags & PROBING != FI_DISCARD && flags & PROBING != PROBING, FI_EBADFLAGS)?;
            require(flags & FI_CLAIM == 0 || !call.context.is_null(), FI_EINVAL)?;
            // SAFETY: the caller's promise, and the context is not null.
            return unsafe {
                match flags & FI_PEEK {
                    0 => self.receive_claimed(endpoint, call, lane, flags),
                    _ => self.peek(
                        endpoint,
                        lanes,
                        self.selector(routes, call)?,
                        call.context,
                        lane,
                        flags,
                    ),
                }
            };
        }
        let selector = self.selector(routes, call)?;
        call.len()?;
        // SAFETY: the caller's promise lasts until the completion, and a close waits until no operation is left.
        Ok(unsafe {
            endpoint.start_receive(selector, call.pieces, token(call.context, lane, flags))
        }?)
    }

    #[inline]
    fn selector(&self, routes: &Routes, call: &Call) -> Result<Selector> {
        let mut selector =
            Selector::any_source(call.tag).ignore(call.ignore).context(call.matching_context());
        if self.directed && call.address != FI_ADDR_UNSPEC {
            selector.source = Some(routes.peer_at(call.address)?);
        }
        Ok(selector)
    }

    /// # Safety
    /// With `FI_CLAIM`, the context must be an `fi_context`. Its first word gets the key of the claim.
    #[inline(never)]
    unsafe fn peek(
        &mut self,
        endpoint: &mut Endpoint,
        lanes: &mut Lanes,
        selector: Selector,
        context: *mut c_void,
        lane: usize,
        flags: u64,
    ) -> Result {
        let blank = Entry::new(context, flags);
        let mut found = endpoint.probe(selector)?;
        // The reads of a program that peeks in a loop are served by its own failures, and never poll.
        if found.is_none() {
            lanes.poll(endpoint);
            found = endpoint.probe(selector)?;
        }
        let Some(envelope) = found else {
            lanes.push(lane, blank.failed(Failure::NoMessage));
            return Ok(());
        };
        if flags & FI_DISCARD != 0 {
            // A claim could not be undone if there were no room for the request, so this is a receive.
            // SAFETY: there are no pieces.
            return Ok(unsafe {
                endpoint.start_receive(selector, &[], token(context, lane, flags))
            }?);
        }
        if flags & FI_CLAIM != 0 {
            let (claim, _) = endpoint.claim(selector)?.expect("the probe has found it");
            // SAFETY: the caller's promise.
            unsafe { context.cast::<usize>().write(self.claims.insert((context, claim))) };
        }
        if flags & FI_COMPLETION != 0 {
            lanes.push(lane, blank.of_message(envelope));
        }
        Ok(())
    }

    /// # Safety
    /// The pieces must be as for [`receive`](Self::receive), and the context an `fi_context`.
    #[inline(never)]
    unsafe fn receive_claimed(
        &mut self,
        endpoint: &mut Endpoint,
        call: &Call,
        lane: usize,
        flags: u64,
    ) -> Result {
        // SAFETY: the caller's promise. The key is checked, as the program may have claimed nothing.
        let key = unsafe { call.context.cast::<usize>().read() };
        let found = self.claims.get(key).filter(|(context, _)| *context == call.context);
        let (context, claim) = *found.ok_or(Errno(FI_EINVAL))?;
        call.len()?;
        // SAFETY: as in `receive`.
        unsafe { endpoint.start_claimed(claim, call.pieces, token(context, lane, flags)) }?;
        self.claims.remove(key);
        Ok(())
    }
}
