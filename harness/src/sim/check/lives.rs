//! Which processes live, and what entitles one to give another up.

use std::time::Duration;

use rerail_core::{PeerEnd, Settings};

use super::{Checked, Ledger, Life, ensure};
use crate::sim::{Nanos, nanos};

impl Ledger<'_> {
    pub fn spawn(&mut self, peer: usize) {
        self.lives.push(Life { peer, ..Life::default() });
    }

    pub fn kill(&mut self, process: usize) {
        self.lives[process].dead = true;
    }

    pub fn is_alive(&self, process: usize) -> bool {
        !self.lives[process].dead
    }

    pub fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.lives.len()).filter(|&process| self.is_alive(process))
    }

    pub fn close(&mut self, process: usize, far: Option<usize>, timeout: Duration) {
        self.lives[process].closes.entry(far).or_insert(self.now + nanos(timeout));
    }

    pub(super) fn has_any_closed(&self) -> bool {
        self.lives.iter().any(|life| !life.closes.is_empty())
    }

    pub fn has_closed_all(&self, process: usize) -> bool {
        self.lives[process].closes.contains_key(&None)
    }

    /// If `process` has closed to `far`, the latest deadline that it gave.
    fn close_deadline(&self, process: usize, far: usize) -> Option<Nanos> {
        let closes = &self.lives[process].closes;
        [None, Some(far)].into_iter().filter_map(|to| closes.get(&to).copied()).max()
    }

    fn has_closed(&self, process: usize, far: usize) -> bool {
        self.close_deadline(process, far).is_some()
    }

    /// Whether the promise still holds between two processes.
    pub fn are_partners(&self, one: usize, other: usize) -> bool {
        [(one, other), (other, one)].into_iter().all(|(process, far)| {
            let life = &self.lives[process];
            !life.dead && !life.ended.contains(&far) && !self.has_closed(process, far)
        })
    }

    pub fn partners(&self, process: usize) -> impl Iterator<Item = usize> {
        self.living().filter(move |&far| far != process && self.are_partners(process, far))
    }

    fn settings(&self, process: usize) -> &Settings {
        &self.scenario.peers[self.lives[process].peer].settings
    }

    /// Whether faults can account for a wait this long. Recovery from them takes its share of it.
    fn outlasted(&self, timeout: Option<Duration>) -> bool {
        timeout.is_some_and(|timeout| self.disturbed >= nanos(timeout) / 2)
    }

    pub fn check_cause(&self, process: usize, far: usize, end: PeerEnd) -> Checked {
        let (ours, theirs) = (self.settings(process), self.settings(far));
        let far_life = &self.lives[far];
        let deserted = far_life.ended.contains(&process)
            || self.has_closed(far, process)
            || self.outlasted(Some(theirs.refusal_timeout))
            || self.outlasted(theirs.peer_timeout);
        let silent = ours.peer_timeout.is_some() && (far_life.dead || deserted)
            || self.outlasted(ours.peer_timeout);
        let caused = match end {
            PeerEnd::Closed => self.has_closed(far, process),
            PeerEnd::ClosedHere | PeerEnd::CloseTimedOut => self.has_closed(process, far),
            PeerEnd::Replaced => self.lives[far + 1..].iter().any(|new| new.peer == far_life.peer),
            PeerEnd::Rejected => deserted || self.has_closed(process, far),
            PeerEnd::Refused => {
                far_life.dead || silent || self.outlasted(Some(ours.refusal_timeout))
            }
            PeerEnd::Silent => silent,
            _ => false,
        };
        ensure!(caused, Cause, "process {process} gives up process {far}: {end}");
        Ok(())
    }

    pub fn ended(&mut self, process: usize, far: usize, end: PeerEnd) -> Checked {
        self.check_cause(process, far, end)?;
        let twice = self.lives[process].ended.contains(&far);
        ensure!(!twice, Once, "process {far} ends twice at process {process}");
        self.lives[process].ended.push(far);
        let mut sends = self.sends.iter().filter(|m| (m.request.process, m.to) == (process, far));
        let clean =
            |result: Option<bool>| result.is_some_and(|ok| ok || end != PeerEnd::ClosedHere);
        let left = sends.find(|message| !clean(message.request.result));
        ensure!(left.is_none(), Delivered, "\"{end}\" at process {process} leaves {left:?}");
        if let Some(deadline) = self.close_deadline(process, far) {
            let fence = self.scenario.rails.iter().map(|rail| rail.fence_time).max();
            let reaction = self.scenario.peers[self.lives[process].peer].reaction;
            let tick = self.settings(process).stall_timeout / 5;
            let slack = nanos(fence.unwrap_or_default() + 4 * reaction + tick) + self.disturbed;
            ensure!(self.now <= deadline + slack, Progress, "process {process} closes too late");
        }
        Ok(())
    }

    /// `reserved` is how much of its pool of envelopes the engine has promised.
    pub fn exhausted(&mut self, process: usize, far: usize, reserved: u64) -> Checked {
        let pool = self.scenario.capacities(self.lives[process].peer).1;
        ensure!(reserved == pool.into(), Cause, "exhaustion with {reserved} of {pool} reserved");
        self.lives[process].exhausted.push(far);
        Ok(())
    }
}
