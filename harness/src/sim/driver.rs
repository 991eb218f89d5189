//! A process's event loop, and the actions that it carries out.

use rerail_core::{Action, Cause, Connection, Event, Instant, RailId, Stash, Storage};

use super::check::{Checked, Far, Rule, Violation, ensure};
use super::clock::Timer;
use super::network::{End, Packet, State};
use super::outcome::Mark;
use super::scenario::{FaultKind, Lie, Step};
use super::world::World;
use super::{NEVER, nanos};

/// The process of an end that no dial has reached yet.
const NOBODY: usize = usize::MAX;

/// More rounds of actions and posts than this in one turn are a livelock.
const MOST_ROUNDS: u32 = 1_000_000;

impl<S: Storage> World<'_, S> {
    #[inline]
    pub fn lies(&self, lie: Lie) -> bool {
        self.scenario.lie == Some(lie)
    }

    /// One turn of the loop that the core's documentation describes.
    pub fn turn(&mut self, index: usize) -> Checked {
        let process = &mut self.processes[index];
        if process.turn_at.take_if(|at| *at == self.now).is_none() || !self.ledger.is_alive(index) {
            return Ok(());
        }
        if let Some(until) = self.faults.asleep_until(process.peer) {
            self.mark(Mark::Slept);
            self.wake(index, until);
            return Ok(());
        }
        process.engine.set_time(Instant::from_nanos(self.now));
        while let Some(input) = self.processes[index].inputs.pop_front() {
            self.take_input(index, input)?;
        }
        self.inspect(index)?;
        self.processes[index].engine.tick();
        self.note_drops(index);
        self.inspect(index)?;
        let mut rounds = 0;
        while self.work(index)? || self.make_calls(index)? {
            rounds += 1;
            ensure!(rounds < MOST_ROUNDS, Progress, "the turn of process {index} does not end");
        }
        self.check_orders(index)?;
        if self.scenario.audit {
            self.audit(index)?;
        }
        let process = &self.processes[index];
        let (messages, deadline) = (process.engine.usage().messages, process.engine.deadline());
        self.outcome.most_messages = self.outcome.most_messages.max(messages);
        let next_call = self.scripts[process.peer].next_after(self.now);
        let next_claim = process.claims.front().map(|held| held.due).filter(|&due| due > self.now);
        let deadline = deadline.map_or(NEVER, Instant::as_nanos);
        let at = deadline.min(next_call).min(next_claim.unwrap_or(NEVER));
        if at != NEVER {
            self.wake(index, at);
        }
        self.exit_if_closed(index)
    }

    /// Carries out actions and pulls from ready links. Says whether there was anything to do.
    fn work(&mut self, index: usize) -> Checked<bool> {
        let mut worked = false;
        while let Some(action) = self.processes[index].engine.poll() {
            tracing::debug!("{:?} process {index} does {action:?}", self.time());
            self.check_steps(index, action)?;
            self.act(index, action)?;
            self.inspect(index)?;
            worked = true;
        }
        let process = &mut self.processes[index];
        while let Some(name) = process.engine.poll_ready() {
            let end = process.ends.get(name);
            ensure!(end.is_some(), Terms, "{name:?} is ready, but not connected");
            process.ready.extend(end);
        }
        // Pulling names no further end.
        for place in 0..process.ready.len() {
            let end = self.processes[index].ready[place];
            let Some(name) = self.ends[end].name else { continue };
            worked = true;
            self.ends[end].ready = !(self.lies(Lie::MissedPull) && self.serial.is_multiple_of(7));
            while self.ends[end].ready && self.has_room(end) {
                self.ends[end].ready = self.pull(end, name)?;
            }
            self.mark_if(self.ends[end].ready, Mark::NoRoom);
        }
        self.processes[index].ready.clear();
        Ok(worked)
    }

    /// Checks that no link has work that the engine has not announced.
    fn audit(&mut self, index: usize) -> Checked {
        for place in 0..self.processes[index].ends.entries().len() {
            let (name, end) = self.processes[index].ends.entries()[place];
            let lost = !self.ends[end].ready && self.has_room(end) && self.pull(end, name)?;
            ensure!(!lost, WakeUp, "{name:?} of process {index} had work, and was not named ready");
        }
        while self.work(index)? {}
        Ok(())
    }

    fn act(&mut self, index: usize, action: Action) -> Checked {
        match action {
            Action::Copy { from, to } => {
                let process = &mut self.processes[index];
                let bytes = process.stashes.remove(&from);
                ensure!(bytes.is_some(), Memory, "{from:?} is copied, but holds nothing");
                let bytes = bytes.unwrap_or_default();
                if self.scenario.lie != Some(Lie::KeptStash) {
                    process.stashed -= bytes.len() as u64;
                }
                self.ledger.write(index, to, &bytes)?;
            }
            Action::Move { .. } if self.lies(Lie::SkippedMove) => {}
            Action::Move { from, to } => {
                ensure!(from.len == to.len, Memory, "{from:?} is moved to {to:?}");
                let mut bytes = Vec::new();
                self.ledger.read(index, from, &mut bytes)?;
                self.ledger.write(index, to, &bytes)?;
            }
            Action::Withdraw(_) if self.lies(Lie::KeptRegion) => {}
            Action::Withdraw(id) => {
                let key = self.processes[index].regions.remove(&id);
                ensure!(key.is_some(), Memory, "{id:?} is withdrawn, but not exposed");
                if let Some(region) = key.and_then(|key| self.regions[key].take()) {
                    self.ledger.unpin(region.span);
                }
            }
            Action::Connect { connection, peer, local, .. } => {
                let far = self.far(index, peer);
                self.dial(index, connection, far, local)?
            }
            Action::Restart(name, cause) => self.restart(index, name, cause)?,
            Action::Check(name) => {
                let end = self.processes[index].ends.get(name);
                if end.is_some_and(|end| self.network(end).vouches && self.is_sound(end)) {
                    self.handle(index, Event::Reached(name));
                }
            }
            Action::Restored(name) => {
                let rail = self.processes[index].ends.get(name).map(|end| self.ends[end].rail);
                let time = self.time();
                self.outcome.restored.extend(rail.map(|rail| (time, rail)));
            }
            Action::Sent(completion) => {
                self.idle_events = 0;
                self.ledger.sent(index, completion)?;
            }
            Action::Received(completion) => self.received(index, completion)?,
            Action::FirstUse(peer) => self.add_links(index, peer),
            Action::Exhausted(peer) => {
                let reserved = self.processes[index].engine.usage().reserved;
                let far = self.far(index, peer);
                self.ledger.exhausted(index, far, reserved.envelopes)?;
            }
            Action::PeerEnded(peer, end) => {
                self.outcome.ended.push((self.processes[index].peer, end));
                let far = self.far(index, peer);
                self.ledger.ended(index, far, end)?;
            }
            _ => return Err(Violation::new(Rule::Scenario, format!("cannot simulate {action:?}"))),
        }
        Ok(())
    }

    pub fn stash(&mut self, index: usize, stash: Stash, bytes: &[u8]) -> Checked {
        let process = &mut self.processes[index];
        let fresh = process.stashes.insert(stash, bytes.to_vec()).is_none();
        ensure!(fresh, Memory, "{stash:?} is filled twice");
        process.stashed += bytes.len() as u64;
        self.outcome.most_stashed = self.outcome.most_stashed.max(process.stashed);
        let (settings, stashed) = (&self.scenario.peers[process.peer].settings, process.stashed);
        let within = stashed <= settings.unmatched_bytes
            && bytes.len() <= settings.eager_limit as usize
            && stash.index() < self.scenario.capacities(process.peer).1 as usize;
        ensure!(within, Bounded, "process {index} has {stashed} bytes in stashes with {stash:?}");
        Ok(())
    }

    fn dial(&mut self, process: usize, name: Connection, far: Far, local: RailId) -> Checked {
        let (index, peer) = (self.ends.len(), self.processes[process].peer);
        let rail = self.scenario.peers[peer].ports[usize::from(local.0)].rail;
        let end =
            |peer| End { peer, rail, terms: self.scenario.terms(peer, rail), ..End::default() };
        self.ends.push(End { process, meeting: far.meeting, ..end(peer) });
        self.ends.push(End { process: NOBODY, ..end(self.processes[far.process].peer) });
        self.name_end(index, name)?;
        self.step(index, Step::Dial);
        if self.suffers(index, FaultKind::Down) {
            self.ends[index].gap = true;
            self.fail(index, Mark::PortDown);
        } else {
            self.send_packet(index, Packet::Dial);
        }
        if self.lies(Lie::FalseAlarm) && index == 0 {
            self.schedule(self.now + 1_000_000, Timer::Fail, index);
        }
        Ok(())
    }

    pub fn name_end(&mut self, index: usize, name: Connection) -> Checked {
        self.ends[index].name = Some(name);
        let fresh = self.processes[self.ends[index].process].ends.insert(name, index).is_none();
        ensure!(fresh, Terms, "{name:?} is connected twice");
        Ok(())
    }

    fn restart(&mut self, process: usize, name: Connection, cause: Cause) -> Checked {
        let Some(index) = self.processes[process].ends.remove(name) else {
            self.handle(process, Event::Fenced(name));
            return Ok(());
        };
        self.check_restart(index, cause)?;
        self.ends[index].state = State::Fencing;
        self.step(index, Step::Fence);
        self.schedule(self.now + nanos(self.network(index).fence_time), Timer::Fence, index);
        if self.lies(Lie::EarlyFence) {
            self.handle(process, Event::Fenced(name));
        }
        Ok(())
    }

    /// Ends a process. Its host closes its connections.
    pub fn kill(&mut self, process: usize) {
        self.ledger.kill(process);
        for end in 0..self.ends.len() {
            if self.ends[end].process == process {
                self.close(end);
            }
        }
    }
}
