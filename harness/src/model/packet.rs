//! Connections, and what travels on them.

use std::fmt;

use rerail_core::{ReadId, RemoteKey, Span};

use crate::sim::Frame;

/// The two processes. A has the lower identity, so it dials unasked (rule R6).
pub(super) const SIDES: [char; 2] = ['A', 'B'];

/// A connection, as both its ends know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name {
    pub rail: u8,
    pub dialler: u8,
    /// This counts the dialler's dials on that rail, this one included.
    pub serial: u16,
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { rail, dialler, serial } = *self;
        write!(out, "{}'s connection {serial} of rail {rail}", SIDES[usize::from(dialler)])
    }
}

/// One end of a connection, with the wire that leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct End {
    pub name: Name,
    pub side: usize,
}

impl End {
    pub fn far(self) -> Self {
        Self { side: 1 - self.side, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Read {
    pub id: ReadId,
    pub to: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Packet {
    /// The dialler sends a hello, and gets a reply.
    Hello(Vec<u8>),
    Reply(Vec<u8>),
    /// A firewall turns a dial down.
    Refusal,
    Frame(Vec<u8>),
    /// An RDMA write, with the frame that follows it.
    Write {
        remote: RemoteKey,
        offset: u64,
        bytes: Vec<u8>,
        frame: Vec<u8>,
    },
    Read(Read, RemoteKey),
    Response(Read, Vec<u8>),
}

impl Packet {
    /// Returns whether an adapter handles the packet, even while its connection is being fenced.
    pub fn is_rdma(&self) -> bool {
        matches!(self, Self::Write { .. } | Self::Read(..) | Self::Response(..))
    }

    pub fn frame(&self) -> Option<Frame> {
        match self {
            Self::Frame(frame) | Self::Write { frame, .. } => Frame::of(frame),
            _ => None,
        }
    }
}

/// Returns whether a reply invites a dial (rule R10).
pub(super) fn is_invitation(reply: &[u8]) -> bool {
    // The verdict follows the version.
    reply.get(2) == Some(&7)
}

/// Returns the epoch of a hello.
pub(super) fn epoch_in(hello: &[u8]) -> Option<u64> {
    hello.get(56..)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// Returns the floor of a rail's link in the Status that ends a hello.
pub(super) fn floor_in(hello: &[u8], rail: u8) -> Option<u64> {
    // Each link has its two rails, a pulse, its floor and its acknowledgement.
    let link = hello.rchunks_exact(20).find(|link| link[..2] == [rail, rail])?;
    link[4..].first_chunk().copied().map(u64::from_le_bytes)
}

impl fmt::Display for Packet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self, self.frame()) {
            (_, Some(frame)) => write!(out, "{frame:?}"),
            (Self::Hello(_), _) => out.write_str("hello"),
            (Self::Reply(_), _) => out.write_str("reply"),
            (Self::Refusal, _) => out.write_str("refusal"),
            (Self::Read(..), _) => out.write_str("read"),
            (Self::Response(..), _) => out.write_str("read data"),
            _ => out.write_str("an unknown frame"),
        }
    }
}
