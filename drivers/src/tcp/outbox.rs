//! Frames on their way to a socket. Headers and small payloads are packed together, and larger
//! payloads are written from where they are, all in one system call.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use rerail_core::{Connection, Event, MAX_HEADER, Post, Span};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use socket2::Socket;

use super::LENGTH;
use crate::host::Host;

const PACKED_SIZE: usize = 64 << 10;

/// Up to this length, copying a payload costs less than an entry in the gather list.
const PACKED_PAYLOAD: usize = 1024;

const MOST_PIECES: usize = 128;

#[derive(Debug)]
enum Piece {
    Packed(Range<usize>),
    Payload(Span),
}

#[derive(Debug)]
pub(super) struct Outbox {
    packed: Box<[u8]>,
    /// The part of `packed` that is filled, but in no piece yet.
    open: Range<usize>,
    /// Each piece, and the last frame that is complete when it is written.
    pieces: VecDeque<(Piece, Option<u64>)>,
    last_frame: Option<u64>,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            packed: vec![0; PACKED_SIZE].into(),
            open: 0..0,
            pieces: VecDeque::with_capacity(MOST_PIECES),
            last_frame: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.pieces.is_empty()
    }

    fn has_room(&self) -> bool {
        self.open.end + LENGTH + MAX_HEADER + PACKED_PAYLOAD <= PACKED_SIZE
            && self.pieces.len() + 3 <= MOST_PIECES
    }

    /// Pulls frames while there is room, and says whether the engine had no more.
    #[inline]
    pub fn fill(&mut self, host: &mut Host, connection: Connection) -> bool {
        while self.has_room() {
            let (length, frame) = self.packed[self.open.end..].split_at_mut(LENGTH);
            let post =
                frame.first_chunk_mut().and_then(|header| host.engine.pull(connection, header));
            // A rail with no RDMA methods is given only sends.
            let Some(Post::Send { number, header, payload }) = post else { return true };
            let len = payload.len as usize;
            length.copy_from_slice(&((header + len) as u32).to_le_bytes());
            self.open.end += LENGTH + header;
            if len <= PACKED_PAYLOAD {
                frame[header..][..len].copy_from_slice(host.memory.read(payload));
                self.open.end += len;
            } else {
                self.close_packed();
                self.pieces.push_back((Piece::Payload(payload), Some(number)));
            }
            self.last_frame = Some(number);
        }
        false
    }

    fn close_packed(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push_back((Piece::Packed(self.open.clone()), self.last_frame));
            self.open.start = self.open.end;
        }
    }

    /// Writes what the socket takes, and says whether that was everything.
    #[inline]
    pub fn write(
        &mut self,
        host: &mut Host,
        connection: Connection,
        socket: &Socket,
    ) -> io::Result<bool> {
        self.close_packed();
        let bytes = |(piece, _): &(Piece, _)| match piece {
            Piece::Packed(range) => &self.packed[range.clone()],
            Piece::Payload(span) => host.memory.read(*span),
        };
        let result = match self.pieces.len() {
            0 => Ok(0),
            1 => send(socket, bytes(&self.pieces[0]), SendFlags::NOSIGNAL),
            len => {
                let mut slices = [IoSlice::new(&[]); MOST_PIECES];
                slices
                    .iter_mut()
                    .zip(&self.pieces)
                    .for_each(|(slice, piece)| *slice = IoSlice::new(bytes(piece)));
                sendmsg(
                    socket,
                    &slices[..len],
                    &mut SendAncillaryBuffer::default(),
                    SendFlags::NOSIGNAL,
                )
            }
        };
        let written = match result {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            result => result?,
        };
        if let Some(number) = self.consume(written) {
            host.engine.handle(Event::Sent(connection, number));
        }
        if self.pieces.is_empty() {
            self.open = 0..0;
        }
        Ok(self.pieces.is_empty())
    }

    /// Drops the bytes that were written, and returns the last frame that they complete.
    fn consume(&mut self, mut written: usize) -> Option<u64> {
        let mut finished = None;
        while let Some((piece, number)) = self.pieces.front_mut() {
            match piece {
                Piece::Packed(range) if range.len() > written => range.start += written,
                Piece::Payload(span) if span.len > written as u64 => {
                    *span = super::after(*span, written)
                }
                whole => {
                    written -= match whole {
                        Piece::Packed(range) => range.len(),
                        Piece::Payload(span) => span.len as usize,
                    };
                    finished = number.or(finished);
                    self.pieces.pop_front();
                    continue;
                }
            }
            break;
        }
        finished
    }
}
