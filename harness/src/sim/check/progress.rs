//! What must still happen, and the calls that would let the rest happen.

use super::requests::fits;
use super::{Far, Ledger, Receiving, Sending};
use crate::sim::outcome::OwnWork;
use crate::sim::scenario::{Receive, Send};

impl Ledger<'_> {
    fn posted(&self, process: usize) -> impl Iterator<Item = &Receiving> {
        self.lives[process].posted.iter().map(|&receive| &self.receives[receive])
    }

    /// Whether a posted receive of `process` names `far`, which can still answer it.
    pub fn waits_for(&self, process: usize, far: Far) -> bool {
        self.are_partners(process, far) && self.posted(process).any(|r| r.from == Some(far))
    }

    /// Something that must happen with no further call.
    pub fn owed(&self) -> Option<String> {
        let is_owed = |message: &&Sending| {
            let (from, to) = (message.request.process, message.to);
            let open = message.request.result.is_none() && self.is_alive(from);
            if message.receive.is_some()
                || message.request.cancelled
                || !self.are_partners(from, to)
            {
                return open;
            }
            !message.claimed
                && !self.lives[to.process].exhausted.contains(&message.source())
                && self.posted(to.process).any(|posted| fits(posted.from, &posted.receive, message))
        };
        let is_due = |receive: &&Receiving| {
            let process = receive.request.process;
            let hopeless = || receive.from.is_some_and(|from| !self.are_partners(process, from));
            let open = receive.request.result.is_none() && self.is_alive(process);
            open && (receive.message.is_some() || receive.request.cancelled || hopeless())
        };
        let send = self.sends.iter().find(is_owed).map(|message| format!("{message:?} is stuck"));
        send.or_else(|| {
            let Receiving { request, receive, message, .. } = self.receives.iter().find(is_due)?;
            Some(format!("{receive:?} of process {} is stuck with {message:?}", request.process))
        })
    }

    /// A message that is matched, and whose send is not complete.
    pub(super) fn in_transfer(&self) -> Option<&Sending> {
        self.sends
            .iter()
            .find(|message| message.receive.is_some() && message.request.result.is_none())
    }

    /// A message that could be received, and is not.
    pub fn undelivered(&self) -> Option<String> {
        let unmatched = self.living().find_map(|process| self.lives[process].unmatched.front());
        let on_its_way = |message: &&Sending| {
            message.receive.is_none()
                && !message.request.cancelled
                && self.are_partners(message.request.process, message.to)
        };
        let message = unmatched.map(|&message| &self.sends[message]);
        Some(format!("{:?} is not received", message.or(self.sends.iter().find(on_its_way))?))
    }

    /// A receive for the oldest unmatched message of a process.
    pub fn receive_for_unmatched(&self, process: usize) -> Option<Receive> {
        let Send { context, tag, len, .. } =
            self.sends[*self.lives[process].unmatched.front()?].send;
        Some(Receive { context, tag, capacity: len, ..Receive::default() })
    }

    /// For each posted receive that anyone can answer: its number, who can, and with what.
    pub fn sends_for_posted(&self) -> Vec<(usize, usize, Send)> {
        let posted = self.living().flat_map(|process| &self.lives[process].posted);
        let answer = |&index: &usize| {
            let Receiving { request, from, receive, .. } = &self.receives[index];
            let Receive { context, tag, capacity: len, .. } = *receive;
            let mut partners = self.partners(request.process);
            let sender = partners
                .find(|&far| from.map_or(far.process != request.process, |from| from == far))?
                .process;
            let to = self.lives[request.process].peer;
            Some((index, sender, Send { to, context, tag, len, ..Send::default() }))
        };
        posted.filter_map(answer).collect()
    }

    pub fn own_work(&self, received: usize) -> OwnWork {
        let sends = || self.sends.iter().map(|send| &send.request);
        let all = || sends().chain(self.receives.iter().map(|receive| &receive.request));
        OwnWork {
            received,
            sent: sends().filter(|send| send.result == Some(true)).count() as u64,
            failed: all()
                .filter(|request| request.result == Some(false) && !request.cancelled)
                .count() as u64,
            finished: all().any(|request| request.result.is_some()).then_some(self.completed_at),
        }
    }

    /// How many receives of a process have no message.
    pub fn posted_count(&self, process: usize) -> usize {
        self.lives[process].posted.len()
    }
}
