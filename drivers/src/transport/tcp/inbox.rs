//! Bytes from a socket, cut into frames. Chunks are read straight into their buffers.

use std::io::{self, IoSliceMut};
use std::ops::Range;

use rerail_core::{Connection, MAX_HEADER, Span};
use rustix::io::{Errno, readv};
use rustix::net::{RecvFlags, recv};
use socket2::Socket;

use super::LENGTH;
use crate::driver::{Host, Offered};

/// A read cannot know where the next chunk begins, and what it takes of one must be copied. So it
/// looks ahead only a little after a chunk, enough for a usual message when the socket has been
/// dry, and further while small frames keep coming.
const AHEAD_AFTER_CHUNK: usize = 128;
const AHEAD_WHEN_DRY: usize = 4608;
const MOST_AHEAD: usize = 64 << 10;

/// After so many reads or bytes, other links and our own counts get their turn.
const READS_IN_TURN: usize = 64;
const BYTES_IN_TURN: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Inbox {
    buffer: Box<[u8]>,
    /// The part of it that holds an incomplete frame.
    held: Range<usize>,
    /// What that frame lacks, if it must be held until whole.
    lacking: usize,
    ahead: usize,
    longest_held: usize,
    /// Where the rest of the current chunk goes.
    landing: Option<Span>,
}

impl Inbox {
    pub fn new(eager_limit: usize) -> Self {
        let longest_held = LENGTH + MAX_HEADER + eager_limit;
        let buffer = vec![0; longest_held + MOST_AHEAD].into();
        Self { buffer, held: 0..0, lacking: 0, ahead: AHEAD_WHEN_DRY, longest_held, landing: None }
    }

    /// Reads and passes on what has come, and says whether that was anything.
    /// After an error the connection is of no more use.
    #[inline]
    pub fn read(
        &mut self,
        host: &mut Host,
        connection: Connection,
        socket: &Socket,
    ) -> io::Result<bool> {
        let mut total = 0;
        for _ in 0..READS_IN_TURN {
            let in_place = self.landing.map_or(&mut [][..], |span| host.memory.run_mut(span));
            let landing = in_place.len();
            // What does not land in place passes through our buffer.
            let wanted = match self.landing.map(|span| span.len as usize - landing) {
                None | Some(0) => self.lacking + self.ahead,
                Some(rest) if landing == 0 => rest + self.ahead,
                Some(_) => 0,
            };
            let end = (self.held.end + wanted).min(self.buffer.len());
            let space = &mut self.buffer[self.held.end..end];
            let asked = space.len();
            let result = match landing {
                0 => recv(socket, space, RecvFlags::empty()).map(|(len, _)| len),
                _ => readv(socket, &mut [IoSliceMut::new(in_place), IoSliceMut::new(space)]),
            };
            let len = match result {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(Errno::AGAIN | Errno::INTR) => break,
                result => result?,
            };
            total += len;
            let dry = len < landing + asked;
            self.ahead = if dry {
                AHEAD_WHEN_DRY
            } else {
                (self.ahead * 4).clamp(AHEAD_WHEN_DRY, MOST_AHEAD)
            };
            self.held.end += len.saturating_sub(landing);
            if let Some(span) = self.landing {
                let copied = if landing == 0 { len.min(span.len as usize) } else { 0 };
                host.memory.fill(span, &self.buffer[..copied]);
                self.held.start += copied;
                self.landing = host.landed(connection, span, len.min(landing) + copied);
                self.ahead = AHEAD_AFTER_CHUNK;
            }
            self.pass_on(host, connection)?;
            if dry || total >= BYTES_IN_TURN {
                break;
            }
        }
        Ok(total > 0)
    }

    /// Offers the engine each frame that has begun.
    #[inline]
    fn pass_on(&mut self, host: &mut Host, connection: Connection) -> io::Result<()> {
        self.lacking = 0;
        while let Some((length, rest)) =
            self.buffer[self.held.clone()].split_first_chunk::<LENGTH>()
        {
            let len = u32::from_le_bytes(*length) as usize;
            let frame = &rest[..len.min(rest.len())];
            let here = frame.len();
            match host.offer(connection, frame, len) {
                Offered::Taken => {}
                Offered::Landing(rest) => {
                    (self.landing, self.ahead) = (Some(rest), AHEAD_AFTER_CHUNK)
                }
                Offered::Incomplete => {
                    self.lacking = if LENGTH + len <= self.longest_held { len - here } else { 0 };
                    break;
                }
                Offered::Dead => return Err(io::ErrorKind::ConnectionAborted.into()),
            }
            self.held.start += LENGTH + here;
        }
        if self.held.start > 0 {
            self.buffer.copy_within(self.held.clone(), 0);
            self.held = 0..self.held.len();
        }
        Ok(())
    }
}
