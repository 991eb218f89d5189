//! Carrying out the engine's actions.

use rerail_core::{
    Action, Cause, Completion, Connection, Envelope, Event, Fault, PeerEnd, ReceiveId,
    RequestError, SendId,
};

use super::Endpoint;
use crate::memory::Outcome;

impl Endpoint {
    /// Runs the engine's output dry. Callers see completions only after this, so the counts
    /// and Dones that their senders wait for have left by then.
    #[inline(always)]
    pub(super) fn carry_out(&mut self) {
        self.unflushed = false;
        if self.host.engine.has_output() | self.observing {
            self.run_dry();
        }
    }

    fn run_dry(&mut self) {
        // A frame or a buffer that a panic has left half filled must go no further.
        if std::mem::replace(&mut self.in_turn, true) || self.is_forked() {
            return;
        }
        while self.host.engine.has_output() {
            while let Some(done) = self.host.engine.poll_received() {
                self.received(done);
            }
            while let Some(done) = self.host.engine.poll_sent() {
                self.sent(done);
            }
            if let Some(action) = self.host.engine.poll() {
                self.act(action);
                continue;
            }
            let host = &mut self.host;
            let mut ready = host.engine.poll_ready();
            if ready.is_none() {
                break;
            }
            while let Some(connection) = ready {
                self.drivers.of_connection(host, connection).pull(host, connection);
                ready = host.engine.poll_ready();
            }
            self.drivers.each(host, |driver, host| driver.flush(host));
        }
        if self.observing {
            self.pass_on_observations();
        }
        self.in_turn = false;
    }

    #[inline(always)]
    fn received(&mut self, done: Completion<ReceiveId, Envelope>) {
        self.news |= self.host.memory.complete(done.buffer, Outcome::Received(done.result));
    }

    #[inline(always)]
    fn sent(&mut self, done: Completion<SendId, ()>) {
        let heard = self.host.memory.complete(done.buffer, Outcome::Sent(done.result));
        self.news |= heard || self.host.memory.copies == 0;
        if let (false, Err(RequestError::PeerEnded(end))) = (heard, done.result) {
            self.unheard_failure.get_or_insert(end);
        }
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
                self.news = true;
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
                self.news = true;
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
