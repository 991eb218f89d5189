//! Where a job's ranks are, who talks to whom, and what fails.

use std::fmt;

use clap::ValueEnum;
use rerail_core::RailId;
use serde::Serialize;

/// Ranks of one host meet on this rail, as on shared memory. The others are numbered from 1.
pub const LOCAL: RailId = RailId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// 64 KiB to each of six neighbours in a three-dimensional grid.
    Halo,
    /// 4 KiB to every rank. Only the pairs with a rank on the first host are simulated.
    AllToAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// The first host's first cable is cut.
    Cable,
    /// The switch of every host's first rail dies.
    Switch,
}

macro_rules! named_as_options {
    ($($Type:ty),*) => {$(
        impl fmt::Display for $Type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
            }
        }
    )*};
}

named_as_options!(Pattern, Fault);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shape {
    pub pattern: Pattern,
    pub ranks: u32,
    pub hosts: u32,
    pub rails: u8,
}

impl Shape {
    pub fn ranks_on_a_host(self) -> u32 {
        self.ranks / self.hosts
    }

    pub fn host_of(self, rank: u32) -> u32 {
        rank / self.ranks_on_a_host()
    }

    /// Whether a rank is one of those whose figures are reported.
    pub fn is_sampled(self, rank: u32) -> bool {
        self.host_of(rank) == 0
    }

    pub fn message_len(self) -> u64 {
        match self.pattern {
            Pattern::Halo => 64 << 10,
            Pattern::AllToAll => 4 << 10,
        }
    }

    /// Returns the ranks that one exchanges a message with in each round.
    pub fn partners(self, rank: u32) -> Vec<u32> {
        let side = f64::from(self.ranks).cbrt().round() as u32;
        let steps = [1, side, side * side].map(|step| step % self.ranks);
        let around = |step| [(rank + step) % self.ranks, (rank + self.ranks - step) % self.ranks];
        let mut partners: Vec<_> = match self.pattern {
            Pattern::Halo => steps.into_iter().flat_map(around).collect(),
            Pattern::AllToAll if self.is_sampled(rank) => (0..self.ranks).collect(),
            Pattern::AllToAll => (0..self.ranks_on_a_host()).collect(),
        };
        partners.retain(|&partner| partner != rank);
        partners
    }

    /// Returns the rails on which two ranks have links.
    pub fn rails_between(self, one: u32, other: u32) -> impl Iterator<Item = RailId> {
        let are_near = self.host_of(one) == self.host_of(other);
        if are_near { LOCAL.0..=LOCAL.0 } else { 1..=self.rails }.map(RailId)
    }

    /// Whether a fault drops what two ranks send each other on a rail.
    pub fn is_struck(self, fault: Fault, ranks: [u32; 2], rail: RailId) -> bool {
        rail == RailId(1) && (fault == Fault::Switch || ranks.iter().any(|&it| self.is_sampled(it)))
    }
}
