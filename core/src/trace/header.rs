//! The header of a frame: where it ends, and what it says in words.

use core::fmt;

use zerocopy::{FromZeros, IntoBytes};

use super::record::Bytes;
use crate::names::MAX_HEADER;
use crate::wire::{Body, CreditTotals, EnvelopeHeader, Hello, Kind, Malformed, Prefix, take};

fn parse<'a>(bytes: &mut &'a [u8]) -> Result<(&'a Prefix, Body<'a>), Malformed> {
    let prefix = take::<Prefix>(bytes)?;
    Ok((prefix, Body::parse(prefix, bytes)?))
}

/// Returns as much of a frame as the engine reads, which is never payload.
pub(super) fn header_of(frame: &[u8]) -> &[u8] {
    let mut rest = frame;
    if parse(&mut rest).is_err() && frame.len() < size_of::<Prefix>() {
        return frame;
    }
    &frame[..(frame.len() - rest.len()).min(MAX_HEADER)]
}

/// Returns how often the two ends of a hello have started afresh, if it is a hello.
pub fn session_generation(hello: &[u8]) -> Option<u32> {
    Hello::session_generation_in(hello)
}

/// Says what a header holds.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a>(pub &'a [u8]);

/// What a header says of a message. A `send` is what the sender calls a message on the wire, and
/// `inbound` what the receiver does. The low 32 bits of each are its index at that end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of `docs/protocol.md`")]
pub enum Mention {
    /// With `rendezvous`, the sender waits for a reply. That has its `send` and the whole length.
    Envelope {
        sequence: u16,
        context: u32,
        tag: u64,
        rendezvous: Option<(u64, u64)>,
    },
    Chunk {
        inbound: u64,
        offset: u64,
        len: u64,
    },
    Ask {
        send: u64,
        inbound: u64,
    },
}

impl<'a> Header<'a> {
    fn parse(mut self) -> Result<(&'a Prefix, Body<'a>), Malformed> {
        let prefix = take::<Prefix>(&mut self.0)?;
        // In a trace of release 0.1.0, a Credit frame ends after the envelopes that are wanted.
        if prefix.kind == Kind::Credit as u8 && self.0.len() == 7 * size_of::<u64>() {
            let mut totals = CreditTotals::new_zeroed();
            totals.as_mut_bytes()[..self.0.len()].copy_from_slice(self.0);
            return Ok((prefix, Body::Credit(totals)));
        }
        Ok((prefix, Body::parse(prefix, &mut self.0)?))
    }

    /// Returns what it says of a message, if anything.
    pub fn mention(self) -> Option<Mention> {
        Some(match self.parse().ok()?.1 {
            Body::Envelope(EnvelopeHeader { sequence, context, tag, reply, .. }) => {
                let rendezvous = reply.map(|reply| (reply.send.0, reply.len));
                Mention::Envelope { sequence, context, tag, rendezvous }
            }
            Body::Chunk { inbound, range, .. } => {
                Mention::Chunk { inbound: inbound.0, offset: range.offset, len: range.len }
            }
            Body::Ask { send, inbound, .. } => Mention::Ask { send: send.0, inbound: inbound.0 },
            _ => return None,
        })
    }

    /// Returns the low bits of the acknowledgement that it carries.
    pub fn ack(mut self) -> Option<u16> {
        take::<Prefix>(&mut self.0).ok().map(|prefix| prefix.ack.get())
    }

    /// Whether its sender waits for its acknowledgement (rule L3).
    pub fn is_ack_eliciting(self) -> bool {
        self.parse().is_ok_and(|(_, body)| body.kind().0.is_ack_eliciting())
    }

    /// Whether it is a Keepalive.
    pub fn is_keepalive(self) -> bool {
        self.0.first() == Some(&(Kind::Keepalive as u8))
    }

    /// Returns the name of its kind, unless it is an envelope's or a chunk's.
    pub fn control(self) -> Option<impl fmt::Debug> {
        let kind = self.parse().ok()?.1.kind().0;
        (!matches!(kind, Kind::Envelope | Kind::Chunk | Kind::Written)).then_some(kind)
    }
}

impl fmt::Display for Header<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Ok((Prefix { number, ack, .. }, body)) = self.parse() else {
            return write!(out, "header {}", Bytes(self.0));
        };
        write!(out, "{:?} #{number} (ack {ack}", body.kind().0)?;
        match body {
            Body::Envelope(EnvelopeHeader { sequence, context, tag, reply, .. }) => {
                write!(out, ", sequence {sequence}, ")?;
                reply.map_or(Ok(()), |reply| write!(out, "{} bytes in all, ", reply.len))?;
                write!(out, "context {context}, tag {tag:#x}")?;
            }
            Body::Chunk { range, .. } | Body::Ask { range, .. } => {
                write!(out, ", bytes {}..{}", range.offset, range.end())?;
            }
            Body::Credit(totals) => {
                write!(out, ", {} envelopes, {} bytes", totals.granted[0], totals.granted[1])?;
            }
            Body::Status(_, status) => status.0.iter().try_for_each(|link| {
                let (rail, floor, received) = (link.writer_rail, link.floor, link.received);
                write!(out, "; rail {rail}: floor {floor}, received {received}")
            })?,
            _ => {}
        }
        write!(out, ")")
    }
}
