//! Cutting a stream's bytes into messages. A frame that has come whole is read where it is, and a
//! chunk lands as it comes.

use std::io;

use rerail_core::Connection;

use super::LENGTH;
use crate::endpoint::{Handshake, Host, Intake};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// The beginning of a message, with its length.
    held: Vec<u8>,
    /// How much of the current chunk has yet to come.
    landing: usize,
    /// Whether a frame has been held since [`Self::take_used`].
    used: bool,
}

/// Returns how long the message is that `bytes` begin with, with its length, as far as they tell.
#[inline]
fn extent(bytes: &[u8]) -> usize {
    LENGTH.saturating_add(bytes.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize))
}

/// Offers the engine as much of one frame as has come, after its length.
#[inline]
fn offer(host: &mut Host, connection: Connection, message: &[u8]) -> Intake {
    match message.split_first_chunk() {
        Some((len, frame)) => host.take_part(connection, frame, u32::from_le_bytes(*len) as usize),
        None => Intake::Incomplete,
    }
}

/// Passes on whole frames by the fast path for as long as that takes them, and returns the rest.
fn take_small<'a>(host: &mut Host, connection: Connection, mut bytes: &'a [u8]) -> &'a [u8] {
    let Some(mut inlet) = host.inlet(connection) else { return bytes };
    while let Some((len, after)) = bytes.split_first_chunk()
        && let Some((frame, rest)) = after.split_at_checked(u32::from_le_bytes(*len) as usize)
        && inlet.take(frame)
    {
        bytes = rest;
    }
    bytes
}

impl Inbox {
    #[inline]
    pub fn landing(&self) -> usize {
        self.landing
    }

    #[inline]
    pub fn lacking(&self) -> usize {
        if self.held.is_empty() { 0 } else { extent(&self.held) - self.held.len() }
    }

    /// Moves what belongs to the held message from the front of `bytes`.
    fn top_up(&mut self, bytes: &mut &[u8]) {
        // The first round completes the length, and the second takes the rest.
        for _ in 0..2 {
            let part;
            (part, *bytes) = bytes.split_at(bytes.len().min(extent(&self.held) - self.held.len()));
            self.held.extend_from_slice(part);
        }
    }

    /// Returns the next message of the handshake, if `bytes` complete it.
    pub fn message(&mut self, bytes: &mut &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.top_up(bytes);
        match extent(&self.held) {
            len if len > LENGTH + Handshake::MAX_MESSAGE => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the far end speaks another protocol",
            )),
            len if len > self.held.len() => Ok(None),
            _ => Ok(Some(std::mem::take(&mut self.held).split_off(LENGTH))),
        }
    }

    /// Passes on the bytes of a connection that is up, and says whether it can go on.
    pub fn frames(&mut self, host: &mut Host, connection: Connection, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            if self.landing > 0 {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(self.landing));
                self.landing -= part.len();
                host.land(connection, part);
                continue;
            }
            let intake = if self.held.is_empty() {
                bytes = take_small(host, connection, bytes);
                let message;
                (message, bytes) = bytes.split_at(bytes.len().min(extent(bytes)));
                let intake = offer(host, connection, message);
                if intake == Intake::Incomplete {
                    self.held.extend_from_slice(message);
                }
                intake
            } else {
                self.resume(host, connection, &mut bytes)
            };
            match intake {
                Intake::Taken | Intake::Incomplete => {}
                Intake::Chunk { left } => self.landing = left,
                Intake::Dead => return false,
            }
        }
        true
    }

    /// Offers the held frame again, with what `bytes` add to it.
    #[inline(never)]
    fn resume(&mut self, host: &mut Host, connection: Connection, bytes: &mut &[u8]) -> Intake {
        self.top_up(bytes);
        self.used = true;
        let intake = offer(host, connection, &self.held);
        if intake != Intake::Incomplete {
            self.held.clear();
        }
        intake
    }

    /// Says whether it has needed its buffer since the last call.
    #[inline]
    pub fn take_used(&mut self) -> bool {
        std::mem::take(&mut self.used)
    }

    /// Frees the room that holds nothing.
    pub fn shrink(&mut self) {
        self.held.shrink_to_fit();
    }

    pub fn landed(&mut self, host: &mut Host, connection: Connection, len: usize) {
        self.landing -= len.min(self.landing);
        host.landed(connection, len);
    }
}
