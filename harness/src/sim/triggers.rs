//! Counts steps and bytes until a fault is due.

use super::faults::PortId;
use super::scenario::{Among, Fault, Trigger};
use super::step::Step;
use super::time::{Nanos, nanos};

/// A fault that waits for its trigger.
#[derive(Clone, Copy, Debug)]
struct Armed {
    /// This is the fault's index in the scenario.
    fault: usize,
    /// This is `None` if the trigger counts bytes.
    step: Option<Step>,
    /// This many steps or bytes are still to come.
    left: u64,
    among: Among,
    delay: Nanos,
}

impl Armed {
    fn watches(&self, port: PortId, now: Nanos) -> bool {
        self.among.peer.is_none_or(|peer| peer == port.peer)
            && self.among.rail.is_none_or(|rail| rail == port.rail)
            && nanos(self.among.since) <= now
    }
}

/// The faults whose triggers have just fired, each as its index in the scenario and its delay.
pub(super) type Fired = Vec<(usize, Nanos)>;

#[derive(Debug)]
pub(super) struct Triggers {
    armed: Vec<Armed>,
    counts_bytes: bool,
    disarmed: bool,
}

impl Triggers {
    /// Arms the faults that wait for steps or for bytes.
    pub fn new(faults: &[Fault]) -> Self {
        let arm = |(fault, &Fault { trigger, among, .. })| {
            let (step, left, delay) = match trigger {
                Trigger::At(_) => return None,
                Trigger::Bytes { bytes, delay } => (None, bytes.max(1), delay),
                Trigger::Step { step, skip, delay } => (Some(step), skip.saturating_add(1), delay),
            };
            Some(Armed { fault, step, left, among, delay: nanos(delay) })
        };
        let armed: Vec<_> = faults.iter().enumerate().filter_map(arm).collect();
        Self {
            counts_bytes: armed.iter().any(|armed| armed.step.is_none()),
            armed,
            disarmed: false,
        }
    }

    /// Stops all triggers, and returns the indices of the faults that never fired.
    pub fn disarm(&mut self) -> Vec<usize> {
        self.disarmed = true;
        self.armed.drain(..).map(|armed| armed.fault).collect()
    }

    #[inline]
    pub fn is_disarmed(&self) -> bool {
        self.disarmed
    }

    /// Returns how many bytes a port can send before a fault is due.
    #[inline]
    pub fn bytes_to_fault(&self, port: PortId, now: Nanos) -> u64 {
        if !self.counts_bytes {
            return u64::MAX;
        }
        let counts = |armed: &&Armed| armed.step.is_none() && armed.watches(port, now);
        self.armed.iter().filter(counts).map(|armed| armed.left).min().unwrap_or(u64::MAX)
    }

    #[inline]
    pub fn on_step(&mut self, port: PortId, now: Nanos, taken: Step) -> Fired {
        self.count(port, now, 1, |step| step == Some(taken) || step == Some(Step::Any))
    }

    /// `bytes` must not exceed [`bytes_to_fault`](Self::bytes_to_fault).
    #[inline]
    pub fn on_bytes(&mut self, port: PortId, now: Nanos, bytes: u64) -> Fired {
        if self.counts_bytes {
            self.count(port, now, bytes, |step| step.is_none())
        } else {
            Vec::new()
        }
    }

    #[inline]
    fn count(
        &mut self,
        port: PortId,
        now: Nanos,
        amount: u64,
        counts: impl Fn(Option<Step>) -> bool,
    ) -> Fired {
        let mut fires = false;
        for armed in &mut self.armed {
            if counts(armed.step) && armed.watches(port, now) {
                armed.left -= amount;
                fires |= armed.left == 0;
            }
        }
        if !fires {
            return Vec::new();
        }
        let fired = self.armed.extract_if(.., |armed| armed.left == 0);
        fired.map(|armed| (armed.fault, armed.delay)).collect()
    }
}
