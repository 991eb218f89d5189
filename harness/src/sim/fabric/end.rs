//! One end of a connection, as its adapter or kernel sees it.

use std::collections::VecDeque;

use rerail_core::{Rail, RemoteKey, Span};

use super::socket::Socket;
use crate::sim::faults::PortId;
use crate::sim::outcome::Mark;
use crate::sim::packet::{Damage, Packet, Read};
use crate::sim::scenario::{Network, Part, Scenario};
use crate::sim::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sim) enum State {
    Open,
    /// The end still sends, and RDMA still lands there.
    Fencing,
    Closed,
}

/// An entry of an end's send queue.
#[derive(Debug)]
pub(super) enum Work {
    Frame { number: u64, header: Vec<u8>, payload: Span },
    Write { from: Span, local: RemoteKey, remote: RemoteKey },
    Read(Read),
    ReadResponse(Read),
}

/// The fields are private to the fabric.
#[derive(Debug)]
pub(in crate::sim) struct End {
    pub(super) port: PortId,
    pub(super) network: Network,
    pub(super) capabilities: Rail,
    /// An end that accepts gets its process when the dial arrives. Until then this is no valid index.
    pub(super) process: usize,
    pub(super) state: State,
    /// The end has reported a fault. It sends nothing more, and drops the frames that it has.
    pub(super) failed: bool,
    pub(super) socket: Socket,

    pub(super) queue: VecDeque<Work>,
    /// This many bytes of the first work in the queue have left.
    pub(super) offset: u64,
    pub(super) transmitting: bool,
    pub(super) corrupt_next: bool,
    /// The next frame that has this part is damaged there.
    pub(super) damage_next: Option<Part>,
    /// The frame that is leaving is damaged at this byte.
    pub(super) damage: Option<(u64, Damage)>,

    /// These packets have left this end, and arrive at the given times.
    pub(super) wire: VecDeque<(Nanos, Packet)>,
    /// The wire has lost a packet, and so delivers no more.
    pub(super) has_gap: bool,
    /// This many bytes of frames have left, and have not been read by the remote driver.
    pub(super) unread_bytes: u64,

    /// This many whole frames have arrived, and have not been read by the driver.
    pub(super) waiting_frames: u16,
    /// An RDMA transfer has landed here in part. The mark says whether it is a write or a read.
    pub(super) half_done: Option<Mark>,
    /// This many writes have landed whole, and the engine has not received their Written frames.
    pub(super) unannounced_writes: u32,
    pub(super) got_corrupt_frame: bool,
    pub(super) got_damaged_frame: bool,
}

impl End {
    pub(super) fn new(scenario: &Scenario, port: PortId) -> Self {
        Self {
            port,
            network: scenario.rails[port.rail],
            capabilities: scenario.capabilities(port.peer, port.rail),
            process: usize::MAX,
            state: State::Open,
            failed: false,
            socket: Socket::default(),
            queue: VecDeque::new(),
            offset: 0,
            transmitting: false,
            corrupt_next: false,
            damage_next: None,
            damage: None,
            wire: VecDeque::new(),
            has_gap: false,
            unread_bytes: 0,
            waiting_frames: 0,
            half_done: None,
            unannounced_writes: 0,
            got_corrupt_frame: false,
            got_damaged_frame: false,
        }
    }

    #[inline]
    pub fn port(&self) -> PortId {
        self.port
    }

    #[inline]
    pub fn network(&self) -> &Network {
        &self.network
    }

    #[inline]
    pub fn capabilities(&self) -> &Rail {
        &self.capabilities
    }

    #[inline]
    pub fn process(&self) -> usize {
        self.process
    }

    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    #[inline]
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// Returns whether it has bytes that have not reached the remote end.
    pub fn is_sending(&self) -> bool {
        !(self.queue.is_empty() && self.wire.is_empty())
    }

    pub fn got_corrupt_frame(&self) -> bool {
        self.got_corrupt_frame
    }

    pub fn got_damaged_frame(&self) -> bool {
        self.got_damaged_frame
    }

    /// Returns whether the end can take another post.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.socket.outstanding() < self.network.room
    }
}
