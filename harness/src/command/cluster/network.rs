//! The connections between ranks, and the virtual clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rerail_core::{Connection, RailId, Transit};

use super::shape::{Fault, LOCAL, Shape};

pub type Nanos = u64;

const LATENCY: Nanos = 25_000;

/// As in TCP, more than one segment is acknowledged at once, and less may take this long.
const SEGMENT: usize = 1448;
const DELAYED_ACK: Nanos = 40_000_000;

/// The transport knows by then that bytes are stuck.
const RETRANSMISSION_TIMEOUT: Nanos = 200_000_000;

/// One end of a connection. The two ends are neighbours, and the one that dialled is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End(u32);

impl End {
    pub fn far(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Debug)]
pub enum Packet {
    /// A dial, and the far host's answer to it.
    Call,
    Connected,
    Hello(Box<[u8]>),
    /// The payload is left out, but for its part in `len`.
    Frame {
        header: Box<[u8]>,
        len: usize,
    },
    Reset,
}

#[derive(Debug)]
struct Socket {
    rank: u32,
    rail: RailId,
    name: Option<Connection>,
    is_open: bool,
    /// When the far host acknowledges the last bytes, how many it has yet to, and since when.
    acknowledged_at: Nanos,
    unacknowledged: usize,
    waiting_since: Nanos,
}

#[derive(Debug)]
pub enum Happening {
    Packet(End, Packet),
    Timer,
}

#[derive(Debug)]
pub struct Network {
    shape: Shape,
    now: Nanos,
    fault: Option<Fault>,
    sockets: Vec<Socket>,
    /// Every packet takes as long, so these are in the order of their arrival.
    packets: VecDeque<(Nanos, End, Packet)>,
    timers: BinaryHeap<Reverse<(Nanos, u32)>>,
}

impl Network {
    pub fn new(shape: Shape) -> Self {
        let (sockets, packets, timers) = Default::default();
        Self { shape, now: 0, fault: None, sockets, packets, timers }
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn strike(&mut self, fault: Fault) {
        self.fault = Some(fault);
    }

    fn socket(&self, end: End) -> &Socket {
        &self.sockets[end.0 as usize]
    }

    fn socket_mut(&mut self, end: End) -> &mut Socket {
        &mut self.sockets[end.0 as usize]
    }

    pub fn rail(&self, end: End) -> RailId {
        self.socket(end).rail
    }

    /// Returns the engine's name for an end. One that accepts has none before the hello.
    pub fn name(&self, end: End) -> Option<Connection> {
        self.socket(end).name
    }

    pub fn set_name(&mut self, end: End, name: Connection) {
        self.socket_mut(end).name = Some(name);
    }

    pub fn dial(&mut self, ranks: [u32; 2], rail: RailId, name: Connection) -> End {
        let end = End(self.sockets.len() as u32);
        self.sockets.extend(ranks.map(|rank| Socket {
            rank,
            rail,
            name: None,
            is_open: true,
            acknowledged_at: 0,
            unacknowledged: 0,
            waiting_since: 0,
        }));
        self.set_name(end, name);
        self.send(end, Packet::Call);
        end
    }

    pub fn send(&mut self, from: End, packet: Packet) {
        let (now, ranks) = (self.now, [from, from.far()].map(|end| self.socket(end).rank));
        let is_lost = self.fault.is_some_and(|it| self.shape.is_struck(it, ranks, self.rail(from)));
        let socket = self.socket_mut(from);
        if let Packet::Frame { len, .. } = packet {
            if socket.acknowledged_at <= now {
                (socket.unacknowledged, socket.waiting_since) = (0, now);
            }
            socket.unacknowledged += len;
            socket.acknowledged_at = match socket.unacknowledged {
                _ if is_lost => Nanos::MAX,
                _ if socket.rail == LOCAL => now,
                ..=SEGMENT => socket.waiting_since + DELAYED_ACK,
                _ => now + 2 * LATENCY,
            };
        }
        if !is_lost {
            // Any packet carries the transport's acknowledgement.
            let far = self.socket_mut(from.far());
            if far.acknowledged_at != Nanos::MAX {
                far.acknowledged_at = far.acknowledged_at.min(now + 2 * LATENCY);
            }
            self.packets.push_back((now + LATENCY, from.far(), packet));
        }
    }

    pub fn close(&mut self, end: End) {
        self.socket_mut(end).is_open = false;
        self.send(end, Packet::Reset);
    }

    pub fn transit(&self, end: End) -> Transit {
        match self.socket(end) {
            socket if socket.acknowledged_at <= self.now => Transit::Delivered,
            socket if self.now - socket.waiting_since >= RETRANSMISSION_TIMEOUT => Transit::Stuck,
            socket if socket.unacknowledged > SEGMENT => Transit::Due,
            _ => Transit::Underway,
        }
    }

    pub fn wake(&mut self, rank: u32, at: Nanos) {
        self.timers.push(Reverse((at.max(self.now), rank)));
    }

    /// Moves the clock to the next happening, and returns that with its rank. If there is none
    /// by `until`, the clock moves there.
    pub fn next(&mut self, until: Nanos) -> Option<(u32, Happening)> {
        loop {
            let packet_at = self.packets.front().map_or(Nanos::MAX, |packet| packet.0);
            let timer_at = self.timers.peek().map_or(Nanos::MAX, |timer| timer.0.0);
            self.now = packet_at.min(timer_at).min(until);
            if packet_at == self.now {
                let (_, end, packet) = self.packets.pop_front()?;
                if self.socket(end).is_open {
                    return Some((self.socket(end).rank, Happening::Packet(end, packet)));
                }
            } else if timer_at == self.now {
                return self.timers.pop().map(|Reverse((_, rank))| (rank, Happening::Timer));
            } else {
                return None;
            }
        }
    }
}
