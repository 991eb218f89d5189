//! Checks on an engine's own account of its requests: observations, explanations and dumps.

use std::collections::BTreeMap;

use rand::RngExt;
use rerail_core::{Action, ReceiveId, SendId, Step, Storage, Waiting};

use super::{Checked, Request, ensure};
use crate::sim::outcome::{Backlog, Mark};
use crate::sim::scenario::Lie;
use crate::sim::world::World;

/// One chance in so many to look inside an engine is taken.
const INSPECTIONS: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Started,
    Posted,
    Matched,
    Completed,
}

/// How far each request has got by the observations, until its completion is polled.
#[derive(Debug, Default)]
pub(in crate::sim) struct Steps {
    sends: BTreeMap<SendId, Stage>,
    receives: BTreeMap<ReceiveId, Stage>,
}

impl Steps {
    /// Says whether the step can come next.
    fn take(&mut self, step: Step) -> bool {
        use Stage::*;
        let (before, allowed): (_, &[_]) = match step {
            Step::SendStarted(id, ..) => return self.sends.insert(id, Started).is_none(),
            Step::ReceiveStarted(id) => return self.receives.insert(id, Started).is_none(),
            Step::EnvelopePosted(id, _) => (self.sends.insert(id, Posted), &[Started, Posted]),
            Step::ChunkPosted(id, ..) => (self.sends.get(&id).copied(), &[Posted]),
            Step::SendCompleted(id) => (self.sends.insert(id, Completed), &[Started, Posted]),
            Step::ReceivePosted(id) => (self.receives.insert(id, Posted), &[Started]),
            Step::Matched(id, _) => (self.receives.insert(id, Matched), &[Started, Posted]),
            Step::ChunkArrived(id, ..) => (self.receives.get(&id).copied(), &[Matched]),
            Step::ReceiveCompleted(id) => (self.receives.insert(id, Completed), &[Posted, Matched]),
            _ => return true,
        };
        before.is_some_and(|stage| allowed.contains(&stage))
    }
}

impl<S: Storage> World<'_, S> {
    /// Reads the observations that lead up to an action. They must be whole unless some were lost.
    pub fn check_steps(&mut self, index: usize, action: Action) -> Checked {
        let whole =
            self.scenario.observe && self.processes[index].engine.usage().observations_lost == 0;
        while let Some(observation) = self.processes[index].engine.poll_observation() {
            ensure!(self.scenario.observe, Account, "{observation:?} comes unasked");
            self.mark(Mark::Observed);
            let unseen =
                self.lies(Lie::UnseenMatch) && matches!(observation.step, Step::Matched(..));
            let legal = !whole || unseen || self.processes[index].steps.take(observation.step);
            ensure!(legal, Account, "{observation:?} is out of order");
        }
        let steps = &mut self.processes[index].steps;
        let stage = match action {
            Action::Sent(done) => steps.sends.remove(&done.request),
            Action::Received(done) => steps.receives.remove(&done.request),
            _ => return Ok(()),
        };
        ensure!(!whole || stage == Some(Stage::Completed), Account, "{action:?} follows {stage:?}");
        Ok(())
    }

    pub fn backlog(&self) -> Backlog {
        let engine = |request: &Request| &self.processes[request.process].engine;
        let sends =
            self.ledger.sends.iter().map(|send| engine(&send.request).explain_send(send.id));
        let receives =
            self.ledger.receives.iter().map(|r| engine(&r.request).explain_receive(r.id));
        let ends = self.processes.iter().flat_map(|process| process.ends.entries());
        Backlog {
            sends: sends
                .filter(|why| {
                    matches!(why, Some(Waiting::Turn | Waiting::PeerCredit | Waiting::Link))
                })
                .count() as u64,
            receives: receives.filter(|why| matches!(why, Some(Waiting::Bytes(_)))).count() as u64,
            links: ends.filter(|&&(_, end)| !self.has_room(end)).count() as u64,
        }
    }

    /// Now and then asks for a dump, and for a reason why each incomplete request waits.
    #[inline]
    pub fn inspect(&mut self, process: usize) -> Checked {
        if !self.scenario.observe || !self.inspections.random_ratio(1, INSPECTIONS) {
            return Ok(());
        }
        self.check_account(process)
    }

    #[cold]
    fn check_account(&mut self, process: usize) -> Checked {
        self.mark(Mark::Dumped);
        let (engine, ledger) = (&self.processes[process].engine, &self.ledger);
        let sends = ledger.sends.iter().filter(|send| send.request.process == process);
        let receives = ledger.receives.iter().filter(|receive| receive.request.process == process);
        let sends = sends.map(|send| (&send.request, engine.explain_send(send.id)));
        let receives = receives.map(|r| (&r.request, engine.explain_receive(r.id)));
        let mut open = 0;
        for (request, reason) in sends.chain(receives) {
            ensure!(
                reason.is_some() == request.result.is_none(),
                Account,
                "{request:?}: {reason:?}"
            );
            open += usize::from(reason.is_some());
        }
        let dump = engine.dump().to_string();
        let listed =
            dump.lines().filter(|line| line.starts_with("send ") || line.starts_with("receive "));
        ensure!(
            open > 1000 || listed.count() == open,
            Account,
            "{open} requests are dumped as {dump}"
        );
        Ok(())
    }
}
