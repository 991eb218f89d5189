//! Tracks which processes live, and checks that one gives another up only with cause.

use std::collections::BTreeMap;
use std::time::Duration;

use rerail_core::{PeerEnd, PeerReport, Settings};

use crate::sim::scenario::Scenario;
use crate::sim::time::{Nanos, nanos};
use crate::sim::violation::{Checked, ensure};

/// The other process of a session. Two processes get a new session when one removes the other and
/// adds it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sim) struct Remote {
    pub process: usize,
    pub generation: u32,
}

impl Remote {
    pub fn of(report: &PeerReport) -> Self {
        Self { process: report.identity.incarnation as usize, generation: report.meeting }
    }

    /// Returns the same session as its other side sees it. `process` is this side.
    pub fn reversed(self, process: usize) -> Self {
        Self { process, ..self }
    }
}

/// How an engine stands that reports exhaustion.
#[derive(Clone, Copy, Debug)]
pub(in crate::sim) struct Exhaustion {
    /// The envelopes that all peers hold, and the messages of the one that cannot send.
    pub reserved: u64,
    pub stored: u64,
    /// How many peers it knows.
    pub peers: u64,
}

/// The checker's record of one process.
#[derive(Debug, Default)]
struct Life {
    peer: usize,
    dead: bool,
    /// Each close of the process has a deadline. The key `None` is a close to all.
    closes: BTreeMap<Option<Remote>, Nanos>,
    /// The engine has reported that these peers have ended.
    ended: Vec<Remote>,
    /// The engine has reported that its full table holds these peers up.
    exhausted: Vec<Remote>,
    removed: Vec<Remote>,
    /// While the process is suspended, this has the start of that and the peers that have heard of it.
    suspended: Option<(Nanos, Vec<Remote>)>,
}

#[derive(Debug)]
pub(in crate::sim) struct Lives<'a> {
    scenario: &'a Scenario,
    lives: Vec<Life>,
    /// Each peer has the index of its latest process.
    latest: Vec<usize>,
    /// Each pair of processes, the lower first, has the latest session generation that either has begun.
    generations: BTreeMap<(usize, usize), u32>,
    /// This is the sum of the lengths of all faults so far.
    fault_time: Nanos,
    incarnation_followed_at: Nanos,
}

impl<'a> Lives<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            lives: Vec::new(),
            latest: vec![0; scenario.peers.len()],
            generations: BTreeMap::new(),
            fault_time: 0,
            incarnation_followed_at: 0,
        }
    }

    pub(super) fn add_process(&mut self, peer: usize) {
        self.latest[peer] = self.lives.len();
        self.lives.push(Life { peer, ..Life::default() });
    }

    pub fn on_death(&mut self, process: usize) {
        self.lives[process].dead = true;
    }

    pub fn on_fault(&mut self, lasts: Nanos) {
        self.fault_time += lasts;
    }

    #[inline]
    pub fn is_alive(&self, process: usize) -> bool {
        !self.lives[process].dead
    }

    pub fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.lives.len()).filter(|&process| self.is_alive(process))
    }

    /// Returns the peer of which a process is an incarnation.
    pub fn peer_of(&self, process: usize) -> usize {
        self.lives[process].peer
    }

    /// Returns the latest process of a peer, dead or alive.
    pub fn latest(&self, peer: usize) -> usize {
        self.latest[peer]
    }

    /// Records that some process has turned from one incarnation of a peer to a later one.
    pub fn on_incarnation_followed(&mut self, now: Nanos) {
        self.incarnation_followed_at = now;
    }

    pub fn incarnation_followed_at(&self) -> Nanos {
        self.incarnation_followed_at
    }

    /// Records that `process` has a session with `remote`.
    pub fn on_session(&mut self, process: usize, remote: Remote) {
        let pair = (process.min(remote.process), process.max(remote.process));
        let latest = self.generations.entry(pair).or_default();
        *latest = remote.generation.max(*latest);
    }

    pub fn latest_session(&self, process: usize, other: usize) -> Remote {
        let generation = self.generations.get(&(process.min(other), process.max(other)));
        Remote { process: other, generation: generation.copied().unwrap_or_default() }
    }

    /// Records a close to one peer, or to all if `remote` is `None`.
    pub fn on_close(
        &mut self,
        now: Nanos,
        process: usize,
        remote: Option<Remote>,
        timeout: Duration,
    ) {
        self.lives[process].closes.entry(remote).or_insert(now + nanos(timeout));
    }

    pub fn on_remove(&mut self, now: Nanos, process: usize, remote: Remote, timeout: Duration) {
        self.on_close(now, process, Some(remote), timeout);
        self.lives[process].removed.push(remote);
    }

    /// Undoes the removal of a peer that is added again in the same session. That happens only to a
    /// peer that was never used.
    pub fn on_add(&mut self, process: usize, remote: Remote) {
        if self.has_removed(process, remote) {
            let life = &mut self.lives[process];
            life.removed.retain(|&other| other != remote);
            life.closes.remove(&Some(remote));
        }
    }

    pub fn has_removed(&self, process: usize, remote: Remote) -> bool {
        self.lives[process].removed.contains(&remote)
    }

    pub fn on_suspend(&mut self, now: Nanos, process: usize) {
        self.lives[process].suspended = Some((now, Vec::new()));
    }

    /// Records that `process` has received a Suspend frame from `remote`.
    pub fn on_suspend_heard(&mut self, process: usize, remote: Remote) {
        if let Some((_, heard)) = &mut self.lives[remote.process].suspended {
            heard.push(remote.reversed(process));
        }
    }

    /// Returns whether a peer that had heard of the suspension would otherwise have given up by now.
    pub fn on_resume(&mut self, now: Nanos, process: usize) -> bool {
        let (since, heard) = self.lives[process].suspended.take().unwrap_or_default();
        heard
            .iter()
            .any(|remote| now - since > nanos(self.settings(remote.process).refusal_timeout))
    }

    /// Returns whether the operator of a process has suspended it, and not resumed it yet.
    #[inline]
    pub fn is_suspended(&self, process: usize) -> bool {
        self.lives[process].suspended.is_some()
    }

    pub fn suspended_count(&self) -> usize {
        self.lives.iter().filter(|life| life.suspended.is_some()).count()
    }

    pub fn has_any_closed(&self) -> bool {
        self.lives.iter().any(|life| !life.closes.is_empty())
    }

    #[inline]
    pub fn has_closed_all(&self, process: usize) -> bool {
        self.lives[process].closes.first_key_value().is_some_and(|(remote, _)| remote.is_none())
    }

    /// Returns the latest deadline that `process` gave, if it has closed to `remote`.
    fn close_deadline(&self, process: usize, remote: Remote) -> Option<Nanos> {
        let closes = &self.lives[process].closes;
        [None, Some(remote)].into_iter().filter_map(|to| closes.get(&to).copied()).max()
    }

    pub fn has_closed(&self, process: usize, remote: Remote) -> bool {
        self.close_deadline(process, remote).is_some()
    }

    /// Returns whether the promise still holds in a session: both sides live, and neither has closed
    /// to the other or given it up.
    pub fn are_partners(&self, one: usize, other: Remote) -> bool {
        [(one, other), (other.process, other.reversed(one))].into_iter().all(|(process, remote)| {
            let life = &self.lives[process];
            !life.dead && !life.ended.contains(&remote) && !self.has_closed(process, remote)
        })
    }

    /// Returns the sessions of a process in which the promise still holds.
    pub fn partners(&self, process: usize) -> impl Iterator<Item = Remote> {
        let latest = self.living().map(move |other| self.latest_session(process, other));
        latest.filter(move |&remote| self.are_partners(process, remote))
    }

    pub fn settings(&self, process: usize) -> &Settings {
        &self.scenario.peers[self.lives[process].peer].settings
    }

    pub(super) fn has_host(&self, process: usize) -> bool {
        self.scenario.peers[self.lives[process].peer].host.is_some()
    }

    /// Returns whether the faults so far can account for a timeout. Half of it is enough, as recovery
    /// from them takes time too.
    fn faults_explain(&self, timeout: Option<Duration>) -> bool {
        timeout.is_some_and(|timeout| self.fault_time >= nanos(timeout) / 2)
    }

    /// Checks that `process` has cause to give `remote` up for this reason.
    pub(super) fn check_cause(&self, process: usize, remote: Remote, end: PeerEnd) -> Checked {
        let (ours, theirs) = (self.settings(process), self.settings(remote.process));
        let (remote_life, us) = (&self.lives[remote.process], remote.reversed(process));
        let heard = remote_life.suspended.as_ref().is_some_and(|(_, heard)| heard.contains(&us));
        let abandoned = remote_life.ended.contains(&us)
            || self.has_closed(remote.process, us)
            || self.faults_explain(Some(theirs.refusal_timeout))
            || self.faults_explain(theirs.peer_timeout);
        let silent = ours.peer_timeout.is_some() && (remote_life.dead || abandoned)
            || self.faults_explain(ours.peer_timeout);
        let caused = match end {
            PeerEnd::Closed => self.has_closed(remote.process, us),
            PeerEnd::ClosedHere | PeerEnd::CloseTimedOut => self.has_closed(process, remote),
            PeerEnd::Replaced => {
                self.lives[remote.process + 1..].iter().any(|new| new.peer == remote_life.peer)
            }
            PeerEnd::Rejected => abandoned || self.has_closed(process, remote),
            PeerEnd::Refused if heard && !remote_life.dead => false,
            PeerEnd::Refused => {
                remote_life.dead || silent || self.faults_explain(Some(ours.refusal_timeout))
            }
            PeerEnd::Silent => silent,
            _ => false,
        };
        ensure!(caused, Cause, "process {process} gives up {remote:?}: {end}");
        Ok(())
    }

    /// Checks a report that `remote` is unreachable (rule H8). `faulty` says that some fault has struck.
    pub fn check_unreachable(&self, process: usize, remote: Remote, faulty: bool) -> Checked {
        // A peer that does not listen is out of reach until it chooses to dial.
        let caused =
            faulty || !self.are_partners(process, remote) || !self.settings(remote.process).listens;
        ensure!(caused, Cause, "process {process} calls {remote:?} unreachable");
        Ok(())
    }

    /// Checks a call or a request that fails because its peer has ended. One for any source may do
    /// so only after a close to all.
    pub fn check_end(&self, process: usize, remote: Option<Remote>, end: PeerEnd) -> Checked {
        let Some(remote) = remote else {
            let closed = end == PeerEnd::ClosedHere && self.has_closed_all(process);
            ensure!(closed, Cause, "process {process} waits for anyone, and is told: {end}");
            return Ok(());
        };
        self.check_cause(process, remote, end)
    }

    pub(super) fn on_peer_ended(
        &mut self,
        process: usize,
        remote: Remote,
        end: PeerEnd,
    ) -> Checked {
        self.check_cause(process, remote, end)?;
        let twice = self.lives[process].ended.contains(&remote);
        ensure!(!twice, Once, "{remote:?} ends twice at process {process}");
        self.lives[process].ended.push(remote);
        Ok(())
    }

    /// Checks that a close which has just ended has kept its timeout, as far as faults allowed.
    pub(super) fn check_close_time(&self, now: Nanos, process: usize, remote: Remote) -> Checked {
        if let Some(deadline) = self.close_deadline(process, remote) {
            let fence = self.scenario.rails.iter().map(|rail| rail.fence_time).max();
            let reaction = self.scenario.peers[self.lives[process].peer].reaction;
            let tick = self.settings(process).stall_timeout / 5;
            let slack = nanos(fence.unwrap_or_default() + 4 * reaction + tick) + self.fault_time;
            ensure!(now <= deadline + slack, Progress, "process {process} closes too late");
        }
        Ok(())
    }

    /// Checks an engine's report that its table has no room for `remote`. Only that peer's own
    /// messages may be in its way, and only the shares of the others may be left (rule P7).
    pub fn on_exhausted(&mut self, process: usize, remote: Remote, found: Exhaustion) -> Checked {
        let (Exhaustion { reserved, stored, peers }, peer) = (found, self.lives[process].peer);
        let pool = u64::from(self.scenario.capacities(peer).1);
        let left = (peers - 1) * (pool / 4 / peers).clamp(1, 32) + pool / 16;
        let is_full = reserved + left.min(pool * 3 / 4) >= pool;
        ensure!(is_full, Cause, "exhaustion with {reserved} of {pool} reserved");
        // A share is held back only for a peer that was known before the others took the rest.
        let were_known = self.scenario.peers[peer].adds_all
            && peers < self.scenario.peers.len() as u64
            && self.lives.len() == self.scenario.peers.len()
            && !self.has_any_closed();
        let has_share = (were_known && peers <= pool * 3 / 4) || pool >= 1024;
        ensure!(
            stored > 0 || !has_share,
            Starved,
            "others fill the table of process {process}, and {remote:?} has no room"
        );
        self.lives[process].exhausted.push(remote);
        Ok(())
    }

    pub(super) fn has_reported_exhaustion(&self, process: usize, remote: Remote) -> bool {
        self.lives[process].exhausted.contains(&remote)
    }
}
