//! Matches messages with receives by two plain lists, as a reference for what the engines do.

use rerail_core::{Buffer, ReceiveId, SendId};

use super::payload::Filled;
use super::records::{ReceiveRecord, Request, SendRecord, index_of};
use super::{Checker, Remote};
use crate::sim::scenario::{Receive, Send};
use crate::sim::violation::{Checked, ensure};

impl Checker<'_> {
    /// Records a send. One that is inline has no `id`.
    pub fn on_send(
        &mut self,
        process: usize,
        to: Remote,
        id: Option<SendId>,
        send: Send,
    ) -> Checked {
        let request = Request::new(process, send.len);
        let channel = self.channels.entry((process, to)).or_default();
        let sequence = channel.messages.len() as u16;
        channel.messages.push(self.sends.len());
        self.sends.push(SendRecord {
            request,
            id,
            to,
            send,
            arrived: false,
            claimed: false,
            receive: None,
        });
        if to.process == process { self.on_envelope(process, to, sequence) } else { Ok(()) }
    }

    /// Returns the position, among the unmatched messages, of the one that a receive would get.
    pub(super) fn oldest_fitting(
        &self,
        process: usize,
        from: Option<Remote>,
        receive: Receive,
    ) -> Option<usize> {
        let mut unmatched = self.queues[process].unmatched.iter();
        unmatched.position(|&message| self.sends[message].fits(from, &receive))
    }

    /// Returns whether a receive for any source would find a message.
    pub fn has_unmatched(&self, process: usize, receive: Receive) -> bool {
        self.oldest_fitting(process, None, receive).is_some()
    }

    pub fn on_receive(
        &mut self,
        process: usize,
        from: Option<Remote>,
        id: ReceiveId,
        receive: Receive,
    ) {
        let found = self.oldest_fitting(process, from, receive);
        let message = found.and_then(|position| self.queues[process].unmatched.remove(position));
        self.start_receive(process, from, id, receive, message);
    }

    pub fn on_receive_claimed(
        &mut self,
        process: usize,
        id: ReceiveId,
        receive: Receive,
        message: usize,
    ) {
        self.start_receive(process, None, id, receive, Some(message));
    }

    fn start_receive(
        &mut self,
        process: usize,
        from: Option<Remote>,
        id: ReceiveId,
        receive: Receive,
        message: Option<usize>,
    ) {
        let index = self.receives.len();
        match message {
            Some(message) => self.sends[message].receive = Some(index),
            None => self.queues[process].posted.push_back(index),
        }
        let request = Request::new(process, receive.capacity);
        self.receives.push(ReceiveRecord {
            request,
            id,
            from,
            receive,
            message,
            filled: Filled::default(),
        });
    }

    /// Returns whether a receive is for any source, and has no message.
    pub fn waits_for_anyone(&self, buffer: Buffer) -> bool {
        self.receives.get(index_of(buffer)).is_some_and(|r| r.from.is_none() && r.message.is_none())
    }

    /// Records that an engine has received an envelope. Messages are matched in the order of their sends.
    pub fn on_envelope(&mut self, from: usize, to: Remote, sequence: u16) -> Checked {
        let channel = self.channels.entry((from, to)).or_default();
        let ahead = usize::from(sequence.wrapping_sub(channel.next as u16));
        let message = channel.messages.get(channel.next + ahead);
        let fresh = message.is_some_and(|&m| !std::mem::replace(&mut self.sends[m].arrived, true));
        ensure!(fresh, Once, "envelope {sequence} from process {from} to {to:?} is not a new one");
        let queues = &mut self.queues[to.process];
        while let Some(&index) = channel.messages.get(channel.next)
            && self.sends[index].arrived
        {
            channel.next += 1;
            let message = &mut self.sends[index];
            let found = queues.posted.iter().position(|&receive| {
                message.fits(self.receives[receive].from, &self.receives[receive].receive)
            });
            message.receive = found.and_then(|position| queues.posted.remove(position));
            match message.receive {
                Some(receive) => self.receives[receive].message = Some(index),
                None => queues.unmatched.push_back(index),
            }
        }
        Ok(())
    }
}
