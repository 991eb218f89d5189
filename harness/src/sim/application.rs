//! The applications: they make the scenario's calls, and at the end whatever calls finish the work.

use std::collections::VecDeque;

use rerail_core::{
    CallError, Completion, Envelope, Message, PeerId, ReceiveId, RequestError, Selector, Storage,
};

use super::check::{Checked, Far, Rule, Violation, ensure};
use super::outcome::Mark;
use super::scenario::{Call, Receive, Request, Scenario, Send};
use super::world::World;
use super::{NEVER, Nanos, nanos};

/// What a peer has yet to call. A call that must wait holds up only those of its own kind.
#[derive(Debug, Default)]
pub(super) struct Script {
    /// Sends, receives, and the rest.
    queues: [VecDeque<Call>; 3],
    /// When the first of each is due.
    due: [Nanos; 3],
    /// It also receives each message that arrives and finds no receive.
    pub sweeps: bool,
}

impl Script {
    pub fn new(scenario: &Scenario, peer: usize) -> Self {
        let mut calls: Vec<_> = scenario.calls.iter().filter(|call| call.peer == peer).collect();
        calls.sort_by_key(|call| call.at);
        let mut script = Self { due: [NEVER; 3], ..Self::default() };
        calls.into_iter().filter(|call| call.times > 0).for_each(|&call| script.push(call));
        script
    }

    pub fn push(&mut self, call: Call) {
        let queue = match call.request {
            Request::Send(_) => 0,
            Request::Receive(_) => 1,
            _ => 2,
        };
        if self.queues[queue].is_empty() {
            self.due[queue] = nanos(call.at);
        }
        self.queues[queue].push_back(call);
    }

    /// Takes note that the first call of a queue has been made once.
    fn advance(&mut self, queue: usize) {
        let calls = &mut self.queues[queue];
        calls[0].times -= 1;
        if calls[0].times == 0 {
            calls.pop_front();
        }
        self.due[queue] = calls.front().map_or(NEVER, |call| nanos(call.at));
    }

    #[inline]
    pub fn next_after(&self, now: Nanos) -> Nanos {
        self.due.iter().fold(NEVER, |next, &at| if at > now { next.min(at) } else { next })
    }

    pub fn has_sends(&self) -> bool {
        !self.queues[0].is_empty()
    }
}

pub(super) fn selector(from: Option<PeerId>, receive: Receive) -> Selector {
    let mut selector =
        Selector::any_source(receive.tag).context(receive.context).ignore(receive.ignore);
    (selector.source, selector.rdma) = (from, !receive.no_rdma);
    selector
}

impl<S: Storage> World<'_, S> {
    /// Makes the calls that are due and have room. Says whether there were any.
    pub fn make_calls(&mut self, process: usize) -> Checked<bool> {
        let (peer, mut called) = (self.processes[process].peer, self.operate(process)?);
        called |= self.receive_claimed(process)?;
        // Nobody can dial a peer that does not listen, so it must make itself known.
        if !self.scenario.peers[peer].settings.listens {
            for far in (0..self.latest.len()).filter(|&far| far != peer) {
                let known = self.processes[process].known[far];
                called |= self.address(process, far)?.is_some_and(|id| Some(id) != known);
            }
        }
        for queue in 0..3 {
            while self.scripts[peer].due[queue] <= self.now
                && self.call(process, self.scripts[peer].queues[queue][0].request)?
            {
                called = true;
                self.inspect(process)?;
                self.scripts[peer].advance(queue);
            }
        }
        while self.scripts[peer].sweeps
            && let Some(receive) = self.ledger.receive_for_unmatched(process)
            && self.receive(process, None, receive)?
        {
            called = true;
        }
        Ok(called)
    }

    /// Says whether the call is dealt with.
    fn call(&mut self, process: usize, request: Request) -> Checked<bool> {
        match request {
            Request::Send(send) => {
                self.address(process, send.to)?.map_or(Ok(true), |to| self.send(process, to, send))
            }
            Request::Receive(receive) => {
                // The last slot is for sweeping, which no order of calls can then block.
                let slots = self.scenario.capacities(self.processes[process].peer).0;
                if self.processes[process].engine.usage().receives + 1 >= slots {
                    return Ok(false);
                }
                match receive.from.map(|from| self.address(process, from)).transpose()? {
                    Some(None) => Ok(true),
                    source => self.receive(process, source.flatten(), receive),
                }
            }
            Request::Close(peer, timeout) => self.close_to(process, peer, timeout).map(|()| true),
            Request::Probe(receive) => self.probe(process, receive, None).map(|()| true),
            Request::Claim(receive, wait) => {
                self.probe(process, receive, Some(wait)).map(|()| true)
            }
            Request::CancelSend(back) => self.cancel_send(process, back).map(|()| true),
            Request::CancelReceive(back) => self.cancel_receive(process, back).map(|()| true),
            Request::RemoveContext(context) => self.remove_context(process, context).map(|()| true),
            Request::Remove(peer, timeout) => match self.address(process, peer)? {
                Some(id) => self.remove(process, id, timeout).map(|()| true),
                None => Ok(true),
            },
            Request::Add(peer) => {
                self.add(process, peer);
                Ok(true)
            }
        }
    }

    /// Adds a context that a call needs, once the engine has shown that it lacks it.
    pub fn need_context(&mut self, index: usize, context: u32) -> Checked {
        let process = &mut self.processes[index];
        if process.contexts.insert(context) {
            let probed = process.engine.probe(Selector::any_source(0).context(context));
            let (refused, added) =
                (Err(CallError::UnknownContext), process.engine.add_context(context));
            ensure!(
                probed == refused && added.is_ok(),
                Order,
                "context {context}: {probed:?}, {added:?}"
            );
            let any = Receive { context, ignore: u64::MAX, ..Receive::default() };
            self.mark_if(self.ledger.oldest_fitting(index, None, any).is_some(), Mark::ContextLate);
        }
        Ok(())
    }

    fn remove_context(&mut self, process: usize, context: u32) -> Checked {
        let process = &mut self.processes[process];
        let known = context != 0 && process.contexts.remove(&context);
        let removed = process.engine.remove_context(context);
        ensure!(removed.is_ok() == known, Order, "removing context {context} gives {removed:?}");
        self.mark_if(known, Mark::ContextRemoved);
        Ok(())
    }

    fn send(&mut self, process: usize, to: PeerId, send: Send) -> Checked<bool> {
        self.need_context(process, send.context)?;
        let mut message = Message::new(to, send.tag).context(send.context).flags(send.flags);
        message.data = send.data;
        let (far, buffer) = (self.far(process, to), self.ledger.next_send_buffer());
        match self.processes[process].engine.send(message, buffer, send.len) {
            Ok(id) => self.ledger.send(process, far, id, send)?,
            Err(error) => return self.refused(process, Some(far), error),
        }
        tracing::debug!("{:?} process {process} calls {send:?} with {buffer:?}", self.time());
        Ok(true)
    }

    fn receive(&mut self, process: usize, from: Option<PeerId>, receive: Receive) -> Checked<bool> {
        self.need_context(process, receive.context)?;
        let far = from.map(|from| self.far(process, from));
        let (selector, buffer) = (selector(from, receive), self.ledger.next_receive_buffer());
        match self.processes[process].engine.receive(selector, buffer, receive.capacity) {
            Ok(id) => self.ledger.receive(process, far, id, receive),
            Err(error @ CallError::Full) => return self.refused(process, far, error),
            Err(error) => {
                self.ledger.check_found(process, far, receive, None)?;
                return self.refused(process, far, error);
            }
        }
        tracing::debug!("{:?} process {process} calls {receive:?} with {buffer:?}", self.time());
        Ok(true)
    }

    pub fn refused(&mut self, process: usize, far: Option<Far>, error: CallError) -> Checked<bool> {
        match error {
            CallError::Full => {
                self.mark(Mark::TableFull);
                Ok(false)
            }
            CallError::PeerEnded(end) => self.ledger.check_end(process, far, end).map(|()| true),
            _ => Err(Violation::new(Rule::Scenario, format!("a call is refused: {error}"))),
        }
    }

    pub fn received(&mut self, process: usize, done: Completion<ReceiveId, Envelope>) -> Checked {
        self.idle_events = 0;
        let mut source = None;
        if let Ok(envelope) | Err(RequestError::Truncated(envelope)) = done.result {
            self.mark_if(done.result.is_err(), Mark::Truncated);
            self.outcome.received.push((self.time(), envelope.tag));
            let far = self.far(process, envelope.source);
            self.mark_if(far.process == process, Mark::SentToSelf);
            self.mark_if(far.meeting > 0, Mark::NewMeeting);
            source = Some(far);
        }
        let ended = matches!(done.result, Err(RequestError::PeerEnded(_)));
        self.mark_if(ended && self.ledger.waits_for_anyone(done.buffer), Mark::WildcardEnded);
        self.ledger.received(process, source, done)
    }
}
