//! The effects of faults while they last, and their healing.

use rerail_core::Storage;

use super::check::Checked;
use super::clock::Timer;
use super::network::State;
use super::outcome::Mark;
use super::scenario::{Direction, Fault, FaultKind, Rails};
use super::triggers::Armed;
use super::world::World;
use super::{Nanos, nanos};

/// A fault whose time and place are settled.
#[derive(Clone, Copy, Debug)]
struct Strike {
    kind: FaultKind,
    peer: usize,
    /// `None` for all.
    rail: Option<usize>,
    lasts: Nanos,
    until: Nanos,
    again: bool,
}

impl Strike {
    #[inline]
    fn is_order(&self) -> bool {
        matches!(self.kind, FaultKind::MapOut(_) | FaultKind::RemoveRail | FaultKind::Suspend(_))
    }

    #[inline]
    fn covers(&self, peer: usize, rail: usize) -> bool {
        self.peer == peer && self.rail.is_none_or(|struck| struck == rail)
    }
}

#[derive(Debug, Default)]
pub(super) struct Faults {
    pub armed: Vec<Armed>,
    /// Whether any of those waits for bytes.
    pub counts_bytes: bool,
    strikes: Vec<Strike>,
    /// The places in `strikes` of those in force.
    active: Vec<usize>,
    /// When the last of `strikes` is over.
    pub healed_at: Nanos,
    pub disarmed: bool,
    pub triggered: usize,
}

impl Faults {
    #[inline]
    fn active(&self) -> impl Iterator<Item = &Strike> {
        self.active.iter().map(|&strike| &self.strikes[strike])
    }

    #[inline]
    pub fn asleep_until(&self, peer: usize) -> Option<Nanos> {
        let sleeps = self.active().filter(|s| s.kind == FaultKind::Sleep && s.peer == peer);
        sleeps.map(|strike| strike.until).max()
    }

    #[inline]
    pub fn has_orders(&self, peer: usize) -> bool {
        self.active().any(|strike| strike.peer == peer && strike.is_order())
    }

    /// The operator's faults that are in force at a peer, with their rails.
    pub fn orders(&self, peer: usize) -> Vec<(FaultKind, Option<usize>)> {
        let orders = self.active().filter(|strike| strike.is_order() && strike.peer == peer);
        orders.map(|strike| (strike.kind, strike.rail)).collect()
    }

    /// Whether no fault has been triggered so far.
    #[inline]
    pub fn is_spotless(&self) -> bool {
        self.strikes.is_empty()
    }
}

/// What becomes of a packet.
#[derive(Clone, Copy)]
pub(super) enum Passage {
    Clear,
    Held(Mark),
    Lost(Mark),
}

impl<S: Storage> World<'_, S> {
    pub fn trigger(&mut self, fault: Fault, at: Nanos, peer: usize, rail: usize) {
        let rail = match fault.rails {
            Rails::All => None,
            Rails::One(rail) => Some(rail),
            Rails::Triggering => Some(rail),
        };
        let (kind, peer, lasts) = (fault.kind, fault.peer.unwrap_or(peer), nanos(fault.lasts));
        self.faults.triggered += 1;
        for flap in 0..=u64::from(fault.flaps) {
            let (index, at) = (self.faults.strikes.len(), at + 2 * flap * lasts);
            let until = at + lasts;
            self.faults.strikes.push(Strike { kind, peer, rail, lasts, until, again: flap > 0 });
            self.faults.healed_at = self.faults.healed_at.max(until);
            self.schedule(at, Timer::Strike, index);
            self.schedule(until, Timer::Mend, index);
        }
    }

    pub fn strike(&mut self, index: usize) {
        let strike = self.faults.strikes[index];
        tracing::debug!("{:?} {strike:?}", self.time());
        self.record_fault(strike.kind, strike.peer, strike.rail, strike.until);
        self.faults.active.push(index);
        if self.outcome.backlog.is_none() && !self.scenario.optional_faults {
            self.outcome.backlog = Some(self.backlog());
        }
        self.ledger.disturbed += strike.lasts;
        self.mark_if(strike.again, Mark::Flap);
        let recovering = self.ends.iter().any(|end| end.state == State::Fencing);
        self.mark_if(recovering, Mark::DuringRecovery);
        let process = self.latest[strike.peer];
        if strike.is_order() {
            return self.wake(process, self.now);
        }
        if matches!(strike.kind, FaultKind::Kill | FaultKind::Restart) {
            self.mark_if(self.ledger.is_alive(process), Mark::Killed);
            return self.kill(process);
        }
        for end in 0..self.ends.len() {
            match strike.kind {
                _ if !strike.covers(self.ends[end].peer, self.ends[end].rail) => {}
                FaultKind::Down => self.fail(end, Mark::PortDown),
                FaultKind::Error => self.fail(end, Mark::OneEndFailed),
                FaultKind::Reset => {
                    for end in [end, end ^ 1] {
                        self.ends[end].gap = true;
                        self.fail(end, Mark::Reset);
                    }
                }
                FaultKind::Corrupt => self.ends[end].corrupt_next = true,
                _ => {}
            }
        }
        let cuts = |strike: &Strike| matches!(strike.kind, FaultKind::Down | FaultKind::Hole(_));
        let all_cut = self.scenario.peers[strike.peer].ports.iter().all(|port| {
            self.faults.active().any(|other| cuts(other) && other.covers(strike.peer, port.rail))
        });
        self.mark_if(cuts(&strike) && all_cut, Mark::AllRailsDown);
    }

    pub fn mend(&mut self, index: usize) -> Checked {
        let Strike { kind, peer, .. } = self.faults.strikes[index];
        tracing::debug!("{:?} {kind:?} at peer {peer} is over", self.time());
        self.faults.active.retain(|&other| other != index);
        if self.faults.strikes[index].is_order() {
            self.wake(self.latest[peer], self.now);
        }
        if kind == FaultKind::Restart && !self.ledger.is_alive(self.latest[peer]) {
            self.mark(Mark::Restarted);
            self.spawn(peer)?;
        }
        (0..self.ends.len()).try_for_each(|end| self.deliver(end))
    }

    /// Until when a fault of this kind is in force at an end, if one is.
    #[inline]
    pub fn suffers_until(&self, end: usize, kind: FaultKind) -> Option<Nanos> {
        let end = &self.ends[end];
        let strikes =
            self.faults.active().filter(|s| s.kind == kind && s.covers(end.peer, end.rail));
        strikes.map(|strike| strike.until).max()
    }

    pub fn suffers(&self, end: usize, kind: FaultKind) -> bool {
        self.suffers_until(end, kind).is_some()
    }

    /// What becomes of a packet on an end's wire just now.
    #[inline]
    pub fn passage(&self, from: usize, hello: bool) -> Passage {
        if self.faults.active.is_empty() {
            return Passage::Clear;
        }
        let (rail, source, target) = (self.ends[from].rail, &self.ends[from], &self.ends[from ^ 1]);
        let effect = |strike: &Strike| {
            let (leaves, enters) =
                (strike.covers(source.peer, rail), strike.covers(target.peer, rail));
            let meets = |direction| match direction {
                Direction::In => enters,
                Direction::Out => leaves,
                Direction::Both => enters || leaves,
            };
            Some(match strike.kind {
                _ if !meets(Direction::Both) => return None,
                FaultKind::Down => Passage::Lost(Mark::PortDown),
                FaultKind::Hole(Direction::Both) => Passage::Lost(Mark::HoleBothWays),
                FaultKind::Hole(direction) if meets(direction) => Passage::Lost(Mark::HoleOneWay),
                FaultKind::Stall(direction) if meets(direction) => Passage::Held(Mark::PacketsHeld),
                FaultKind::LoseHellos if hello => Passage::Lost(Mark::HelloLost),
                FaultKind::DelayHellos if hello => Passage::Held(Mark::HelloLate),
                _ => return None,
            })
        };
        self.faults.active().find_map(effect).unwrap_or(Passage::Clear)
    }
}
