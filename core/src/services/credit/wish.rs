//! What a sender waits to be granted (rule P4).

use super::Pair;
use crate::snapshot::stored;

/// The sender counts its changes of mind, as Credit frames can overtake each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Wish {
    /// The granted totals at which its next envelope can leave.
    totals: Pair<u64>,
    changes: u64,
}

impl Wish {
    pub fn totals(&self) -> Pair<u64> {
        self.totals
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Makes it our own latest, and says whether that is a change.
    pub fn set(&mut self, totals: Pair<u64>) -> bool {
        let is_new = core::mem::replace(&mut self.totals, totals) != totals;
        self.changes += u64::from(is_new);
        is_new
    }

    /// Takes the peer's word, and says whether that is later than its last.
    pub fn hear(&mut self, [envelopes, bytes]: [u64; 2], changes: u64) -> bool {
        let is_new = changes > self.changes;
        if is_new {
            *self = Self { totals: Pair { envelopes, bytes }, changes };
        }
        is_new
    }
}

stored!(struct Wish as Wish { totals, changes });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p4_a_late_frame_does_not_bring_back_a_wish_that_was_retracted() {
        let mut heard = Wish::default();
        assert!(heard.hear([0, 0], 2) && !heard.hear([33, 0], 1));
        assert_eq!(heard.totals(), Pair::default());
    }
}
