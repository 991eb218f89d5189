//! The course of a simulated job: it connects, waits, and goes on through a fault.

use anyhow::ensure;
use serde::Serialize;

use super::network::{Nanos, Network};
use super::rank::Rank;
use super::shape::{Fault, Shape};
use crate::command::heap;

const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1000 * MILLISECOND;

/// The ranks compute for this long between two rounds.
const PAUSE: Nanos = 20 * MILLISECOND;

/// After its first rounds the job waits, each rank with its receives posted. Its frames are counted
/// once the peers have become idle.
const SETTLING: Nanos = 4 * SECOND;
const COUNTING: Nanos = 4 * SECOND;

/// A round that takes this long is stuck.
const LONGEST_ROUND: Nanos = 10 * SECOND;

/// Counts are the highest among the ranks of the first host, and rates their mean.
#[derive(Debug, Serialize)]
pub struct Figures {
    /// The bytes of its engine, after the fault.
    pub memory: f64,
    /// Before the fault.
    pub connections: usize,
    /// The frames that it sends for each message, before the fault.
    pub frames_for_a_message: f64,
    /// The frames that it sends in a second of waiting.
    pub background_frames: f64,
    /// Those for links that have failed. There must be none before the fault.
    pub log_lines: u32,
    /// By how many seconds the fault has lengthened the longest round.
    pub stall: f64,
}

struct Job {
    network: Network,
    ranks: Vec<Rank>,
    sampled: usize,
    zeros: Vec<u8>,
}

impl Job {
    /// Runs for `time`, or with `until_complete` only while some request is open.
    fn run(&mut self, time: Nanos, until_complete: bool) -> anyhow::Result<()> {
        let until = self.network.now() + time;
        let mut open: usize = self.ranks.iter().map(Rank::open_requests).sum();
        while (open > 0 || !until_complete)
            && let Some((rank, happening)) = self.network.next(until)
        {
            let rank = &mut self.ranks[rank as usize];
            open -= rank.open_requests();
            rank.on(&mut self.network, happening, &mut self.zeros)?;
            open += rank.open_requests();
        }
        ensure!(open == 0 || !until_complete, "a round is stuck with {open} requests");
        Ok(())
    }

    fn post_receives(&mut self) -> anyhow::Result<()> {
        self.ranks.iter_mut().try_for_each(|rank| rank.post_receives(&mut self.network))
    }

    /// Runs rounds whose first receives are posted, and returns how long the longest took.
    fn rounds(&mut self, count: usize) -> anyhow::Result<Nanos> {
        (0..count).try_fold(0, |longest: Nanos, _| {
            let began = self.network.now();
            self.ranks.iter_mut().try_for_each(|rank| rank.send(&mut self.network))?;
            self.run(LONGEST_ROUND, true)?;
            let took = self.network.now() - began;
            self.post_receives()?;
            self.run(PAUSE, false)?;
            Ok(longest.max(took))
        })
    }

    fn sample(&mut self) -> &mut [Rank] {
        &mut self.ranks[..self.sampled]
    }

    /// Returns how many frames the sampled ranks send during `work`.
    fn count_frames(
        &mut self,
        work: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<f64> {
        let total = |job: &mut Self| job.sample().iter().map(Rank::frames_sent).sum::<u64>();
        let before = total(self);
        work(self)?;
        Ok((total(self) - before) as f64)
    }

    fn log_lines(&mut self) -> u32 {
        self.sample().iter_mut().map(Rank::log_lines).max().unwrap_or(0)
    }
}

pub fn run(shape: Shape, fault: Fault) -> anyhow::Result<Figures> {
    const ROUNDS: usize = 3;
    let ranks = (0..shape.ranks).map(|rank| Rank::new(shape, rank)).collect::<Result<_, _>>()?;
    let (sampled, zeros) = (shape.ranks_on_a_host() as usize, vec![0; 2 << 20]);
    let mut job = Job { network: Network::new(shape), ranks, sampled, zeros };
    job.post_receives()?;
    job.rounds(ROUNDS)?;

    job.run(SETTLING, false)?;
    let waiting = job.count_frames(|job| job.run(COUNTING, false))?;
    job.rounds(ROUNDS)?;
    let mut usual = 0;
    let working = job.count_frames(|job| job.rounds(ROUNDS).map(|took| usual = took))?;
    let messages = ROUNDS * job.sample().iter().map(Rank::messages_in_a_round).sum::<usize>();
    let connections = job.sample().iter().map(Rank::connections).max().unwrap_or(0);
    ensure!(
        job.ranks.iter_mut().all(|rank| rank.log_lines() == 0),
        "a link has failed with no fault"
    );

    job.network.strike(fault);
    let stall = job.rounds(ROUNDS)?.saturating_sub(usual);
    job.run(SECOND, false)?;
    let log_lines = job.log_lines();
    let engines: Vec<_> = job.ranks.drain(..sampled).map(Rank::into_engine).collect();
    Ok(Figures {
        memory: engines
            .into_iter()
            .map(Box::new)
            .map(heap::weigh)
            .try_fold(0.0, |most, it| it.map(|it| it.max(most)))?,
        connections,
        frames_for_a_message: working / messages as f64,
        background_frames: waiting / sampled as f64 / (COUNTING / SECOND) as f64,
        log_lines,
        stall: stall as f64 / SECOND as f64,
    })
}
