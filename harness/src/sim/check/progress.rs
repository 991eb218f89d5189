//! Finds the work that must still happen, and the calls that would let the rest happen.

use std::fmt::Debug;

use rerail_core::SendFlags;

use super::records::{ReceiveRecord, SendRecord};
use super::{Checker, Remote};
use crate::sim::outcome::OwnWork;
use crate::sim::scenario::{Receive, Send};

impl Checker<'_> {
    fn posted(&self, process: usize) -> impl Iterator<Item = &ReceiveRecord> {
        self.queues[process].posted.iter().map(|&receive| &self.receives[receive])
    }

    /// Returns whether a posted receive of `process` names `remote`, which can still answer it.
    pub fn waits_for(&self, process: usize, remote: Remote) -> bool {
        self.lives.are_partners(process, remote)
            && self.posted(process).any(|r| r.from == Some(remote))
    }

    /// Describes a request that must make progress with no further call, if there is one.
    pub fn overdue(&self) -> Option<String> {
        let is_send_due = |message: &&SendRecord| {
            let (from, to) = (message.request.process, message.to);
            let open = message.is_open() && self.lives.is_alive(from);
            if message.receive.is_some()
                || message.request.cancelled
                || !self.lives.are_partners(from, to)
            {
                return open;
            }
            !message.claimed
                && !self.lives.has_reported_exhaustion(to.process, message.source())
                && self.posted(to.process).any(|posted| message.fits(posted.from, &posted.receive))
        };
        let is_receive_due = |receive: &&ReceiveRecord| {
            let process = receive.request.process;
            let hopeless =
                || receive.from.is_some_and(|from| !self.lives.are_partners(process, from));
            let open = receive.request.result.is_none() && self.lives.is_alive(process);
            open && (receive.message.is_some() || receive.request.cancelled || hopeless())
        };
        let send =
            self.sends.iter().find(is_send_due).map(|message| format!("{message:?} is stuck"));
        send.or_else(|| {
            let ReceiveRecord { request, receive, message, .. } =
                self.receives.iter().find(is_receive_due)?;
            Some(format!("{receive:?} of process {} is stuck with {message:?}", request.process))
        })
    }

    /// Finds a message that is matched, and whose send is not complete.
    pub fn in_transfer(&self) -> Option<&impl Debug> {
        // The acknowledgement of a copy may wait for traffic to ride on (rule L6).
        let may_wait = |message: &SendRecord| {
            message.send.flags.contains(SendFlags::COPIED)
                && self.lives.has_host(message.to.process)
        };
        self.sends.iter().find(|it| it.receive.is_some() && it.is_open() && !may_wait(it))
    }

    /// Describes a message that could be received and is not, if there is one.
    pub fn undelivered(&self) -> Option<String> {
        let unmatched =
            self.lives.living().find_map(|process| self.queues[process].unmatched.front());
        let on_its_way = |message: &&SendRecord| {
            message.receive.is_none()
                && !message.request.cancelled
                && self.lives.are_partners(message.request.process, message.to)
        };
        let message = unmatched.map(|&message| &self.sends[message]);
        Some(format!("{:?} is not received", message.or(self.sends.iter().find(on_its_way))?))
    }

    /// Returns a receive for the oldest unmatched message of a process.
    pub fn receive_for_unmatched(&self, process: usize) -> Option<Receive> {
        let Send { context, tag, len, .. } =
            self.sends[*self.queues[process].unmatched.front()?].send;
        Some(Receive { context, tag, capacity: len, ..Receive::default() })
    }

    /// Returns a send for each posted receive that some process can answer, with the receive's index
    /// and that process.
    pub fn sends_for_posted(&self) -> Vec<(usize, usize, Send)> {
        let posted = self.lives.living().flat_map(|process| &self.queues[process].posted);
        let answer = |&index: &usize| {
            let ReceiveRecord { request, from, receive, .. } = &self.receives[index];
            let Receive { context, tag, capacity: len, .. } = *receive;
            let mut partners = self.lives.partners(request.process);
            let sender = partners
                .find(|&remote| {
                    from.map_or(remote.process != request.process, |from| from == remote)
                })?
                .process;
            let to = self.lives.peer_of(request.process);
            Some((index, sender, Send { to, context, tag, len, ..Send::default() }))
        };
        posted.filter_map(answer).collect()
    }

    pub fn own_work(&self, received: usize) -> OwnWork {
        let sends = || self.sends.iter().map(|send| &send.request);
        let all = || sends().chain(self.receives.iter().map(|receive| &receive.request));
        OwnWork {
            received,
            sent: self.sends.iter().filter(|send| send.has_succeeded()).count() as u64,
            failed: all()
                .filter(|request| request.result == Some(false) && !request.cancelled)
                .count() as u64,
            finished: all().any(|request| request.result.is_some()).then_some(self.completed_at),
        }
    }

    /// Returns how many receives of a process have no message.
    pub fn posted_count(&self, process: usize) -> usize {
        self.queues[process].posted.len()
    }
}
