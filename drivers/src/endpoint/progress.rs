//! The event loop.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rerail_core::{Action, Cause, Connection, Instant, PeerEnd, RequestError};

use super::Endpoint;
use crate::Waker;

impl Endpoint {
    /// Takes what has arrived, does what is due and sends what can leave. It never blocks.
    #[inline]
    pub fn poll(&mut self) {
        self.progress(false);
        (self.batch, self.news) = ((0, 0), false);
    }

    /// Sleeps until there is work, a [`Waker`] fires, a signal comes or `timeout` is over, and then
    /// [polls](Self::poll). It does not sleep if a request has completed since the last poll.
    pub fn sleep(&mut self, timeout: Option<Duration>) {
        self.carry_out();
        let block = !self.news && timeout != Some(Duration::ZERO);
        if block {
            self.set_alarm(timeout);
        }
        self.progress(block);
        (self.batch, self.news) = ((0, 0), false);
    }

    /// Hands every batched send to its driver, as far as credits allow. It takes no input.
    #[inline]
    pub fn flush(&mut self) {
        self.carry_out();
        if self.nested.get() {
            self.set_alarm(None);
        }
    }

    /// A handle that ends a [`sleep`](Self::sleep).
    pub fn waker(&self) -> Waker {
        self.host.poller.waker().clone()
    }

    pub(super) fn read_clock(&mut self) {
        self.host.now = self.opened.elapsed();
        self.host.engine.set_time(Instant::from_nanos(self.host.now.as_nanos() as u64));
    }

    #[inline]
    pub(super) fn progress(&mut self, block: bool) {
        assert!(!self.in_turn, "a layout or an observer of this endpoint has panicked");
        if self.unflushed {
            self.carry_out();
        }
        self.host.poller.wait(&mut self.events, block);
        self.read_clock();
        self.in_turn = true;
        // An unmatched message completes nothing, but is news to a caller that probes.
        self.news |= !self.events.is_empty();
        for &(token, flags) in &self.events {
            self.tcp.ready(&mut self.host, token, flags);
        }
        if std::mem::take(&mut self.tcp.addresses_changed) {
            self.follow_addresses();
        }
        self.in_turn = false;
        while let Some(peer) = self.host.directory.changed.pop() {
            self.add_links(peer);
        }
        self.tcp.tick(&self.host);
        self.host.engine.tick();
        self.abandoned.drain(|buffer| self.host.memory.abandon(buffer));
        self.flush();
    }

    fn set_alarm(&mut self, timeout: Option<Duration>) {
        let engine = self.host.engine.deadline().map(|due| Duration::from_nanos(due.as_nanos()));
        let now = self.opened.elapsed();
        let dues =
            [engine, self.tcp.deadline(), timeout.and_then(|timeout| now.checked_add(timeout))];
        if let Some(due) = dues.into_iter().flatten().min() {
            self.host.poller.set_alarm(now, due);
        }
    }

    /// Runs the engine's output dry. Callers see completions only after this, so the counts
    /// and Dones that their senders wait for have left by then.
    #[inline]
    fn carry_out(&mut self) {
        self.unflushed = false;
        // A frame or a buffer that a panic has left half filled must go no further.
        if std::mem::replace(&mut self.in_turn, true) {
            return;
        }
        loop {
            while let Some(action) = self.host.engine.poll() {
                self.act(action);
            }
            let Some(first) = self.host.engine.poll_ready() else { break };
            self.tcp.pull(&mut self.host, first);
            while let Some(connection) = self.host.engine.poll_ready() {
                self.tcp.pull(&mut self.host, connection);
            }
            self.tcp.flush(&mut self.host);
        }
        if self.observing {
            self.pass_on_observations();
        }
        self.in_turn = false;
    }

    #[inline(always)]
    fn act(&mut self, action: Action) {
        match action {
            Action::Received(done) => {
                self.news |= self.host.memory.complete(done.buffer, done.result.map(Some))
            }
            Action::Sent(done) => {
                let heard = self.host.memory.complete(done.buffer, done.result.map(|()| None));
                self.news |= heard || self.host.memory.copies == 0;
                if let (false, Err(RequestError::PeerEnded(end))) = (heard, done.result) {
                    self.unheard_failure.get_or_insert(end);
                }
            }
            Action::Copy { from, to } => self.host.memory.unstash(from, to),
            Action::Move { from, to } => self.host.memory.copy(from, to),
            rare => self.act_on_links(rare),
        }
    }

    #[cold]
    fn act_on_links(&mut self, action: Action) {
        let id = |peer| self.peer(peer).map(|peer| peer.identity.id);
        match action {
            Action::FirstUse(peer) => self.add_links(peer),
            Action::Connect { connection, peer, local, remote } => {
                self.tcp.connect(&mut self.host, connection, peer, local, remote);
            }
            Action::Check(connection) => self.tcp.check(&mut self.host, connection),
            Action::Restart(connection, cause) => {
                let (rail, peer) = self.describe(connection).unzip();
                match cause {
                    Cause::Dial | Cause::PeerEnded => {}
                    Cause::MappedOut | Cause::Suspended => {
                        tracing::info!(rail, peer, "link down: {cause}")
                    }
                    _ => tracing::warn!(rail, peer, "link down: {cause}"),
                }
                self.tcp.restart(&mut self.host, connection, cause);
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
            }
            Action::PeerEnded(peer, end) => {
                match end {
                    PeerEnd::Closed | PeerEnd::ClosedHere => {
                        tracing::debug!(peer = id(peer), "{end}")
                    }
                    _ => tracing::warn!(peer = id(peer), "peer given up: {end}"),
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

/// The descriptor is readable when [`Endpoint::poll`] has work, so an endpoint can nest in another
/// event loop. After starting requests, [`flush`](Endpoint::flush) and look for completed ones before waiting on it.
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // From now on each flush sets the timer. This brings the first one about.
        if !self.nested.replace(true) {
            self.host.poller.waker().wake();
        }
        self.host.poller.as_fd()
    }
}
