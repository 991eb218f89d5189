//! Cuts the work in a send queue into packets, and puts them on the wire at the rail's speed.

use rand::RngExt;
use rerail_core::{Access, Span};

use super::end::Work;
use super::{Fabric, State, other};
use crate::sim::clock::Timer;
use crate::sim::env::Env;
use crate::sim::inbox::Input;
use crate::sim::outcome::Mark;
use crate::sim::packet::{Packet, Piece};
use crate::sim::scenario::{FaultKind, Lie};
use crate::sim::step::Frame;
use crate::sim::violation::{Checked, ensure};

/// A packet holds at most what its rail carries in this fraction of a second.
const PACKETS_A_SECOND: u64 = 4000;

impl Fabric {
    /// Sends the next packet of an end, if the end can send.
    #[inline]
    pub fn transmit(&mut self, env: &mut Env, index: usize) -> Checked {
        let end = &mut self.ends[index];
        let blocked = end.network.stream && end.unread_bytes >= end.network.socket_buffer;
        if !blocked
            && end.state != State::Closed
            && let Some(work) = end.queue.pop_front()
        {
            return self.transmit_part(env, index, work);
        }
        end.transmitting = false;
        Ok(())
    }

    /// Sends the next part of `work`, and puts the work back if more of it is left.
    fn transmit_part(&mut self, env: &mut Env, index: usize, mut work: Work) -> Checked {
        let end = &self.ends[index];
        let (port, offset, mut bandwidth) = (end.port, end.offset, end.network.bandwidth);
        for kind in env.faults.between(port, self.ends[other(index)].port) {
            if let FaultKind::Throttle(most) = kind {
                bandwidth = bandwidth.min(most.max(1));
            }
        }
        env.stats.mark_if(bandwidth < end.network.bandwidth, Mark::Throttled);
        let whole = match &work {
            Work::Frame { header, payload, .. } => header.len() as u64 + payload.len,
            Work::Write { from, .. } => from.len,
            Work::Read(_) => 0,
            Work::ReadResponse(read) => read.to.len,
        };
        let longest = bandwidth.div_ceil(PACKETS_A_SECOND).min(env.bytes_to_fault(port));
        let mut len = (whole - offset).min(longest);
        if len > 1 && self.rng.random_ratio(1, 5) {
            // Half of the cuts fall in or near the header.
            let limit = if self.rng.random() { len } else { len.min(48) };
            len = self.rng.random_range(1..limit);
        }
        let last = offset + len == whole;
        let packet = self.cut_packet(env, index, &mut work, offset, len, last)?;
        let end = &mut self.ends[index];
        end.offset = if last { 0 } else { offset + len };
        match work {
            _ if !last => end.queue.push_front(work),
            Work::Frame { number, .. } if end.network.stream => {
                self.complete(env, index, Input::Sent(index, number))
            }
            _ => {}
        }
        let delay = self.retransmission_delay(env, index, len, self.ends[index].queue.is_empty());
        let sent_at = env.now() + (len * 1_000_000_000).div_ceil(bandwidth) + delay;
        env.on_bytes(port, len, sent_at);
        self.send_packet_at(env, index, sent_at, packet);
        env.clock.schedule(sent_at, Timer::Transmit, index);
        Ok(())
    }

    /// Builds the packet for `len` bytes of `work` from `offset` on, and reads its payload from memory.
    fn cut_packet(
        &mut self,
        env: &mut Env,
        end: usize,
        work: &mut Work,
        offset: u64,
        len: u64,
        last: bool,
    ) -> Checked<Packet> {
        let process = self.ends[end].process;
        let part = |span: Span| Span { offset: span.offset + offset, len, ..span };
        Ok(match *work {
            Work::Frame { number, ref mut header, payload } => {
                if offset == 0 {
                    self.tamper(env, end, header);
                    let header = header.len() as u64;
                    self.plan_damage(env, end, header, header + payload.len);
                }
                let frame_len = header.len() + payload.len as usize;
                let payload_sent = offset.saturating_sub(header.len() as u64);
                let mut bytes;
                if last {
                    bytes = std::mem::take(header);
                    if offset > 0 {
                        bytes.drain(..(offset - payload_sent) as usize);
                    }
                } else {
                    bytes = self.new_buffer();
                    bytes.extend(header.iter().skip(offset as usize).take(len as usize));
                }
                let (from, rest) = (payload.offset + payload_sent, len - bytes.len() as u64);
                env.checker.read(
                    process,
                    Span { offset: from, len: rest, ..payload },
                    &mut bytes,
                )?;
                let damage = self.damage(end, offset, &mut bytes);
                self.ends[end].unread_bytes += len;
                Packet::Piece(Piece { number, frame_len, bytes, last, damage })
            }
            Work::Write { from, local, remote } => {
                let covered = self.regions.resolve(end, local, Access::empty(), from)? == from;
                ensure!(covered, Memory, "a write of {from:?} names another buffer's region");
                let mut bytes = self.new_buffer();
                env.checker.read(process, part(from), &mut bytes)?;
                Packet::Write { remote, offset: part(from).offset, bytes, last }
            }
            Work::Read(read) => Packet::Read(read),
            Work::ReadResponse(read) => {
                let from =
                    self.regions.resolve(end, read.remote, Access::REMOTE_READ, part(read.to))?;
                let mut bytes = self.new_buffer();
                env.checker.read(process, from, &mut bytes)?;
                Packet::ReadResponse { read, offset: from.offset, bytes, last }
            }
        })
    }

    /// Changes a header, if a fault or a lie asks for that.
    fn tamper(&mut self, env: &mut Env, end: usize, header: &mut [u8]) {
        if env.lies(Lie::WrongTag) && Frame::of(header) == Some(Frame::Envelope) {
            header[19] ^= 0x80;
        }
        if std::mem::take(&mut self.ends[end].corrupt_next) {
            // Byte 0 is the frame's kind, and byte 2 is part of its number.
            header[if self.rng.random() { 0 } else { 2 }] ^= 0x80;
            self.ends[other(end)].got_corrupt_frame = true;
            env.stats.mark(Mark::HeaderCorrupted);
        }
    }
}
