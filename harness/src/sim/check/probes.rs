//! What probes, claims, cancels and removals do to the two lists.

use rerail_core::{Envelope, ReceiveId, SendId};

use super::requests::describes;
use super::{Checked, Far, Ledger, Receiving, ensure};
use crate::sim::scenario::Receive;

impl Ledger<'_> {
    /// An engine has `shown` the message that a receive would get, or none. Returns that message.
    pub fn check_found(
        &self,
        process: usize,
        from: Option<Far>,
        receive: Receive,
        shown: Option<(Far, Envelope)>,
    ) -> Checked<Option<usize>> {
        let found = self.oldest_fitting(process, from, receive);
        let found = found.map(|place| self.lives[process].unmatched[place]);
        let message = found.map(|message| &self.sends[message]);
        let same = match (shown, message) {
            (Some((source, got)), Some(message)) => describes(Some(source), &got, message),
            (shown, message) => shown.is_none() && message.is_none(),
        };
        ensure!(same, Order, "{receive:?} finds {shown:?} in place of {message:?}");
        Ok(found)
    }

    pub fn claim(&mut self, process: usize, message: usize) {
        self.lives[process].unmatched.retain(|&other| other != message);
        self.sends[message].claimed = true;
    }

    /// Says whether there was any.
    pub fn drop_unmatched(&mut self, process: usize, far: Far) -> bool {
        let unmatched = &mut self.lives[process].unmatched;
        let before = unmatched.len();
        unmatched.retain(|&message| self.sends[message].source() != far);
        unmatched.len() < before
    }

    /// The latest send of a process but `back`.
    pub fn recent_send(&self, process: usize, back: usize) -> Option<(usize, SendId)> {
        let sends = self.sends.iter().enumerate().rev();
        let (index, send) = sends.filter(|(_, send)| send.request.process == process).nth(back)?;
        Some((index, send.id))
    }

    pub fn recent_receive(&self, process: usize, back: usize) -> Option<(usize, ReceiveId)> {
        let receives = self.receives.iter().enumerate().rev();
        let (index, receive) = receives.filter(|(_, r)| r.request.process == process).nth(back)?;
        Some((index, receive.id))
    }

    /// A send is cancelled, and gives up its place in the order.
    pub fn cancel_send(&mut self, index: usize) -> Checked {
        let message = &mut self.sends[index];
        let fresh =
            !message.arrived && message.request.result.is_none() && !message.request.cancelled;
        ensure!(fresh, Cancel, "{message:?} is cancelled");
        message.request.cancelled = true;
        let channel = self.channels.entry((message.request.process, message.to)).or_default();
        channel.messages.retain(|&other| other != index);
        Ok(())
    }

    /// A receive can be cancelled for just as long as it is posted.
    pub fn cancel_receive(&mut self, index: usize, cancelled: bool) -> Checked {
        let Receiving { request, from, receive, .. } = &self.receives[index];
        let process = request.process;
        let posted = self.lives[process].posted.contains(&index);
        // It may have ended with its source, and not been polled yet.
        let orphan =
            from.map_or(self.has_closed_all(process), |from| !self.are_partners(process, from));
        ensure!(
            cancelled == posted || (posted && orphan),
            Cancel,
            "cancelling {receive:?} gives {cancelled}"
        );
        if cancelled {
            self.receives[index].request.cancelled = true;
            self.lives[process].posted.retain(|&other| other != index);
        }
        Ok(())
    }
}
