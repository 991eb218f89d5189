//! Which processes live, and what entitles one to give another up.

use std::time::Duration;

use rerail_core::{PeerEnd, Settings};

use super::{Checked, Far, Ledger, Life, ensure};
use crate::sim::{Nanos, nanos};

impl Ledger<'_> {
    pub fn spawn(&mut self, peer: usize) {
        self.lives.push(Life { peer, ..Life::default() });
    }

    pub fn kill(&mut self, process: usize) {
        self.lives[process].dead = true;
    }

    #[inline]
    pub fn is_alive(&self, process: usize) -> bool {
        !self.lives[process].dead
    }

    pub fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.lives.len()).filter(|&process| self.is_alive(process))
    }

    pub fn close(&mut self, process: usize, far: Option<Far>, timeout: Duration) {
        self.lives[process].closes.entry(far).or_insert(self.now + nanos(timeout));
    }

    pub fn meet(&mut self, process: usize, far: Far) {
        let pair = (process.min(far.process), process.max(far.process));
        let latest = self.meetings.entry(pair).or_default();
        *latest = far.meeting.max(*latest);
    }

    pub fn latest_meeting(&self, process: usize, other: usize) -> Far {
        let meeting = self.meetings.get(&(process.min(other), process.max(other)));
        Far { process: other, meeting: meeting.copied().unwrap_or_default() }
    }

    pub fn remove(&mut self, process: usize, far: Far, timeout: Duration) {
        self.close(process, Some(far), timeout);
        self.lives[process].removed.push(far);
    }

    /// Adding a removed peer in the same meeting undoes the removal: it had never been used.
    pub fn add(&mut self, process: usize, far: Far) {
        let life = &mut self.lives[process];
        if life.removed.contains(&far) {
            life.removed.retain(|&other| other != far);
            life.closes.remove(&Some(far));
        }
    }

    pub fn suspend(&mut self, process: usize) {
        self.lives[process].suspended = Some((self.now, Vec::new()));
    }

    pub fn hear_suspend(&mut self, process: usize, far: Far) {
        if let Some((_, heard)) = &mut self.lives[far.process].suspended {
            heard.push(far.back_to(process));
        }
    }

    /// Says whether a peer that had heard of the suspension would otherwise have given up by now.
    pub fn resume(&mut self, process: usize) -> bool {
        let (since, heard) = self.lives[process].suspended.take().unwrap_or_default();
        heard.iter().any(|far| self.now - since > nanos(self.settings(far.process).refusal_timeout))
    }

    pub(super) fn has_any_closed(&self) -> bool {
        self.lives.iter().any(|life| !life.closes.is_empty())
    }

    #[inline]
    pub fn has_closed_all(&self, process: usize) -> bool {
        self.lives[process].closes.first_key_value().is_some_and(|(far, _)| far.is_none())
    }

    /// If `process` has closed to `far`, the latest deadline that it gave.
    fn close_deadline(&self, process: usize, far: Far) -> Option<Nanos> {
        let closes = &self.lives[process].closes;
        [None, Some(far)].into_iter().filter_map(|to| closes.get(&to).copied()).max()
    }

    fn has_closed(&self, process: usize, far: Far) -> bool {
        self.close_deadline(process, far).is_some()
    }

    /// Whether the promise still holds between two processes.
    pub fn are_partners(&self, one: usize, other: Far) -> bool {
        [(one, other), (other.process, other.back_to(one))].into_iter().all(|(process, far)| {
            let life = &self.lives[process];
            !life.dead && !life.ended.contains(&far) && !self.has_closed(process, far)
        })
    }

    pub fn partners(&self, process: usize) -> impl Iterator<Item = Far> {
        let latest = self.living().map(move |other| self.latest_meeting(process, other));
        latest.filter(move |&far| self.are_partners(process, far))
    }

    fn settings(&self, process: usize) -> &Settings {
        &self.scenario.peers[self.lives[process].peer].settings
    }

    /// Whether faults can account for a wait this long. Recovery from them takes its share of it.
    fn outlasted(&self, timeout: Option<Duration>) -> bool {
        timeout.is_some_and(|timeout| self.disturbed >= nanos(timeout) / 2)
    }

    pub fn check_cause(&self, process: usize, far: Far, end: PeerEnd) -> Checked {
        let (ours, theirs) = (self.settings(process), self.settings(far.process));
        let (far_life, us) = (&self.lives[far.process], far.back_to(process));
        let heard = far_life.suspended.as_ref().is_some_and(|(_, heard)| heard.contains(&us));
        let deserted = far_life.ended.contains(&us)
            || self.has_closed(far.process, us)
            || self.outlasted(Some(theirs.refusal_timeout))
            || self.outlasted(theirs.peer_timeout);
        let silent = ours.peer_timeout.is_some() && (far_life.dead || deserted)
            || self.outlasted(ours.peer_timeout);
        let caused = match end {
            PeerEnd::Closed => self.has_closed(far.process, us),
            PeerEnd::ClosedHere | PeerEnd::CloseTimedOut => self.has_closed(process, far),
            PeerEnd::Replaced => {
                self.lives[far.process + 1..].iter().any(|new| new.peer == far_life.peer)
            }
            PeerEnd::Rejected => deserted || self.has_closed(process, far),
            PeerEnd::Refused if heard && !far_life.dead => false,
            PeerEnd::Refused => {
                far_life.dead || silent || self.outlasted(Some(ours.refusal_timeout))
            }
            PeerEnd::Silent => silent,
            _ => false,
        };
        ensure!(caused, Cause, "process {process} gives up {far:?}: {end}");
        Ok(())
    }

    /// A call or a request ends for want of a peer. One for any source does so only after a close to all.
    pub fn check_end(&self, process: usize, far: Option<Far>, end: PeerEnd) -> Checked {
        let Some(far) = far else {
            let closed = end == PeerEnd::ClosedHere && self.has_closed_all(process);
            ensure!(closed, Cause, "process {process} waits for anyone, and is told: {end}");
            return Ok(());
        };
        self.check_cause(process, far, end)
    }

    pub fn ended(&mut self, process: usize, far: Far, end: PeerEnd) -> Checked {
        self.check_cause(process, far, end)?;
        let twice = self.lives[process].ended.contains(&far);
        ensure!(!twice, Once, "{far:?} ends twice at process {process}");
        self.lives[process].ended.push(far);
        let mut sends = self.sends.iter().filter(|m| (m.request.process, m.to) == (process, far));
        let clean =
            |result: Option<bool>| result.is_some_and(|ok| ok || end != PeerEnd::ClosedHere);
        let left =
            sends.find(|message| !clean(message.request.result) && !message.request.cancelled);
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
    pub fn exhausted(&mut self, process: usize, far: Far, reserved: u64) -> Checked {
        let pool = self.scenario.capacities(self.lives[process].peer).1;
        ensure!(
            reserved == u64::from(pool),
            Cause,
            "exhaustion with {reserved} of {pool} reserved"
        );
        self.lives[process].exhausted.push(far);
        Ok(())
    }
}
