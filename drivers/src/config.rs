//! What an endpoint is opened with.

use rerail_core::Settings;

use crate::{JobKey, RailSpec};

/// What an [`Endpoint`](crate::Endpoint) is opened with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This process's identity in the job, such as its rank. A later endpoint with the same one
    /// replaces it at its peers, provided that the wall clock has not gone back. Default: a random one.
    pub id: Option<u64>,
    /// The rails to use. Default: every usable one.
    pub rails: Vec<RailSpec>,
    /// Classes and weights. The last that fits a rail applies. Default: none, so all are equal.
    pub tuning: Vec<RailTuning>,
    /// Default: none, so anyone who can reach a rail can connect.
    pub key: Option<JobKey>,
    /// The most payload that copied sends may hold until they are delivered. Default 64 MiB.
    pub copy_limit: usize,
    /// The protocol's settings. An endpoint must listen.
    pub settings: Settings,
}

/// How some rails rank among the others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RailTuning {
    /// The rails; with `^`, all others.
    pub rails: RailSpec,
    /// A link stands by while one of a higher class works. It has the lower class of its two rails. Default 0.
    pub class: u8,
    /// While links of one class have room, they share this end's chunks in proportion to their weights.
    /// Once full, each takes what it drains. At least 1. Default 1.
    pub weight: u8,
}

impl RailTuning {
    /// This class and weight for `rails`.
    pub fn new(rails: RailSpec, class: u8, weight: u8) -> Self {
        Self { rails, class, weight }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: None,
            rails: Vec::new(),
            tuning: Vec::new(),
            key: None,
            copy_limit: 64 << 20,
            settings: Settings::default(),
        }
    }
}
