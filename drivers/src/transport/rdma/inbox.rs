//! The bytes of a connection's packets, cut into frames again. A frame that is whole in a packet is
//! read there, and a chunk lands as it comes.

use std::io;

use rerail_core::{Connection, Span};

use super::packet::LENGTH;
use crate::driver::handshake::MAX_MESSAGE;
use crate::driver::{Host, Offered};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// The beginning of a frame, with its length.
    held: Vec<u8>,
    /// Where the rest of the current chunk goes.
    landing: Option<Span>,
}

/// How long the frame that `bytes` begin with is, with its length, as far as they tell.
fn extent(bytes: &[u8]) -> usize {
    LENGTH.saturating_add(bytes.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize))
}

impl Inbox {
    /// Moves what belongs to the held frame from the front of `bytes`.
    fn top_up(&mut self, bytes: &mut &[u8]) {
        // Once for the length, and once for the rest.
        for _ in 0..2 {
            let part;
            (part, *bytes) = bytes.split_at(bytes.len().min(extent(&self.held) - self.held.len()));
            self.held.extend_from_slice(part);
        }
    }

    /// The next message of the handshake, if `bytes` complete it.
    pub fn message(&mut self, bytes: &mut &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.top_up(bytes);
        match extent(&self.held) {
            len if len > LENGTH + MAX_MESSAGE => Err(io::ErrorKind::InvalidData.into()),
            len if len > self.held.len() => Ok(None),
            _ => Ok(Some(std::mem::take(&mut self.held).split_off(LENGTH))),
        }
    }

    /// Passes on the body of a packet. After an error the connection is of no more use.
    #[inline]
    pub fn frames(
        &mut self,
        host: &mut Host,
        connection: Connection,
        mut bytes: &[u8],
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            if let Some(to) = self.landing {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(to.len as usize));
                host.memory.fill(to, part);
                self.landing = host.landed(connection, to, part.len());
            } else if !self.held.is_empty() {
                self.top_up(&mut bytes);
                if offer(host, connection, &self.held, &mut self.landing)? {
                    self.held.clear();
                }
            } else {
                let frame;
                (frame, bytes) = bytes.split_at(bytes.len().min(extent(bytes)));
                if !offer(host, connection, frame, &mut self.landing)? {
                    self.held.extend_from_slice(frame);
                }
            }
        }
        Ok(())
    }
}

/// Offers the engine as much of one frame as has come, and says whether it was used up.
#[inline]
fn offer(
    host: &mut Host,
    connection: Connection,
    bytes: &[u8],
    landing: &mut Option<Span>,
) -> io::Result<bool> {
    let Some(frame) = bytes.get(LENGTH..) else { return Ok(false) };
    match host.offer(connection, frame, extent(bytes) - LENGTH) {
        Offered::Taken => {}
        Offered::Landing(rest) => *landing = Some(rest),
        Offered::Incomplete => return Ok(false),
        Offered::Dead => return Err(io::ErrorKind::ConnectionAborted.into()),
    }
    Ok(true)
}
