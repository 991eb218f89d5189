//! Starting receives, peeks and claims.

use rerail_drivers::{Endpoint, Selector};

use super::completions::{Completion, Failure, Handle, Operation};
use super::pieces::{Pieces, total_len, whole};
use super::state::{Call, State, resolve};
use crate::boundary::{Errno, Result, require};
use crate::sys::*;

/// The flags that an endpoint can have for all its receives.
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION;

/// For tagged messages only.
const LOOKS: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;

impl State {
    /// # Safety
    /// The pieces must be writable, and left alone until the completion.
    /// With `FI_CLAIM`, the context must be null or an `fi_context` that is lent to us.
    #[inline(always)]
    pub(super) unsafe fn receive(&mut self, endpoint: &mut Endpoint, call: &Call) -> Result {
        let known = RECEIVE_DEFAULTS | FI_MORE | if call.kind == FI_TAGGED { LOOKS } else { 0 };
        let (lane, flags) = resolve(&self.receiving, call, known)?;
        self.just_polled = false;
        if flags & LOOKS != 0 {
            require(flags & LOOKS != FI_DISCARD && flags & LOOKS != LOOKS, FI_EBADFLAGS)?;
            require(flags & FI_CLAIM == 0 || !call.context.is_null(), FI_EINVAL)?;
            // SAFETY: the caller's promise, and the context is not null.
            return unsafe {
                match flags & FI_PEEK {
                    0 => self.receive_claimed(endpoint, call, lane, flags),
                    _ => self.peek(endpoint, call, lane, flags),
                }
            };
        }
        let (selector, room) = (self.selector(call)?, total_len(call.pieces)?);
        // SAFETY: the caller's promise lasts until the completion, and a close waits for the request's end.
        let handle = unsafe {
            match whole(call.pieces) {
                Some(start) => Handle::Receive(endpoint.receive_raw(selector, start, room)?),
                None => Handle::ReceivePieces(
                    endpoint
                        .receive(selector, Pieces::new(call.pieces))
                        .map_err(|refused| refused.error)?,
                ),
            }
        };
        let flags = FI_RECV | call.kind | flags & FI_COMPLETION;
        self.track(endpoint, Operation { handle, context: call.context, flags, lane, room });
        Ok(())
    }

    #[inline(always)]
    fn selector(&mut self, call: &Call) -> Result<Selector> {
        let mut selector =
            Selector::any_source(call.tag).ignore(call.ignore).context(call.matching_context());
        if self.directed && call.address != FI_ADDR_UNSPEC {
            selector.source = Some(self.routes.get(call.address)?.peer);
        }
        Ok(selector)
    }

    /// # Safety
    /// With `FI_CLAIM`, the context must be an `fi_context`. Its first word gets the key of the claim.
    unsafe fn peek(
        &mut self,
        endpoint: &mut Endpoint,
        call: &Call,
        lane: usize,
        flags: u64,
    ) -> Result {
        let (selector, context) = (self.selector(call)?, call.context);
        let blank = Completion::new(context, FI_RECV | FI_TAGGED);
        let mut found = endpoint.probe(selector)?;
        // The reads of a program that peeks in a loop are served by its own failures, and never poll.
        if found.is_none() {
            self.poll(endpoint);
            self.just_polled = true;
            found = endpoint.probe(selector)?;
        }
        let Some(envelope) = found else {
            self.lanes[lane].push_back(blank.failed(Failure::NoMessage));
            return Ok(());
        };
        if flags & FI_DISCARD != 0 {
            // Not by a claim, which could not be undone if there were no room for the request.
            let request =
                endpoint.receive(selector, Vec::new()).map_err(|refused| refused.error)?;
            let flags = blank.flags | flags & (FI_COMPLETION | FI_DISCARD);
            let handle = Handle::Receive(request);
            self.track(endpoint, Operation { handle, context, flags, lane, room: 0 });
            return Ok(());
        }
        if flags & FI_CLAIM != 0 {
            let (claim, _) = endpoint.claim(selector)?.expect("the probe has found it");
            // SAFETY: the caller's promise.
            unsafe { context.cast::<usize>().write(self.claims.insert((context, claim))) };
        }
        if flags & FI_COMPLETION != 0 {
            self.lanes[lane].push_back(blank.of_message(envelope));
        }
        Ok(())
    }

    /// # Safety
    /// The pieces must be as for [`receive`](Self::receive), and the context an `fi_context`.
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
        let room = total_len(call.pieces)?;
        // SAFETY: as in `receive`.
        let handle = unsafe {
            match whole(call.pieces) {
                Some(start) => Handle::Receive(endpoint.receive_claimed_raw(claim, start, room)?),
                None => Handle::ReceivePieces(
                    endpoint
                        .receive_claimed(claim, Pieces::new(call.pieces))
                        .map_err(|refused| refused.error)?,
                ),
            }
        };
        self.claims.remove(key);
        let flags = FI_RECV | FI_TAGGED | flags & (FI_COMPLETION | FI_DISCARD);
        self.track(endpoint, Operation { handle, context, flags, lane, room });
        Ok(())
    }
}
