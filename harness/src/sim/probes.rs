//! How applications probe, claim and cancel.

use std::time::Duration;

use rerail_core::{CallError, Claim, Storage};

use super::application::selector;
use super::check::{Checked, ensure};
use super::outcome::Mark;
use super::scenario::{Lie, Receive};
use super::world::World;
use super::{Nanos, nanos};

/// A claim that is yet to be received.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub due: Nanos,
    claim: Option<Claim>,
    message: usize,
    receive: Receive,
}

impl<S: Storage> World<'_, S> {
    /// With a time to `hold` the message for, it is a claim.
    pub fn probe(&mut self, process: usize, receive: Receive, hold: Option<Duration>) -> Checked {
        let from = match receive.from.map(|from| self.address(process, from)).transpose()? {
            Some(None) => return Ok(()),
            source => source.flatten(),
        };
        self.need_context(process, receive.context)?;
        let (far, selector) = (from.map(|from| self.far(process, from)), selector(from, receive));
        let claims = hold.is_some() && !self.lies(Lie::LooseClaim);
        let engine = &mut self.processes[process].engine;
        let result = if claims {
            engine.claim(selector).map(|found| found.map(|(claim, got)| (Some(claim), got)))
        } else {
            engine.probe(selector).map(|found| found.map(|got| (None, got)))
        };
        tracing::debug!("{:?} process {process} probes {receive:?}: {result:?}", self.time());
        let found = result.unwrap_or_default();
        let shown = found.map(|(_, got)| (self.far(process, got.source), got));
        let message = self.ledger.check_found(process, far, receive, shown)?;
        if let Err(error) = result {
            return self.refused(process, far, error).map(drop);
        }
        self.mark(if found.is_some() { Mark::ProbeHit } else { Mark::ProbeMissed });
        if let (Some(hold), Some(message), Some((claim, _))) = (hold, message, found) {
            self.mark(Mark::Claimed);
            self.ledger.claim(process, message);
            let held = Held { due: self.now + nanos(hold), claim, message, receive };
            self.processes[process].claims.push_back(held);
        }
        Ok(())
    }

    /// Receives the oldest claimed message if that is due and has room, and says whether it did.
    pub fn receive_claimed(&mut self, index: usize) -> Checked<bool> {
        let (process, buffer) = (&mut self.processes[index], self.ledger.next_receive_buffer());
        let due = process.claims.front().filter(|held| held.due <= self.now);
        let Some(&Held { claim: Some(claim), message, receive, .. }) = due else {
            return Ok(false);
        };
        let id = match process.engine.receive_claimed(claim, buffer, receive.capacity) {
            Ok(id) => id,
            Err(error) => return self.refused(index, None, error),
        };
        process.claims.pop_front();
        self.ledger.start_receive(index, None, id, receive, Some(message));
        let again = process.engine.receive_claimed(claim, buffer, receive.capacity);
        ensure!(again == Err(CallError::UnknownClaim), Once, "{claim:?} is received twice");
        Ok(true)
    }

    pub fn cancel_send(&mut self, process: usize, back: usize) -> Checked {
        let Some((send, id)) = self.ledger.recent_send(process, back) else { return Ok(()) };
        let cancelled =
            self.processes[process].engine.cancel_send(id) || self.lies(Lie::FalseCancel);
        tracing::debug!("{:?} process {process} cancels {id:?}: {cancelled}", self.time());
        self.mark(if cancelled { Mark::SendCancelled } else { Mark::CancelTooLate });
        if cancelled { self.ledger.cancel_send(send) } else { Ok(()) }
    }

    pub fn cancel_receive(&mut self, process: usize, back: usize) -> Checked {
        let Some((receive, id)) = self.ledger.recent_receive(process, back) else { return Ok(()) };
        let cancelled = self.processes[process].engine.cancel_receive(id);
        tracing::debug!("{:?} process {process} cancels {id:?}: {cancelled}", self.time());
        self.mark(if cancelled { Mark::ReceiveCancelled } else { Mark::CancelTooLate });
        self.ledger.cancel_receive(receive, cancelled)
    }
}
