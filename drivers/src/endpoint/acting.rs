//! Carrying out the engine's actions.

use rerail_core::{
    Action, CallError, Cause, Completion, Connection, Envelope, Event, Fault, InlineFrame, PeerEnd,
    ReceiveId, RequestError, SendId,
};

use super::Endpoint;
use super::host::Host;
use crate::memory::{Listener, Name, Outcome};

impl Endpoint {
    /// Runs the engine's output dry. Callers see completions only after this, so the
    /// acknowledgements and Dones that their senders wait for have left by then.
    #[inline]
    pub(super) fn carry_out(&mut self) {
        self.unflushed = false;
        if self.host.engine.has_output() | self.observing | self.queued {
            self.run_dry();
        }
    }

    fn run_dry(&mut self) {
        // A frame or a buffer that a panic has left half filled must go no further.
        if std::mem::replace(&mut self.in_turn, true) || self.is_forked() {
            return;
        }
        self.host.complete_receives();
        if self.host.engine.has_output() | self.observing | self.queued {
            self.run_rest();
        }
        self.in_turn = false;
    }

    /// Does all that is left when small messages have been received.
    #[inline(never)]
    fn run_rest(&mut self) {
        // Such work can take long, and what it leads to needs the right time.
        if self.host.engine.has_output() {
            self.clock.end_fast_polls();
        }
        while self.host.engine.has_output() | self.queued {
            while let Some(done) = self.host.engine.poll_sent() {
                self.sent(done);
            }
            if let Some(action) = self.host.engine.poll() {
                self.act(action);
                continue;
            }
            let host = &mut self.host;
            while let Some(connection) = host.engine.poll_ready() {
                self.drivers.of_connection(host, connection).pull(host, connection);
            }
            self.queued = false;
            self.drivers.each(host, |driver, host| driver.flush(host));
        }
        if self.observing {
            self.pass_on_observations();
        }
    }

    #[inline]
    fn received(&mut self, done: Completion<ReceiveId, Envelope>) {
        self.host.completed |=
            self.host.memory.complete(done.buffer, Outcome::Received(done.result));
    }

    #[inline]
    fn sent(&mut self, done: Completion<SendId, ()>) {
        let heard = self.host.memory.complete(done.buffer, Outcome::Sent(done.result));
        self.host.completed |= heard || self.is_drained();
        if let (false, Err(RequestError::PeerEnded(end))) = (heard, done.result) {
            self.unheard_failure.get_or_insert(end);
        }
    }

    /// Makes copied sends of the inline frames that a connection has lost.
    fn resend(&mut self, connection: Connection, acked: u64) {
        let Host { engine, memory, connections, .. } = &mut self.host;
        for (_, frame) in connections.take_lost(connection, acked) {
            let (header, payload) = InlineFrame::split(&frame).unwrap_or_default();
            match engine.resend(
                connection,
                header,
                memory.operations.next_buffer(),
                payload.len() as u64,
            ) {
                Ok(send) => {
                    let copy = memory.copies.of_slice(payload);
                    memory.operations.insert(copy, Name::Send(send), Listener::Nobody);
                }
                Err(CallError::PeerEnded(end)) => _ = self.unheard_failure.get_or_insert(end),
                Err(error) => {
                    tracing::error!("a message that a driver has handed back is lost: {error}")
                }
            }
        }
        self.host.completed |= self.is_drained();
    }

    #[inline(never)]
    fn act(&mut self, action: Action) {
        match action {
            Action::Received(done) => self.received(done),
            Action::Sent(done) => self.sent(done),
            Action::Copy { from, to } => self.host.memory.unstash(from, to),
            Action::Move { from, to } => self.host.memory.copy(from, to),
            Action::Withdraw(region) => {
                self.drivers.each(&mut self.host, |driver, host| driver.withdraw(host, region))
            }
            rare => self.act_on_links(rare),
        }
    }

    #[cold]
    fn act_on_links(&mut self, action: Action) {
        let id = |peer| self.peer(peer).map(|peer| peer.identity.id);
        match action {
            Action::Resend { connection, acked } => self.resend(connection, acked),
            Action::FirstUse(peer) => self.add_first_links(peer),
            Action::Connect { connection, peer, local, remote } => {
                let host = &mut self.host;
                match self.drivers.of_rail(host, local) {
                    Some(driver) => {
                        host.adopt(connection);
                        driver.connect(host, connection, peer, local, remote);
                    }
                    None => host.engine.handle(Event::Failed(connection, Fault::Broken)),
                }
            }
            Action::Check(connection) => self
                .drivers
                .of_connection(&mut self.host, connection)
                .check(&mut self.host, connection),
            Action::Restart(connection, cause) => {
                let link = self.host.engine.link(connection.link);
                let (rail, peer) = self.describe(connection).unzip();
                match cause {
                    Cause::Dial | Cause::PeerEnded => {}
                    Cause::MappedOut | Cause::Suspended => {
                        tracing::info!(rail, peer, "link down: {cause}")
                    }
                    _ => {
                        tracing::warn!(rail, peer, "link down: {cause}");
                        self.trace_failure(false);
                    }
                }
                self.drivers.of_connection(&mut self.host, connection).restart(
                    &mut self.host,
                    connection,
                    cause,
                );
                if cause == Cause::Dial {
                    self.on_dial_failed(connection.link);
                }
                if let (Cause::Dial | Cause::MappedOut, Some(link)) = (cause, link) {
                    self.add_links_if_first_fail(link.peer);
                }
            }
            Action::Restored(connection) => {
                let (rail, peer) = self.describe(connection).unzip();
                tracing::info!(rail, peer, "link back in use");
            }
            Action::Exhausted(peer) => {
                let peer = id(peer);
                self.host.completed = true;
                tracing::error!(
                    peer,
                    "a receive waits, but unmatched messages fill `unmatched_messages`"
                );
                self.trace_failure(true);
            }
            Action::PeerEnded(peer, end) => {
                match end {
                    PeerEnd::Closed | PeerEnd::ClosedHere => {
                        tracing::debug!(peer = id(peer), "{end}")
                    }
                    _ => {
                        tracing::warn!(peer = id(peer), "peer given up: {end}");
                        self.trace_failure(true);
                    }
                }
                self.host.completed = true;
            }
            _ => {}
        }
    }

    /// A connection's rail and peer, for the log.
    fn describe(&self, connection: Connection) -> Option<(&str, u64)> {
        let link = self.host.engine.link(connection.link)?;
        Some((self.rail_name(link.local)?, self.peer(link.peer)?.identity.id))
    }
}
