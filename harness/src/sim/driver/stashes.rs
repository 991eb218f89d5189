//! The payloads of unmatched messages, which a driver keeps for its engine.

use std::collections::BTreeMap;

use rerail_core::{Span, Stash, Storage};

use crate::sim::host::Host;
use crate::sim::scenario::Lie;
use crate::sim::violation::{Checked, Rule, Violation, ensure};

#[derive(Default)]
pub(super) struct Stashes {
    payloads: BTreeMap<Stash, Vec<u8>>,
    bytes: u64,
}

impl Stashes {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Keeps a payload, and checks that the engine stays within its limits.
    pub fn fill<S: Storage>(
        &mut self,
        host: &mut Host<S>,
        stash: Stash,
        payload: &[u8],
    ) -> Checked {
        let was_empty = self.payloads.insert(stash, payload.to_vec()).is_none();
        ensure!(was_empty, Memory, "{stash:?} is filled twice");
        self.bytes += payload.len() as u64;
        host.env.stats.sample_stashed(self.bytes);
        let (scenario, process, bytes) = (host.env.scenario, host.process, self.bytes);
        let settings = &scenario.peers[host.peer].settings;
        let within = (bytes <= settings.unmatched_bytes || settings.grow_unmatched)
            && payload.len() <= settings.eager_limit as usize
            && stash.index() < scenario.capacities(host.peer).1 as usize;
        ensure!(within, Bounded, "process {process} has {bytes} bytes in stashes with {stash:?}");
        Ok(())
    }

    /// Copies a payload to a receive's buffer, and frees its stash.
    pub fn copy_out<S: Storage>(&mut self, host: &mut Host<S>, from: Stash, to: Span) -> Checked {
        let Some(payload) = self.payloads.remove(&from) else {
            let detail = format!("{from:?} is copied, but holds nothing");
            return Err(Violation::new(Rule::Memory, detail));
        };
        if !host.env.lies(Lie::KeptStash) {
            self.bytes -= payload.len() as u64;
        }
        host.env.checker.write(host.process, to, &payload)
    }
}
