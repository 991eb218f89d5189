//! The operators: they map rails out, remove them and suspend, for as long as such a fault is in force.

use std::collections::BTreeSet;
use std::time::Duration;

use rerail_core::{CallError, PeerId, RailId, Storage, Suspension};

use super::check::{Checked, ensure};
use super::network::State;
use super::outcome::Mark;
use super::scenario::{FaultKind, Lie};
use super::world::World;

/// What an operator wants of an engine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Orders {
    mapped_out: BTreeSet<(RailId, Option<PeerId>)>,
    removed: BTreeSet<RailId>,
    /// The timeout of a suspend.
    pub suspend: Option<Duration>,
}

impl Orders {
    /// Has those for a peer be given again.
    pub fn forget(&mut self, peer: PeerId) {
        self.mapped_out.retain(|order| order.1 != Some(peer));
    }
}

impl<S: Storage> World<'_, S> {
    fn orders(&mut self, process: usize) -> Checked<Orders> {
        let (peer, mut orders) = (self.processes[process].peer, Orders::default());
        for (kind, rail) in self.faults.orders(peer) {
            let ports = (0..).map(RailId).zip(&self.scenario.peers[peer].ports);
            let rails = ports.filter(|(_, port)| rail.is_none_or(|rail| rail == port.rail));
            let rails = rails.map(|(id, _)| id);
            match kind {
                FaultKind::MapOut(None) => orders.mapped_out.extend(rails.map(|id| (id, None))),
                FaultKind::MapOut(Some(far)) => {
                    if let far @ Some(_) = self.address(process, far)? {
                        orders.mapped_out.extend(rails.map(|id| (id, far)));
                    }
                }
                FaultKind::RemoveRail => orders.removed.extend(rails),
                FaultKind::Suspend(timeout) => orders.suspend = Some(timeout),
                _ => {}
            }
        }
        Ok(orders)
    }

    /// Tells an engine of any change in its orders, and says whether there was one.
    #[inline]
    pub fn operate(&mut self, index: usize) -> Checked<bool> {
        let process = &self.processes[index];
        if process.ordered || self.faults.has_orders(process.peer) {
            self.change_orders(index)
        } else {
            Ok(false)
        }
    }

    fn change_orders(&mut self, index: usize) -> Checked<bool> {
        let new = self.orders(index)?;
        if new == self.processes[index].orders {
            return Ok(false);
        }
        tracing::debug!("{:?} process {index} is given {new:?}", self.time());
        let old = std::mem::replace(&mut self.processes[index].orders, new.clone());
        self.processes[index].ordered = new != Orders::default();
        if self.lies(Lie::IgnoredOrder) {
            return Ok(true);
        }
        if (&old.mapped_out, &old.removed) != (&new.mapped_out, &new.removed) {
            self.map_rails(index, &old, &new)?;
        }
        match (old.suspend, new.suspend) {
            (None, Some(timeout)) => {
                let both = self.processes.iter().filter(|other| other.orders.suspend.is_some());
                self.mark_if(both.count() > 1, Mark::BothSuspended);
                self.processes[index].engine.suspend(timeout);
                self.ledger.suspend(index);
            }
            (Some(_), None) => {
                let early = self.processes[index].engine.suspension() == Suspension::Suspending;
                self.mark(if early { Mark::ResumedEarly } else { Mark::Suspended });
                self.processes[index].engine.resume();
                let long = self.ledger.resume(index);
                self.mark_if(long, Mark::LongSuspension);
            }
            _ => {}
        }
        Ok(true)
    }

    fn map_rails(&mut self, index: usize, old: &Orders, new: &Orders) -> Checked {
        let process = &mut self.processes[index];
        let (ports, engine) = (&self.scenario.peers[process.peer].ports, &mut process.engine);
        // Only a rail that is there can be mapped.
        for &rail in &old.removed {
            let added = engine.set_rail(rail, ports[usize::from(rail.0)].terms);
            ensure!(added.is_ok(), Scenario, "adding {rail:?} gives {added:?}");
        }
        let changes = old.mapped_out.difference(&new.mapped_out).map(|order| (order, false));
        for (&(rail, peer), out) in changes.chain(new.mapped_out.iter().map(|order| (order, true)))
        {
            let mapped = if out { engine.map_out(rail, peer) } else { engine.map_in(rail, peer) };
            let gone = matches!(mapped, Err(CallError::PeerEnded(_) | CallError::UnknownPeer));
            ensure!(mapped.is_ok() || gone, Scenario, "mapping {rail:?} gives {mapped:?}");
        }
        if !old.removed.is_empty() {
            let used: Vec<_> = engine.peers().filter(|&id| engine.is_in_use(id)).collect();
            used.into_iter().for_each(|id| self.add_links(index, id));
        }
        new.removed.iter().for_each(|&rail| self.processes[index].engine.remove_rail(rail));
        for (_, peer) in new.mapped_out.difference(&old.mapped_out) {
            self.mark(if peer.is_some() { Mark::MappedOutForOne } else { Mark::MappedOut });
        }
        self.mark_if(!new.removed.is_subset(&old.removed), Mark::RailRemoved);
        Ok(())
    }

    /// No connection is left where the orders allow none, and so nothing can move there.
    pub fn check_orders(&self, index: usize) -> Checked {
        let process = &self.processes[index];
        let (orders, suspension) = (&process.orders, process.engine.suspension());
        let told = orders.suspend.is_some() == (suspension != Suspension::Running);
        ensure!(told, Orders, "process {index} is {suspension:?} under {orders:?}");
        if !process.ordered {
            return Ok(());
        }
        for link in
            process.ends.entries().iter().filter_map(|(name, _)| process.engine.link(name.link))
        {
            let out = |peer| orders.mapped_out.contains(&(link.local, peer));
            let barred = out(None) || out(Some(link.peer)) || orders.removed.contains(&link.local);
            ensure!(!barred, Orders, "process {index} has {link:?} under {orders:?}");
        }
        if suspension == Suspension::Suspended {
            let mut ends = self.ends.iter().filter(|end| end.process == index);
            let fencing = ends.any(|end| end.up && end.state != State::Closed);
            let quiet = process.ends.entries().is_empty() && process.regions.is_empty() && !fencing;
            ensure!(
                quiet,
                Orders,
                "process {index} is suspended, and has a connection or a region"
            );
        }
        Ok(())
    }
}
