//! Opens connections, fails them, fences them and closes them.

use rerail_core::{Event, Fault};

use super::{End, Fabric, State, other};
use crate::sim::clock::Timer;
use crate::sim::env::Env;
use crate::sim::faults::{Injection, PortId};
use crate::sim::inbox::Input;
use crate::sim::outcome::Mark;
use crate::sim::packet::Packet;
use crate::sim::scenario::FaultKind;
use crate::sim::step::Step;
use crate::sim::time::nanos;

impl Fabric {
    /// Creates both ends of a connection from a port of `process` to `peer`. Returns the first.
    pub fn create(&mut self, env: &Env, process: usize, port: PortId, peer: usize) -> usize {
        self.ends.push(End { process, ..End::new(env.scenario, port) });
        self.ends.push(End::new(env.scenario, PortId { peer, ..port }));
        self.ends.len() - 2
    }

    /// Starts to connect a new end, whose socket must have its name.
    pub fn dial(&mut self, env: &mut Env, end: usize) {
        let port = self.ends[end].port;
        env.on_step(port, Step::Dial);
        if env.faults.is_active(port, FaultKind::Down) {
            self.ends[end].has_gap = true;
            self.fail(env, end, Mark::PortDown);
        } else {
            self.send_packet(env, end, Packet::Dial);
        }
    }

    pub fn send_hello(&mut self, env: &mut Env, end: usize, hello: &[u8]) {
        env.on_step(self.ends[end].port, Step::Hello);
        self.send_packet(env, end, Packet::Hello(hello.to_vec()));
    }

    /// Applies the immediate effect of a fault to the ends that it covers.
    pub fn inject(&mut self, env: &mut Env, injection: &Injection) {
        for end in 0..self.ends.len() {
            match injection.kind {
                _ if !injection.covers(self.ends[end].port) => {}
                FaultKind::Down => self.fail(env, end, Mark::PortDown),
                FaultKind::Error => self.fail(env, end, Mark::OneEndFailed),
                FaultKind::Reset => {
                    for end in [end, other(end)] {
                        self.ends[end].has_gap = true;
                        self.fail(env, end, Mark::Reset);
                    }
                }
                FaultKind::Corrupt => self.ends[end].corrupt_next = true,
                FaultKind::Damage(part, None) => self.ends[end].damage_next = Some(part),
                _ => {}
            }
        }
    }

    /// Puts an end in the error state, which flushes its send queue. The mark names the cause.
    pub fn fail(&mut self, env: &mut Env, index: usize, mark: Mark) {
        let end = &mut self.ends[index];
        if end.state == State::Open && end.socket.name().is_some() && !end.failed {
            end.failed = true;
            env.stats.mark(mark);
            env.push_input(end.process, Input::Failed(index, Fault::Broken));
            self.flush(env, index);
        }
    }

    fn flush(&mut self, env: &mut Env, end: usize) {
        env.stats.mark_if(!self.ends[end].queue.is_empty(), Mark::QueueFlushed);
        self.ends[end].queue.clear();
    }

    pub fn start_fence(&mut self, env: &mut Env, index: usize) {
        let end = &mut self.ends[index];
        end.state = State::Fencing;
        env.on_step(end.port, Step::Fence);
        env.clock.schedule(env.now() + nanos(end.network.fence_time), Timer::FenceEnd, index);
    }

    /// Ends a fence, unless a fault holds it up.
    pub fn end_fence(&mut self, env: &mut Env, index: usize) {
        let End { state, port, process, .. } = self.ends[index];
        if state != State::Fencing {
            return;
        }
        if let Some(until) = env.faults.active_until(port, FaultKind::SlowFence) {
            env.stats.mark(Mark::SlowFence);
            return env.clock.schedule(until, Timer::FenceEnd, index);
        }
        self.close(env, index);
        if let Some(name) = self.ends[index].socket.name() {
            env.push_input(process, Input::Event(Event::Fenced(name)));
        }
    }

    /// Closes an end. From now on nothing there touches memory.
    pub fn close(&mut self, env: &mut Env, index: usize) {
        if std::mem::replace(&mut self.ends[index].state, State::Closed) == State::Closed {
            return;
        }
        self.flush(env, index);
        self.count_interrupted_work(env, index);
        self.ends[index].socket.release_memory().for_each(|span| env.checker.unpin(span));
        if self.ends[index].network.stream {
            self.send_packet(env, index, Packet::Reset);
        }
    }

    /// Closes all ends of a process, as its host does when the process dies.
    pub fn close_all(&mut self, env: &mut Env, process: usize) {
        for end in 0..self.ends.len() {
            if self.ends[end].process == process {
                self.close(env, end);
            }
        }
    }

    /// Records the hard cases that closing an end leaves for recovery.
    fn count_interrupted_work(&self, env: &mut Env, index: usize) {
        let (end, remote) = (&self.ends[index], &self.ends[other(index)]);
        let mut arrived = false;
        for frame in end.socket.posts_received_by(&remote.socket) {
            env.stats.frames(frame).unconfirmed += 1;
            arrived = true;
        }
        let lost =
            end.unread_bytes > 0 && !end.socket.has_posts() && (end.has_gap || remote.failed);
        env.stats.mark_if(arrived, Mark::FailedSendArrived);
        env.stats.mark_if(lost, Mark::FinishedSendLost);
        env.stats.mark_if(end.unannounced_writes > 0, Mark::WriteWithoutNotice);
        if let Some(mark) = end.half_done {
            env.stats.mark(mark);
        }
    }
}
