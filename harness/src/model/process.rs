//! One end: the engine that ships, and all that its driver and its application remember.

use rerail_core::{
    Access, Buffer, Connection, Engine, Identity, PeerId, RailId, RegionId, Span, Stash,
};

use super::marks::Marks;
use super::packet::{Name, Packet, Read};
use super::requests::RequestChecker;
use super::shared::Shared;
use super::space::Space;
use crate::trace::Recordable;

/// Nanoseconds on one process's clock.
pub(super) type Nanos = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    Dialling,
    Up,
    /// The connection takes no more frames, but RDMA still reaches memory.
    Fencing,
}

/// A connection that is not fenced yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Socket {
    pub name: Name,
    pub connection: Connection,
    pub phase: Phase,
    /// This counts the connection's posts, which keeps the states from forming a cycle.
    pub posts: u32,
    /// The engine has not been told that these posts are complete. Each has its frame's number.
    pub unfinished: Vec<(u64, Span)>,
    pub reads: Vec<Read>,
    /// The engine has seen the header of this chunk. Its payload is yet to land in the span.
    pub landing: Option<(Span, Vec<u8>)>,
}

/// Exposed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Region {
    pub id: RegionId,
    pub name: Name,
    pub span: Span,
    pub access: Access,
}

/// An inline frame that the driver keeps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kept {
    pub connection: Connection,
    pub number: u64,
    pub header: Vec<u8>,
    pub payload: Span,
}

/// The input that starts a turn of a process's loop.
#[derive(Clone, Debug, Hash)]
pub(super) enum Input {
    /// The application starts its next send, or its next receive.
    Send,
    Receive,
    /// The application probes for a message from the other end, which makes the links come up.
    Probe,
    Packet(Name, Shared<Packet>),
    Landed(Name),
    Finished(Name),
    Failed(Name),
    Fenced(Name),
    /// This much time has passed.
    Time(Nanos),
}

/// The effects of a turn on the rest of the world.
#[derive(Debug, Default)]
pub(super) struct Output {
    pub packets: Vec<(Name, Shared<Packet>)>,
    pub marks: Marks,
    /// The turn began a dial or a fence.
    pub began_dial_or_fence: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Process {
    pub engine: Recordable,
    pub side: usize,
    pub peer: PeerId,
    pub now: Nanos,
    pub requests: RequestChecker,
    /// The process has dialled this often on each rail.
    pub dials: [u16; 2],
    // These are sorted, so that the order in which they came about makes no new state.
    pub sockets: Vec<Socket>,
    pub regions: Vec<Region>,
    pub stashes: Vec<(Stash, Vec<u8>)>,
    /// The inline frames are in the order of their sends.
    pub kept: Vec<Kept>,
}

impl Process {
    pub fn new(space: &Space, side: usize) -> Self {
        const VALID: &str = "the spaces are constants";
        let identity = |side: usize| Identity { id: side as u64, incarnation: 1 };
        let mut engine = Engine::new(identity(side), space.settings()).expect(VALID);
        let peer = engine.add_peer(identity(1 - side), true).expect(VALID);
        for (id, transport) in (0..).map(RailId).zip(space.rails) {
            engine.set_rail(id, space.capabilities(*transport)).expect(VALID);
            engine.add_link(peer, id, id).expect(VALID);
        }
        Self {
            engine: engine.into(),
            side,
            peer,
            now: 0,
            requests: RequestChecker::new(side, space.messages),
            dials: [0; 2],
            sockets: Vec::new(),
            regions: Vec::new(),
            stashes: Vec::new(),
            kept: Vec::new(),
        }
    }

    pub fn socket(&self, name: Name) -> Option<&Socket> {
        self.sockets.iter().find(|socket| socket.name == name)
    }

    /// Returns whether a packet on its way here can still have an effect.
    pub fn is_affected_by(&self, name: Name, packet: &Packet) -> bool {
        match self.socket(name) {
            Some(socket) => socket.phase != Phase::Fencing || packet.is_rdma(),
            None => matches!(packet, Packet::Hello(_)),
        }
    }

    /// Returns whether a post, a landing or a region can still touch a buffer.
    pub fn pins(&self, buffer: Buffer) -> bool {
        let spans = self.sockets.iter().flat_map(|socket| {
            let posts = socket.unfinished.iter().map(|post| post.1);
            let reads = socket.reads.iter().map(|read| read.to);
            posts.chain(reads).chain(socket.landing.as_ref().map(|landing| landing.0))
        });
        let mut spans = spans.chain(self.regions.iter().map(|region| region.span));
        spans.any(|span| span.len > 0 && span.buffer == buffer)
    }

    /// Returns the time until the engine's next timer.
    pub fn next_timer(&self) -> Option<Nanos> {
        self.engine.deadline().map(|due| due.as_nanos().saturating_sub(self.now))
    }
}
