//! Which connection a link has, and which are known to be over at both ends (rules R1 to R5).

use crate::action::Cause;
use crate::names::KNOCK;
use crate::snapshot::stored;

/// The epoch of a link's first connection.
const FIRST_EPOCH: u64 = KNOCK + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    Idle,
    Dialling,
    Up,
    Fencing(Cause),
}

/// An end's *floor* is the lowest epoch in which it may still take a frame (rule R1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Epochs {
    phase: Phase,
    /// The epoch of the current connection, or of the last.
    epoch: u64,
    floor: u64,
    peer_floor: u64,
    /// The most frames that the peer is known to have received, whichever link told us.
    peer_received: u64,
    /// The epoch in which the log's frames left, until they are recovered.
    log_epoch: Option<u64>,
}

impl Default for Epochs {
    fn default() -> Self {
        Self {
            phase: Phase::Idle,
            epoch: 0,
            floor: FIRST_EPOCH,
            peer_floor: FIRST_EPOCH,
            peer_received: 0,
            log_epoch: None,
        }
    }
}

impl Epochs {
    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    #[inline]
    pub fn current(&self) -> u64 {
        self.epoch
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    pub fn peer_received(&self) -> u64 {
        self.peer_received
    }

    /// Begins a dial in the lowest epoch that we can take, and returns that.
    pub fn dial(&mut self) -> u64 {
        (self.phase, self.epoch) = (Phase::Dialling, self.floor);
        self.epoch
    }

    /// Whether the link can come up in `epoch`: both floors stand there, and the log is empty (rule C4).
    pub fn can_come_up(&self, epoch: u64) -> bool {
        self.log_epoch.is_none() && (self.floor, self.peer_floor) == (epoch, epoch)
    }

    pub fn come_up(&mut self, epoch: u64) {
        (self.phase, self.epoch, self.log_epoch) = (Phase::Up, epoch, Some(epoch));
    }

    pub fn begin_fence(&mut self, cause: Cause) {
        self.phase = Phase::Fencing(cause);
    }

    pub fn end_fence(&mut self) {
        self.phase = Phase::Idle;
    }

    #[inline]
    pub fn on_peer_received(&mut self, frames: u64) {
        self.peer_received = self.peer_received.max(frames);
    }

    pub fn on_peer_floor(&mut self, floor: u64) {
        self.peer_floor = self.peer_floor.max(floor);
    }

    /// Whether the peer has given up the connection that we still have (rule R3).
    pub fn is_abandoned(&self) -> bool {
        matches!(self.phase, Phase::Up | Phase::Dialling) && self.peer_floor > self.epoch
    }

    /// Raises the floor of an idle link past its last connection, and to the peer's floor.
    /// Says whether it rose.
    pub fn raise_floor(&mut self) -> bool {
        let floor = self.peer_floor.max(self.epoch + 1);
        let rises = floor > self.floor;
        self.floor = self.floor.max(floor);
        rises
    }

    /// Whether a connection has been up whose log is not recovered yet.
    pub fn has_log(&self) -> bool {
        self.log_epoch.is_some()
    }

    /// Whether both floors have passed the log's epoch, so that `peer_received` is final (rule R5).
    pub fn can_recover(&self) -> bool {
        self.log_epoch.is_some_and(|epoch| self.floor > epoch && self.peer_floor > epoch)
    }

    /// Closes the log's epoch, and returns it if it was open.
    pub fn recover(&mut self) -> Option<u64> {
        self.log_epoch.take()
    }
}

stored!(enum Phase as Phase { Idle, Dialling, Up, Fencing(cause) });
stored!(struct Epochs as Epochs { phase, epoch, floor, peer_floor, peer_received, log_epoch });

#[cfg(test)]
mod tests {
    use super::*;

    fn up() -> Epochs {
        let mut epochs = Epochs::default();
        let epoch = epochs.dial();
        assert!(epochs.can_come_up(epoch));
        epochs.come_up(epoch);
        epochs
    }

    #[test]
    fn r5_a_log_is_recovered_only_when_both_ends_have_fenced() {
        let mut epochs = up();
        epochs.begin_fence(Cause::Fault);
        epochs.end_fence();
        assert!(epochs.raise_floor());
        assert!(!epochs.can_recover());
        epochs.on_peer_floor(FIRST_EPOCH + 1);
        assert!(epochs.can_recover());
        assert!(!epochs.can_come_up(FIRST_EPOCH + 1));
        assert_eq!(epochs.recover(), Some(FIRST_EPOCH));
        assert!(epochs.can_come_up(FIRST_EPOCH + 1));
    }

    #[test]
    fn r3_the_peers_fence_alone_does_not_free_the_log() {
        let mut epochs = up();
        epochs.on_peer_floor(FIRST_EPOCH + 1);
        assert!(epochs.is_abandoned());
        assert!(!epochs.can_recover());
    }

    #[test]
    fn an_idle_link_adopts_a_higher_floor_and_never_a_lower() {
        let mut epochs = Epochs::default();
        assert!(!epochs.raise_floor());
        epochs.on_peer_floor(9);
        epochs.on_peer_floor(5);
        assert!(epochs.raise_floor());
        assert_eq!(epochs.dial(), 9);
    }
}
