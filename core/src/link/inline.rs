//! The account of a link's inline frames. The driver keeps the frames themselves (rule L5).

use core::ops::{AddAssign, SubAssign};

use crate::snapshot::stored;

/// Some inline frames, and their payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amount {
    pub frames: u32,
    pub bytes: u64,
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.frames += other.frames;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Amount {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.frames -= other.frames;
        self.bytes -= other.bytes;
    }
}

/// Frames that are released together, by the acknowledgement `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Batch {
    end: u64,
    amount: Amount,
}

/// A fenced connection whose inline frames the embedder has yet to hand back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lost {
    pub epoch: u64,
    /// The number of the first frame that the peer did not receive.
    pub acked: u64,
    /// At least what will be handed back.
    pub amount: Amount,
}

/// Two batches stand for any number of frames, so an acknowledgement costs the same whatever it
/// covers. New frames join the open batch. That is closed when an acknowledgement falls inside it,
/// so a frame is released about one round trip late at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct InlineLog {
    closed: Batch,
    /// Its `end` is 0 only if the connection has carried no inline frame.
    open: Batch,
    lost: Option<Lost>,
}

impl InlineLog {
    #[inline]
    pub fn push(&mut self, number: u64, bytes: u64) {
        self.open.end = number + 1;
        self.open.amount += Amount { frames: 1, bytes };
    }

    /// Returns what an acknowledgement releases.
    #[inline]
    pub fn on_ack(&mut self, ack: u64) -> Amount {
        if ack < self.closed.end {
            return Amount::default();
        }
        let mut released = core::mem::take(&mut self.closed).amount;
        let open = Batch { end: self.open.end, amount: core::mem::take(&mut self.open.amount) };
        if ack < open.end {
            self.closed = open;
        } else {
            released += open.amount;
        }
        released
    }

    /// Ends an epoch in which the peer received `acked` frames, after [`Self::on_ack`] of those.
    /// Returns what is lost, if the epoch carried any inline frame.
    pub fn recover(&mut self, epoch: u64, acked: u64) -> Option<Amount> {
        let (closed, open) = (core::mem::take(&mut self.closed), core::mem::take(&mut self.open));
        let mut amount = closed.amount;
        amount += open.amount;
        (open.end > 0).then(|| {
            self.lost = Some(Lost { epoch, acked, amount });
            amount
        })
    }

    /// Returns what has been neither released nor handed back.
    pub fn held(&self) -> Amount {
        let mut held = self.lost.map(|lost| lost.amount).unwrap_or_default();
        held += self.closed.amount;
        held += self.open.amount;
        held
    }

    pub fn take_lost(&mut self) -> Option<Lost> {
        self.lost.take()
    }
}

stored!(struct Amount as Amount { frames, bytes });
stored!(struct Batch as Batch { end, amount });
stored!(struct Lost as Lost { epoch, acked, amount });
stored!(struct InlineLog as InlineLog { closed, open, lost });

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn l5_nothing_is_released_early_and_all_is_in_the_end(
            steps in prop::collection::vec((0..4u64, 0..4u64), 1..60),
        ) {
            let (mut log, mut released) = (InlineLog::default(), Amount::default());
            let (mut sent, mut acked) = (0, 0);
            for (frames, acks) in steps {
                (sent..sent + frames).for_each(|number| log.push(number, 10));
                sent += frames;
                acked = sent.min(acked + acks);
                released += log.on_ack(acked);
                prop_assert!(u64::from(released.frames) <= acked);
                prop_assert!(acked < sent || u64::from(released.frames) == sent);
            }
            let lost = log.recover(2, acked);
            prop_assert_eq!(lost.is_some(), sent > 0);
            released += lost.unwrap_or_default();
            prop_assert_eq!(released, Amount { frames: sent as u32, bytes: 10 * sent });
            prop_assert_eq!(log.take_lost().map(|lost| lost.acked), lost.map(|_| acked));
        }
    }
}
