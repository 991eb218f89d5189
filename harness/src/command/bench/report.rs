//! The report of a benchmark, which joins those of its measures.

use std::fmt;

use serde::Serialize;

use super::idle::Idle;
use super::matching::Matching;
use super::peers::Peers;
use super::recording::Recording;
use super::recovery::Recovery;
use super::speed::Figure;

#[derive(Default, Serialize)]
pub struct Report {
    pub figures: Vec<Figure>,
    pub matching: Vec<Matching>,
    pub recovery: Option<Recovery>,
    pub recording: Vec<Recording>,
    pub peers: Option<Peers>,
    pub idle: Vec<Idle>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.figures.is_empty() {
            writeln!(f, "{}", Figure::HEADING)?;
            self.figures.iter().try_for_each(|figure| writeln!(f, "{figure}"))?;
            writeln!(f)?;
        }
        if !self.matching.is_empty() {
            writeln!(f, "{}", Matching::HEADING)?;
            self.matching.iter().try_for_each(|matching| writeln!(f, "{matching}"))?;
            writeln!(f)?;
        }
        if !self.recording.is_empty() {
            writeln!(f, "{}", Recording::HEADING)?;
            self.recording.iter().try_for_each(|recording| writeln!(f, "{recording}"))?;
            writeln!(f)?;
        }
        self.peers.iter().try_for_each(|peers| writeln!(f, "{peers}"))?;
        if !self.idle.is_empty() {
            writeln!(f, "{}", Idle::HEADING)?;
            self.idle.iter().try_for_each(|idle| writeln!(f, "{idle}"))?;
            writeln!(f)?;
        }
        self.recovery.iter().try_for_each(|recovery| recovery.fmt(f))
    }
}
