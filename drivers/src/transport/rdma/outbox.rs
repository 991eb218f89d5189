//! The engine's posts for one connection, on their way to its send queue.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use rerail_core::{Connection, Event, MAX_HEADER, Post, ReadId, RemoteKey, Span};

use super::adapter::{Adapter, Operation, Piece, Target};
use super::counters::Counters;
use super::packet::LENGTH;
use super::packets::Packets;
use super::regions::Regions;
use super::send_queue::Then;
use crate::driver::{Host, after};

pub(super) struct Outbox<A: Adapter> {
    pub packets: Packets<A::Registration>,
    /// What is in no packet yet: this part of `head`, and then `payload`.
    head: Vec<u8>,
    unsent: Range<usize>,
    payload: Span,
    /// The frames that the engine has not been told are finished.
    frames: Range<u64>,
    /// The frame and the length of each put that is under way.
    puts: VecDeque<(u64, u32)>,
    /// Reads wait here, and not in the send queue, where they would hold up frames.
    reads: VecDeque<(ReadId, Piece, Target)>,
    /// The lengths of the reads that are under way, and how many there may be.
    reading: VecDeque<u32>,
    pub most_reads: usize,
    /// Room ran out before the engine's work did.
    pub more: bool,
}

fn target(remote: RemoteKey, span: Span) -> Target {
    Target { address: remote.address.wrapping_add(span.offset), key: remote.key as u32 }
}

impl<A: Adapter> Outbox<A> {
    pub fn new(packets: Packets<A::Registration>) -> Self {
        Self {
            packets,
            head: vec![0; LENGTH + MAX_HEADER],
            unsent: 0..0,
            payload: Span::default(),
            frames: 0..0,
            puts: VecDeque::new(),
            reads: VecDeque::new(),
            reading: VecDeque::new(),
            most_reads: 0,
            more: false,
        }
    }

    /// Adds a message of the handshake. They all come before the first frame.
    pub fn greet(&mut self, message: &[u8]) {
        let bytes =
            [&self.head[self.unsent.clone()], &(message.len() as u32).to_le_bytes(), message];
        self.head = bytes.concat();
        self.unsent = 0..self.head.len();
        self.head.resize(self.head.len().max(LENGTH + MAX_HEADER), 0);
    }

    pub fn is_packed(&self) -> bool {
        self.unsent.is_empty() && self.payload.len == 0
    }

    /// Copies what is left of the current frame to packets, and says whether there was room for all.
    #[inline]
    pub fn pack(&mut self, host: &Host, counters: &mut Counters) -> bool {
        while !self.unsent.is_empty() {
            let Some(space) = self.packets.append(self.unsent.len(), counters) else {
                return false;
            };
            space.copy_from_slice(&self.head[self.unsent.start..][..space.len()]);
            self.unsent.start += space.len();
        }
        while self.payload.len > 0 {
            let Some(space) = self.packets.append(self.payload.len as usize, counters) else {
                return false;
            };
            host.memory.gather(self.payload, space);
            self.payload = after(self.payload, space.len());
        }
        true
    }

    /// Pulls while there is room.
    #[inline]
    pub fn fill(
        &mut self,
        host: &mut Host,
        connection: Connection,
        adapter: &A,
        regions: &mut Regions<A>,
        counters: &mut Counters,
    ) -> io::Result<()> {
        self.more = true;
        // A put needs room for the packet that is open, for itself, and for its frame.
        self.start_reads();
        while self.pack(host, counters) && self.packets.queue.room() >= 3 {
            let header = self.head[LENGTH..].first_chunk_mut();
            match header.and_then(|header| host.engine.pull(connection, header)) {
                Some(Post::Send { number, header, payload }) => {
                    self.begin(number, header, payload, counters)
                }
                Some(Post::Write { number, header, from, region, remote }) => {
                    let piece = regions.piece(host, region, from, false)?;
                    let write = Operation::Write { to: target(remote, from), immediate: false };
                    // Frames that were pulled earlier do not wait behind the data.
                    self.packets.close(counters);
                    self.packets.queue.push(write, piece, Then::Put, true);
                    self.packets.follows_put = true;
                    self.puts.push_back((number, piece.len));
                    self.begin(number, header, Span::default(), counters);
                }
                Some(Post::Read { read, to, region, remote }) => {
                    self.reads.push_back((
                        read,
                        regions.piece(host, region, to, true)?,
                        target(remote, to),
                    ));
                    self.start_reads();
                }
                Some(Post::Expose { region, span, access }) => {
                    let key = regions.expose(host, adapter, region, span, access, counters);
                    host.engine.handle(Event::Exposed(region, key));
                }
                Some(_) => return Err(io::ErrorKind::Unsupported.into()),
                None => {
                    self.more = false;
                    break;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn begin(&mut self, number: u64, header: usize, payload: Span, counters: &mut Counters) {
        let len = header + payload.len as usize;
        self.head[..LENGTH].copy_from_slice(&(len as u32).to_le_bytes());
        (self.unsent, self.payload) = (0..LENGTH + header, payload);
        // A frame that comes in one packet needs no second copy at the far end.
        if self.packets.would_split(LENGTH + len) {
            self.packets.close(counters);
        }
        let first = if self.frames.is_empty() { number } else { self.frames.start };
        self.frames = first..number + 1;
        counters.frames += 1;
    }

    /// Starts the reads that may be, leaving the send queue room for the packet that is open.
    #[inline]
    fn start_reads(&mut self) {
        while self.reading.len() < self.most_reads
            && self.packets.queue.room() >= 2
            && let Some((read, piece, from)) = self.reads.pop_front()
        {
            self.packets.queue.push(Operation::Read { from }, piece, Then::Read(read), true);
            self.reading.push_back(piece.len);
        }
    }

    /// Whether a completion may let it go on.
    pub fn is_waiting(&self) -> bool {
        self.more || !self.reads.is_empty() || !self.is_packed()
    }

    /// Takes the success of some work, and so of all before it. Only a `live` connection tells the engine.
    #[inline]
    pub fn complete(
        &mut self,
        host: &mut Host,
        id: u64,
        live: Option<Connection>,
        counters: &mut Counters,
    ) {
        while let Some(then) = self.packets.queue.retire(id) {
            match (then, live) {
                (Then::Staged(position), _) => self.packets.staging.release(position),
                (Then::Put, Some(_)) => {
                    counters.bytes_put +=
                        self.puts.pop_front().map_or(0, |(_, len)| u64::from(len));
                }
                (Then::Read(read), Some(connection)) => {
                    counters.bytes_got += self.reading.pop_front().map_or(0, u64::from);
                    host.engine.handle(Event::Read(connection, read));
                }
                _ => {}
            }
        }
    }

    /// Tells the engine of the frames whose memory is free: those that are copied, up to the first put that is under way.
    #[inline]
    pub fn report(&mut self, host: &mut Host, connection: Connection) {
        let copied = self.frames.end.saturating_sub((!self.is_packed()).into());
        let finished = self.puts.front().map_or(copied, |&(number, _)| number.min(copied));
        if finished > self.frames.start {
            self.frames.start = finished;
            host.engine.handle(Event::Sent(connection, finished - 1));
        }
    }
}
