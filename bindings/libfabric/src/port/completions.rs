//! Between an operation's token and its entry in a completion queue.
//!
//! A token's `id` is the program's context, and its `flags` say all else that the entry needs. So
//! the provider keeps no record of an operation.

use std::ffi::c_void;

use rerail_drivers::{Completion, Envelope, Outcome, PeerEnd, PeerId, RequestError, Token};

use crate::sys::*;

/// The flags of a token that its entry shows.
const SHOWN: u64 = FI_SEND | FI_RECV | FI_MSG | FI_TAGGED;

/// These bits of a token stand for `FI_DISCARD`, which does not fit, and for the second lane.
const DISCARDS: u32 = 1 << 30;
const LANE_SHIFT: u32 = 31;

const _: () = assert!(SHOWN | FI_COMPLETION < DISCARDS as u64);

/// Returns the token of an operation. Of its `flags`, those are kept that its entry needs.
#[inline]
pub(super) fn token(context: *mut c_void, lane: usize, flags: u64) -> Token {
    let discards = if flags & FI_DISCARD == 0 { 0 } else { DISCARDS };
    let flags = (flags & (SHOWN | FI_COMPLETION)) as u32 | discards | (lane as u32) << LANE_SHIFT;
    Token { id: context.expose_provenance() as u64, flags }
}

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// A peek found nothing.
    NoMessage,
    Cancelled,
    /// This many bytes did not fit.
    Truncated(usize),
    PeerEnded(PeerEnd),
    Other,
}

/// An entry of a completion queue, in no particular format.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub context: *mut c_void,
    pub flags: u64,
    pub len: usize,
    pub data: u64,
    pub tag: u64,
    pub source: Option<PeerId>,
    pub failure: Option<Failure>,
}

impl Entry {
    #[inline]
    pub(super) fn new(context: *mut c_void, flags: u64) -> Self {
        Self { context, flags: flags & SHOWN, len: 0, data: 0, tag: 0, source: None, failure: None }
    }

    /// Returns the lane and the entry of an operation, unless the program does not want to hear of it.
    #[inline]
    pub(super) fn of(done: &Completion) -> Option<(usize, Self)> {
        let Token { id, flags } = done.token;
        let blank = Self::new(std::ptr::with_exposed_provenance_mut(id as usize), flags.into());
        let entry = match done.outcome {
            Outcome::Received(Ok(envelope)) => blank.of_message(envelope),
            Outcome::Sent(Err(error)) | Outcome::Received(Err(error)) => {
                blank.of_error(error, done.capacity, flags & DISCARDS != 0)
            }
            _ => blank,
        };
        let wanted = u64::from(flags) & FI_COMPLETION != 0 || entry.failure.is_some();
        wanted.then_some(((flags >> LANE_SHIFT) as usize, entry))
    }

    #[inline]
    pub(super) fn of_message(self, envelope: Envelope) -> Self {
        Self {
            flags: self.flags | envelope.data.map_or(0, |_| FI_REMOTE_CQ_DATA),
            len: envelope.len as usize,
            data: envelope.data.unwrap_or(0),
            tag: envelope.tag,
            source: Some(envelope.source),
            ..self
        }
    }

    #[cold]
    fn of_error(self, error: RequestError, room: usize, discards: bool) -> Self {
        match error {
            RequestError::Truncated(envelope) if discards => self.of_message(envelope),
            RequestError::Truncated(envelope) => Self { len: room, ..self.of_message(envelope) }
                .failed(Failure::Truncated(envelope.len as usize - room)),
            RequestError::Cancelled => self.failed(Failure::Cancelled),
            RequestError::PeerEnded(end) => self.failed(Failure::PeerEnded(end)),
            _ => self.failed(Failure::Other),
        }
    }

    pub(super) fn failed(self, failure: Failure) -> Self {
        Self { failure: Some(failure), ..self }
    }
}
