//! The course of a run: the scenario, and then the demands of a healed network.

use rerail_core::Storage;

use super::check::{Checked, Far, Rule, Violation};
use super::scenario::{Call, Receive, Request};
use super::world::World;
use super::{Nanos, nanos};

const MILLISECOND: Nanos = 1_000_000;

impl<S: Storage> World<'_, S> {
    pub fn run_phases(&mut self) -> Checked {
        (0..self.scenario.peers.len()).try_for_each(|peer| self.spawn(peer))?;
        self.arm_faults();
        let last_call = self.scenario.calls.iter().map(|call| nanos(call.at)).max();
        self.advance(last_call.unwrap_or(0) + MILLISECOND)?;
        self.demand(Rule::Progress, |world| world.ledger.owed())?;
        self.disarm();
        self.outcome.own = self.ledger.own_work(self.outcome.received.len());

        for peer in 0..self.scripts.len() {
            self.scripts[peer].sweeps = true;
            self.wake(self.latest[peer], self.now);
        }
        self.finish_requests()?;
        self.watch_links()?;
        self.finish_requests()?;
        self.demand(Rule::Quiet, Self::restless)?;
        self.demand(Rule::NoLeak, Self::leak)
    }

    /// Runs until the faults have healed and there is no `complaint`, which must not take for ever.
    fn demand(&mut self, rule: Rule, complaint: impl Fn(&Self) -> Option<String>) -> Checked {
        let (began, mut stride) = (self.now, MILLISECOND);
        loop {
            if self.now < self.faults.healed_at {
                self.advance(self.faults.healed_at)?;
                continue;
            }
            self.close_to_the_departed()?;
            let Some(complaint) = complaint(self) else { return Ok(()) };
            // Each incarnation of a peer has the whole time to refuse dials (rule E4).
            let since = began.max(self.faults.healed_at).max(self.moved_on_at);
            let since = since.max(self.ledger.completed_at);
            if self.now > since + self.longest_wait() {
                return Err(Violation::new(rule, complaint));
            }
            self.advance(self.now + stride)?;
            stride = (2 * stride).min(250 * MILLISECOND);
        }
    }

    /// The longest that the settings let an engine take to notice anything.
    fn longest_wait(&self) -> Nanos {
        let waits = self.scenario.peers.iter().map(|peer| {
            let settings = &peer.settings;
            let to_give_up =
                settings.refusal_timeout.max(settings.peer_timeout.unwrap_or_default());
            let rounds = settings.silence_timeout + settings.dial_timeout + settings.probe_interval;
            to_give_up + 4 * settings.idle_timeout + 10 * rounds
        });
        nanos(waits.max().unwrap_or_default())
    }

    fn call_now(&mut self, process: usize, request: Request) {
        let (at, peer) = (self.time(), self.processes[process].peer);
        self.scripts[peer].push(Call { at, peer, times: 1, request });
        self.wake(process, self.now);
    }

    /// Sends a message for each receive that is left, until no request is.
    fn finish_requests(&mut self) -> Checked {
        let mut sent_for = Vec::new();
        loop {
            self.demand(Rule::Progress, |world| {
                let unsent =
                    |&process: &usize| world.scripts[world.processes[process].peer].has_sends();
                let blocked = world.ledger.living().find(unsent);
                let blocked = blocked.map(|process| format!("process {process} cannot send"));
                world.ledger.owed().or_else(|| world.ledger.undelivered()).or(blocked)
            })?;
            let sends = self.ledger.sends_for_posted();
            if sends.is_empty() {
                return Ok(());
            }
            let receives: Vec<_> = sends.iter().map(|&(receive, ..)| receive).collect();
            if receives == sent_for && self.ledger.completed_at + self.longest_wait() < self.now {
                let detail = format!("no message reaches the receives {receives:?}");
                return Err(Violation::new(Rule::Progress, detail));
            }
            sent_for = receives;
            for (_, process, send) in sends {
                self.call_now(process, Request::Send(send));
            }
            self.advance(self.now + MILLISECOND)?;
        }
    }

    /// Has each process wait for a peer, and demands that all its links to that peer come back.
    fn watch_links(&mut self) -> Checked {
        let mut watched = Vec::new();
        for process in self.ledger.living().collect::<Vec<_>>() {
            let Some(far) = self.ledger.partners(process).find(|far| far.process != process) else {
                continue;
            };
            let from = Some(self.processes[far.process].peer);
            let receive = Receive { from, context: u32::MAX, ..Receive::default() };
            self.call_now(process, Request::Receive(receive));
            watched.push((process, far));
        }
        self.advance(self.now + MILLISECOND)?;
        self.demand(Rule::Mended, |world| {
            let waits = |&&(process, far): &&(usize, Far)| world.ledger.waits_for(process, far);
            watched.iter().filter(waits).find_map(|&(process, far)| world.unmended(process, far))
        })
    }
}
