//! Checks that each completion is the one that the checker's own matching predicts.

use rerail_core::{
    Buffer, Completion, Envelope, PeerEnd, ReceiveId, RequestError, SendFlags, SendId,
};

use super::records::{ReceiveRecord, SendRecord, index_of, is_send};
use super::{Checker, Remote};
use crate::sim::time::Nanos;
use crate::sim::violation::{Checked, Rule, Violation, ensure};

impl Checker<'_> {
    fn complete(&mut self, now: Nanos, process: usize, buffer: Buffer, succeeded: bool) -> Checked {
        (self.completions, self.completed_at) = (self.completions + 1, now);
        let request = self.owner(process, buffer)?;
        ensure!(request.result.replace(succeeded).is_none(), Once, "{buffer:?} completes twice");
        ensure!(request.pins == 0, Memory, "{buffer:?} completes while its driver can touch it");
        Ok(())
    }

    pub fn on_sent(&mut self, now: Nanos, process: usize, done: Completion<SendId, ()>) -> Checked {
        self.complete(now, process, done.buffer, done.result.is_ok())?;
        let named =
            is_send(done.buffer) && self.sends[index_of(done.buffer)].id == Some(done.request);
        ensure!(named, Once, "{done:?} names another request's buffer");
        let message = &self.sends[index_of(done.buffer)];
        let cancelled = done.result == Err(RequestError::Cancelled);
        ensure!(cancelled == message.request.cancelled, Cancel, "{message:?} ends as {done:?}");
        if cancelled {
            return Ok(());
        }
        if let Err(RequestError::PeerEnded(end)) = done.result {
            return self.lives.check_cause(process, message.to, end);
        }
        let own = message.to.process == process;
        let waits = (own || message.send.flags.contains(SendFlags::SYNCHRONOUS))
            && message.receive.is_none();
        let failed =
            message.receive.is_some_and(|r| self.receives[r].request.result == Some(false));
        let delivered = done.result.is_ok() && message.arrived && !waits && !failed;
        ensure!(delivered, Delivered, "{message:?} completes with {:?}", done.result);
        Ok(())
    }

    /// `source` is the process that the completion's envelope names, if it has one.
    pub fn on_received(
        &mut self,
        now: Nanos,
        process: usize,
        source: Option<Remote>,
        done: Completion<ReceiveId, Envelope>,
    ) -> Checked {
        self.complete(now, process, done.buffer, source.is_some())?;
        let index = index_of(done.buffer);
        let named = !is_send(done.buffer) && self.receives[index].id == done.request;
        ensure!(named, Once, "{done:?} names another request's buffer");
        let filled = std::mem::take(&mut self.receives[index].filled);
        let ReceiveRecord { from, receive, message, .. } = self.receives[index];
        let sending = message.map(|message| &self.sends[message]);
        let sender = sending.map(SendRecord::source);
        let cancelled = done.result == Err(RequestError::Cancelled);
        let agreed = cancelled == self.receives[index].request.cancelled;
        ensure!(
            agreed && (!cancelled || filled.is_exactly(0)),
            Cancel,
            "{receive:?} ends as {done:?}"
        );
        match (done.result, sending) {
            (Err(RequestError::Cancelled), _) => Ok(()),
            (Err(RequestError::PeerEnded(end)), _) => {
                let lost = sending.is_some_and(|message| message.request.result == Some(true));
                ensure!(!lost, Delivered, "{done:?}, though its send succeeded");
                self.queues[process].posted.retain(|&other| other != index);
                self.lives.check_end(process, sender.or(from), end)
            }
            (Ok(got) | Err(RequestError::Truncated(got)), Some(sending)) => {
                let (same, send) = (sending.has_envelope(source, &got), sending.send);
                ensure!(same, Order, "{receive:?} gets {got:?} in place of {send:?}");
                ensure!(
                    filled.is_exactly(send.len.min(receive.capacity)),
                    Intact,
                    "{done:?} has the wrong bytes"
                );
                let whole = send.len <= receive.capacity;
                ensure!(done.result.is_ok() == whole, Intact, "{receive:?} ends as {done:?}");
                Ok(())
            }
            _ => Err(Violation::new(Rule::Order, format!("{done:?}, though no message has come"))),
        }
    }

    /// Checks an engine's report that a peer has ended. All sends to that peer must be complete.
    pub fn on_peer_ended(
        &mut self,
        now: Nanos,
        process: usize,
        remote: Remote,
        end: PeerEnd,
    ) -> Checked {
        self.lives.on_peer_ended(process, remote, end)?;
        let mut sends =
            self.sends.iter().filter(|m| (m.request.process, m.to) == (process, remote));
        let clean =
            |result: Option<bool>| result.is_some_and(|ok| ok || end != PeerEnd::ClosedHere);
        let left =
            sends.find(|message| !clean(message.request.result) && !message.request.cancelled);
        ensure!(left.is_none(), Delivered, "\"{end}\" at process {process} leaves {left:?}");
        self.lives.check_close_time(now, process, remote)
    }
}
