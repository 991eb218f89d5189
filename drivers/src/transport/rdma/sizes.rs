//! How large a rail's own buffers are, given the limit on locked memory and the adapter's limits.

use super::adapter::Limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    /// The longest packet.
    pub slot: usize,
    /// How many packets may be on their way to us on one connection.
    pub window: usize,
    /// The slots of a shared receive queue. 0 if the adapter has none that is large enough.
    pub shared: usize,
    /// The depth of a send queue.
    pub sends: usize,
    /// The most bytes of messages that stay registered.
    pub cache: u64,
    /// Whether there is memory, and immediate data, for rings.
    pub rings: bool,
}

/// `ulimit -l` in bytes, if there is one.
pub(super) fn lock_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Memlock).current
}

impl Sizes {
    /// For one of so many `rails`. Half of the `lock_limit` is left to messages, and half of that to their cache.
    pub fn new(limits: Limits, lock_limit: Option<u64>, rails: usize) -> Self {
        let budget = lock_limit.unwrap_or(u64::MAX).min(1 << 30) as usize / 2 / rails.max(1);
        let slot =
            (1 << (budget / 256).clamp(1 << 10, 8 << 10).ilog2()).min(limits.max_transfer as usize);
        let window = (budget / slot / 16).clamp(4, 32).min(limits.depth as usize);
        let shared =
            (budget / slot / 4).clamp(window, 4 * window).min(limits.shared_depth as usize);
        Self {
            slot,
            window,
            shared: if shared >= window { shared } else { 0 },
            sends: (4 * window).min(limits.depth as usize),
            cache: lock_limit.map_or(u64::MAX, |limit| limit / 4 / rails.max(1) as u64),
            rings: limits.immediate && budget >= 256 << 10,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_shrink_to_fit() {
        let ample = Limits {
            depth: 1 << 14,
            shared_depth: 1 << 14,
            max_transfer: 1 << 30,
            immediate: true,
            acknowledges: true,
        };
        let sizes = |slot, window, shared, sends, cache, rings| Sizes {
            slot,
            window,
            shared,
            sends,
            cache,
            rings,
        };
        assert_eq!(Sizes::new(ample, None, 2), sizes(8192, 32, 128, 128, u64::MAX, true));
        assert_eq!(Sizes::new(ample, Some(8 << 20), 2), sizes(8192, 16, 64, 64, 1 << 20, true));
        assert_eq!(Sizes::new(ample, Some(64 << 10), 2), sizes(1024, 4, 4, 16, 8 << 10, false));
        assert_eq!(Sizes::new(ample, Some(0), 2), sizes(1024, 4, 4, 16, 0, false));
        let small =
            Limits { depth: 8, shared_depth: 4, max_transfer: 4096, immediate: false, ..ample };
        assert_eq!(Sizes::new(small, None, 1), sizes(4096, 8, 0, 8, u64::MAX, false));
    }
}
