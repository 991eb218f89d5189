//! The memory that is exposed to RDMA, and the check of every access to it.

use rerail_core::{Access, RemoteKey, Span};

use crate::sim::violation::{Checked, Rule, Violation, ensure};

#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    /// The region can be used only at this end.
    pub end: usize,
    pub span: Span,
    pub access: Access,
}

/// A key is an index here, and is never used again. Its entry is `None` once it is withdrawn.
#[derive(Default)]
pub(super) struct Regions(Vec<Option<Region>>);

impl Regions {
    /// Returns a new key. If there is no `region`, the key reaches nothing.
    pub fn insert(&mut self, region: Option<Region>) -> RemoteKey {
        let key = self.0.len() as u64;
        self.0.push(region);
        RemoteKey { address: !key, key }
    }

    pub fn remove(&mut self, key: RemoteKey) -> Option<Region> {
        self.0[key.key as usize].take()
    }

    /// Returns the memory that RDMA at an end reaches through a key, at the offset and length of `part`.
    pub fn resolve(&self, end: usize, key: RemoteKey, needs: Access, part: Span) -> Checked<Span> {
        let region = self.0.get(key.key as usize).copied().flatten();
        let Some(region) = region.filter(|_| key.address == !key.key) else {
            let detail = format!("RDMA at end {end} through {key:?}, which is not exposed");
            return Err(Violation::new(Rule::Memory, detail));
        };
        ensure!(region.end == end, Memory, "{region:?} is used at end {end}");
        let allowed = region.access.contains(needs) && part.offset + part.len <= region.span.len;
        ensure!(allowed, Memory, "{region:?} does not allow {needs:?} of {part:?}");
        Ok(Span { buffer: region.span.buffer, ..part })
    }
}
