//! How applications add peers, close to them and remove them.

use std::time::Duration;

use rerail_core::{Identity, PeerId, Storage};

use super::check::{Checked, Far, ensure};
use super::outcome::Mark;
use super::world::World;

impl<S: Storage> World<'_, S> {
    /// What a name that an engine has given stands for.
    pub fn far(&mut self, index: usize, id: PeerId) -> Far {
        let process = &mut self.processes[index];
        process.names.get(id).unwrap_or_else(|| {
            let report = process.engine.peer(id).expect("an engine knows the peers that it names");
            let far = Far::of(&report);
            self.ledger.meet(index, far);
            process.names.insert(id, far);
            far
        })
    }

    #[inline]
    fn has_ended(&self, process: usize, id: PeerId) -> bool {
        self.processes[process].engine.peer(id).is_none_or(|report| report.end.is_some())
    }

    /// An application keeps to the name that it knows until that has ended.
    pub fn address(&mut self, process: usize, peer: usize) -> Checked<Option<PeerId>> {
        match self.processes[process].known[peer] {
            Some(id) if !self.has_ended(process, id) => return Ok(Some(id)),
            _ => self.add(process, peer),
        }
        // It is told by outside means that the other end has started afresh, and does the same.
        if let Some(id) = self.processes[process].known[peer] {
            let far = self.far(process, id);
            if self.has_ended(process, id)
                && far != self.ledger.latest_meeting(process, far.process)
            {
                self.remove(process, id, Duration::ZERO)?;
                self.add(process, peer);
            }
        }
        Ok(self.processes[process].known[peer])
    }

    pub fn add(&mut self, process: usize, peer: usize) {
        let identity = Identity { id: peer as u64, incarnation: self.latest[peer] as u64 };
        let listens = self.scenario.peers[peer].settings.listens;
        let ended = self.processes[process].known[peer].filter(|&id| self.has_ended(process, id));
        let before = ended.and_then(|old| self.processes[process].names.get(old));
        let id = self.processes[process].engine.add_peer(identity, listens).ok();
        if id.is_some() && before.is_some_and(|before| before.process != self.latest[peer]) {
            self.moved_on_at = self.now;
        }
        // One that was never used comes back under its old name, for which orders were refused meanwhile.
        if let Some(id) = ended.filter(|&old| id == Some(old) && !self.has_ended(process, old)) {
            self.processes[process].orders.forget(id);
        }
        self.processes[process].known[peer] = id;
        if let Some(id) = id {
            let (new, far) =
                (self.processes[process].names.get(id).is_none(), self.far(process, id));
            self.ledger.add(process, far);
            // One that does not listen must make itself known in each meeting.
            if new && !listens {
                self.wake(far.process, self.now);
            }
            if !self.scenario.peers[self.processes[process].peer].settings.listens {
                self.add_links(process, id);
            }
            self.processes[process].removing.remove(&id);
        }
    }

    pub fn add_links(&mut self, process: usize, id: PeerId) {
        let far = self.far(process, id).process;
        let (far, process) = (self.processes[far].peer, &mut self.processes[process]);
        for rail in 0..self.scenario.rails.len() {
            let ports = [process.peer, far].map(|peer| self.scenario.port(peer, rail));
            if let [Some(local), Some(remote)] = ports {
                // This fails if the peer has ended or the rail is removed. Then no link is needed.
                let _ = process.engine.add_link(id, local, remote);
            }
        }
    }

    pub fn close_to(&mut self, process: usize, peer: Option<usize>, timeout: Duration) -> Checked {
        tracing::debug!("{:?} process {process} closes to {peer:?} in {timeout:?}", self.time());
        self.mark(Mark::Closed);
        self.mark_if(self.processes[process].engine.usage().sends > 0, Mark::ClosedInFlight);
        let Some(peer) = peer else {
            self.ledger.close(process, None, timeout);
            self.processes[process].engine.close_all(timeout);
            return Ok(());
        };
        let Some(id) = self.address(process, peer)? else { return Ok(()) };
        let far = self.far(process, id);
        self.ledger.close(process, Some(far), timeout);
        let closed = self.processes[process].engine.close(id, timeout);
        closed.or_else(|error| self.refused(process, Some(far), error).map(drop))
    }

    pub fn remove(&mut self, process: usize, id: PeerId, timeout: Duration) -> Checked {
        let far = self.far(process, id);
        tracing::debug!("{:?} process {process} removes {far:?} in {timeout:?}", self.time());
        let report = self.processes[process].engine.peer(id);
        self.mark(Mark::Removed);
        self.mark_if(report.is_some_and(|report| report.sends > 0), Mark::RemovedInFlight);
        self.ledger.remove(process, far, timeout);
        self.processes[process].removing.insert(id);
        let removed = self.processes[process].engine.remove_peer(id, timeout);
        removed.or_else(|error| self.refused(process, Some(far), error).map(drop))
    }

    /// A tick drops the unmatched messages of the removed peers that have ended.
    #[inline]
    pub fn note_drops(&mut self, process: usize) {
        if self.processes[process].removing.is_empty() {
            return;
        }
        for id in self.processes[process].removing.clone() {
            if self.has_ended(process, id) {
                self.processes[process].removing.remove(&id);
                let far = self.far(process, id);
                let dropped = self.ledger.drop_unmatched(process, far);
                self.mark_if(dropped, Mark::MessageDropped);
            }
        }
    }

    /// No engine can tell a peer that has died in its suspension from one that will resume (rule O4).
    /// The applications are told by outside means, and close to it.
    pub fn close_to_the_departed(&mut self) -> Checked {
        for process in self.ledger.living().collect::<Vec<_>>() {
            let engine = &self.processes[process].engine;
            let waits = |id: &PeerId| {
                engine.is_in_use(*id) && engine.peer(*id).is_some_and(|peer| peer.suspended)
            };
            for id in engine.peers().filter(waits).collect::<Vec<_>>() {
                let far = self.far(process, id);
                if !self.ledger.is_alive(far.process) {
                    self.ledger.close(process, Some(far), Duration::ZERO);
                    let closed = self.processes[process].engine.close(id, Duration::ZERO);
                    ensure!(closed.is_ok(), Scenario, "closing to {far:?} gives {closed:?}");
                    self.wake(process, self.now);
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn exit_if_closed(&mut self, process: usize) -> Checked {
        let engine = &self.processes[process].engine;
        if self.ledger.has_closed_all(process)
            && engine.peers().all(|id| self.has_ended(process, id))
        {
            let usage = engine.usage();
            ensure!(usage.sends + usage.receives == 0, Progress, "a close to all leaves {usage:?}");
            self.kill(process);
        }
        Ok(())
    }
}
