//! Delivers packets, and handles them as an adapter or a kernel would.

use rerail_core::{Access, Fault, Span};

use super::end::Work;
use super::{End, Fabric, State, other};
use crate::sim::clock::Timer;
use crate::sim::env::Env;
use crate::sim::faults::Fate;
use crate::sim::inbox::Input;
use crate::sim::outcome::Mark;
use crate::sim::packet::{Packet, Piece};
use crate::sim::scenario::FaultKind;
use crate::sim::step::Step;
use crate::sim::time::nanos;
use crate::sim::violation::{Checked, ensure};

impl Fabric {
    /// Delivers the packets on an end's wire that are due, unless a fault holds them up.
    /// `is_suspended` says whether a process has released its listeners for a suspension.
    pub fn deliver(
        &mut self,
        env: &mut Env,
        from: usize,
        is_suspended: &dyn Fn(usize) -> bool,
    ) -> Checked {
        while let Some((at, packet)) = self.ends[from].wire.front()
            && *at <= env.now()
        {
            let fate = self.fate(env, from, packet);
            if let Fate::Held(mark) = fate {
                env.stats.mark(mark);
                break;
            }
            let Some((_, packet)) = self.ends[from].wire.pop_front() else { break };
            match fate {
                _ if self.ends[from].has_gap => {}
                Fate::Lost(mark) => {
                    env.stats.mark(mark);
                    self.on_packet_lost(env, from);
                }
                _ => self.on_packet(env, other(from), packet, is_suspended)?,
            }
        }
        Ok(())
    }

    /// Records that the driver has read a piece, which makes room in the sender's socket buffer.
    #[inline]
    pub fn on_piece_read(&mut self, env: &mut Env, end: usize, piece: &Piece) {
        self.ends[other(end)].unread_bytes -= piece.bytes.len() as u64;
        self.start_transmitting(env, other(end));
        self.ends[end].waiting_frames -= u16::from(piece.last);
    }

    /// Records that the engine has received the frame that announces an RDMA write.
    pub fn on_write_announced(&mut self, end: usize) {
        let unannounced = &mut self.ends[end].unannounced_writes;
        *unannounced = unannounced.saturating_sub(1);
    }

    fn on_packet_lost(&mut self, env: &mut Env, from: usize) {
        let is_first = !std::mem::replace(&mut self.ends[from].has_gap, true);
        if let Some(time) = self.ends[from].network.keepalive_time.filter(|_| is_first) {
            // The end that dialled is the first of the two.
            env.clock.schedule(env.now() + nanos(time), Timer::KeepaliveFailed, from & !1);
        }
        if let Some(retries) = self.ends[from].network.retry_time {
            env.clock.schedule(env.now() + nanos(retries), Timer::RetriesExhausted, from);
        }
    }

    fn on_packet(
        &mut self,
        env: &mut Env,
        end: usize,
        packet: Packet,
        is_suspended: &dyn Fn(usize) -> bool,
    ) -> Checked {
        let End { process, state, .. } = self.ends[end];
        if state == State::Closed {
            if self.ends[end].network.stream && !matches!(packet, Packet::Reset) {
                self.send_packet(env, end, Packet::Reset);
            }
            self.on_packet_lost(env, other(end));
            return Ok(());
        }
        match packet {
            Packet::Dial => self.on_dial(env, end, is_suspended),
            Packet::Connected => env.push_input(process, Input::Connected(end)),
            Packet::Refused => env.push_input(process, Input::Failed(end, Fault::Refused)),
            Packet::Reset => env.push_input(process, Input::Failed(end, Fault::Broken)),
            Packet::Hello(hello) => env.push_input(process, Input::Hello(end, hello)),
            Packet::Piece(piece) => {
                if piece.last {
                    self.on_whole_frame(env, end, piece.number)?;
                }
                env.push_input(process, Input::Piece(end, piece));
            }
            Packet::Ack(number) => self.complete(env, end, Input::Sent(end, number)),
            Packet::Write { remote, offset, bytes, last } => {
                let part = Span { offset, len: bytes.len() as u64, ..Span::default() };
                let to = self.regions.resolve(end, remote, Access::REMOTE_WRITE, part)?;
                env.checker.write(process, to, &bytes)?;
                self.recycle(bytes);
                self.on_rdma_landed(env, end, last, Mark::HalfDoneWrite);
                self.ends[end].unannounced_writes += u32::from(last);
            }
            Packet::Read(read) => self.enqueue(env, end, Work::ReadResponse(read)),
            Packet::ReadResponse { read, offset, bytes, last } => {
                let to = Span { offset, len: bytes.len() as u64, ..read.to };
                let covered = self.regions.resolve(end, read.local, Access::LOCAL_WRITE, to)? == to;
                ensure!(covered, Memory, "{read:?} names the region of another buffer");
                env.checker.write(process, to, &bytes)?;
                self.recycle(bytes);
                self.on_rdma_landed(env, end, last, Mark::HalfDoneRead);
                if last {
                    self.complete(env, end, Input::Read(end, read.id));
                }
            }
        }
        Ok(())
    }

    fn on_dial(&mut self, env: &mut Env, end: usize, is_suspended: &dyn Fn(usize) -> bool) {
        let (port, lives) = (self.ends[end].port, env.checker.lives());
        let process = lives.latest(port.peer);
        let listens = lives.is_alive(process) && lives.settings(process).listens;
        if listens && !is_suspended(process) && !env.faults.is_active(port, FaultKind::Refuse) {
            self.ends[end].process = process;
            self.send_packet(env, end, Packet::Connected);
        } else {
            env.stats.mark(Mark::DialRefused);
            self.ends[end].state = State::Closed;
            self.send_packet(env, end, Packet::Refused);
        }
    }

    #[inline]
    fn on_whole_frame(&mut self, env: &mut Env, index: usize, number: u64) -> Checked {
        let end = &mut self.ends[index];
        end.waiting_frames += 1;
        // A driver has a receive buffer for each frame of its window, and no more.
        let (waiting, window) = (end.waiting_frames, end.capabilities.window);
        ensure!(waiting <= window, Capabilities, "{waiting} frames wait at end {index}");
        if !end.network.stream {
            self.send_packet(env, index, Packet::Ack(number));
        }
        Ok(())
    }

    fn on_rdma_landed(&mut self, env: &mut Env, end: usize, last: bool, half_done: Mark) {
        let end = &mut self.ends[end];
        end.half_done = (!last).then_some(half_done);
        if !last {
            env.on_step(end.port, Step::Part);
        }
        env.stats.mark_if(end.state == State::Fencing, Mark::RdmaDuringFence);
    }
}
