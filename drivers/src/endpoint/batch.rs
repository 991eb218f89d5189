//! When sends leave. This is the only policy for batching, and every interface gets it.
//!
//! A program that sends one message to each neighbour, or a header and its body, and then computes,
//! needs those to leave at once. One that sends a burst wants the burst to share a system call.

use rerail_core::{PeerId, SendFlags};

/// A batch leaves by itself when it weighs this much. A send weighs the payload in its envelope
/// frame and a fixed amount, so a batch has at most 256.
const FULL: usize = 128 << 10;
const WEIGHT_OF_SEND: usize = 512;

/// So many sends to each peer leave at once after a poll. If that peer's last burst was longer,
/// only the first does.
const PROMPT_SENDS: u32 = 2;

/// What a send calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Then {
    Wait,
    Flush,
    /// A caller that only sends must hear of acknowledgements and credit too.
    Poll,
}

/// The sends to one peer between two polls.
#[derive(Clone, Copy, Debug, Default)]
struct Burst {
    round: u64,
    sends: u32,
    /// The burst before it was long.
    follows_long: bool,
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    /// The weight of the sends since the last poll.
    weight: usize,
    /// How many times the caller has polled.
    round: u64,
    /// By [`PeerId::index`].
    bursts: Vec<Burst>,
}

impl Batch {
    #[inline]
    pub fn on_poll(&mut self) {
        (self.weight, self.round) = (0, self.round + 1);
    }

    /// Counts a send, and says whether it is time to [poll](Then::Poll).
    #[inline]
    pub fn count(&mut self, bytes: usize) -> bool {
        self.weight += WEIGHT_OF_SEND + bytes;
        self.weight >= FULL
    }

    /// Notes that the endpoint makes progress by itself, as a batch is full.
    pub fn on_full(&mut self) {
        self.weight = 0;
    }

    /// Adds a send that has not left yet.
    #[inline]
    pub fn add(&mut self, peer: PeerId, flags: SendFlags, bytes: usize) -> Then {
        if peer.index() >= self.bursts.len() {
            self.bursts.resize(peer.index() + 1, Burst::default());
        }
        let burst = &mut self.bursts[peer.index()];
        if burst.round != self.round {
            *burst =
                Burst { round: self.round, sends: 0, follows_long: burst.sends > PROMPT_SENDS };
        }
        burst.sends = burst.sends.saturating_add(1);
        let prompt = burst.sends <= if burst.follows_long { 1 } else { PROMPT_SENDS };
        if self.count(bytes) {
            self.on_full();
            Then::Poll
        } else if prompt && !flags.contains(SendFlags::MORE) {
            Then::Flush
        } else {
            Then::Wait
        }
    }
}

#[cfg(test)]
mod tests {
    use rerail_core::{Engine, Growable, Identity, Settings};

    use super::Then::*;
    use super::*;

    #[test]
    fn short_bursts_leave_at_once_and_long_ones_share_a_call() {
        let mut engine = Engine::<Growable>::new(Identity::default(), Settings::default()).unwrap();
        let [a, b] =
            [1, 2].map(|id| engine.add_peer(Identity { id, incarnation: 0 }, true).unwrap());
        let mut batch = Batch::default();
        let mut round = |sends: &[(PeerId, SendFlags, usize)]| {
            batch.on_poll();
            sends.iter().map(|&(peer, flags, len)| batch.add(peer, flags, len)).collect::<Vec<_>>()
        };
        let [to_a, to_b] = [a, b].map(|peer| (peer, SendFlags::empty(), 8));
        assert_eq!(round(&[to_a, to_b, to_a, to_a, to_b]), [Flush, Flush, Flush, Wait, Flush]);
        assert_eq!(round(&[to_a, to_a, to_b, to_b]), [Flush, Wait, Flush, Flush]);
        assert_eq!(round(&[(a, SendFlags::MORE, 8), to_a]), [Wait, Flush]);
        assert_eq!(round(&[to_a, (a, SendFlags::empty(), FULL), to_a]), [Flush, Poll, Wait]);
    }
}
