//! The end of a port's connections. A queue is stopped, drained and destroyed, and only then is it
//! reported fenced. Draining has a deadline, as a dead adapter completes nothing.

use std::time::{Duration, Instant};

use rerail_core::{Cause, Connection, Event};

use super::adapter::{Adapter, Key, STOP_LIMIT};
use super::channel::{LINGER, Stage};
use super::counters::Counters;
use super::port::Port;
use crate::driver::Host;

/// How long a stopped queue gets to drain. Destroying it is what makes it harmless, so this only
/// decides whether a shared receive queue may lose a buffer.
const DRAIN: Duration = Duration::from_millis(2);

impl<A: Adapter> Port<A> {
    /// Says whether the connection is this port's, and so will be reported fenced.
    pub fn restart(
        &mut self,
        host: &mut Host,
        connection: Connection,
        cause: Cause,
        counters: &mut Counters,
    ) -> bool {
        let Some(key) = self.keys.remove(connection) else { return false };
        let channel = &mut self.channels[key];
        if matches!(cause, Cause::Dial | Cause::Suspicion | Cause::Silence)
            && let Some(reason) = channel.why_stuck(&self.adapter)
        {
            host.explain(connection, reason);
        }
        channel.connection = None;
        channel.outbox.stream.close(host);
        if channel.trusted {
            channel.fences = Some(connection);
        } else {
            host.report(Event::Fenced(connection));
        }
        // At the end of a peer, our last frames may still be of use to it.
        if cause == Cause::PeerEnded && channel.live().is_some() {
            channel.stage = Stage::Lingering(host.now() + LINGER);
            self.closing.push(key);
            self.list(key);
            self.flush(host, counters);
        } else {
            self.stop(host.now(), key);
        }
        true
    }

    pub(super) fn stop(&mut self, now: Duration, key: Key) {
        let channel = &mut self.channels[key];
        if matches!(channel.stage, Stage::Fencing(_)) {
            return;
        }
        channel.stage = Stage::Fencing(now + DRAIN);
        self.adapter.stop(&channel.queue);
        // Work that is posted now is flushed. If it is refused instead, the deadline comes.
        channel.outbox.packets.queue.mark();
        let _ = channel.post_chain(&mut self.adapter);
        self.callers.remove(key);
        if !self.closing.contains(&key) {
            self.closing.push(key);
        }
    }

    /// When a closing channel must go on, and whether it can already.
    fn due(&self, key: Key) -> (Duration, bool) {
        let channel = &self.channels[key];
        let idle = channel.outbox.packets.queue.is_idle();
        match channel.stage {
            Stage::Lingering(until) => (until, idle && channel.outbox.is_packed()),
            Stage::Fencing(until) if self.adapter.is_stopping(&channel.queue) => {
                (until + STOP_LIMIT, false)
            }
            Stage::Fencing(until) => (until, idle && (channel.quiet || !self.shares_receives)),
            _ => (Duration::MAX, false),
        }
    }

    pub fn deadline(&self, patience: Duration) -> Option<Duration> {
        let closing = self.closing.iter().map(|&key| self.due(key));
        let closing = closing.map(|(until, ready)| if ready { Duration::ZERO } else { until });
        let others = [
            self.callers.deadline(patience),
            self.probes.deadline(),
            self.sweep.deadline(),
            self.adapter.deadline(),
        ];
        closing.chain(others.into_iter().flatten()).min()
    }

    #[inline]
    pub fn tick(&mut self, host: &mut Host, patience: Duration, counters: &mut Counters) {
        while self.drop_oldest_caller(host.now(), patience) {}
        self.regions.forget_unmapped();
        self.send_probes(host, counters);
        self.sweep.poll(host, self.channels.iter_mut().map(|(_, it)| &mut it.outbox.stream));
        let is_due = |port: &Self, now, key| matches!(port.due(key), (until, ready) if ready || now >= until);
        while let Some(&key) = self.closing.iter().find(|&&key| is_due(self, host.now(), key)) {
            match self.channels[key].stage {
                Stage::Lingering(_) => self.stop(host.now(), key),
                _ => self.destroy(host, key, counters),
            }
        }
    }

    #[cold]
    fn destroy(&mut self, host: &mut Host, key: Key, counters: &mut Counters) {
        // No completion that has been fetched may outlive the key that it names.
        self.drain(host, counters);
        let mut channel = self.channels.remove(key);
        self.closing.retain(|&other| other != key);
        self.polled.retain(|&other| other != key);
        if let Some(connection) = channel.connection {
            self.keys.remove(connection);
            channel.outbox.stream.close(host);
        }
        if channel.trusted && self.adapter.is_stopping(&channel.queue) {
            // It could not be stopped. Without keys it reaches nothing, and other links merely restart.
            self.regions.revoke_all();
        }
        self.adapter.destroy(channel.queue);
        self.drain(host, counters);
        self.rings_left += u32::from(channel.ring.is_some());
        let pool = &mut self.pools[channel.pool];
        pool.users -= 1;
        pool.lost += usize::from(!channel.quiet && channel.outbox.packets.received > 0);
        if pool.users == 0 {
            self.pools.remove(channel.pool);
        }
        channel.fences.inspect(|&connection| host.report(Event::Fenced(connection)));
        self.flush(host, counters);
    }
}

/// Gives last packets their time, as nothing else will, and tells the far ends.
impl<A: Adapter> Drop for Port<A> {
    fn drop(&mut self) {
        let began = Instant::now();
        let lingers = |port: &Self, key: Key| {
            let channel = &port.channels[key];
            matches!(channel.stage, Stage::Lingering(_)) && !channel.outbox.packets.queue.is_idle()
        };
        while self.closing.iter().any(|&key| lingers(self, key)) && began.elapsed() < LINGER {
            self.adapter.poll(&mut self.completions);
            for completion in self.completions.drain(..) {
                if let Some(channel) = completion.key.and_then(|key| self.channels.get_mut(key)) {
                    while channel.outbox.packets.queue.retire(completion.id).is_some() {}
                }
            }
            std::thread::yield_now();
        }
        for channel in self.channels.drain() {
            if !matches!(channel.stage, Stage::Fencing(_)) {
                self.adapter.stop(&channel.queue);
            }
            self.adapter.destroy(channel.queue);
        }
    }
}
