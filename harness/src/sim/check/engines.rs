//! Checks on what the engines ask of their drivers, and on what they report of themselves.

use rerail_core::{Cause, Credit, LinkState, PeerId, PeerReport, Storage};

use super::{Checked, Far, ensure};
use crate::sim::scenario::{Network, Peer, Scenario};
use crate::sim::world::World;
use crate::sim::{Nanos, nanos};

impl Scenario {
    /// The longest that a timer or a rail can keep everything waiting.
    pub(in crate::sim) fn usual_pause(&self) -> Nanos {
        let slow = |peer: &Peer| nanos(peer.settings.stall_timeout + 2 * peer.reaction);
        let far = |rail: &Network| {
            nanos(rail.latency + rail.completion_time + rail.fence_time) + 1_000_000
        };
        self.peers.iter().map(slow).chain(self.rails.iter().map(far)).max().unwrap_or(0)
    }
}

impl<S: Storage> World<'_, S> {
    /// A driver has a receive buffer for each frame of its window, and no more.
    #[inline]
    pub fn check_window(&self, end: usize) -> Checked {
        let waiting = self.ends[end].waiting;
        ensure!(
            waiting <= self.ends[end].terms.window,
            Terms,
            "{waiting} frames wait at end {end}"
        );
        Ok(())
    }

    pub fn check_restart(&self, index: usize, cause: Cause) -> Checked {
        let (end, far) = (&self.ends[index], &self.ends[index ^ 1]);
        let caused = match cause {
            Cause::Malformed => end.got_corrupt,
            Cause::NoMemory => false,
            Cause::Dial | Cause::PeerEnded => true,
            _ if !end.up || !self.faults.is_spotless() => true,
            _ => !self
                .ledger
                .are_partners(end.process, Far { process: far.process, meeting: end.meeting }),
        };
        ensure!(caused, Cause, "process {} restarts end {index}: {cause}", end.process);
        Ok(())
    }

    /// Nothing at all happens for `pause`. Without faults, a matched message never waits for a probe.
    #[inline]
    pub fn check_pause(&self, pause: Nanos) -> Checked {
        if pause <= self.usual_pause || !self.faults.is_spotless() {
            return Ok(());
        }
        // A peer that has closed may hold the last slot of a tiny table until it is given up.
        let waiting = self.ledger.in_transfer().filter(|_| !self.ledger.has_any_closed());
        ensure!(waiting.is_none(), WakeUp, "nothing happens for {pause} ns to {waiting:?}");
        Ok(())
    }

    /// What the engine of `process` says about `far`.
    fn view(&self, process: usize, far: Far) -> Option<(PeerId, PeerReport)> {
        let engine = &self.processes[process].engine;
        engine
            .peers()
            .find_map(|id| Some((id, engine.peer(id).filter(|peer| Far::of(peer) == far)?)))
    }

    /// A link between two processes that is not in working order.
    pub fn unmended(&self, index: usize, far: Far) -> Option<String> {
        let process = &self.processes[index];
        let mut links = process.engine.links(self.view(index, far)?.0);
        let link = links.find(|link| {
            let connected = process.ends.entries().iter().any(|&(name, end)| {
                (name.link, name.epoch) == (link.link, link.epoch) && self.is_sound(end)
            });
            !(connected && matches!(link.state, LinkState::Carrying | LinkState::Standby))
        })?;
        Some(format!("process {index} still has {link:?}"))
    }

    /// An engine that has a deadline or a dial, though it has no work.
    pub fn restless(&self) -> Option<String> {
        // A peer that does not listen keeps its links up for good (rule H2).
        let listens =
            |process: usize| self.scenario.peers[self.processes[process].peer].settings.listens;
        let may_rest = |&process: &usize| {
            self.ledger
                .partners(process)
                .all(|far| far.process == process || listens(process) && listens(far.process))
        };
        self.ledger.living().filter(may_rest).find_map(|index| {
            let process = &self.processes[index];
            let dial = process.ends.entries().iter().find(|&&(_, end)| !self.ends[end].up);
            let deadline = process.engine.deadline();
            (deadline.is_some() || dial.is_some()).then(|| {
                format!("process {index} has the deadline {deadline:?} and the dial {dial:?}")
            })
        })
    }

    /// Something that an engine or its driver holds, though all requests are complete.
    pub fn leak(&self) -> Option<String> {
        self.ledger.living().find_map(|index| {
            let process = &self.processes[index];
            let (engine, usage) = (&process.engine, process.engine.usage());
            let reports = || engine.peers().filter_map(|id| engine.peer(id));
            let reserved = reports().fold(Credit::default(), |mut sum, peer| {
                sum.envelopes += peer.reserved.envelopes;
                sum.bytes += peer.reserved.bytes;
                sum
            });
            let empty = [usage.sends, usage.messages, usage.chunks, usage.regions] == [0; 4]
                && usage.receives as usize == self.ledger.posted_count(index)
                && usage.reserved == reserved
                && process.regions.is_empty()
                && process.stashed == 0;
            if !empty {
                let (regions, stashed) = (process.regions.len(), process.stashed);
                return Some(format!(
                    "process {index}: {usage:?}, {regions} regions, {stashed} bytes"
                ));
            }
            let mut links = engine.peers().flat_map(|id| engine.links(id));
            if let Some(link) = links.find(|link| link.bytes_in_flight > 0) {
                return Some(format!("process {index} has {link:?}"));
            }
            let removed = |id| {
                engine
                    .peer(id)
                    .is_some_and(|peer| self.ledger.lives[index].removed.contains(&Far::of(&peer)))
            };
            if let Some(link) =
                engine.peers().filter(|&id| removed(id)).flat_map(|id| engine.links(id)).next()
            {
                return Some(format!("process {index} keeps {link:?} of a removed peer"));
            }
            let peer = reports().find(|peer| !self.is_settled(index, peer))?;
            let view = self.view(Far::of(&peer).process, Far::of(&peer).back_to(index));
            Some(format!("process {index} has {peer:?}, which has {view:?}"))
        })
    }

    /// Whether an engine's account of a peer agrees with the peer's own.
    fn is_settled(&self, process: usize, peer: &PeerReport) -> bool {
        let (far, nothing) = (Far::of(peer), Credit::default());
        let credit =
            self.view(far.process, far.back_to(process)).map_or(nothing, |view| view.1.credit);
        peer.stored == nothing
            && (peer.end.is_none() || peer.reserved == nothing)
            && (!self.ledger.are_partners(process, far)
                || (peer.granted == credit && !peer.suspended))
    }
}
