//! A process's table of peers, and the calls that add, close and remove them.

use std::collections::BTreeSet;
use std::time::Duration;

use rerail_core::{CallError, HostId, Identity, PeerId, Storage};

use super::check::Remote;
use super::host::{Host, log};
use super::map::Map;
use super::outcome::Mark;
use super::violation::{Checked, Rule, Violation, ensure};

pub(super) struct Peers {
    /// The application uses these ids for the scenario's peers.
    current: Vec<Option<PeerId>>,
    /// Every id that the engine has given out is here, even one that is no longer valid.
    remotes: Map<PeerId, Remote>,
    /// These peers have been removed, and their unmatched messages have yet to be dropped.
    removing: BTreeSet<PeerId>,
    revived: Vec<PeerId>,
}

#[inline]
fn has_ended<S: Storage>(host: &Host<S>, id: PeerId) -> bool {
    host.engine.peer(id).is_none_or(|report| report.end.is_some())
}

/// Checks an error that a call has returned. Returns true if the call is over, and false if it
/// should be made again later. `remote` is the peer that the call named.
pub(super) fn check_refusal<S: Storage>(
    host: &mut Host<S>,
    remote: Option<Remote>,
    error: CallError,
) -> Checked<bool> {
    match error {
        CallError::Full(_) => {
            host.env.stats.mark(Mark::TableFull);
            Ok(false)
        }
        CallError::PeerEnded(end) => {
            host.env.checker.lives().check_end(host.process, remote, end).map(|()| true)
        }
        _ => Err(Violation::new(Rule::Scenario, format!("a call is refused: {error}"))),
    }
}

impl Peers {
    pub fn new(peers: usize) -> Self {
        Self {
            current: vec![None; peers],
            remotes: Map::default(),
            removing: BTreeSet::new(),
            revived: Vec::new(),
        }
    }

    /// Returns the process and the session generation that one of the engine's ids stands for.
    pub fn remote<S: Storage>(&mut self, host: &mut Host<S>, id: PeerId) -> Remote {
        self.remotes.get(id).unwrap_or_else(|| {
            let report = host.engine.peer(id).expect("an engine knows the peers that it names");
            let remote = Remote::of(&report);
            host.env.checker.lives_mut().on_session(host.process, remote);
            self.remotes.insert(id, remote);
            let peer = host.env.checker.lives().peer_of(remote.process);
            if let Some(number) = host.env.scenario.peers[peer].host {
                host.engine.set_host(id, HostId(number)).expect("the peer is known, and new");
            }
            remote
        })
    }

    /// Returns the id by which the application calls a peer, and adds the peer if need be. The
    /// application keeps an id until its session has ended.
    pub fn id_of<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peer: usize,
    ) -> Checked<Option<PeerId>> {
        match self.current[peer] {
            Some(id) if !has_ended(host, id) => return Ok(Some(id)),
            _ => self.add(host, peer),
        }
        // If the peer has begun a new session, the application learns that out of band and follows.
        if let Some(id) = self.current[peer] {
            let remote = self.remote(host, id);
            let latest = host.env.checker.lives().latest_session(host.process, remote.process);
            if has_ended(host, id) && remote != latest {
                self.remove(host, id, Duration::ZERO)?;
                self.add(host, peer);
            }
        }
        Ok(self.current[peer])
    }

    /// Adds every other peer, and returns whether any got a new id. A process that does not listen
    /// must do that, as nobody can dial it.
    pub fn add_all<S: Storage>(&mut self, host: &mut Host<S>) -> Checked<bool> {
        let (own, mut added) = (host.peer, false);
        for peer in (0..self.current.len()).filter(|&peer| peer != own) {
            let before = self.current[peer];
            added |= self.id_of(host, peer)?.is_some_and(|id| Some(id) != before);
        }
        Ok(added)
    }

    /// Adds the latest incarnation of a peer to the engine.
    pub fn add<S: Storage>(&mut self, host: &mut Host<S>, peer: usize) {
        let (latest, now) = (host.env.checker.lives().latest(peer), host.env.now());
        let identity = Identity { id: peer as u64, incarnation: latest as u64 };
        let listens = host.env.scenario.peers[peer].settings.listens;
        let ended = self.current[peer].filter(|&id| has_ended(host, id));
        self.current[peer] = host.engine.add_peer(identity, listens).ok();
        let Some(id) = self.current[peer] else { return };
        if ended.and_then(|old| self.remotes.get(old)).is_some_and(|old| old.process != latest) {
            host.env.checker.lives_mut().on_incarnation_followed(now);
        }
        if ended == Some(id) && !has_ended(host, id) {
            self.revived.push(id);
        }
        let (is_new, remote) = (self.remotes.get(id).is_none(), self.remote(host, id));
        host.env.checker.lives_mut().on_add(host.process, remote);
        // A peer that does not listen must dial in each new session.
        if is_new && !listens {
            host.env.wake(remote.process);
        }
        if !host.env.scenario.peers[host.peer].settings.listens {
            self.add_links(host, id);
        }
        self.removing.remove(&id);
    }

    /// Takes the ids of the peers that have come back under their old ids since the last call.
    /// That happens to a peer that is removed and added again without ever having been used.
    #[inline]
    pub fn take_revived(&mut self) -> impl Iterator<Item = PeerId> {
        self.revived.drain(..)
    }

    /// Adds a link on each rail that this process shares with a peer.
    pub fn add_links<S: Storage>(&mut self, host: &mut Host<S>, id: PeerId) {
        let (remote, scenario) = (self.remote(host, id), host.env.scenario);
        let peers = [host.peer, host.env.checker.lives().peer_of(remote.process)];
        for rail in 0..scenario.rails.len() {
            if let [Some(local), Some(remote)] = peers.map(|peer| scenario.port(peer, rail)) {
                // This fails if the peer has ended or the rail is removed. Then no link is needed.
                let _ = host.engine.add_link(id, local, remote);
            }
        }
    }

    /// Closes to one peer, or to all if `peer` is `None`.
    pub fn close<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peer: Option<usize>,
        timeout: Duration,
    ) -> Checked {
        log!(host, "closes to {peer:?} in {timeout:?}");
        let now = host.env.now();
        host.env.stats.mark(Mark::Closed);
        host.env.stats.mark_if(host.engine.usage().sends > 0, Mark::ClosedInFlight);
        let Some(peer) = peer else {
            host.env.checker.lives_mut().on_close(now, host.process, None, timeout);
            host.engine.close_all(timeout);
            return Ok(());
        };
        let Some(id) = self.id_of(host, peer)? else { return Ok(()) };
        let remote = Some(self.remote(host, id));
        host.env.checker.lives_mut().on_close(now, host.process, remote, timeout);
        let closed = host.engine.close(id, timeout);
        closed.or_else(|error| check_refusal(host, remote, error).map(drop))
    }

    pub fn remove<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        id: PeerId,
        timeout: Duration,
    ) -> Checked {
        let (remote, now) = (self.remote(host, id), host.env.now());
        log!(host, "removes {remote:?} in {timeout:?}");
        let has_sends = host.engine.peer(id).is_some_and(|report| report.sends > 0);
        host.env.stats.mark(Mark::Removed);
        host.env.stats.mark_if(has_sends, Mark::RemovedInFlight);
        host.env.checker.lives_mut().on_remove(now, host.process, remote, timeout);
        self.removing.insert(id);
        let removed = host.engine.remove_peer(id, timeout);
        removed.or_else(|error| check_refusal(host, Some(remote), error).map(drop))
    }

    /// Tells the checker that the engine's tick has dropped the unmatched messages of the removed
    /// peers that have ended.
    #[inline]
    pub fn after_tick<S: Storage>(&mut self, host: &mut Host<S>) {
        if self.removing.is_empty() {
            return;
        }
        for id in self.removing.clone() {
            if has_ended(host, id) {
                self.removing.remove(&id);
                let remote = self.remote(host, id);
                let dropped = host.env.checker.drop_unmatched(host.process, remote);
                host.env.stats.mark_if(dropped, Mark::MessageDropped);
            }
        }
    }

    /// Closes to the peers that have died while they were suspended. No engine can tell such a peer
    /// from one that will resume (rule O4), so the application learns it out of band.
    pub fn close_to_dead<S: Storage>(&mut self, host: &mut Host<S>) -> Checked {
        let (engine, now) = (&*host.engine, host.env.now());
        let is_awaited = |id: &PeerId| {
            engine.is_in_use(*id) && engine.peer(*id).is_some_and(|peer| peer.suspended)
        };
        for id in engine.peers().filter(is_awaited).collect::<Vec<_>>() {
            let remote = self.remote(host, id);
            let lives = host.env.checker.lives_mut();
            if !lives.is_alive(remote.process) {
                lives.on_close(now, host.process, Some(remote), Duration::ZERO);
                let closed = host.engine.close(id, Duration::ZERO);
                ensure!(closed.is_ok(), Scenario, "closing to {remote:?} gives {closed:?}");
                host.env.wake(host.process);
            }
        }
        Ok(())
    }
}

/// Returns whether the process has closed to all peers, and all those closes are over.
#[inline]
pub(super) fn has_finished_closing<S: Storage>(host: &Host<S>) -> bool {
    host.env.checker.lives().has_closed_all(host.process)
        && host.engine.peers().all(|id| has_ended(host, id))
}
