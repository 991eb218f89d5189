//! Connections, and the packets on their wires.

use std::collections::VecDeque;

use rerail_core::{Connection, Event, Fault, Rail, ReadId, RemoteKey, Span, Storage, Suspension};

use super::check::Checked;
use super::clock::Timer;
use super::faults::Passage;
use super::input::Input;
use super::outcome::Mark;
use super::posts::{Read, Work};
use super::scenario::{FaultKind, Frame, Step};
use super::world::World;
use super::{Nanos, nanos};

/// Part of a frame.
#[derive(Debug)]
pub(super) struct Piece {
    pub number: u64,
    /// The length of the whole frame.
    pub len: usize,
    pub bytes: Vec<u8>,
    pub last: bool,
}

#[derive(Debug)]
pub(super) enum Packet {
    Dial,
    Connected,
    Refused,
    Reset,
    Hello(Vec<u8>),
    Piece(Piece),
    Acknowledge(u64),
    Write { remote: RemoteKey, offset: u64, bytes: Vec<u8>, last: bool },
    Read(Read),
    Response { read: Read, offset: u64, bytes: Vec<u8>, last: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Open,
    /// It still sends, and RDMA still lands.
    Fencing,
    Closed,
}

/// One end of a connection, with the wire that leaves it.
#[derive(Debug, Default)]
pub(super) struct End {
    pub peer: usize,
    pub rail: usize,
    /// What its port says of itself.
    pub terms: Rail,
    /// At the end that accepts, `process` is known when the dial arrives, and `name` after the hello.
    pub process: usize,
    pub name: Option<Connection>,
    pub meeting: u32,
    pub state: State,
    pub up: bool,
    /// It has reported a fault. It sends nothing more, and drops the frames that it has.
    pub failed: bool,

    pub queue: VecDeque<Work>,
    /// How much of the first work has left.
    pub offset: u64,
    pub transmitting: bool,
    /// Posts that the engine has not been told are finished.
    pub unfinished: VecDeque<(u64, Span, Option<Frame>)>,
    pub reads: Vec<(ReadId, Span)>,
    /// The engine may have more for it, as no pull has said otherwise.
    pub ready: bool,
    pub corrupt_next: bool,

    pub wire: VecDeque<(Nanos, Packet)>,
    /// The wire has lost a packet, and so delivers no more.
    pub gap: bool,
    /// Bytes of frames that have left, and that the far driver has not taken.
    pub unread: u64,

    /// The start of the frame that is coming in, or where the rest of it goes.
    pub partial: Vec<u8>,
    pub landing: Option<Span>,
    /// Whole frames that have come, and that the driver has not taken.
    pub waiting: u16,
    /// The number of the last frame that the engine took.
    pub taken: Option<u64>,
    /// An RDMA transfer has landed here in part.
    pub half_done: Option<Mark>,
    /// Writes that have landed whole, and whose Written frames have not been taken.
    pub unnoticed: u32,
    pub got_corrupt: bool,
}

impl<S: Storage> World<'_, S> {
    #[inline]
    pub fn send_packet(&mut self, end: usize, packet: Packet) {
        self.send_packet_at(end, self.now, packet);
    }

    /// Puts a packet on an end's wire, which it has wholly entered at `left`.
    #[inline]
    pub fn send_packet_at(&mut self, end: usize, left: Nanos, packet: Packet) {
        let latency = nanos(self.network(end).latency);
        let wire = &mut self.ends[end].wire;
        let at = wire.back().map_or(0, |last| last.0).max(left + latency);
        wire.push_back((at, packet));
        self.schedule(at, Timer::Deliver, end);
    }

    pub fn deliver(&mut self, from: usize) -> Checked {
        while let Some((at, packet)) = self.ends[from].wire.front()
            && *at <= self.now
        {
            let passage = self.passage(from, matches!(packet, Packet::Hello(_)));
            if let Passage::Held(mark) = passage {
                self.mark(mark);
                break;
            }
            let Some((_, packet)) = self.ends[from].wire.pop_front() else { break };
            match passage {
                _ if self.ends[from].gap => {}
                Passage::Lost(mark) => {
                    self.mark(mark);
                    self.lose(from);
                }
                _ => self.receive_packet(from ^ 1, packet)?,
            }
        }
        Ok(())
    }

    fn lose(&mut self, from: usize) {
        self.ends[from].gap = true;
        if let Some(retries) = self.network(from).retry_time {
            self.schedule(self.now + nanos(retries), Timer::Fail, from);
        }
    }

    /// What the adapter or the kernel does with a packet, whether or not the process is running.
    fn receive_packet(&mut self, index: usize, packet: Packet) -> Checked {
        let stream = self.network(index).stream;
        if self.ends[index].state == State::Closed {
            if stream && !matches!(packet, Packet::Reset) {
                self.send_packet(index, Packet::Reset);
            }
            self.lose(index ^ 1);
            return Ok(());
        }
        let process = self.ends[index].process;
        match packet {
            Packet::Dial => self.receive_dial(index),
            Packet::Connected => self.input(process, Input::Connected(index)),
            Packet::Refused => self.report(index, Fault::Refused),
            Packet::Reset => self.report(index, Fault::Broken),
            Packet::Hello(hello) => self.input(process, Input::Hello(index, hello)),
            Packet::Piece(piece) => {
                if piece.last {
                    self.ends[index].waiting += 1;
                    self.check_window(index)?;
                    if !stream {
                        self.send_packet(index, Packet::Acknowledge(piece.number));
                    }
                }
                self.input(process, Input::Piece(index, piece));
            }
            Packet::Acknowledge(number) => self.complete(index, Input::Finished(index, number)),
            Packet::Write { remote, offset, bytes, last } => {
                self.land_write(index, remote, offset, &bytes)?;
                self.recycle(bytes);
                self.note_rdma(index, last, Mark::HalfDoneWrite);
                self.ends[index].unnoticed += u32::from(last);
            }
            Packet::Read(read) => self.post_work(index, Work::Response(read)),
            Packet::Response { read, offset, bytes, last } => {
                self.land_read(index, read, offset, &bytes)?;
                self.recycle(bytes);
                self.note_rdma(index, last, Mark::HalfDoneRead);
                if last {
                    self.complete(index, Input::Read(index, read.id));
                }
            }
        }
        Ok(())
    }

    fn note_rdma(&mut self, end: usize, last: bool, half_done: Mark) {
        self.ends[end].half_done = (!last).then_some(half_done);
        if !last {
            self.step(end, Step::Part);
        }
        self.mark_if(self.ends[end].state == State::Fencing, Mark::RdmaDuringFence);
    }

    fn receive_dial(&mut self, index: usize) {
        let peer = self.ends[index].peer;
        let process = self.latest[peer];
        let listens = self.ledger.is_alive(process) && self.scenario.peers[peer].settings.listens;
        let released = self.processes[process].engine.suspension() == Suspension::Suspended;
        if listens && !released && !self.suffers(index, FaultKind::Refuse) {
            self.ends[index].process = process;
            self.send_packet(index, Packet::Connected);
        } else {
            self.mark(Mark::DialRefused);
            self.ends[index].state = State::Closed;
            self.send_packet(index, Packet::Refused);
        }
    }

    /// Tells an end's engine of a fault, after the input that it already has.
    fn report(&mut self, index: usize, fault: Fault) {
        self.input(self.ends[index].process, Input::Failed(index, fault));
    }

    /// Puts an end in the error state, which flushes its queues.
    pub fn fail(&mut self, index: usize, mark: Mark) {
        let end = &mut self.ends[index];
        if end.state == State::Open && end.name.is_some() && !end.failed {
            end.failed = true;
            self.mark(mark);
            self.flush(index);
            self.report(index, Fault::Broken);
        }
    }

    fn flush(&mut self, index: usize) {
        self.mark_if(!self.ends[index].queue.is_empty(), Mark::QueueFlushed);
        self.ends[index].queue.clear();
    }

    /// Ends a fence, unless a fault holds it up.
    pub fn end_fence(&mut self, index: usize) {
        if self.ends[index].state != State::Fencing {
            return;
        }
        if let Some(until) = self.suffers_until(index, FaultKind::SlowFence) {
            self.mark(Mark::SlowFence);
            return self.schedule(until, Timer::Fence, index);
        }
        self.close(index);
        if let End { process, name: Some(name), .. } = self.ends[index] {
            self.input(process, Input::Event(Event::Fenced(name)));
        }
    }

    /// From now on nothing at this end touches memory.
    pub fn close(&mut self, index: usize) {
        if std::mem::replace(&mut self.ends[index].state, State::Closed) == State::Closed {
            return;
        }
        self.flush(index);
        let (end, far) = (&self.ends[index], &self.ends[index ^ 1]);
        let arrived = end.unfinished.front().is_some_and(|post| Some(post.0) <= far.taken);
        let lost = end.unread > 0 && end.unfinished.is_empty() && (end.gap || far.failed);
        for post in end.unfinished.iter().take_while(|post| Some(post.0) <= far.taken) {
            self.outcome.frames_of(post.2).unconfirmed += 1;
        }
        self.mark_if(arrived, Mark::FailedSendArrived);
        self.mark_if(lost, Mark::FinishedSendLost);
        self.mark_if(self.ends[index].unnoticed > 0, Mark::WriteWithoutNotice);
        if let Some(mark) = self.ends[index].half_done {
            self.mark(mark);
        }
        let end = &mut self.ends[index];
        let posts = end.unfinished.drain(..).map(|post| post.1);
        let reads = end.reads.drain(..).map(|read| read.1);
        for span in posts.chain(reads).chain(end.landing.take()) {
            self.ledger.unpin(span);
        }
        if self.network(index).stream {
            self.send_packet(index, Packet::Reset);
        }
    }

    /// Whether packets get through in both directions, to an end that takes them.
    pub fn is_sound(&self, index: usize) -> bool {
        [index, index ^ 1].into_iter().all(|from| {
            let end = &self.ends[from];
            let open = end.state == State::Open && !end.failed && !end.gap;
            open && matches!(self.passage(from, false), Passage::Clear)
        })
    }
}
