//! The header of a frame: where it ends, and what it says in words.

use core::fmt;

use crate::names::MAX_HEADER;
use crate::wire::{Body, EnvelopeHeader, Kind, Malformed, Prefix, take};

/// As much of a frame as the engine reads, which is never payload.
pub(super) fn header_of(frame: &[u8]) -> &[u8] {
    let mut rest = frame;
    match take::<Prefix>(&mut rest) {
        Ok(prefix) if prefix.kind == Kind::Envelope as u8 => {
            let _ = EnvelopeHeader::parse(prefix.flags(), &mut rest);
        }
        Ok(prefix) => {
            let _ = Body::parse(prefix, &mut rest);
        }
        Err(Malformed) => return frame,
    }
    &frame[..(frame.len() - rest.len()).min(MAX_HEADER)]
}

/// Says what a header holds.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a>(pub &'a [u8]);

impl Header<'_> {
    /// Of an envelope: the low bits of its sequence number, its context and tag, and the length
    /// of its message if the sender waits for a reply.
    pub fn envelope(mut self) -> Option<(u16, u32, u64, Option<u64>)> {
        let prefix =
            take::<Prefix>(&mut self.0).ok().filter(|it| it.kind == Kind::Envelope as u8)?;
        let EnvelopeHeader { sequence, context, tag, reply, .. } =
            EnvelopeHeader::parse(prefix.flags(), &mut self.0).ok()?;
        Some((sequence, context, tag, reply.map(|reply| reply.len)))
    }

    /// The name of its kind, unless it is an envelope's or a chunk's.
    pub fn control(mut self) -> Option<impl fmt::Display> {
        struct Name(Kind);

        impl fmt::Display for Name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                write!(out, "{:?}", self.0)
            }
        }

        let body = take::<Prefix>(&mut self.0).and_then(|prefix| Body::parse(prefix, &mut self.0));
        body.ok().filter(|body| !matches!(body, Body::Chunk { .. })).map(|body| Name(body.kind().0))
    }

    fn describe(mut self, out: &mut fmt::Formatter) -> Result<fmt::Result, Malformed> {
        let prefix = take::<Prefix>(&mut self.0)?;
        let (number, count) = (prefix.number, prefix.count);
        if prefix.kind == Kind::Envelope as u8 {
            let EnvelopeHeader { sequence, context, tag, reply, .. } =
                EnvelopeHeader::parse(prefix.flags(), &mut self.0)?;
            write!(out, "Envelope #{number} (count {count}, sequence {sequence}, ").ok();
            if let Some(reply) = reply {
                write!(out, "{} bytes in all, ", reply.len).ok();
            }
            return Ok(write!(out, "context {context}, tag {tag:#x})"));
        }
        let body = Body::parse(prefix, &mut self.0)?;
        write!(out, "{:?} #{number} (count {count}", body.kind().0).ok();
        let details = match body {
            Body::Chunk { range, .. } | Body::Ask { range, .. } => {
                write!(out, ", bytes {}..{}", range.offset, range.end())
            }
            Body::Credit(totals) => {
                write!(out, ", {} envelopes, {} bytes", totals.granted[0], totals.granted[1])
            }
            Body::Status(_, status) => status.0.iter().try_for_each(|link| {
                write!(
                    out,
                    "; rail {}: floor {}, taken {}",
                    link.writer_rail, link.floor, link.taken
                )
            }),
            _ => Ok(()),
        };
        Ok(details.and_then(|()| write!(out, ")")))
    }
}

impl fmt::Display for Header<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.describe(out)
            .unwrap_or_else(|_| write!(out, "header {}", super::record::Bytes(self.0)))
    }
}
