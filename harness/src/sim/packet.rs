//! The packets that travel on simulated wires.

use rerail_core::{ReadId, RemoteKey, Span};

/// Part of a frame.
#[derive(Debug)]
pub(super) struct Piece {
    /// This is the number of the frame on its connection.
    pub number: u64,
    pub frame_len: usize,
    pub bytes: Vec<u8>,
    pub last: bool,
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
