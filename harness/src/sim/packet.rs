//! The packets that travel on simulated wires.

use rerail_core::{ReadId, RemoteKey, Span};

/// The length of a full-sized packet, to which drivers pad their hellos.
pub(super) const FULL_PACKET: u64 = 9000;

/// Where the path has changed a frame, which is what the driver's checksums would show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Damage {
    Header,
    Payload,
}

/// Part of a frame.
#[derive(Debug)]
pub(super) struct Piece {
    /// This is the number of the frame on its connection.
    pub number: u64,
    pub frame_len: usize,
    pub bytes: Vec<u8>,
    pub last: bool,
    /// Each piece of a damaged frame says so.
    pub damage: Option<Damage>,
}

/// An RDMA read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub id: ReadId,
    pub to: Span,
    pub local: RemoteKey,
    pub remote: RemoteKey,
}

#[derive(Debug)]
pub(super) enum Packet {
    Dial,
    Connected,
    Refused,
    Reset,
    Hello(Vec<u8>),
    Piece(Piece),
    /// The remote adapter has the whole frame with this number.
    Ack(u64),
    Write {
        remote: RemoteKey,
        offset: u64,
        bytes: Vec<u8>,
        last: bool,
    },
    Read(Read),
    ReadResponse {
        read: Read,
        offset: u64,
        bytes: Vec<u8>,
        last: bool,
    },
}

impl Packet {
    /// Returns the length of the longest packet that a real transport would send for this. The
    /// simulator's own cuts of a frame are arbitrary, so a piece counts as its whole frame.
    #[inline]
    pub fn size(&self, pads_hellos: bool) -> u64 {
        let len = match self {
            Self::Hello(_) if pads_hellos => return FULL_PACKET,
            Self::Hello(bytes) | Self::Write { bytes, .. } | Self::ReadResponse { bytes, .. } => {
                bytes.len()
            }
            Self::Piece(piece) => piece.frame_len,
            _ => 0,
        };
        FULL_PACKET.min(len as u64)
    }
}
