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
use crate::driver::Host;
use crate::memory::Memory;

const PACKED_SIZE: usize = 64 << 10;

/// Up to this length, copying a payload costs less than an entry in the gather list.
const PACKED_PAYLOAD: usize = 1024;

/// A whole message is copied up to this length. It may then leave with no gather list at all.
const PACKED_MESSAGE: usize = 4096;

const MOST_PIECES: usize = 128;

#[derive(Clone, Debug)]
enum Piece {
    Packed(Range<usize>),
    Payload(Span),
    /// A part of a payload that could not be written in place.
    Gathered(Range<usize>),
}

impl Piece {
    fn len(&self) -> usize {
        match self {
            Self::Packed(range) | Self::Gathered(range) => range.len(),
            Self::Payload(span) => span.len as usize,
        }
    }

    fn skip(&mut self, len: usize) {
        match self {
            Self::Packed(range) | Self::Gathered(range) => range.start += len,
            Self::Payload(span) => *span = super::after(*span, len),
        }
    }
}

#[derive(Debug)]
pub(super) struct Outbox {
    packed: Box<[u8]>,
    /// The part of `packed` that is filled, but in no piece yet.
    open: Range<usize>,
    /// Each piece, and the last frame that is complete when it is written.
    pieces: VecDeque<(Piece, Option<u64>)>,
    last_frame: Option<u64>,
    gathered: Vec<u8>,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            packed: vec![0; PACKED_SIZE].into(),
            open: 0..0,
            pieces: VecDeque::with_capacity(MOST_PIECES),
            last_frame: None,
            gathered: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.pieces.is_empty()
    }

    fn has_room(&self) -> bool {
        self.open.end + LENGTH + MAX_HEADER + PACKED_MESSAGE <= PACKED_SIZE
            && self.pieces.len() + 4 <= MOST_PIECES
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
            if len <= PACKED_PAYLOAD || (len <= PACKED_MESSAGE && host.memory.is_whole(payload)) {
                host.memory.gather(payload, &mut frame[header..][..len]);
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
        while !self.pieces.is_empty() {
            self.gather_front(&host.memory);
            let (offered, written) = self.offer(&host.memory, socket)?;
            if let Some(number) = self.consume(written) {
                host.engine.handle(Event::Sent(connection, number));
            }
            if written < offered {
                return Ok(false);
            }
        }
        self.open = 0..0;
        Ok(true)
    }

    /// Copies the start of the first piece, if it cannot be written in place.
    #[inline]
    fn gather_front(&mut self, memory: &Memory) {
        let Some(&(Piece::Payload(span), number)) = self.pieces.front() else { return };
        if !memory.run(span).is_empty() {
            return;
        }
        let len = PACKED_SIZE.min(span.len as usize);
        self.gathered.resize(PACKED_SIZE, 0);
        memory.gather(span, &mut self.gathered[..len]);
        self.pieces[0] = (Piece::Gathered(0..len), number);
        if len < span.len as usize {
            self.pieces[0].1 = None;
            self.pieces.insert(1, (Piece::Payload(super::after(span, len)), number));
        }
    }

    /// One system call. Returns how many bytes it was offered, and how many it took.
    #[inline]
    fn offer(&self, memory: &Memory, socket: &Socket) -> io::Result<(usize, usize)> {
        let bytes = |piece: &Piece| match piece {
            Piece::Packed(range) => &self.packed[range.clone()],
            Piece::Gathered(range) => &self.gathered[range.clone()],
            Piece::Payload(span) => memory.run(*span),
        };
        let (offered, result) = if let (1, Some((Piece::Packed(range), _))) =
            (self.pieces.len(), self.pieces.front())
        {
            (range.len(), send(socket, &self.packed[range.clone()], SendFlags::NOSIGNAL))
        } else {
            let mut slices = [IoSlice::new(&[]); MOST_PIECES];
            let (mut count, mut offered) = (0, 0);
            'pieces: for mut piece in self.pieces.iter().map(|(piece, _)| piece.clone()) {
                while piece.len() > 0 {
                    let run = bytes(&piece);
                    if run.is_empty() || count == MOST_PIECES {
                        break 'pieces;
                    }
                    slices[count] = IoSlice::new(run);
                    (count, offered) = (count + 1, offered + run.len());
                    piece.skip(run.len());
                }
            }
            (
                offered,
                sendmsg(
                    socket,
                    &slices[..count],
                    &mut SendAncillaryBuffer::default(),
                    SendFlags::NOSIGNAL,
                ),
            )
        };
        match result {
            Err(Errno::AGAIN | Errno::INTR) => Ok((offered, 0)),
            result => Ok((offered, result?)),
        }
    }

    /// Drops the bytes that were written, and returns the last frame that they complete.
    #[inline]
    fn consume(&mut self, mut written: usize) -> Option<u64> {
        let mut finished = None;
        while let Some((piece, number)) = self.pieces.front_mut() {
            if piece.len() > written {
                piece.skip(written);
                break;
            }
            written -= piece.len();
            finished = number.or(finished);
            self.pieces.pop_front();
        }
        finished
    }
}
