//! The simulated operator, who maps rails out, removes them and suspends an engine for as long as
//! such a fault is in force.

use std::collections::BTreeSet;
use std::time::Duration;

use rerail_core::{CallError, PeerId, RailId, Storage, Suspension};

use super::driver::Driver;
use super::fabric::State;
use super::host::{Host, log};
use super::outcome::Mark;
use super::peers::Peers;
use super::scenario::{FaultKind, Lie};
use super::violation::{Checked, ensure};

/// The state that an operator wants an engine to be in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Orders {
    /// Each rail is mapped out for one peer, or for all if the peer is `None`.
    mapped_out: BTreeSet<(RailId, Option<PeerId>)>,
    removed: BTreeSet<RailId>,
    /// The engine is to suspend within this timeout.
    suspend: Option<Duration>,
}

impl Orders {
    /// Returns the orders that follow from the faults in force.
    fn wanted<S: Storage>(host: &mut Host<S>, peers: &mut Peers) -> Checked<Self> {
        let (mut orders, ports) = (Self::default(), &host.env.scenario.peers[host.peer].ports);
        for fault in host.env.faults.by_operator(host.peer).collect::<Vec<_>>() {
            let rails = (0..).map(RailId).zip(ports);
            let rails = rails.filter(|(_, port)| fault.rail.is_none_or(|rail| rail == port.rail));
            let rails = rails.map(|(id, _)| id);
            match fault.kind {
                FaultKind::MapOut(None) => orders.mapped_out.extend(rails.map(|id| (id, None))),
                FaultKind::MapOut(Some(peer)) => {
                    if let peer @ Some(_) = peers.id_of(host, peer)? {
                        orders.mapped_out.extend(rails.map(|id| (id, peer)));
                    }
                }
                FaultKind::RemoveRail => orders.removed.extend(rails),
                FaultKind::Suspend(timeout) => orders.suspend = Some(timeout),
                _ => {}
            }
        }
        Ok(orders)
    }
}

#[derive(Default)]
pub(super) struct Operator {
    given: Orders,
    /// Some orders were given last time. Without any, a turn need not look at them.
    has_orders: bool,
}

impl Operator {
    /// Tells the engine of any change in its orders, and returns whether there was one.
    #[inline]
    pub fn update<S: Storage>(&mut self, host: &mut Host<S>, peers: &mut Peers) -> Checked<bool> {
        if self.has_orders || host.env.faults.by_operator(host.peer).next().is_some() {
            self.give_orders(host, peers)
        } else {
            Ok(false)
        }
    }

    /// Forgets the orders for peers that have come back under their old ids. The engine refused
    /// those while the peers were gone, so they must be given again.
    #[inline]
    fn forget_revived(&mut self, peers: &mut Peers) {
        for peer in peers.take_revived() {
            self.given.mapped_out.retain(|order| order.1 != Some(peer));
        }
    }

    fn give_orders<S: Storage>(&mut self, host: &mut Host<S>, peers: &mut Peers) -> Checked<bool> {
        let new = Orders::wanted(host, peers)?;
        self.forget_revived(peers);
        if new == self.given {
            return Ok(false);
        }
        log!(host, "is given {new:?}");
        let old = std::mem::replace(&mut self.given, new.clone());
        self.has_orders = new != Orders::default();
        let obeys = !host.env.lies(Lie::IgnoredOrder);
        if obeys && (&old.mapped_out, &old.removed) != (&new.mapped_out, &new.removed) {
            map_rails(host, peers, &old, &new)?;
        }
        let (now, lives) = (host.env.now(), host.env.checker.lives_mut());
        match (old.suspend, new.suspend) {
            (None, Some(timeout)) => {
                lives.on_suspend(now, host.process);
                host.env.stats.mark_if(lives.suspended_count() > 1, Mark::BothSuspended);
                if obeys {
                    host.engine.suspend(timeout);
                }
            }
            (Some(_), None) => {
                let early = host.engine.suspension() == Suspension::Suspending;
                host.env.stats.mark(if early { Mark::ResumedEarly } else { Mark::Suspended });
                host.engine.resume();
                host.env.stats.mark_if(lives.on_resume(now, host.process), Mark::LongSuspension);
            }
            _ => {}
        }
        Ok(true)
    }

    /// Checks that no connection is left where the orders allow none, so that nothing can move there.
    pub fn check<S: Storage>(
        &mut self,
        host: &Host<S>,
        peers: &mut Peers,
        driver: &Driver,
    ) -> Checked {
        self.forget_revived(peers);
        let (process, orders, suspension) = (host.process, &self.given, host.engine.suspension());
        let agrees = orders.suspend.is_some() == (suspension != Suspension::Running);
        ensure!(agrees, Orders, "process {process} is {suspension:?} under {orders:?}");
        if !self.has_orders {
            return Ok(());
        }
        for link in driver.connections().iter().filter_map(|(name, _)| host.engine.link(name.link))
        {
            let out = |peer| orders.mapped_out.contains(&(link.local, peer));
            let barred = out(None) || out(Some(link.peer)) || orders.removed.contains(&link.local);
            ensure!(!barred, Orders, "process {process} has {link:?} under {orders:?}");
        }
        if suspension == Suspension::Suspended {
            let mut ends = host.fabric.ends().iter().filter(|end| end.process() == process);
            let fencing = ends.any(|end| end.socket().is_up() && end.state() != State::Closed);
            let quiet =
                driver.connections().is_empty() && driver.exposed_regions() == 0 && !fencing;
            ensure!(
                quiet,
                Orders,
                "process {process} is suspended, and has a connection or a region"
            );
        }
        Ok(())
    }
}

fn map_rails<S: Storage>(
    host: &mut Host<S>,
    peers: &mut Peers,
    old: &Orders,
    new: &Orders,
) -> Checked {
    let (ports, engine) = (&host.env.scenario.peers[host.peer].ports, &mut *host.engine);
    // Removed rails are added first, as only a rail that exists can be mapped.
    for &rail in &old.removed {
        let added = engine.set_rail(rail, ports[usize::from(rail.0)].capabilities);
        ensure!(added.is_ok(), Scenario, "adding {rail:?} gives {added:?}");
    }
    let lifted = old.mapped_out.difference(&new.mapped_out).map(|order| (order, false));
    for (&(rail, peer), out) in lifted.chain(new.mapped_out.iter().map(|order| (order, true))) {
        let mapped = if out { engine.map_out(rail, peer) } else { engine.map_in(rail, peer) };
        let gone = matches!(mapped, Err(CallError::PeerEnded(_) | CallError::UnknownPeer));
        ensure!(mapped.is_ok() || gone, Scenario, "mapping {rail:?} gives {mapped:?}");
    }
    if !old.removed.is_empty() {
        let used: Vec<_> = engine.peers().filter(|&id| engine.is_in_use(id)).collect();
        used.into_iter().for_each(|id| peers.add_links(host, id));
    }
    new.removed.iter().for_each(|&rail| host.engine.remove_rail(rail));
    for (_, peer) in new.mapped_out.difference(&old.mapped_out) {
        host.env.stats.mark(if peer.is_some() { Mark::MappedOutForOne } else { Mark::MappedOut });
    }
    host.env.stats.mark_if(!new.removed.is_subset(&old.removed), Mark::RailRemoved);
    Ok(())
}
