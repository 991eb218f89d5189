//! Applies probes, claims, cancellations and removals to the two lists, and checks their results.

use rerail_core::{Envelope, ReceiveId, SendId};

use super::records::ReceiveRecord;
use super::{Checker, Remote};
use crate::sim::scenario::Receive;
use crate::sim::violation::{Checked, ensure};

impl Checker<'_> {
    /// Checks that an engine has `shown` the message that a receive would get, or none if there is
    /// none. Returns the index of that message.
    pub fn check_probe(
        &self,
        process: usize,
        from: Option<Remote>,
        receive: Receive,
        shown: Option<(Remote, Envelope)>,
    ) -> Checked<Option<usize>> {
        let found = self.oldest_fitting(process, from, receive);
        let found = found.map(|position| self.queues[process].unmatched[position]);
        let message = found.map(|message| &self.sends[message]);
        let same = match (shown, message) {
            (Some((source, got)), Some(message)) => message.has_envelope(Some(source), &got),
            (shown, message) => shown.is_none() && message.is_none(),
        };
        ensure!(same, Order, "{receive:?} finds {shown:?} in place of {message:?}");
        Ok(found)
    }

    pub fn on_claim(&mut self, process: usize, message: usize) {
        self.queues[process].unmatched.retain(|&other| other != message);
        self.sends[message].claimed = true;
    }

    /// Drops the unmatched messages from `remote`, and returns whether there were any.
    pub fn drop_unmatched(&mut self, process: usize, remote: Remote) -> bool {
        let unmatched = &mut self.queues[process].unmatched;
        let before = unmatched.len();
        unmatched.retain(|&message| self.sends[message].source() != remote);
        unmatched.len() < before
    }

    /// Returns the index and the id of a recent send of a process. A `back` of 0 means the latest.
    /// An inline send has no id, and so is not returned.
    pub fn recent_send(&self, process: usize, back: usize) -> Option<(usize, SendId)> {
        let sends = self.sends.iter().enumerate().rev();
        let (index, send) = sends.filter(|(_, send)| send.request.process == process).nth(back)?;
        Some((index, send.id?))
    }

    pub fn recent_receive(&self, process: usize, back: usize) -> Option<(usize, ReceiveId)> {
        let receives = self.receives.iter().enumerate().rev();
        let (index, receive) = receives.filter(|(_, r)| r.request.process == process).nth(back)?;
        Some((index, receive.id))
    }

    /// Checks that a send could still be cancelled, and takes it out of the order of messages.
    pub fn on_send_cancelled(&mut self, index: usize) -> Checked {
        let message = &mut self.sends[index];
        let fresh =
            !message.arrived && message.request.result.is_none() && !message.request.cancelled;
        ensure!(fresh, Cancel, "{message:?} is cancelled");
        message.request.cancelled = true;
        let channel = self.channels.entry((message.request.process, message.to)).or_default();
        channel.messages.retain(|&other| other != index);
        Ok(())
    }

    /// Checks the result of a cancellation, which must succeed for just as long as the receive is posted.
    pub fn on_cancel_receive(&mut self, index: usize, cancelled: bool) -> Checked {
        let ReceiveRecord { request, from, receive, .. } = &self.receives[index];
        let process = request.process;
        let posted = self.queues[process].posted.contains(&index);
        // The receive may have ended with its source, and not been polled yet.
        let orphan = from.map_or(self.lives.has_closed_all(process), |from| {
            !self.lives.are_partners(process, from)
        });
        ensure!(
            cancelled == posted || (posted && orphan),
            Cancel,
            "cancelling {receive:?} gives {cancelled}"
        );
        if cancelled {
            self.receives[index].request.cancelled = true;
            self.queues[process].posted.retain(|&other| other != index);
        }
        Ok(())
    }
}
