//! Carries out those actions of an engine that are a driver's job.

use rerail_core::{Action, Cause, Connection, Event, Fault, RailId, Storage, Transit};

use super::Driver;
use crate::sim::check::Remote;
use crate::sim::clock::Timer;
use crate::sim::faults::PortId;
use crate::sim::host::Host;
use crate::sim::peers::Peers;
use crate::sim::scenario::Lie;
use crate::sim::violation::{Checked, Rule, Violation, ensure};

impl Driver {
    pub fn act<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        peers: &mut Peers,
        action: Action,
    ) -> Checked {
        match action {
            Action::Copy { from, to } => self.stashes.copy_out(host, from, to)?,
            Action::Move { .. } if host.env.lies(Lie::SkippedMove) => {}
            Action::Move { from, to } => {
                ensure!(from.len == to.len, Memory, "{from:?} is moved to {to:?}");
                let mut bytes = Vec::new();
                host.env.checker.read(host.process, from, &mut bytes)?;
                host.env.checker.write(host.process, to, &bytes)?;
            }
            Action::Withdraw(_) if host.env.lies(Lie::KeptRegion) => {}
            Action::Withdraw(id) => {
                let key = self.regions.remove(&id);
                ensure!(key.is_some(), Memory, "{id:?} is withdrawn, but not exposed");
                key.into_iter().for_each(|key| host.fabric.withdraw(host.env, key));
            }
            Action::Connect { connection, peer, local, .. } => {
                let remote = peers.remote(host, peer);
                self.dial(host, connection, remote, local)?;
            }
            Action::Restart(name, cause) => self.restart(host, name, cause)?,
            Action::Check(name) => {
                let answer = self.connections.get(name).and_then(|end| check(host, name, end));
                answer.into_iter().for_each(|event| host.handle(event));
            }
            Action::Restored(name) => {
                if let Some(end) = self.connections.get(name) {
                    let rail = host.fabric.end(end).port().rail;
                    host.env.stats.on_link_restored(host.env.clock.elapsed(), rail);
                }
            }
            Action::SetAside(name) => {
                let mut links = host
                    .engine
                    .link(name.link)
                    .into_iter()
                    .flat_map(|link| host.engine.links(link.peer));
                let has_other = links.any(|link| link.link != name.link && link.has_been_up);
                ensure!(has_other, Cause, "{name:?} is set aside with no other link beside it");
            }
            Action::Resend { connection, acked } => self.hand_back(host, connection, acked)?,
            Action::FirstUse(peer) => peers.add_links(host, peer),
            _ => return Err(Violation::new(Rule::Scenario, format!("cannot simulate {action:?}"))),
        }
        Ok(())
    }

    fn dial<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        name: Connection,
        remote: Remote,
        local: RailId,
    ) -> Checked {
        let limit = host.env.scenario.peers[host.peer].descriptors;
        if limit.is_some_and(|limit| self.connections().len() >= limit as usize) {
            host.engine.economise(true);
            host.handle(Event::Failed(name, Fault::Broken));
            return Ok(());
        }
        let Host { process, peer, env, fabric, .. } = host;
        let rail = env.scenario.peers[*peer].ports[usize::from(local.0)].rail;
        let remote_peer = env.checker.lives().peer_of(remote.process);
        let end = fabric.create(env, *process, PortId { peer: *peer, rail }, remote_peer);
        fabric.socket(end).set_generation(remote.generation);
        self.add_connection(fabric, name, end)?;
        fabric.dial(env, end);
        if env.lies(Lie::FalseAlarm) && end == 0 {
            env.clock.schedule(env.now() + 1_000_000, Timer::RetriesExhausted, end);
        }
        Ok(())
    }

    fn restart<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        name: Connection,
        cause: Cause,
    ) -> Checked {
        let Some(end) = self.connections.remove(name) else {
            host.handle(Event::Fenced(name));
            return Ok(());
        };
        let justified = is_restart_justified(host, end, cause);
        ensure!(justified, Cause, "process {} restarts end {end}: {cause}", host.process);
        host.fabric.start_fence(host.env, end);
        if host.env.lies(Lie::EarlyFence) {
            host.handle(Event::Fenced(name));
        }
        Ok(())
    }
}

/// Returns what a driver can tell of a connection.
fn check<S: Storage>(host: &Host<S>, name: Connection, index: usize) -> Option<Event> {
    let (end, is_alive) = (host.fabric.end(index), host.fabric.is_path_alive(host.env, index));
    let network = end.network();
    if !(network.vouches && network.tells_transit) {
        return (network.vouches && is_alive).then_some(Event::Reached(name));
    }
    let is_quick = 2 * network.latency < host.engine.settings().stall_timeout / 5;
    let transit = match (is_alive, end.is_sending()) {
        (true, false) => Transit::Delivered,
        (true, true) if is_quick => Transit::Due,
        (true, true) => Transit::Underway,
        (false, _) => Transit::Stuck,
    };
    Some(Event::Checked(name, transit))
}

fn is_restart_justified<S: Storage>(host: &Host<S>, index: usize, cause: Cause) -> bool {
    let end = host.fabric.end(index);
    // On a rail above this rate, no chunk takes long enough for rule H11.
    let is_far_slower = end.network().bandwidth < 5_000_000
        && host
            .env
            .scenario
            .rails
            .iter()
            .any(|rail| rail.bandwidth / 20 >= end.network().bandwidth);
    let is_short = |peer: usize| host.env.scenario.peers[peer].descriptors.is_some();
    let is_peer_short = is_short(host.fabric.remote_end(index).port().peer);
    match cause {
        Cause::Malformed => end.got_corrupt_frame(),
        Cause::Damaged => end.got_damaged_frame(),
        Cause::NoMemory => false,
        Cause::Dial | Cause::PeerEnded => true,
        Cause::Spare => is_short(end.port().peer),
        // A peer that is short of descriptors ends spare links, and not every transport tells of that.
        Cause::PeerFenced | Cause::Fault if is_peer_short => true,
        Cause::Suspicion if is_peer_short && !host.fabric.is_path_alive(host.env, index) => true,
        // The end that finds a link too slow restarts it, and so makes the other end do the same.
        Cause::Slow | Cause::PeerFenced | Cause::Fault if is_far_slower => true,
        _ if !end.socket().is_up() || host.env.faults.triggered() > 0 => true,
        _ => {
            let process = host.fabric.remote_end(index).process();
            let remote = Remote { process, generation: end.socket().generation() };
            !host.env.checker.lives().are_partners(host.process, remote)
        }
    }
}
