//! The fair run. It has no more faults, takes every due step in the plain order, and lets time pass
//! whenever no step is due.

use std::time::Duration;

use rerail_core::Credit;

use super::packet::SIDES;
use super::process::Nanos;
use super::space::Start;
use super::step::Step;
use super::world::{Runner, World};
use crate::sim::{Checked, Rule, Violation, ensure};

/// A fair run that takes longer than this, or more steps, has made no progress.
const HORIZON: Nanos = 30_000_000_000;
const MOST_STEPS: u32 = 100_000;

/// Behind a firewall, only the transport's keepalives can tell an idle end that its connection is
/// gone. They take this long. Without a firewall the engines must do without them.
const TRANSPORT_KEEPALIVE: Nanos = 10_000_000_000;

/// The calls begin at these times on links that are up. The first is past the pause between dials.
const WARM: Nanos = 10_000_000;
const IDLE: Nanos = 20_000_000_000;

/// The condition at which a fair run stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Until {
    /// Every request is complete, and nothing is left over.
    Settled,
    /// All has settled, or an engine begins a dial or a fence.
    DialOrFence,
    /// No timer is left within this time. No call is made meanwhile.
    Time(Nanos),
}

impl World {
    /// Brings a new world to the first state of its space.
    pub fn begin(&mut self, runner: &mut impl Runner) -> Checked {
        let space = *runner.space();
        if space.start != Start::Cold {
            let side = space.firewall.map_or(0, |firewall| firewall.side);
            self.take(Step::Probe(side), runner, true)?;
            let time = if space.start == Start::Idle { IDLE } else { WARM };
            self.run_fairly(Until::Time(time), runner)?;
            self.processes.iter_mut().for_each(|process| process.edit().now = time);
        }
        // A message holds its credit until its Done is acknowledged, so the next may wait for a tick.
        let starves = space.tight && space.messages.iter().any(|lengths| lengths.len() > 1);
        // Getting through a firewall takes a second knock, and so a timer.
        let open = (1 << space.rails.len()) - (1 << space.firewall.map_or(0, |it| it.rails));
        self.healthy_rails = if starves { 0 } else { open };
        for side in (0..2).filter(|_| !space.late_calls) {
            while self.processes[side].requests.has_receive() {
                self.take(Step::Receive(side), runner, true)?;
            }
            while self.processes[side].requests.has_send() {
                self.take(Step::Send(side), runner, true)?;
            }
        }
        Ok(())
    }

    /// Runs until `until`, and returns whether all has settled.
    pub fn run_fairly(&mut self, until: Until, runner: &mut impl Runner) -> Checked<bool> {
        let (calls, limit) = match until {
            Until::Time(limit) => (false, limit),
            _ => (true, HORIZON),
        };
        let wanted = |step: &Step| calls || !matches!(step, Step::Send(_) | Step::Receive(_));
        let mut passed = 0;
        for _ in 0..MOST_STEPS {
            let mut next = self.due(true).find(wanted);
            if next.is_none() && self.is_complete() && self.leftover().is_none() {
                return Ok(true);
            }
            if runner.space().firewall.is_some() && passed >= TRANSPORT_KEEPALIVE {
                next = next.or_else(|| self.failed_keepalive(runner.space()));
            }
            next = next.or_else(|| {
                let timer = |side: usize| Some((self.processes[side].next_timer()?, side));
                let (wait, side) =
                    (0..2).filter_map(timer).min().filter(|timer| passed + timer.0 <= limit)?;
                passed += wait;
                self.processes[1 - side].edit().now += wait;
                Some(Step::Tick(side))
            });
            match next {
                Some(step) if self.take(step, runner, true)? && until == Until::DialOrFence => {
                    return Ok(false);
                }
                Some(_) => {}
                None if calls => break,
                None => return Ok(false),
            }
        }
        let (rule, what) = match self.leftover().filter(|_| self.is_complete()) {
            Some(what) => (Rule::NoLeak, what),
            None if self.is_complete() => (Rule::Quiet, "the engines are still busy".into()),
            None => (Rule::Progress, "a request is incomplete".into()),
        };
        let passed = Duration::from_nanos(passed);
        Err(Violation::new(rule, format!("{what} after a fair run of {passed:.1?}")))
    }

    /// Checks a state in which no step is due. While some rail is healthy, no request may wait for a timer.
    pub fn check_prompt(&self) -> Checked {
        let (prompt, rail) =
            (self.healthy_rails == 0 || self.is_complete(), self.healthy_rails.trailing_zeros());
        ensure!(prompt, WakeUp, "requests wait for a timer, though rail {rail} has had no fault");
        Ok(())
    }

    /// Describes something that the engines hold and no request accounts for, if there is any.
    fn leftover(&self) -> Option<String> {
        let report = |side: usize| self.processes[side].engine.peer(self.processes[side].peer);
        (0..2).find_map(|side| {
            let (process, near, far) = (&self.processes[side], report(side)?, report(1 - side)?);
            let usage = process.engine.usage();
            let slots =
                usage.sends + usage.receives + usage.messages + usage.chunks + usage.regions;
            let what = if slots > 0 || !process.regions.is_empty() || !process.stashes.is_empty() {
                "still holds a slot, a region or a stash"
            } else if usage.inline_frames > 0 || usage.inline_bytes > 0 {
                "still counts an inline frame"
            } else if near.stored != Credit::default() {
                "still counts credit for a message that is gone"
            } else if near.credit != far.granted {
                "has other credit than it was granted"
            } else {
                return None;
            };
            Some(format!("{} {what}", SIDES[side]))
        })
    }
}
