//! Passing a frame to the engine, and its payload to where the engine says.

use rerail_core::{Arrival, Connection, Event, Span};

use super::{Host, after};

/// What has become of the bytes of a frame.
pub(crate) enum Offered {
    Taken,
    /// They began a chunk, whose rest goes here.
    Landing(Span),
    /// They must be offered again with more.
    Incomplete,
    /// The connection is being restarted.
    Dead,
}

impl Host {
    /// Offers the engine what has come of a frame of `len` bytes.
    #[inline(always)]
    pub(crate) fn offer(&mut self, connection: Connection, frame: &[u8], len: usize) -> Offered {
        match self.engine.arrive(connection, frame, len) {
            Arrival::Taken => {}
            Arrival::Deliver { header, to } => self.memory.fill(to, &frame[header..]),
            Arrival::Stash { header, stash } => self.memory.stash(stash, &frame[header..]),
            Arrival::Land { header, to } => {
                self.memory.fill(to, &frame[header..]);
                if let Some(rest) = self.landed(connection, to, frame.len() - header) {
                    return Offered::Landing(rest);
                }
            }
            Arrival::Incomplete => return Offered::Incomplete,
            Arrival::Dead => return Offered::Dead,
        }
        Offered::Taken
    }

    /// Offers a whole frame. Returns false if no more should be read from the connection.
    #[inline(always)]
    pub(crate) fn take_whole(&mut self, connection: Connection, frame: &[u8]) -> bool {
        matches!(self.offer(connection, frame, frame.len()), Offered::Taken)
    }

    /// Tells the engine that the first `len` bytes of `span` are in place, and returns any rest.
    pub(crate) fn landed(
        &mut self,
        connection: Connection,
        span: Span,
        len: usize,
    ) -> Option<Span> {
        let rest = Some(after(span, len)).filter(|rest| rest.len > 0);
        let event = if rest.is_some() { Event::Moved } else { Event::Landed };
        self.engine.handle(event(connection));
        rest
    }
}
