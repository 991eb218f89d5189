//! The last call of each frequent kind. The next is mostly like it, and then takes 2 or 4 bytes.
//!
//! The recorder and the reader each keep this, from the start of a block, in the same way.

use super::call::Call;
use super::outcome::{Brief, Outcome};
use super::record::Bytes;
use crate::names::{Buffer, Connection, LinkId, PeerId};
use crate::request::{Message, Selector};
use crate::table::Id;
use crate::wire::Kind;

/// The lengths of an eager envelope's header, without and with the caller's 64 bits.
const PLAIN: usize = 20;
const WITH_DATA: usize = 28;

/// Counts up the frame's number and the sequence number, in the first 8 bytes of such a header.
const NEXT: u64 = 1 << 16 | 1 << 48;

/// A length that nothing has had yet in this block.
pub(super) const UNKNOWN: u64 = u64::MAX;

#[derive(Clone, Debug)]
pub(super) struct Last {
    pub send: (Message, u64),
    pub receive: (Selector, u64),
    pub pull: Connection,
    pub inline: Connection,
    /// The sequence number of the last envelope that was pulled. Only the recorder keeps this.
    pub sequence: u16,
    /// The payload of the last envelope that was pulled, and the length of the last message received.
    pub posted: u64,
    pub received: u64,
    /// The connection and the length of the last envelope that arrived.
    pub arrive: (Connection, u64),
    /// The first 8 bytes of the next one's header, and all of the last one's.
    next: u64,
    header: [u8; WITH_DATA],
    header_len: usize,
}

/// Compares connections in two steps, where the derived equality takes three.
#[inline]
pub(super) fn same(a: Connection, b: Connection) -> bool {
    a.link.0.to_bits() == b.link.0.to_bits() && a.epoch == b.epoch
}

impl Last {
    pub fn new() -> Self {
        let nowhere = Connection { link: LinkId(Id::default()), epoch: 0 };
        Self {
            send: (Message::new(PeerId(Id::default()), 0), UNKNOWN),
            receive: (Selector::any_source(0), UNKNOWN),
            pull: nowhere,
            inline: nowhere,
            sequence: 0,
            posted: UNKNOWN,
            received: UNKNOWN,
            arrive: (nowhere, UNKNOWN),
            next: 0,
            header: [0; WITH_DATA],
            header_len: PLAIN,
        }
    }

    /// Learns from a call that was written in full.
    #[inline]
    pub fn note_call(&mut self, call: &Call) {
        match *call {
            Call::Send { message, len, .. } | Call::SendInline { message, len } => {
                self.send = (message, len)
            }
            Call::Receive { selector, capacity, .. } => self.receive = (selector, capacity),
            Call::Pull { connection } => self.pull = connection,
            Call::Arrive { connection, header, came, len }
                if came == len && self.expect(header.0, len) =>
            {
                self.arrive.0 = connection;
                self.advance();
            }
            _ => {}
        }
    }

    /// Learns from an outcome that was written in full.
    #[inline]
    pub fn note_outcome(&mut self, outcome: &Outcome) {
        match *outcome {
            Outcome::Inline(connection) => self.inline = connection,
            Outcome::Post(_, Bytes(header)) => {
                self.sequence = sequence(header).unwrap_or(self.sequence)
            }
            _ => {}
        }
        match outcome.brief() {
            Some(Brief::Envelope { len, .. }) => self.posted = len,
            Some(Brief::Received { len, .. }) => self.received = len,
            _ => {}
        }
    }

    /// Takes this as the next frame to arrive, if it is an eager envelope.
    #[inline]
    pub fn expect(&mut self, header: &[u8], len: u64) -> bool {
        let Some(plain @ &[kind, ..]) = header.first_chunk::<PLAIN>() else { return false };
        match (header.len(), header.last_chunk::<8>()) {
            _ if kind != Kind::Envelope as u8 => return false,
            (PLAIN, _) => {}
            (WITH_DATA, Some(data)) => self.header[PLAIN..].copy_from_slice(data),
            _ => return false,
        }
        self.header[..PLAIN].copy_from_slice(plain);
        (self.next, self.header_len, self.arrive.1) = (start(plain), header.len(), len);
        true
    }

    /// Whether this is all of the frame that is expected.
    #[inline]
    pub fn expects(&self, connection: Connection, bytes: &[u8], len: usize) -> bool {
        let Some(plain) = bytes.first_chunk::<PLAIN>() else { return false };
        len as u64 == self.arrive.1
            && bytes.len() >= len
            && same(connection, self.arrive.0)
            && start(plain) == self.next
            && plain[8..] == self.header[8..PLAIN]
            && (self.header_len == PLAIN
                || bytes.get(PLAIN..WITH_DATA) == Some(&self.header[PLAIN..]))
    }

    /// Notes that the expected frame has arrived.
    #[inline]
    pub fn advance(&mut self) {
        self.next = self.next.wrapping_add(NEXT);
    }

    pub fn send_call(&self, buffer: Buffer) -> Call<'static> {
        Call::Send { message: self.send.0, buffer, len: self.send.1 }
    }

    pub fn inline_call(&self) -> Call<'static> {
        Call::SendInline { message: self.send.0, len: self.send.1 }
    }

    pub fn receive_call(&self, buffer: Buffer) -> Call<'static> {
        Call::Receive { selector: self.receive.0, buffer, capacity: self.receive.1 }
    }

    /// Returns the call for the frame that arrived last.
    pub fn arrive_call(&mut self) -> Call<'_> {
        self.header[..8].copy_from_slice(&self.next.wrapping_sub(NEXT).to_le_bytes());
        let ((connection, len), header) = (self.arrive, Bytes(&self.header[..self.header_len]));
        Call::Arrive { connection, header, came: len, len }
    }
}

/// Returns the sequence number in the header of an envelope.
#[inline]
pub(super) fn sequence(header: &[u8]) -> Option<u16> {
    let &[kind, .., low, high] = header.first_chunk::<8>()?;
    (kind == Kind::Envelope as u8).then(|| u16::from_le_bytes([low, high]))
}

#[inline]
fn start(&[a, b, c, d, e, f, g, h, ..]: &[u8; PLAIN]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}
