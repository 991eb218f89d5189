//! Bytes that the path changes, and that the transport's own checksum misses.

use std::ops::Range;

use rand::RngExt;

use super::{Fabric, SEGMENT, other};
use crate::sim::env::Env;
use crate::sim::outcome::Mark;
use crate::sim::packet::Damage;
use crate::sim::scenario::{FaultKind, Part};

impl Fabric {
    /// Decides whether the frame that an end begins to send will be damaged, and at which byte.
    #[inline]
    pub(super) fn plan_damage(&mut self, env: &mut Env, end: usize, header: u64, len: u64) {
        let bytes_of = |part| -> Range<u64> {
            match part {
                Part::Header => 0..header,
                Part::Payload => header..len,
                Part::Any => 0..len,
            }
        };
        let once = self.ends[end].damage_next.take_if(|&mut part| !bytes_of(part).is_empty());
        let mut faults = env.faults.between(self.ends[end].port, self.ends[other(end)].port);
        let struck = once.or_else(|| {
            faults.find_map(|kind| {
                let FaultKind::Damage(part, Some(one_in)) = kind else { return None };
                let Range { start, end } = bytes_of(part);
                let mut packets = 0..(end - start).div_ceil(SEGMENT);
                packets.any(|_| self.rng.random_ratio(1, one_in.max(1))).then_some(part)
            })
        });
        drop(faults);
        self.ends[end].damage = struck.map(|part| {
            let at = self.rng.random_range(bytes_of(part));
            env.stats.mark(if at < header { Mark::HeaderDamaged } else { Mark::PayloadDamaged });
            (at, if at < header { Damage::Header } else { Damage::Payload })
        });
        self.ends[other(end)].got_damaged_frame |= struck.is_some();
    }

    /// Changes the planned byte, if it is among these from `offset` on. Returns the frame's damage.
    #[inline]
    pub(super) fn damage(&mut self, end: usize, offset: u64, bytes: &mut [u8]) -> Option<Damage> {
        let (at, damage) = self.ends[end].damage?;
        if let Some(byte) = at.checked_sub(offset).and_then(|at| bytes.get_mut(at as usize)) {
            *byte ^= self.rng.random_range(1..=u8::MAX);
        }
        Some(damage)
    }
}
