//! The engine's posts for one connection, on their way to its send queue.

use std::collections::VecDeque;
use std::io;

use rerail_core::{Connection, Event, Post, ReadId, RemoteKey, Span};

use super::adapter::{Adapter, Operation, Piece, Target};
use super::counters::Counters;
use super::packets::Packets;
use super::regions::Regions;
use super::send_queue::Then;
use crate::driver::{Host, Stream};

pub(super) struct Outbox<A: Adapter> {
    pub packets: Packets<A::Registration>,
    /// It has the bytes that are in no packet yet.
    pub stream: Stream,
    /// How many frames have been copied, and how many the engine has been told are finished.
    copied: u64,
    reported: u64,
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
    pub fn new(stream: Stream, packets: Packets<A::Registration>) -> Self {
        Self {
            packets,
            stream,
            copied: 0,
            reported: 0,
            puts: VecDeque::new(),
            reads: VecDeque::new(),
            reading: VecDeque::new(),
            most_reads: 0,
            more: false,
        }
    }

    pub fn is_packed(&self) -> bool {
        self.stream.unsent() == 0
    }

    /// Copies what waits in the stream to packets, and says whether there was room for all.
    #[inline]
    pub fn pack(&mut self, host: &Host, counters: &mut Counters) -> bool {
        // A frame that comes in one packet needs no second copy at the far end.
        if !self.is_packed() && self.packets.would_split(self.stream.unsent()) {
            self.packets.close(counters);
        }
        while !self.is_packed() {
            let Some(space) = self.packets.append(self.stream.unsent(), counters) else {
                return false;
            };
            let len = self.stream.peek(host, space);
            self.stream.consume(len);
        }
        true
    }

    /// Pulls while there is room.
    #[inline]
    pub fn fill(
        &mut self,
        host: &mut Host,
        adapter: &A,
        regions: &mut Regions<A>,
        counters: &mut Counters,
    ) -> io::Result<()> {
        self.more = true;
        // A put needs room for the packet that is open, for itself, and for its frame.
        self.start_reads();
        while self.pack(host, counters) && self.packets.queue.room() >= 3 {
            match self.stream.pull(host) {
                Some(Post::Send { .. }) => counters.frames += 1,
                Some(Post::Write { number, from, region, remote, .. }) => {
                    let piece = regions.piece(host, region, from, false)?;
                    let write = Operation::Write { to: target(remote, from), immediate: false };
                    // Frames that were pulled earlier do not wait behind the data.
                    self.packets.close(counters);
                    self.packets.queue.push(write, piece, Then::Put, true);
                    self.packets.follows_put = true;
                    self.puts.push_back((number, piece.len));
                    counters.frames += 1;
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
                    host.report(Event::Exposed(region, key));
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

    /// Starts the reads that may be, leaving the send queue room for the packet that is open.
    #[inline]
    fn start_reads(&mut self) {
        while self.reading.len() < self.most_reads
            && self.packets.queue.room() >= 3
            && let Some((read, piece, from)) = self.reads.pop_front()
        {
            self.packets.queue.push_read(from, piece, read);
            self.reading.push_back(piece.len);
        }
    }

    /// Returns whether some work is not known to have reached the far end.
    pub fn is_in_flight(&self) -> bool {
        let all_arrived =
            self.packets.is_acked() && self.puts.is_empty() && self.reading.is_empty();
        !all_arrived && !self.packets.queue.is_idle()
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
                    host.report(Event::Read(connection, read));
                }
                _ => {}
            }
        }
    }

    /// Tells the engine of the frames whose memory is free: those that are copied, up to the first put that is under way.
    #[inline]
    pub fn report(&mut self, host: &mut Host, connection: Connection) {
        self.copied = self.stream.take_finished().map_or(self.copied, |number| number + 1);
        let finished =
            self.puts.front().map_or(self.copied, |&(number, _)| number.min(self.copied));
        if finished > self.reported {
            self.reported = finished;
            host.report(Event::Sent(connection, finished - 1));
        }
    }
}
