//! Starting sends.

use rerail_drivers::{CallError, Endpoint, Message, PeerId, SendFlags, Started};

use super::call::{Call, Side, resolve};
use super::completions::{Entry, token};
use super::lanes::Lanes;
use super::routes::Routes;
use crate::boundary::{Result, array, require};
use crate::sys::*;

/// An inject is taken even when other copies have filled the copy limit: MPI would otherwise retry
/// it for ever behind messages that nobody receives yet. Its size is what bounds that memory.
pub const INJECT_SIZE: usize = 256;

/// The levels of completion that a copy does not reach.
const MATCHED: u64 = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
const REMOTE: u64 = FI_TRANSMIT_COMPLETE | MATCHED;

/// The flags that an endpoint can have for all its sends.
pub const SEND_DEFAULTS: u64 = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | REMOTE;

#[derive(Default)]
pub(super) struct Sender {
    side: Option<Side>,
    /// An inject beyond the copy limit has been sent, which a drain does not wait for.
    has_loose_injects: bool,
}

impl Sender {
    pub fn enable(&mut self, side: Option<Side>) {
        self.side = side;
    }

    pub fn has_loose_injects(&self) -> bool {
        self.has_loose_injects
    }

    /// # Safety
    /// The pieces must be readable, and stay unchanged until the completion, or with `FI_INJECT` until this returns.
    #[inline]
    pub unsafe fn send(
        &mut self,
        endpoint: &mut Endpoint,
        routes: &Routes,
        lanes: &mut Lanes,
        call: &Call,
    ) -> Result {
        let (lane, flags) = resolve(&self.side, call, SEND_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE)?;
        let flags = flags | FI_SEND | call.kind;
        let len = call.len()?;
        require(flags & FI_INJECT == 0 || len <= INJECT_SIZE, FI_EMSGSIZE)?;
        let message = message(routes.peer_at(call.address)?, call, flags);
        // SAFETY: the caller's promise, and a close waits until no operation is left.
        let started = unsafe {
            match call.pieces {
                _ if flags & FI_INJECT == 0 => {
                    endpoint.start_send(message, call.pieces, token(call.context, lane, flags))?
                }
                [piece] if flags & REMOTE == 0 => match endpoint
                    .send_copy(message, array(piece.start, len))
                {
                    Err(CallError::Full(_)) => self.inject(endpoint, message, call, lane, flags)?,
                    sent => sent.map(|()| Started::Complete)?,
                },
                _ => self.inject(endpoint, message, call, lane, flags)?,
            }
        };
        if started == Started::Complete && flags & FI_COMPLETION != 0 {
            lanes.push(lane, Entry::new(call.context, flags));
        }
        lanes.on_start();
        Ok(())
    }

    /// Sends a copy of our own.
    ///
    /// # Safety
    /// The pieces must be readable.
    #[cold]
    unsafe fn inject(
        &mut self,
        endpoint: &mut Endpoint,
        message: Message,
        call: &Call,
        lane: usize,
        flags: u64,
    ) -> Result<Started> {
        // SAFETY: the caller's promise.
        let copy: Vec<u8> = call
            .pieces
            .iter()
            .flat_map(|piece| unsafe { array(piece.start, piece.len) })
            .copied()
            .collect();
        let request = endpoint.send(message, copy).map_err(CallError::from)?;
        if flags & REMOTE != 0 {
            endpoint.hand_over(request, token(call.context, lane, flags));
            return Ok(Started::Pending);
        }
        self.has_loose_injects |= !endpoint.is_complete(&request);
        Ok(Started::Complete)
    }
}

#[inline]
fn message(peer: PeerId, call: &Call, flags: u64) -> Message {
    let mut message = Message::new(peer, call.tag).context(call.matching_context());
    message.data = call.data;
    if flags & (REMOTE | FI_MORE) != 0 {
        message.flags.set(SendFlags::MORE, flags & FI_MORE != 0);
        message.flags.set(SendFlags::SYNCHRONOUS, flags & MATCHED != 0);
        message.flags.set(SendFlags::IN_PLACE, flags & REMOTE == FI_TRANSMIT_COMPLETE);
    }
    message
}
