//! The faults: making each, seeing that it is felt, and mending it.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use crate::job::{Job, MORTALS, RAILS, host_of};
use crate::traffic::WINDOW;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LinkDown,
    DropOneWay,
    DropBothWays,
    Reset,
    MapOut,
    Stop,
    Kill,
}

use Kind::*;

pub const KINDS: [Kind; 7] = [LinkDown, DropOneWay, DropBothWays, Reset, MapOut, Stop, Kill];

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    kind: Kind,
    /// A cut is made at this rank's host.
    rank: usize,
    /// Stops and kills have no use for it.
    rail: &'static str,
}

impl Fault {
    pub fn random(kind: Kind, rng: &mut Pcg64Mcg) -> Self {
        let rank =
            if kind == Kill { *MORTALS.choose(rng).unwrap() } else { rng.random_range(0..4) };
        let rails = if kind == MapOut { &RAILS } else { &RAILS[..2] };
        let rail = *rails.choose(rng).unwrap();
        Self { kind, rank, rail }
    }

    /// Runs `nft` on each host that stops packets. It does so as they arrive, so that their sender's kernel learns nothing.
    fn filter(self, job: &Job, script: &str) {
        let table = format!("inet {:?}{}", self.kind, self.rail);
        let script = format!("nft add table {table}; {}", script.replace("TABLE", &table));
        let hosts = (0..2).filter(|&host| self.kind != DropOneWay || host == host_of(self.rank));
        hosts.for_each(|host| job.hosts.run(host, &script));
    }

    fn stop_arrivals(self, job: &Job, verdict: &str) {
        let chain = "add chain TABLE arrivals { type filter hook input priority 0; }";
        self.filter(
            job,
            &format!("{chain}; add rule TABLE arrivals iifname {} {verdict}", self.rail),
        );
    }

    pub fn strike(self, job: &mut Job) {
        let Self { kind, rank, rail } = self;
        job.log(format_args!("strike {self:?}"));
        *job.struck.entry(kind).or_default() += 1;
        match kind {
            LinkDown => job.hosts.run(host_of(rank), &format!("ip link set {rail} down")),
            DropOneWay | DropBothWays => self.stop_arrivals(job, "drop"),
            Reset => self.stop_arrivals(job, "tcp flags & rst == 0 reject with tcp reset"),
            MapOut => job.processes[rank].tell(&format!("map_out {rail}")),
            Stop => job.processes[rank].set_stopped(true),
            Kill => job.kill(rank),
        }
    }

    /// This also mends any other that is just like it.
    pub fn mend(self, job: &mut Job) {
        let Self { kind, rank, rail } = self;
        job.log(format_args!("mend   {self:?}"));
        match kind {
            LinkDown => job.hosts.run(host_of(rank), &format!("ip link set {rail} up")),
            DropOneWay | DropBothWays | Reset => self.filter(job, "delete table TABLE"),
            MapOut => job.processes[rank].tell(&format!("map_in {rail}")),
            Stop => job.processes[rank].set_stopped(false),
            Kill => job.revive(rank),
        }
    }

    /// Whether it has had its effect on every process that it should, as the only fault of a sound job.
    pub fn is_felt(self, job: &Job) -> bool {
        let is_down = |(a, b), rail| job.says(a, &format!("down.{rail}"), b) > 0;
        let is_far = |(a, b)| host_of(a) != host_of(b);
        let (pairs, mut others) = (job.pairs().into_iter(), job.running().into_iter());
        match self.kind {
            LinkDown | DropOneWay | DropBothWays | Reset => {
                pairs.filter(|&pair| is_far(pair)).all(|pair| is_down(pair, self.rail))
            }
            MapOut => pairs
                .filter(|&(a, b)| [a, b].contains(&self.rank))
                .filter(|&pair| self.rail != "shm" || !is_far(pair))
                .all(|pair| is_down(pair, self.rail)),
            Stop => others.all(|rank| job.says(rank, "under_way", self.rank) == WINDOW),
            // Its neighbour gives it up at once. To the others it looks like rails that reset.
            Kill => others.map(|rank| (rank, self.rank)).all(|pair| match is_far(pair) {
                true => RAILS[..2].iter().all(|rail| is_down(pair, rail)),
                false => job.says(pair.0, "sent0", self.rank) == 0,
            }),
        }
    }
}
