//! The applications: they make the scenario's calls, and at the end whatever calls finish the work.

use std::collections::VecDeque;
use std::time::Duration;

use rerail_core::{
    CallError, Completion, Envelope, Identity, Message, PeerId, ReceiveId, RequestError, Selector,
    Storage,
};

use super::check::{Checked, Rule, Violation};
use super::outcome::Mark;
use super::scenario::{Call, Receive, Request, Scenario, Send};
use super::world::World;
use super::{Nanos, nanos};

/// What a peer has yet to call. A call that must wait holds up only those of its own kind.
#[derive(Debug, Default)]
pub(super) struct Script {
    /// Sends, receives, and the rest.
    queues: [VecDeque<Call>; 3],
    /// It also receives each message that arrives and finds no receive.
    pub sweeps: bool,
}

impl Script {
    pub fn new(scenario: &Scenario, peer: usize) -> Self {
        let mut calls: Vec<_> = scenario.calls.iter().filter(|call| call.peer == peer).collect();
        calls.sort_by_key(|call| call.at);
        let mut script = Self::default();
        calls.into_iter().filter(|call| call.times > 0).for_each(|&call| script.push(call));
        script
    }

    pub fn push(&mut self, call: Call) {
        let queue = match call.request {
            Request::Send(_) => 0,
            Request::Receive(_) => 1,
            Request::Close(..) => 2,
        };
        self.queues[queue].push_back(call);
    }

    pub fn next_after(&self, now: Nanos) -> Option<Nanos> {
        let times = self.queues.iter().filter_map(|queue| Some(nanos(queue.front()?.at)));
        times.filter(|&at| at > now).min()
    }

    pub fn has_sends(&self) -> bool {
        !self.queues[0].is_empty()
    }
}

impl<S: Storage> World<'_, S> {
    /// Makes the calls that are due and have room. Says whether there were any.
    pub fn make_calls(&mut self, process: usize) -> Checked<bool> {
        let (peer, mut called) = (self.processes[process].peer, false);
        // Nobody can dial a peer that does not listen, so it must make itself known.
        if !self.scenario.peers[peer].settings.listens {
            for far in (0..self.latest.len()).filter(|&far| far != peer) {
                let known = self.processes[process].known[far];
                if let Some(id) = self.address(process, far).filter(|&id| Some(id) != known) {
                    self.add_links(process, id);
                    called = true;
                }
            }
        }
        for queue in 0..3 {
            while let Some(&call) = self.scripts[peer].queues[queue].front()
                && nanos(call.at) <= self.now
                && self.call(process, call.request)?
            {
                called = true;
                let queue = &mut self.scripts[peer].queues[queue];
                queue[0].times -= 1;
                if call.times == 1 {
                    queue.pop_front();
                }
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
                self.address(process, send.to).map_or(Ok(true), |to| self.send(process, to, send))
            }
            Request::Receive(receive) => {
                // The last slot is for sweeping, which no order of calls can then block.
                let slots = self.scenario.capacities(self.processes[process].peer).0;
                if self.processes[process].engine.usage().receives + 1 >= slots {
                    return Ok(false);
                }
                match receive.from.map(|from| self.address(process, from)) {
                    Some(None) => Ok(true),
                    source => self.receive(process, source.flatten(), receive),
                }
            }
            Request::Close(peer, timeout) => self.close_to(process, peer, timeout).map(|()| true),
        }
    }

    /// An application keeps to the incarnation that it knows until that has ended.
    fn address(&mut self, index: usize, peer: usize) -> Option<PeerId> {
        let process = &mut self.processes[index];
        let ended = |id| process.engine.peer(id).is_some_and(|report| report.end.is_some());
        if process.known[peer].is_none_or(ended) {
            let identity = Identity { id: peer as u64, incarnation: self.latest[peer] as u64 };
            let listens = self.scenario.peers[peer].settings.listens;
            process.known[peer] = process.engine.add_peer(identity, listens).ok();
        }
        process.known[peer]
    }

    pub fn add_links(&mut self, process: usize, id: PeerId) {
        let far = self.processes[self.process_of(process, id)].peer;
        let process = &mut self.processes[process];
        for rail in 0..self.scenario.rails.len() {
            let ports = [process.peer, far].map(|peer| self.scenario.port(peer, rail));
            if let [Some(local), Some(remote)] = ports {
                // This fails if the peer has ended, and then it needs no link.
                let _ = process.engine.add_link(id, local, remote);
            }
        }
    }

    fn send(&mut self, process: usize, to: PeerId, send: Send) -> Checked<bool> {
        let _ = self.processes[process].engine.add_context(send.context);
        let mut message = Message::new(to, send.tag).context(send.context).flags(send.flags);
        message.data = send.data;
        let (far, buffer) = (self.process_of(process, to), self.ledger.next_send_buffer());
        match self.processes[process].engine.send(message, buffer, send.len) {
            Ok(id) => self.ledger.send(process, far, id, send),
            Err(error) => return self.refused(process, Some(far), error),
        }
        tracing::debug!("{:?} process {process} calls {send:?} with {buffer:?}", self.time());
        Ok(true)
    }

    fn receive(&mut self, process: usize, from: Option<PeerId>, receive: Receive) -> Checked<bool> {
        let _ = self.processes[process].engine.add_context(receive.context);
        let mut selector =
            Selector::any_source(receive.tag).context(receive.context).ignore(receive.ignore);
        (selector.source, selector.rdma) = (from, !receive.no_rdma);
        let far = from.map(|from| self.process_of(process, from));
        let buffer = self.ledger.next_receive_buffer();
        match self.processes[process].engine.receive(selector, buffer, receive.capacity) {
            Ok(id) => self.ledger.receive(process, far, id, receive),
            Err(error @ CallError::Full) => return self.refused(process, far, error),
            Err(error) => {
                self.ledger.check_nothing_fits(process, far, receive)?;
                return self.refused(process, far, error);
            }
        }
        tracing::debug!("{:?} process {process} calls {receive:?} with {buffer:?}", self.time());
        Ok(true)
    }

    fn refused(&mut self, process: usize, far: Option<usize>, error: CallError) -> Checked<bool> {
        match (error, far) {
            (CallError::Full, _) => {
                self.mark(Mark::TableFull);
                Ok(false)
            }
            (CallError::PeerEnded(end), Some(far)) => {
                self.ledger.check_cause(process, far, end).map(|()| true)
            }
            _ => Err(Violation::new(Rule::Scenario, format!("a call is refused: {error}"))),
        }
    }

    pub fn received(&mut self, process: usize, done: Completion<ReceiveId, Envelope>) -> Checked {
        self.idle_events = 0;
        let mut source = None;
        if let Ok(envelope) | Err(RequestError::Truncated(envelope)) = done.result {
            self.mark_if(done.result.is_err(), Mark::Truncated);
            self.outcome.received.push((self.time(), envelope.tag));
            source = Some(self.process_of(process, envelope.source));
        }
        self.ledger.received(process, source, done)
    }

    fn close_to(&mut self, process: usize, peer: Option<usize>, timeout: Duration) -> Checked {
        tracing::debug!("{:?} process {process} closes to {peer:?} in {timeout:?}", self.time());
        self.mark(Mark::Closed);
        self.mark_if(self.processes[process].engine.usage().sends > 0, Mark::ClosedInFlight);
        let Some(peer) = peer else {
            self.ledger.close(process, None, timeout);
            self.processes[process].engine.close_all(timeout);
            return Ok(());
        };
        let Some(id) = self.address(process, peer) else { return Ok(()) };
        let far = self.process_of(process, id);
        self.ledger.close(process, Some(far), timeout);
        let closed = self.processes[process].engine.close(id, timeout);
        closed.or_else(|error| self.refused(process, Some(far), error).map(drop))
    }

    pub fn exit_if_closed(&mut self, process: usize) {
        let engine = &self.processes[process].engine;
        let ended = |id| engine.peer(id).is_some_and(|report| report.end.is_some());
        if self.ledger.has_closed_all(process) && engine.peers().all(ended) {
            self.kill(process);
        }
    }
}
