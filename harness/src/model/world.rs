//! One state: two processes, the packets between them, and what is left of the bounds.

use std::sync::Arc;

use super::marks::{Marks, Met};
use super::packet::{End, Packet, SIDES, is_invitation};
use super::process::{Input, Output, Phase, Process};
use super::shared::Shared;
use super::space::{Bounds, Space};
use super::step::Step;
use crate::sim::{Checked, Frame, ensure};

/// A process that oversleeps does so past the stall timeout, the keepalive interval and the dial timeout.
const SLEEP: u64 = 600_000_000;

/// A runner takes the turns of processes. The search caches them, and a counterexample records them.
pub(super) trait Runner {
    fn space(&self) -> &Space;

    fn met(&self) -> &Met;

    /// Takes one turn. `once` says that no other run is likely to have the same turn.
    fn turn(
        &mut self,
        process: &mut Shared<Process>,
        input: Input,
        once: bool,
    ) -> Checked<Arc<Output>>;

    /// This is called just before each step is taken.
    fn step(&mut self, _: &mut World, _: Step) {}
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct World {
    pub processes: [Shared<Process>; 2],
    /// The packets in flight are sorted by the end that they go to, and then by age.
    pub in_flight: Vec<(End, Shared<Packet>)>,
    /// Nothing reaches these ends any more.
    pub cut: Vec<End>,
    pub left: Bounds,
    /// Each rail that has had no error has its bit set. A cut clears all bits, and so does passing time.
    pub healthy_rails: u8,
}

impl World {
    pub fn new(space: &Space) -> Self {
        let processes = [0, 1].map(|side| Shared::new(Process::new(space, side)));
        Self {
            processes,
            in_flight: Vec::new(),
            cut: Vec::new(),
            left: space.bounds,
            healthy_rails: 0,
        }
    }

    /// Returns the next packet for an end.
    pub fn head(&self, end: End) -> Option<&Shared<Packet>> {
        self.in_flight.iter().find(|packet| packet.0 == end).map(|packet| &packet.1)
    }

    /// Returns whether a packet can still reach an end.
    pub fn is_reachable(&self, end: End) -> bool {
        !self.cut.contains(&end)
            && (self.processes[end.side].socket(end.name).is_some() || self.head(end).is_some())
    }

    pub fn is_complete(&self) -> bool {
        self.processes.iter().all(|process| process.requests.is_complete())
    }

    /// Takes a step, and returns whether a dial or a fence began in it.
    pub fn take(&mut self, step: Step, runner: &mut impl Runner, once: bool) -> Checked<bool> {
        runner.step(self, step);
        let (side, input) = match step {
            Step::Send(side) => (side, Input::Send),
            Step::Receive(side) => (side, Input::Receive),
            Step::Probe(side) => (side, Input::Probe),
            Step::Deliver(end) => (end.side, Input::Packet(end.name, self.pop_packet(end, runner))),
            Step::Land(end) => (end.side, Input::Landed(end.name)),
            Step::Finish(end) => (end.side, Input::Finished(end.name)),
            Step::Fence(end) => {
                self.mark_failed_sends(end, runner.met());
                (end.side, Input::Fenced(end.name))
            }
            Step::Fail(end) | Step::Reset(end) => {
                self.healthy_rails &= !(1 << end.name.rail);
                (end.side, Input::Failed(end.name))
            }
            Step::Cut { end, both } => {
                self.cut.extend([end, end.far()].into_iter().take(if both { 2 } else { 1 }));
                self.cut.sort();
                self.healthy_rails = 0;
                self.sweep(runner);
                return Ok(false);
            }
            Step::Tick(side) | Step::Sleep(side) => {
                self.healthy_rails = 0;
                let due = self.processes[side].next_timer().filter(|_| step == Step::Tick(side));
                (side, Input::Time(due.unwrap_or(SLEEP)))
            }
        };
        let output = runner.turn(&mut self.processes[side], input, once)?;
        runner.met().mark(output.marks);
        for (name, packet) in &output.packets {
            let end = End { name: *name, side: 1 - side };
            let index = self.in_flight.partition_point(|other| other.0 <= end);
            self.in_flight.insert(index, (end, packet.clone()));
        }
        self.sweep(runner);
        let lost = self.processes[side].requests.undelivered(&self.processes[1 - side].requests);
        let (sender, send) = (SIDES[side], lost.unwrap_or_default());
        ensure!(lost.is_none(), Delivered, "send {send} of {sender} succeeds before it arrives");
        Ok(output.began_dial_or_fence)
    }

    fn pop_packet(&mut self, end: End, runner: &impl Runner) -> Shared<Packet> {
        let (_, packet) =
            self.in_flight.remove(self.in_flight.partition_point(|other| other.0 < end));
        let dialler = self.processes[1 - end.side].socket(end.name);
        if matches!(*packet, Packet::Hello(_))
            && dialler.is_none_or(|socket| socket.phase == Phase::Fencing)
        {
            runner.met().mark(Marks::HELLO_LATE);
        }
        packet
    }

    /// Drops the packets that can have no effect, and forgets the cuts that can have none.
    fn sweep(&mut self, runner: &impl Runner) {
        let (processes, cut) = (&self.processes, &mut self.cut);
        self.in_flight.retain(|(end, packet)| {
            let lost = cut.contains(end) || runner.space().is_dead(end.name);
            if lost {
                let finished = runner.space().transport(end.name).is_stream();
                runner.met().mark(match (&**packet, packet.frame()) {
                    (Packet::Hello(_), _) => Marks::HELLO_LOST,
                    (Packet::Reply(reply), _) if is_invitation(reply) => Marks::INVITATION_LOST,
                    (Packet::Reply(_), _) => Marks::REPLY_LOST,
                    (_, Some(Frame::Status)) => Marks::STATUS_LOST,
                    (_, Some(Frame::Envelope)) if finished => Marks::FINISHED_SEND_LOST,
                    _ => Marks::empty(),
                });
            }
            !lost && processes[end.side].is_affected_by(end.name, packet)
        });
        cut.retain(|end| processes[end.side].socket(end.name).is_some());
    }

    fn mark_failed_sends(&self, end: End, met: &Met) {
        let (near, far) = (&self.processes[end.side], &self.processes[1 - end.side]);
        let mut failed = near.socket(end.name).into_iter().flat_map(|socket| &socket.unfinished);
        let is_envelope = |span: &rerail_core::Span| span.offset == 0 && span.len > 0;
        if failed.any(|(_, span)| is_envelope(span) && far.requests.has_arrived(span.buffer.0)) {
            met.mark(Marks::FAILED_SEND_ARRIVED);
        }
    }
}
