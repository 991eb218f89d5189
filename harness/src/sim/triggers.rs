//! Counting steps and bytes until a fault is due.

use rerail_core::Storage;

use super::scenario::{Among, Fault, Step, Trigger};
use super::world::World;
use super::{Nanos, nanos};

/// A fault that waits for its trigger.
#[derive(Clone, Copy, Debug)]
pub(super) struct Armed {
    /// Among the scenario's faults.
    pub place: usize,
    /// `None` for bytes.
    step: Option<Step>,
    /// How many steps or bytes are still to come.
    left: u64,
    among: Among,
    delay: Nanos,
}

impl Among {
    fn has(&self, peer: usize, rail: usize, now: Nanos) -> bool {
        self.peer.is_none_or(|only| only == peer)
            && self.rail.is_none_or(|only| only == rail)
            && nanos(self.since) <= now
    }
}

impl<S: Storage> World<'_, S> {
    pub fn arm_faults(&mut self) {
        for (place, &fault @ Fault { among, .. }) in self.scenario.faults.iter().enumerate() {
            let (step, left, delay) = match fault.trigger {
                Trigger::At(at) => {
                    self.trigger(fault, nanos(at), 0, 0);
                    continue;
                }
                Trigger::Bytes { bytes, delay } => (None, bytes.max(1), delay),
                Trigger::Step { step, skip, delay } => (Some(step), skip.saturating_add(1), delay),
            };
            self.faults.counts_bytes |= step.is_none();
            self.faults.armed.push(Armed { place, step, left, among, delay: nanos(delay) });
        }
    }

    /// From now on no fault is triggered.
    pub fn disarm(&mut self) {
        self.faults.disarmed = true;
        self.outcome.frames.iter_mut().for_each(|frames| frames.own = frames.posted);
        self.outcome.unfired = self.faults.armed.drain(..).map(|armed| armed.place).collect();
    }

    /// A driver takes a step at an end.
    pub fn step(&mut self, end: usize, taken: Step) {
        if self.faults.disarmed {
            return;
        }
        self.outcome.steps += 1;
        if self.scenario.observe {
            self.outcome.trace.push((self.time(), self.ends[end].peer, taken));
        }
        self.count(end, 1, self.now, |step| step == Some(taken) || step == Some(Step::Any));
    }

    /// How many bytes an end can put on its wire before a fault is due.
    #[inline]
    pub fn bytes_to_fault(&self, end: usize) -> u64 {
        if !self.faults.counts_bytes {
            return u64::MAX;
        }
        let (peer, rail) = (self.ends[end].peer, self.ends[end].rail);
        let counts = |armed: &&Armed| armed.step.is_none() && armed.among.has(peer, rail, self.now);
        self.faults.armed.iter().filter(counts).map(|armed| armed.left).min().unwrap_or(u64::MAX)
    }

    /// An end puts bytes on its wire, the last of them at `left`.
    #[inline]
    pub fn count_bytes(&mut self, end: usize, bytes: u64, left: Nanos) {
        if self.faults.counts_bytes {
            self.count(end, bytes, left, |step| step.is_none());
        }
    }

    #[inline]
    fn count(&mut self, end: usize, amount: u64, at: Nanos, counts: impl Fn(Option<Step>) -> bool) {
        let (peer, rail, mut fires) = (self.ends[end].peer, self.ends[end].rail, false);
        for armed in &mut self.faults.armed {
            if counts(armed.step) && armed.among.has(peer, rail, self.now) {
                armed.left -= amount;
                fires |= armed.left == 0;
            }
        }
        if fires {
            for armed in
                self.faults.armed.extract_if(.., |armed| armed.left == 0).collect::<Vec<_>>()
            {
                self.trigger(self.scenario.faults[armed.place], at + armed.delay, peer, rail);
            }
        }
    }
}
