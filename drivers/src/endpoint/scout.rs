//! First contact for an endpoint that nobody can dial, and whose receives name no peer.
//!
//! Such a receive is no reason to dial anyone, and a sender cannot get through to ask. So until a call
//! from another host has shown that it can be dialled, the endpoint tries the peers that it has not met.

use std::time::Duration;

use rerail_core::{PeerId, Selector};

use super::Host;

/// How often it looks whether a receive from any source waits. One that it finds twice starts a round.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A round tries one peer after another, this far apart, so that a large job is not flooded with dials.
const BETWEEN_PEERS: Duration = Duration::from_millis(50);

/// The pause between rounds doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];

#[derive(Debug)]
pub(super) struct Scout {
    due: Duration,
    /// A receive from any source was waiting at the last look.
    has_waited: bool,
    /// The peers that this round has yet to try, the last one first.
    round: Vec<PeerId>,
    pause: Duration,
}

impl Scout {
    pub fn new() -> Self {
        Self { due: Duration::ZERO, has_waited: false, round: Vec::new(), pause: PAUSES[0] }
    }

    #[inline]
    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.due
    }

    /// Returns when a sleeping endpoint must wake for [`Self::look`].
    pub fn deadline(&self, host: &Host) -> Option<Duration> {
        (host.directory.may_be_hidden() && host.engine.awaits_any_source()).then_some(self.due)
    }

    #[cold]
    pub fn look(&mut self, host: &mut Host) {
        let waits = self.deadline(host).is_some();
        self.due = host.now + LOOK_EVERY;
        if !(std::mem::replace(&mut self.has_waited, waits) && waits) {
            return;
        }
        if self.round.is_empty() {
            self.round = host.engine.peers().filter(|&peer| is_unmet(host, peer)).collect();
        }
        let Some(peer) = self.round.pop() else { return };
        // A probe has the engine dial the peer for a while, and takes nothing. It fails if the peer has ended.
        _ = host.engine.probe(Selector::new(peer, 0));
        self.due = host.now + BETWEEN_PEERS;
        if self.round.is_empty() {
            self.due += self.pause;
            self.pause = PAUSES[1].min(2 * self.pause);
        }
    }
}

/// Whether a peer is on another host, and no link to it has ever been up.
fn is_unmet(host: &Host, peer: PeerId) -> bool {
    host.directory.is_far(peer) && host.engine.links(peer).all(|link| !link.has_been_up)
}
