//! The event loop.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rerail_core::Instant;

use super::Endpoint;
use super::host::{Driver, Interest};
use crate::memory::Listener;
use crate::{Waker, private};

impl Endpoint {
    /// Takes what has arrived, does what is due and sends what can leave. It never blocks.
    pub fn poll(&mut self) {
        if !self.nested.get() && self.clock.take_fast_poll() {
            self.fast_poll()
        } else {
            self.progress(false)
        }
        self.end_poll();
    }

    /// Sleeps until there is work, a [`Waker`] fires, a signal comes or `timeout` is over, and then
    /// [polls](Self::poll). It does not sleep if a request has completed since the last poll.
    pub fn sleep(&mut self, timeout: Option<Duration>) {
        self.carry_out();
        let block = !self.host.completed && timeout != Some(Duration::ZERO) && self.arm();
        if block {
            self.set_alarm(timeout);
        }
        self.progress(block);
        self.end_poll();
    }

    /// Hands every batched send to its driver, as far as credits allow. It takes no input.
    #[inline]
    pub fn flush(&mut self) {
        self.carry_out();
        if self.nested.get() {
            self.prepare_descriptor();
        }
    }

    /// From now until the next poll, the descriptor is readable as soon as there is work.
    pub(super) fn prepare_descriptor(&mut self) {
        self.set_alarm(None);
        if !self.arm() {
            self.host.poller.waker().wake();
        }
    }

    /// A handle that ends a [`sleep`](Self::sleep).
    pub fn waker(&self) -> Waker {
        self.host.poller.waker().clone()
    }

    pub(super) fn read_clock(&mut self) {
        let now = self.clock.nanos();
        self.host.now = Duration::from_nanos(now);
        self.host.engine.set_time(Instant::from_nanos(now));
    }

    #[inline]
    pub(super) fn end_poll(&mut self) {
        self.batch.on_poll();
        self.host.completed = false;
    }

    #[inline]
    fn begin_poll(&mut self) {
        assert!(!self.is_forked(), "an endpoint cannot be used in the child of a fork");
        assert!(!self.in_turn, "a layout or an observer of this endpoint has panicked");
        self.polls += 1;
    }

    /// Makes a poll that only takes the input of polled drivers. All else waits for the next whole turn.
    #[inline]
    fn fast_poll(&mut self) {
        self.begin_poll();
        self.in_turn = true;
        self.drivers.each(&mut self.host, |driver, host| _ = driver.poll(host));
        self.in_turn = false;
        self.carry_out();
    }

    /// Makes a whole turn.
    pub(super) fn progress(&mut self, block: bool) {
        self.begin_poll();
        if self.unflushed {
            self.carry_out();
        }
        self.clock.end_fast_polls();
        let before = self.host.now;
        let quiet = self.poll_descriptors(block);
        self.in_turn = true;
        let host = &mut self.host;
        // An unmatched message completes nothing, but a caller that probes must look again.
        let mut any = !self.events.is_empty();
        for (owner, token, flags) in self.events.drain(..) {
            self.drivers.get(host, owner).ready(host, token, Interest(flags));
        }
        self.drivers.each(host, |driver, host| {
            any |= driver.poll(host);
            driver.tick(host);
        });
        self.in_turn = false;
        self.host.completed |= any;
        if quiet && self.host.now < before + self.throttle.least_pause() {
            self.clock.allow_fast_polls();
        }
        if self.host.rails.take_change() {
            self.publish_rails();
        }
        while let Some(peer) = self.host.directory.next_unpaired() {
            self.hosts.place(&mut self.host, &self.drivers, peer);
            self.add_links(peer);
            self.redundancy_log.on_hello(&self.host, &self.drivers, peer);
        }
        if self.scout.is_due(self.host.now) {
            self.scout.look(&mut self.host);
        }
        self.host.engine.tick();
        let operations = &mut self.host.memory.operations;
        self.handles.drain_abandoned(|buffer| operations.set_listener(buffer, Listener::Nobody));
        self.flush();
        if self.failure_log.is_active(self.host.now) {
            self.failure_log.poll(&self.host, &self.drivers, self.host.now);
        }
        self.maintain_trace();
    }

    /// Collects the descriptors that are ready, if it is their turn, and reads the clock.
    /// Says whether they are quiet while some driver is polled.
    #[inline]
    fn poll_descriptors(&mut self, block: bool) -> bool {
        let may_skip = !block
            && !self.nested.get()
            && self.throttle.are_quiet(self.host.now)
            && self.drivers.iter().any(Driver::is_polled);
        if may_skip {
            self.read_clock();
            if !self.throttle.is_due(self.host.now) {
                return true;
            }
        }
        let began = self.host.now;
        self.host.poller.wait(&mut self.events, block);
        self.read_clock();
        self.throttle.note(self.host.now, self.host.now - began, !self.events.is_empty());
        may_skip
    }

    /// Whether all further input will make the descriptor readable.
    pub(super) fn arm(&mut self) -> bool {
        let mut armed = !self.in_turn;
        self.drivers.each(&mut self.host, |driver, host| armed = armed && driver.arm(host));
        armed
    }

    #[inline]
    pub(super) fn is_forked(&self) -> bool {
        self.generation != private::generation()
    }

    fn set_alarm(&mut self, timeout: Option<Duration>) {
        let engine = self.host.engine.deadline().map(|due| Duration::from_nanos(due.as_nanos()));
        let now = self.clock.elapsed();
        let trace = self.recording.as_ref().map(|recording| recording.due);
        let dues = [
            engine,
            trace,
            self.failure_log.deadline(),
            self.scout.deadline(&self.host),
            self.drivers.deadline(),
            timeout.and_then(|timeout| now.checked_add(timeout)),
        ];
        if let Some(due) = dues.into_iter().flatten().min() {
            self.host.poller.set_alarm(now, due);
        }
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
