//! The simulated adapters, kernels and wires. They work whether or not a process is running.
//!
//! The fabric calls no engine. It takes posts from drivers, and reports to them through their inboxes.

mod connections;
mod damage;
mod end;
mod loss;
mod posts;
mod receive;
mod regions;
mod socket;
mod transmit;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

pub(super) use self::end::{End, State};
pub(super) use self::socket::Socket;

use self::end::Work;
use self::regions::Regions;
use super::clock::Timer;
use super::env::Env;
use super::faults::Fate;
use super::inbox::Input;
use super::outcome::Mark;
use super::packet::Packet;
use super::scenario::{FaultKind, Lie};
use super::time::{Nanos, nanos};

/// A real transport cuts its data into packets of about this many bytes, which are lost or damaged
/// one by one.
const SEGMENT: u64 = 1500;

/// Returns the index of the other end of the same connection.
#[inline]
fn other(end: usize) -> usize {
    end ^ 1
}

pub(super) struct Fabric {
    /// The two ends of a connection are neighbours, and the one that dialled is first.
    ends: Vec<End>,
    regions: Regions,
    /// These emptied buffers of packets are used again.
    spare_buffers: Vec<Vec<u8>>,
    /// This generator decides where frames are cut into pieces, and which are changed or lost.
    rng: Pcg64Mcg,
}

impl Fabric {
    pub fn new(seed: u64) -> Self {
        let rng = Pcg64Mcg::seed_from_u64(seed);
        Self { ends: Vec::new(), regions: Regions::default(), spare_buffers: Vec::new(), rng }
    }

    pub fn ends(&self) -> &[End] {
        &self.ends
    }

    #[inline]
    pub fn end(&self, end: usize) -> &End {
        &self.ends[end]
    }

    /// Returns the other end of the same connection.
    #[inline]
    pub fn remote_end(&self, end: usize) -> &End {
        &self.ends[other(end)]
    }

    #[inline]
    pub fn socket(&mut self, end: usize) -> &mut Socket {
        &mut self.ends[end].socket
    }

    /// Returns whether packets get through in both directions, to an end that takes them.
    pub fn is_path_alive(&self, env: &Env, end: usize) -> bool {
        [end, other(end)].into_iter().all(|from| {
            let End { state, failed, has_gap, .. } = self.ends[from];
            let is_open = state == State::Open && !failed && !has_gap;
            is_open && matches!(self.fate(env, from, &Packet::Ack(0)), Fate::Delivered)
        })
    }

    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.spare_buffers.push(buffer);
    }

    fn new_buffer(&mut self) -> Vec<u8> {
        self.spare_buffers.pop().unwrap_or_default()
    }

    /// Reports a local completion after the rail's delay, whatever has become of the end by then.
    #[inline]
    pub fn complete(&self, env: &mut Env, end: usize, input: Input) {
        let end = &self.ends[end];
        let due = env.now() + nanos(end.network.completion_time);
        let held_until = env.faults.active_until(end.port, FaultKind::LateCompletions).unwrap_or(0);
        env.stats.mark_if(held_until > due, Mark::CompletionLate);
        env.push_input_at(end.process, due.max(held_until), input);
    }

    #[inline]
    fn fate(&self, env: &Env, from: usize, packet: &Packet) -> Fate {
        let pads_hellos = !env.lies(Lie::UnpaddedHello);
        env.faults.fate(self.ends[from].port, self.ends[other(from)].port, packet, pads_hellos)
    }

    #[inline]
    fn send_packet(&mut self, env: &mut Env, end: usize, packet: Packet) {
        let delay = self.retransmission_delay(env, end, 1, true);
        self.send_packet_at(env, end, env.now() + delay, packet);
    }

    /// Puts a packet on an end's wire. Its last byte leaves at `sent_at`.
    #[inline]
    fn send_packet_at(&mut self, env: &mut Env, end: usize, sent_at: Nanos, packet: Packet) {
        let End { wire, network, .. } = &mut self.ends[end];
        let at = wire.back().map_or(0, |last| last.0).max(sent_at + nanos(network.latency));
        wire.push_back((at, packet));
        env.clock.schedule(at, Timer::Deliver, end);
    }

    #[inline]
    fn enqueue(&mut self, env: &mut Env, end: usize, work: Work) {
        if !self.ends[end].failed {
            self.ends[end].queue.push_back(work);
            self.start_transmitting(env, end);
        }
    }

    /// Makes sure that an end with queued work transmits it.
    #[inline]
    fn start_transmitting(&mut self, env: &mut Env, end: usize) {
        let End { queue, transmitting, .. } = &mut self.ends[end];
        if !queue.is_empty() && !std::mem::replace(transmitting, true) {
            env.clock.schedule(env.now(), Timer::Transmit, end);
        }
    }
}
