//! Passing a frame to the engine, and its payload to where the engine says.

use std::ptr::NonNull;

use rerail_core::{Arrival, Connection, Event, Growable, Span};

use super::Host;
use crate::memory::{Memory, Outcome};

/// What has become of the bytes of a frame. No later release adds to this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Intake {
    /// They were a whole frame, which is dealt with.
    Taken,
    /// They were a chunk of a large message, or began one. Give the rest to [`Host::land`].
    Chunk {
        /// How many of its bytes have yet to come, perhaps none.
        left: usize,
    },
    /// Offer them again, from the frame's start, when more has come. The frame is no longer than
    /// the eager limit plus [`MAX_HEADER`](rerail_core::MAX_HEADER), or it is a chunk.
    Incomplete,
    /// The connection is being restarted. Read no more from it.
    Dead,
}

/// The fast path for the frames of one connection, from [`Host::inlet`].
#[derive(Debug)]
pub struct Inlet<'a> {
    engine: rerail_core::Inlet<'a, Growable>,
    memory: &'a mut Memory,
}

impl Inlet<'_> {
    /// Passes on the next frame, whole, if it is a small message that a receive waits for, and says
    /// whether it did. If not, give the same frame to [`Host::take`].
    #[inline]
    pub fn take(&mut self, frame: &[u8]) -> bool {
        self.engine.deliver(frame).map(|delivered| self.memory.deliver(delivered)).is_some()
    }
}

impl Host {
    /// Passes on the next frame of a connection, whole, and copies its payload to where it belongs.
    /// A frame is no longer than the [`max_frame`](rerail_core::Rail::max_frame) of its rail, unless
    /// the peer is broken. Any bytes will do: the engine restarts a connection for a malformed one.
    ///
    /// Returns false if the connection is being restarted, and no more should be read from it.
    #[inline]
    pub fn take(&mut self, connection: Connection, frame: &[u8]) -> bool {
        !matches!(self.take_part(connection, frame, frame.len()), Intake::Incomplete | Intake::Dead)
    }

    /// As [`take`](Self::take), for as much as has come of a frame of `len` bytes. So a chunk needs
    /// no buffer of the driver's that holds all of it.
    pub fn take_part(&mut self, connection: Connection, bytes: &[u8], len: usize) -> Intake {
        if !self.is_ours(connection) {
            return Intake::Dead;
        }
        let arrival = self.engine.arrive(connection, bytes, len);
        self.place(connection, arrival, &bytes[..bytes.len().min(len)])
    }

    /// Opens the quickest way to pass on a run of small frames. With `None`, use [`take`](Self::take).
    #[inline]
    pub fn inlet(&mut self, connection: Connection) -> Option<Inlet<'_>> {
        if !self.is_ours(connection) {
            return None;
        }
        // This is set beforehand, as no driver opens an inlet without input.
        self.completed = true;
        Some(Inlet { engine: self.engine.inlet(connection)?, memory: &mut self.memory })
    }

    /// Does what the engine has said with as much of a frame as has come.
    fn place(&mut self, connection: Connection, arrival: Arrival, bytes: &[u8]) -> Intake {
        match arrival {
            Arrival::Taken => {}
            Arrival::Deliver { header, to } => {
                self.memory.fill(to, &bytes[header..]);
                self.complete_receives();
            }
            Arrival::Stash { header, stash } => self.memory.copies.stash(stash, &bytes[header..]),
            Arrival::Land { header, to } => {
                self.memory.fill(to, &bytes[header..]);
                return Intake::Chunk { left: self.advance(connection, to, bytes.len() - header) };
            }
            Arrival::Incomplete => return Intake::Incomplete,
            Arrival::Dead => return Intake::Dead,
        }
        Intake::Taken
    }

    /// Passes on the completions of receives, after which an [`Inlet`] can open again.
    #[inline]
    pub(in crate::endpoint) fn complete_receives(&mut self) {
        while let Some(done) = self.engine.poll_received() {
            self.completed |= self.memory.complete(done.buffer, Outcome::Received(done.result));
        }
    }

    /// Tells the engine that the first `len` bytes of `span` are in place, and returns how many are left.
    fn advance(&mut self, connection: Connection, span: Span, len: usize) -> usize {
        let len = span.len.min(len as u64);
        let rest = Span { offset: span.offset + len, len: span.len - len, ..span };
        self.connections.set_landing(connection, Some(rest).filter(|rest| rest.len > 0));
        self.engine.handle(if rest.len > 0 { Event::Moved } else { Event::Landed }(connection));
        rest.len as usize
    }

    fn landing(&self, connection: Connection) -> Option<Span> {
        let span = self.connections.landing(connection)?;
        (self.is_ours(connection) && self.memory.is_lent(span)).then_some(span)
    }

    /// Passes on the next bytes of a [chunk](Intake::Chunk), and returns how many are left. Any
    /// beyond the chunk's end are ignored.
    pub fn land(&mut self, connection: Connection, bytes: &[u8]) -> usize {
        self.landing(connection).map_or(0, |span| {
            self.memory.fill(span, bytes);
            self.advance(connection, span, bytes.len())
        })
    }

    /// Where the next bytes of a [chunk](Intake::Chunk) go, so that a driver can read them straight
    /// there, and then call [`landed`](Self::landed). It may be only part of what is left. With
    /// `None`, use [`land`](Self::land).
    ///
    /// The memory is valid for writing until the next call on this host, and may be uninitialised.
    pub fn landing_place(&mut self, connection: Connection) -> Option<NonNull<[u8]>> {
        self.memory.place(self.landing(connection)?)
    }

    /// Says that `len` bytes are in the [`landing_place`](Self::landing_place), and returns how many
    /// of the chunk are left.
    pub fn landed(&mut self, connection: Connection, len: usize) -> usize {
        self.landing(connection).map_or(0, |span| self.advance(connection, span, len))
    }

    /// As [`take`](Self::take), for a frame whose payload is in memory that no reference may cover,
    /// such as what another process can write. The payload is copied just once where that can be.
    ///
    /// `frame` has the whole frame's length, and begins with the header. The rest of it is scratch
    /// space, for which the two `payload` parts stand.
    ///
    /// # Panics
    /// If the payload is longer than `frame`.
    ///
    /// # Safety
    /// Both parts must be valid for reads, and initialised.
    pub unsafe fn take_scattered(
        &mut self,
        connection: Connection,
        frame: &mut [u8],
        payload: [NonNull<[u8]>; 2],
    ) -> Intake {
        if !self.is_ours(connection) {
            return Intake::Dead;
        }
        // Copies as much of the payload as fits `to`.
        let read = |mut to: NonNull<[u8]>| {
            for part in payload {
                let len = part.len().min(to.len());
                // SAFETY: the caller vouches for `part`, and `to` is other memory that is ours to write.
                to = unsafe {
                    part.cast::<u8>().copy_to_nonoverlapping(to.cast(), len);
                    NonNull::slice_from_raw_parts(to.cast::<u8>().add(len), to.len() - len)
                };
            }
        };
        let start = frame.len().checked_sub(payload[0].len() + payload[1].len());
        let start = start.expect("a frame holds its payload");
        let arrival = self.engine.arrive(connection, frame, frame.len());
        if let Arrival::Deliver { header, to } | Arrival::Land { header, to } = arrival
            && header == start
            && let Some(place) = self.memory.place(to).filter(|place| place.len() as u64 == to.len)
        {
            read(place);
            return match arrival {
                Arrival::Land { .. } => {
                    Intake::Chunk { left: self.advance(connection, to, place.len()) }
                }
                _ => Intake::Taken,
            };
        }
        read(NonNull::from(&mut frame[start..]));
        self.place(connection, arrival, frame)
    }
}
