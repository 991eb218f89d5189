//! Starting sends.

use rerail_drivers::{CallError, Endpoint, Layout, Message, SendFlags};

use super::completions::{Completion, Handle, Operation};
use super::pieces::{Pieces, total_len, whole};
use super::state::{Call, State, resolve};
use crate::boundary::{Result, array, require};
use crate::sys::*;

/// An inject is taken even when other copies have filled the copy limit: MPI would otherwise retry
/// it for ever behind messages that nobody receives yet. Its size is what bounds that memory.
pub const INJECT_SIZE: usize = 256;

/// So many sends to each peer leave at once after a poll, so that a header and its body, or a
/// message to each neighbour, do not wait for the progress thread. Later ones are batched.
const UNBATCHED: u32 = 2;

/// The levels of completion that a copy does not reach.
const MATCHED: u64 = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
const REMOTE: u64 = FI_TRANSMIT_COMPLETE | MATCHED;

/// The flags that an endpoint can have for all its sends.
pub const SEND_DEFAULTS: u64 = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | REMOTE;

impl State {
    /// # Safety
    /// The pieces must be readable, and stay unchanged until the completion, or with `FI_INJECT` until this returns.
    #[inline(always)]
    pub(super) unsafe fn send(&mut self, endpoint: &mut Endpoint, call: &Call) -> Result {
        let known = SEND_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE;
        let (lane, flags) = resolve(&self.sending, call, known)?;
        let len = total_len(call.pieces)?;
        let inject = flags & FI_INJECT != 0;
        require(!inject || len <= INJECT_SIZE, FI_EMSGSIZE)?;
        let route = self.routes.get(call.address)?;
        if std::mem::replace(&mut route.poll, self.polls) != self.polls {
            route.sends = 0;
        }
        route.sends = route.sends.saturating_add(1);
        let unbatched = route.sends <= UNBATCHED && flags & FI_MORE == 0;
        let mut message = Message::new(route.peer, call.tag).context(call.matching_context());
        message.data = call.data;

        let copied = match whole(call.pieces) {
            Some(start) if flags & REMOTE == 0 && len <= self.eager_limit => {
                // SAFETY: the caller's promise.
                endpoint.send_copy(message, unsafe { array(start, len) })
            }
            _ => Err(CallError::Full),
        };
        let handle = match copied {
            Ok(()) => None,
            // SAFETY: the caller's promise.
            Err(CallError::Full) => unsafe { start(endpoint, message, call.pieces, len, flags) }?,
            Err(error) => return Err(error.into()),
        };
        self.has_loose_injects |= copied.is_err() && handle.is_none();
        let (context, shown) = (call.context, FI_SEND | call.kind);
        if let Some(handle) = handle {
            let flags = shown | flags & FI_COMPLETION;
            self.track(endpoint, Operation { handle, context, flags, lane, room: 0 });
        } else if flags & FI_COMPLETION != 0 {
            self.lanes[lane].push_back(Completion::new(context, shown));
        }
        self.just_polled = false;
        // The endpoint has flushed the first send after a poll by itself.
        if std::mem::replace(&mut self.has_sent, true) && unbatched {
            endpoint.flush();
        }
        Ok(())
    }
}

/// Starts any send but a plain short one. It has no handle if it is complete already.
///
/// # Safety
/// As [`State::send`], and `len` must be the pieces' [`total_len`].
unsafe fn start(
    endpoint: &mut Endpoint,
    mut message: Message,
    pieces: &[iovec],
    len: usize,
    flags: u64,
) -> Result<Option<Handle>> {
    if flags & MATCHED != 0 {
        message = message.flags(SendFlags::SYNCHRONOUS);
    } else if flags & REMOTE != 0 {
        message = message.flags(SendFlags::IN_PLACE);
    }
    if flags & FI_INJECT != 0 {
        let mut copy = vec![0; len];
        // SAFETY: they are only read, and only now.
        unsafe { Pieces::new(pieces) }.pack(0, &mut copy);
        let request = endpoint.send(message, copy).map_err(|refused| refused.error)?;
        return Ok((flags & REMOTE != 0).then_some(Handle::Send(request)));
    }
    // SAFETY: the caller's promise lasts until the completion, and a close waits for the request's end.
    Ok(Some(unsafe {
        match whole(pieces) {
            Some(start) => Handle::Send(endpoint.send_raw(message, start, len)?),
            None => Handle::SendPieces(
                endpoint.send(message, Pieces::new(pieces)).map_err(|refused| refused.error)?,
            ),
        }
    }))
}
