//! Matching by two plain lists, and the completions that must follow from it.

use rerail_core::{Buffer, Completion, Envelope, ReceiveId, RequestError, SendFlags, SendId};

use super::memory::{Filled, is_send, place};
use super::{Checked, Far, Ledger, Receiving, Request, Rule, Sending, Violation, ensure};
use crate::sim::scenario::{Receive, Send};

pub(super) fn fits(from: Option<Far>, receive: &Receive, message: &Sending) -> bool {
    from.is_none_or(|from| from == message.source())
        && receive.context == message.send.context
        && (receive.tag ^ message.send.tag) & !receive.ignore == 0
}

/// Whether an envelope, and the sender that it names, are those of a message.
pub(super) fn describes(source: Option<Far>, got: &Envelope, message: &Sending) -> bool {
    let Send { context, tag, len, data, .. } = message.send;
    (source, got.context, got.tag, got.len, got.data)
        == (Some(message.source()), context, tag, len, data)
}

impl Ledger<'_> {
    pub fn send(&mut self, process: usize, to: Far, id: SendId, send: Send) -> Checked {
        let request = Request { process, len: send.len, pins: 0, result: None, cancelled: false };
        let channel = self.channels.entry((process, to)).or_default();
        let sequence = channel.messages.len() as u16;
        channel.messages.push(self.sends.len());
        self.sends.push(Sending {
            request,
            id,
            to,
            send,
            arrived: false,
            claimed: false,
            receive: None,
        });
        if to.process == process { self.arrive(process, to, sequence) } else { Ok(()) }
    }

    /// The place among the unmatched messages of the one that a receive would get.
    pub fn oldest_fitting(
        &self,
        process: usize,
        from: Option<Far>,
        receive: Receive,
    ) -> Option<usize> {
        let mut unmatched = self.lives[process].unmatched.iter();
        unmatched.position(|&message| fits(from, &receive, &self.sends[message]))
    }

    pub fn receive(&mut self, process: usize, from: Option<Far>, id: ReceiveId, receive: Receive) {
        let found = self.oldest_fitting(process, from, receive);
        let message = found.and_then(|place| self.lives[process].unmatched.remove(place));
        self.start_receive(process, from, id, receive, message);
    }

    pub fn start_receive(
        &mut self,
        process: usize,
        from: Option<Far>,
        id: ReceiveId,
        receive: Receive,
        message: Option<usize>,
    ) {
        let index = self.receives.len();
        match message {
            Some(message) => self.sends[message].receive = Some(index),
            None => self.lives[process].posted.push_back(index),
        }
        let request =
            Request { process, len: receive.capacity, pins: 0, result: None, cancelled: false };
        self.receives.push(Receiving {
            request,
            id,
            from,
            receive,
            message,
            filled: Filled::default(),
        });
    }

    /// Whether a receive is for any source, and has no message.
    pub fn waits_for_anyone(&self, buffer: Buffer) -> bool {
        self.receives.get(place(buffer)).is_some_and(|r| r.from.is_none() && r.message.is_none())
    }

    /// An engine has taken in an envelope. Messages are matched in the order of their sends.
    pub fn arrive(&mut self, from: usize, to: Far, sequence: u16) -> Checked {
        let channel = self.channels.entry((from, to)).or_default();
        let ahead = usize::from(sequence.wrapping_sub(channel.next as u16));
        let message = channel.messages.get(channel.next + ahead);
        let fresh = message.is_some_and(|&m| !std::mem::replace(&mut self.sends[m].arrived, true));
        ensure!(fresh, Once, "envelope {sequence} from process {from} to {to:?} is not a new one");
        let life = &mut self.lives[to.process];
        while let Some(&index) = channel.messages.get(channel.next)
            && self.sends[index].arrived
        {
            channel.next += 1;
            let message = &mut self.sends[index];
            let found = life.posted.iter().position(|&receive| {
                fits(self.receives[receive].from, &self.receives[receive].receive, message)
            });
            message.receive = found.and_then(|place| life.posted.remove(place));
            match message.receive {
                Some(receive) => self.receives[receive].message = Some(index),
                None => life.unmatched.push_back(index),
            }
        }
        Ok(())
    }

    fn complete(&mut self, process: usize, buffer: Buffer, succeeded: bool) -> Checked {
        self.completed_at = self.now;
        let request = self.owner(process, buffer)?;
        ensure!(request.result.replace(succeeded).is_none(), Once, "{buffer:?} completes twice");
        ensure!(request.pins == 0, Memory, "{buffer:?} completes while its driver can touch it");
        Ok(())
    }

    pub fn sent(&mut self, process: usize, done: Completion<SendId, ()>) -> Checked {
        self.complete(process, done.buffer, done.result.is_ok())?;
        let named = is_send(done.buffer) && self.sends[place(done.buffer)].id == done.request;
        ensure!(named, Once, "{done:?} names another request's buffer");
        let message = &self.sends[place(done.buffer)];
        let cancelled = done.result == Err(RequestError::Cancelled);
        ensure!(cancelled == message.request.cancelled, Cancel, "{message:?} ends as {done:?}");
        if cancelled {
            return Ok(());
        }
        if let Err(RequestError::PeerEnded(end)) = done.result {
            return self.check_cause(process, message.to, end);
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
    pub fn received(
        &mut self,
        process: usize,
        source: Option<Far>,
        done: Completion<ReceiveId, Envelope>,
    ) -> Checked {
        self.complete(process, done.buffer, source.is_some())?;
        let index = place(done.buffer);
        let named = !is_send(done.buffer) && self.receives[index].id == done.request;
        ensure!(named, Once, "{done:?} names another request's buffer");
        let filled = std::mem::take(&mut self.receives[index].filled);
        let Receiving { from, receive, message, .. } = self.receives[index];
        let sending = message.map(|message| &self.sends[message]);
        let sender = sending.map(Sending::source);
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
                self.lives[process].posted.retain(|&other| other != index);
                self.check_end(process, sender.or(from), end)
            }
            (Ok(got) | Err(RequestError::Truncated(got)), Some(sending)) => {
                let (same, send) = (describes(source, &got, sending), sending.send);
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
}
