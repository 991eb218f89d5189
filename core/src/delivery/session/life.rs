//! The steps by which a session ends (rules E1 to E5).

use crate::clock::Clock;
use crate::request::PeerEnd;
use crate::snapshot::stored;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Life {
    #[default]
    Live,
    /// We are closing, and deliver until `until` (rule E1).
    Draining {
        until: Nanos,
        deadline: Nanos,
    },
    /// We have sent Close, and wait to hear that it arrived (rule E2).
    CloseSent {
        until: Nanos,
        end: PeerEnd,
    },
    /// The peer has sent Close, and our acknowledgement of it is leaving (rule E3).
    CloseReceived {
        until: Nanos,
    },
    /// The links are being fenced (rule E5).
    Ending(PeerEnd),
    Ended(PeerEnd),
}

/// What a close is judged by.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Evidence {
    /// Some send to the peer is not complete.
    pub sending: bool,
    /// Some message from the peer is in transfer.
    pub receiving: bool,
    /// The peer has our Close, or nobody is there to take it.
    pub close_settled: bool,
}

impl Evidence {
    /// Returns how our close ends if it stops delivering now.
    pub fn end_of_close(self) -> PeerEnd {
        if self.sending { PeerEnd::CloseTimedOut } else { PeerEnd::ClosedHere }
    }
}

/// What the next step of a close calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LifeStep {
    SendClose,
    End(PeerEnd),
}

impl Life {
    /// Returns when this step of a close is over at the latest.
    pub fn deadline(self) -> Option<Nanos> {
        match self {
            Self::Draining { until, .. }
            | Self::CloseSent { until, .. }
            | Self::CloseReceived { until } => Some(until),
            _ => None,
        }
    }

    /// Returns why no link may come up any more, if that is so.
    #[inline]
    pub fn end(self) -> Option<PeerEnd> {
        match self {
            Self::Ending(end) | Self::Ended(end) => Some(end),
            _ => None,
        }
    }

    /// Whether a Close has crossed, so that the far end is expected to hang up.
    pub fn expects_hang_up(self) -> bool {
        matches!(self, Self::CloseSent { .. } | Self::CloseReceived { .. })
    }

    /// Begins to close a live session, and says whether it was one.
    pub fn close(&mut self, timeout: Nanos, clock: &Clock) -> bool {
        let live = *self == Self::Live;
        if live {
            // The last tenth of the time is for sending Close.
            let deadline = clock.now + timeout;
            *self = Self::Draining { until: deadline - timeout / 10, deadline };
        }
        live
    }

    /// Takes the peer's Close, and says whether it came before ours.
    pub fn on_close(&mut self, clock: &Clock) -> bool {
        let soon = clock.now + clock.tick;
        match self {
            Self::Live | Self::Draining { .. } => {
                *self = Self::CloseReceived { until: soon };
                return true;
            }
            Self::CloseSent { until, .. } => *until = soon.min(*until),
            _ => {}
        }
        false
    }

    /// Moves a close on if it can.
    pub fn advance(&mut self, evidence: Evidence, clock: &Clock) -> Option<LifeStep> {
        let overdue = self.deadline().is_some_and(|until| clock.now >= until);
        match *self {
            Self::Draining { deadline, .. }
                if overdue || !(evidence.sending || evidence.receiving) =>
            {
                let until = deadline.min(clock.now + clock.silence);
                *self = Self::CloseSent { until, end: evidence.end_of_close() };
                Some(LifeStep::SendClose)
            }
            Self::CloseSent { end, .. } if overdue || evidence.close_settled => {
                Some(LifeStep::End(end))
            }
            Self::CloseReceived { .. } if overdue => Some(LifeStep::End(PeerEnd::Closed)),
            _ => None,
        }
    }

    /// Begins to end the session, unless that has begun. Returns the reason that stands: a Close
    /// that has crossed outranks `end`.
    pub fn give_up(&mut self, end: PeerEnd) -> Option<PeerEnd> {
        let end = match *self {
            Self::Ending(_) | Self::Ended(_) => return None,
            Self::CloseSent { end, .. } => end,
            Self::CloseReceived { .. } => PeerEnd::Closed,
            Self::Live | Self::Draining { .. } => end,
        };
        *self = Self::Ending(end);
        Some(end)
    }
}

stored!(enum Life as Life {
    Live, Draining { until, deadline }, CloseSent { until, end }, CloseReceived { until }, Ending(end), Ended(end)
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn e1_a_close_with_sends_left_times_out_and_keeps_time_for_its_frame() {
        let (mut life, sending) = (Life::Live, Evidence { sending: true, ..Evidence::default() });
        assert!(life.close(Clock::at(100).now, &Clock::at(0)));
        let steps = [89, 90, 99, 100].map(|millis| life.advance(sending, &Clock::at(millis)));
        let end = LifeStep::End(PeerEnd::CloseTimedOut);
        assert_eq!(steps, [None, Some(LifeStep::SendClose), None, Some(end)]);
    }

    #[test]
    fn e3_a_peer_that_dies_after_its_close_has_closed() {
        let mut life = Life::Live;
        assert!(life.on_close(&Clock::at(0)));
        assert_eq!(life.give_up(PeerEnd::Died), Some(PeerEnd::Closed));
        assert_eq!(life.give_up(PeerEnd::Silent), None);
    }
}
