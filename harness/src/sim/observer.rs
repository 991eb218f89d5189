//! Checks the observations that an engine reports of its requests.

use std::collections::BTreeMap;

use rerail_core::{Action, ReceiveId, SendId, Step, Storage};

use super::host::Host;
use super::outcome::Mark;
use super::scenario::Lie;
use super::violation::{Checked, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Started,
    Posted,
    Matched,
    Completed,
}

/// It keeps the stage that each request has reached by the observations, until its completion is polled.
#[derive(Debug, Default)]
pub(super) struct Observer {
    sends: BTreeMap<SendId, Stage>,
    receives: BTreeMap<ReceiveId, Stage>,
}

impl Observer {
    /// Reads the observations that lead up to an action. They must be complete and in order, unless
    /// the engine says that it has lost some.
    pub fn before<S: Storage>(&mut self, host: &mut Host<S>, action: Action) -> Checked {
        let observes = host.env.scenario.observe;
        let complete = observes && host.engine.usage().observations_lost == 0;
        while let Some(observation) = host.engine.poll_observation() {
            ensure!(observes, Account, "{observation:?} comes unasked");
            host.env.stats.mark(Mark::Observed);
            let unseen =
                host.env.lies(Lie::UnseenMatch) && matches!(observation.step, Step::Matched(..));
            let legal = !complete || unseen || self.advance(observation.step);
            ensure!(legal, Account, "{observation:?} is out of order");
        }
        let stage = match action {
            Action::Sent(done) => self.sends.remove(&done.request),
            Action::Received(done) => self.receives.remove(&done.request),
            _ => return Ok(()),
        };
        ensure!(
            !complete || stage == Some(Stage::Completed),
            Account,
            "{action:?} follows {stage:?}"
        );
        Ok(())
    }

    /// Applies a step, and returns whether it may follow the stage that its request had.
    fn advance(&mut self, step: Step) -> bool {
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
