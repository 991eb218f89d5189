//! Carrying out the engine's actions.

use rerail_core::{
    Action, CallError, Cause, Completion, Connection, Envelope, Event, Fault, InlineFrame,
    ReceiveId, RequestError, SendId,
};

use super::host::Host;
use super::{Endpoint, log};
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
        match action {
            Action::Resend { connection, acked } => self.resend(connection, acked),
            Action::FirstUse(peer) => self.add_first_links(peer),
            Action::Connect { connection, peer, local, remote } => {
                let host = &mut self.host;
                match self.drivers.of_rail(host, local) {
                    Some(driver) => {
                        host.adopt(connection);
                        host.attempts.on_dial(connection);
                        driver.connect(host, connection, peer, local, remote);
                    }
                    None => host.engine.handle(Event::Failed(connection, Fault::Broken)),
                }
            }
            Action::Check(connection) => {
                let host = &mut self.host;
                self.drivers.of_connection(host, connection).check(host, connection);
                // The answer may make a timer due, whose state is in the cache only now.
                host.engine.tick();
            }
            Action::Restart(connection, cause) => self.restart(connection, cause),
            Action::Restored(connection) => {
                if let Some(link) = self.host.engine.link(connection.link)
                    && !self.slowness_log.on_restored(link.link, self.host.now)
                {
                    self.failure_log.on_restored(&self.host, &self.drivers, &link);
                }
            }
            Action::SetAside(connection) => {
                if let Some(link) = self.host.engine.link(connection.link)
                    && self.slowness_log.on_set_aside(link.link, self.host.now)
                    && log::path_of(&self.host, &link)
                        .is_none_or(|path| self.slow_paths_log.is_due(path, self.host.now))
                {
                    log::set_aside(&self.host, &self.drivers, &link);
                }
            }
            Action::Unreachable(peer) => {
                let host = self.peer(peer).and_then(|peer| peer.host);
                if host.is_none_or(|host| self.unreachable_log.is_due(host, self.host.now)) {
                    log::unreachable(&self.host, &self.drivers, peer);
                }
            }
            Action::Exhausted(peer) => {
                self.host.completed = true;
                log::exhausted(&self.host, &self.drivers, peer);
                self.trace_failure(true);
            }
            Action::PeerEnded(peer, end) => {
                self.failure_log.forget(peer);
                if log::peer_ended(&self.host, &self.drivers, peer, end) {
                    self.trace_failure(true);
                }
                let Host { engine, attempts, .. } = &mut self.host;
                for link in engine.links(peer) {
                    attempts.forget(link.link);
                    self.slowness_log.forget(link.link);
                }
                self.host.completed = true;
            }
            _ => {}
        }
    }

    /// Has a driver fence a connection or end a dial, and logs what that means.
    fn restart(&mut self, connection: Connection, cause: Cause) {
        let host = &mut self.host;
        let link = host.engine.link(connection.link);
        let was_dial = cause == Cause::Dial || host.attempts.is_dialling(connection);
        self.drivers.of_connection(host, connection).restart(host, connection, cause);
        let attempt = host.attempts.take(connection);
        let Some(link) = link.filter(|_| cause != Cause::PeerEnded) else { return };
        if cause == Cause::MappedOut {
            self.add_links_if_all_fail(link.peer);
        }
        if !was_dial {
            self.slowness_log.on_down(link.link, self.host.now);
            if self.failure_log.on_down((&self.host, &self.drivers), &link, cause, &attempt) {
                self.trace_failure(false);
            }
        } else if matches!(cause, Cause::Dial | Cause::Silence)
            && !self.links(link.peer).any(|it| it.link == link.link && log::works(&it))
        {
            let first = || log::far_address(&self.host, &self.drivers, link.peer, link.remote);
            let address = attempt.address.clone().unwrap_or_else(first);
            tracing::debug!(
                rail = self.rail_name(link.local),
                address,
                "a dial failed: {}",
                attempt.outcome()
            );
            self.host.attempts.on_failed(link.link, &attempt, address, self.host.now);
            self.redundancy_log.on_dial_failed(&self.host, &self.drivers, &link);
            self.add_spare_link(&link);
        }
    }
}
