//! The faults that have been triggered, and their effects while they last.

use super::clock::{Clock, Timer};
use super::outcome::Mark;
use super::packet::Packet;
use super::scenario::{Direction, Fault, FaultKind, Rails};
use super::time::{Nanos, nanos};

/// One peer's port on one rail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PortId {
    pub peer: usize,
    pub rail: usize,
}

/// One occurrence of a fault, with its time and place settled. Each flap is one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Injection {
    pub kind: FaultKind,
    pub peer: usize,
    /// `None` stands for all rails.
    pub rail: Option<usize>,
    pub lasts: Nanos,
    pub until: Nanos,
    /// The same fault has occurred before.
    pub is_repeat: bool,
}

impl Injection {
    /// Returns whether the fault is something that the peer's operator does.
    #[inline]
    pub fn is_by_operator(&self) -> bool {
        matches!(self.kind, FaultKind::MapOut(_) | FaultKind::RemoveRail | FaultKind::Suspend(_))
    }

    /// Returns whether the fault loses packets.
    pub fn is_cut(&self) -> bool {
        matches!(self.kind, FaultKind::Down | FaultKind::Hole(_))
    }

    #[inline]
    pub fn covers(&self, port: PortId) -> bool {
        self.peer == port.peer && self.rail.is_none_or(|rail| rail == port.rail)
    }
}

/// The fate of a packet. The mark names the fault that is responsible.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    Delivered,
    Held(Mark),
    Lost(Mark),
}

#[derive(Debug, Default)]
pub(super) struct Faults {
    injections: Vec<Injection>,
    /// These are the indices of the injections that are in force.
    active: Vec<usize>,
    healed_at: Nanos,
    triggered: usize,
}

impl Faults {
    /// Schedules a fault and its flaps from `at` on. `origin` is where it was triggered.
    pub fn schedule(&mut self, clock: &mut Clock, fault: Fault, at: Nanos, origin: PortId) {
        let rail = match fault.rails {
            Rails::All => None,
            Rails::One(rail) => Some(rail),
            Rails::Triggering => Some(origin.rail),
        };
        let (kind, peer, lasts) =
            (fault.kind, fault.peer.unwrap_or(origin.peer), nanos(fault.lasts));
        self.triggered += 1;
        for flap in 0..=u64::from(fault.flaps) {
            let (index, at) = (self.injections.len(), at + 2 * flap * lasts);
            let until = at + lasts;
            self.injections.push(Injection { kind, peer, rail, lasts, until, is_repeat: flap > 0 });
            self.healed_at = self.healed_at.max(until);
            clock.schedule(at, Timer::FaultStart, index);
            clock.schedule(until, Timer::FaultEnd, index);
        }
    }

    pub fn activate(&mut self, index: usize) -> Injection {
        self.active.push(index);
        self.injections[index]
    }

    pub fn deactivate(&mut self, index: usize) -> Injection {
        self.active.retain(|&other| other != index);
        self.injections[index]
    }

    /// Returns how many of the scenario's faults have been triggered so far.
    #[inline]
    pub fn triggered(&self) -> usize {
        self.triggered
    }

    /// Returns when the last of the triggered faults is over.
    pub fn healed_at(&self) -> Nanos {
        self.healed_at
    }

    #[inline]
    fn active(&self) -> impl Iterator<Item = &Injection> {
        self.active.iter().map(|&index| &self.injections[index])
    }

    #[inline]
    pub fn asleep_until(&self, peer: usize) -> Option<Nanos> {
        let sleeps = self.active().filter(|it| it.kind == FaultKind::Sleep && it.peer == peer);
        sleeps.map(|sleep| sleep.until).max()
    }

    /// Returns the faults of a peer's operator that are in force.
    #[inline]
    pub fn by_operator(&self, peer: usize) -> impl Iterator<Item = Injection> {
        self.active().filter(move |it| it.peer == peer && it.is_by_operator()).copied()
    }

    /// Returns until when a fault of this kind is in force at a port, if one is.
    #[inline]
    pub fn active_until(&self, port: PortId, kind: FaultKind) -> Option<Nanos> {
        self.active().filter(|it| it.kind == kind && it.covers(port)).map(|it| it.until).max()
    }

    pub fn is_active(&self, port: PortId, kind: FaultKind) -> bool {
        self.active_until(port, kind).is_some()
    }

    pub fn is_cut(&self, port: PortId) -> bool {
        self.active().any(|it| it.is_cut() && it.covers(port))
    }

    /// Returns the kinds of the faults that are in force at either of two ports.
    #[inline]
    pub fn between(&self, one: PortId, other: PortId) -> impl Iterator<Item = FaultKind> {
        self.active().filter(move |it| it.covers(one) || it.covers(other)).map(|it| it.kind)
    }

    /// Decides the fate of a packet that travels between two ports now.
    #[inline]
    pub fn fate(&self, from: PortId, to: PortId, packet: &Packet, pads_hellos: bool) -> Fate {
        let is_hello = matches!(packet, Packet::Hello(_));
        let effect = |injection: &Injection| {
            let (leaves, enters) = (injection.covers(from), injection.covers(to));
            let applies = |direction| match direction {
                Direction::In => enters,
                Direction::Out => leaves,
                Direction::Both => enters || leaves,
            };
            Some(match injection.kind {
                _ if !applies(Direction::Both) => return None,
                FaultKind::Down => Fate::Lost(Mark::PortDown),
                FaultKind::Hole(Direction::Both) => Fate::Lost(Mark::HoleBothWays),
                FaultKind::Hole(direction) if applies(direction) => Fate::Lost(Mark::HoleOneWay),
                FaultKind::Stall(direction) if applies(direction) => Fate::Held(Mark::PacketsHeld),
                FaultKind::LoseHellos if is_hello => Fate::Lost(Mark::HelloLost),
                FaultKind::DelayHellos if is_hello => Fate::Held(Mark::HelloLate),
                FaultKind::DropDials if enters && matches!(packet, Packet::Dial) => {
                    Fate::Lost(Mark::DialDropped)
                }
                FaultKind::DropLarge(most) if packet.size(pads_hellos) > most => {
                    Fate::Lost(Mark::LargeDropped)
                }
                _ => return None,
            })
        };
        self.active().find_map(effect).unwrap_or(Fate::Delivered)
    }
}
