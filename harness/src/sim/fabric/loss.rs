//! Lost packets, as a transport that sends them again shows them: as delays.

use rand::RngExt;

use super::{End, Fabric, SEGMENT, other};
use crate::sim::env::Env;
use crate::sim::outcome::Mark;
use crate::sim::scenario::FaultKind;
use crate::sim::time::{Nanos, nanos};

/// Linux's TCP waits at least this long for an acknowledgement before it sends a packet again.
const RETRANSMISSION_TIMEOUT: Nanos = 200_000_000;

impl Fabric {
    /// Draws the time for which losses hold up `len` bytes that leave an end. `is_tail` says that
    /// nothing follows them.
    ///
    /// The packets after a lost one show the gap within a round trip. Where there are none, or the
    /// second copy is lost too, only the timeout does.
    #[inline]
    pub(super) fn retransmission_delay(
        &mut self,
        env: &mut Env,
        end: usize,
        len: u64,
        is_tail: bool,
    ) -> Nanos {
        let End { port, ref network, .. } = self.ends[end];
        let faults = env.faults.between(port, self.ends[other(end)].port);
        let losses = faults.filter_map(|kind| match kind {
            FaultKind::Loss(one_in) => Some(one_in.max(1)),
            _ => None,
        });
        let Some(one_in) = losses.min() else { return 0 };
        let mut delay = 0;
        for following in (0..len.div_ceil(SEGMENT).max(1)).rev() {
            if self.rng.random_ratio(1, one_in) {
                let timed_out = is_tail && following == 0 || self.rng.random_ratio(1, one_in);
                env.stats.mark(Mark::Retransmitted);
                env.stats.mark_if(timed_out, Mark::RetransmissionTimeout);
                delay +=
                    if timed_out { RETRANSMISSION_TIMEOUT } else { 2 * nanos(network.latency) };
            }
        }
        delay
    }
}
