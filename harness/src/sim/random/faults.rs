//! The faults of a random run.

use std::time::Duration;

use super::Generator;
use crate::sim::scenario::{
    Among, Direction, Fault, FaultKind, Part, Peer, Port, Rails, Send, Trigger,
};
use crate::sim::step::{Frame, Step};

impl Generator {
    /// Adds a cut that comes when a chunk has landed in part.
    pub(super) fn add_cut_in_chunk(&mut self) {
        let kind = self.pick(&[FaultKind::Reset, FaultKind::Down, FaultKind::Hole(Direction::In)]);
        let trigger = Trigger::Step {
            step: Step::Part,
            skip: self.pick(&[0, 1, 3, 9]),
            delay: Duration::ZERO,
        };
        let lasts = self.up_to(&[5000, 30_000]);
        self.scenario.faults.push(Fault::new(kind, trigger, lasts));
    }

    pub(super) fn add_operator_fault(&mut self) {
        use FaultKind::{MapOut, RemoveRail, Suspend};
        let (other, suspend) = (self.peer(), Suspend(self.micros(&[0, 2000, 100_000, 1_000_000])));
        let kind =
            self.pick(&[MapOut(None), MapOut(Some(other)), RemoveRail, suspend, suspend, suspend]);
        let mut fault = self.fault(kind);
        if kind == suspend && self.one_in(5) {
            (fault.lasts, fault.flaps) = (self.micros(&[4_000_000, 12_000_000]), 0);
        }
        self.scenario.faults.push(fault);
        if kind == suspend && self.one_in(4) {
            self.scenario.faults.push(Fault { peer: Some(other), ..fault });
        }
    }

    pub(super) fn add_fault(&mut self) {
        use FaultKind::*;
        let direction = self.pick(&[Direction::In, Direction::Out, Direction::Both]);
        let cuts =
            [Down, Reset, Error, Hole(direction), Hole(direction), Stall(direction), Corrupt];
        let others =
            [Refuse, LoseHellos, DelayHellos, FailExpose, SlowFence, LateCompletions, Sleep];
        let kinds = if self.one_in(3) { others } else { cuts };
        let kind = self.pick(&kinds);
        let fault = self.fault(kind);
        self.scenario.faults.push(fault);
    }

    /// Adds the faults of paths that work only in part. Many are there from the start.
    pub(super) fn add_path_faults(&mut self) {
        use FaultKind::{Damage, DropDials, DropLarge, Loss, Refuse, Throttle};
        for rail in 0..self.scenario.rails.len() {
            let time = self.micros(&[100_000, 10_000_000]);
            self.scenario.rails[rail].keepalive_time = self.one_in(2).then_some(time);
        }
        if self.one_in(3) {
            self.add_slow_rail_under_bulk();
        }
        for _ in 0..self.pick(&[1, 2, 4]) {
            let part = self.pick(&[Part::Header, Part::Payload, Part::Any]);
            let (one_in, size) = (self.pick(&[5, 50, 1000]), self.pick(&[600, 1500]));
            let damage = [Damage(part, None), Damage(part, Some(one_in))];
            let slow = Throttle(self.pick(&[125_000, 2_500_000]));
            let others = [DropDials, DropDials, Refuse, DropLarge(size), Loss(one_in), slow, slow];
            let kind = if self.one_in(3) { self.pick(&damage) } else { self.pick(&others) };
            let mut fault = self.fault(kind);
            if self.one_in(2) {
                (fault.trigger, fault.peer) = (Trigger::At(Duration::ZERO), Some(self.peer()));
                (fault.lasts, fault.flaps) = (self.up_to(&[100_000, 8_000_000]), 0);
            }
            self.scenario.faults.push(fault);
        }
    }

    /// Adds large messages, and a rail that becomes slow while they are under way.
    fn add_slow_rail_under_bulk(&mut self) {
        let (at, from) = (self.moment(), self.peer());
        let send = Send { to: self.other_than(from), tag: 6, len: 400_000, ..Send::default() };
        self.add_pairs(at, 4, from, send);
        let (step, skip) = (Step::Frame(Frame::Chunk), self.pick(&[0, 4]));
        let trigger = Trigger::Step { step, skip, delay: Duration::ZERO };
        let kind = FaultKind::Throttle(self.pick(&[125_000, 500_000, 2_500_000]));
        let among = Among { peer: Some(from), rail: None, since: at };
        self.scenario
            .faults
            .push(Fault { among, ..Fault::new(kind, trigger, Duration::from_millis(300)) });
        // A link gets stuck behind its backlog only if it may hold large chunks, beside an equal.
        for Peer { settings, ports, .. } in &mut self.scenario.peers {
            (settings.chunk_size, settings.flight_limit) = (64 << 10, 1 << 20);
            settings.max_requests = settings.max_requests.max(16);
            for Port { capabilities, .. } in ports {
                (capabilities.class, capabilities.max_frame) = (0, u32::MAX);
            }
        }
    }

    pub(super) fn fault(&mut self, kind: FaultKind) -> Fault {
        let delay = self.up_to(&[0, 0, 20, 500]);
        let (step, skips) = match self.below(10) {
            8.. => (Step::Part, self.pick(&[2, 10, 50])),
            0..2 => (Step::Any, self.pick(&[30, 300, 1000])),
            2..4 => (Step::Frame(self.pick(Frame::ALL)), self.pick(&[1, 4, 20])),
            4 => (
                self.pick(&[Step::Read, Step::Frame(Frame::Written), Step::Frame(Frame::Chunk)]),
                20,
            ),
            _ => (self.pick(&[Step::Expose, Step::Dial, Step::Hello, Step::Fence, Step::Fence]), 6),
        };
        let at_step = Trigger::Step { step, skip: self.below(skips) as u64, delay };
        let timed = self.one_in(3);
        let rail = Rails::One(self.below(self.scenario.rails.len()));
        let near = if timed { rail } else { Rails::Triggering };
        let flaps = self.pick(&[0, 0, 0, 0, 0, 0, 2, 6]);
        let longest = if flaps > 0 { 300_000 } else { 8_000_000 };
        Fault {
            kind,
            trigger: if timed { Trigger::At(self.moment()) } else { at_step },
            among: Among::default(),
            peer: (timed || self.one_in(3)).then(|| self.peer()),
            rails: self.pick(&[near, near, near, rail, Rails::All]),
            lasts: self.up_to(&[200, 5000, 30_000, 30_000, 300_000, longest]),
            flaps,
        }
    }
}
