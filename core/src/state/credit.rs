//! The accounts of one kind of peer credit: envelopes, or payload bytes (rules P1 to P6).

use serde::{Deserialize, Serialize};

use crate::wire::{MAX_TOTAL, Malformed, ensure};

/// What all peers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Pool {
    total: u64,
    free: u64,
    /// The sum of what peers may keep while idle: at most half of the total.
    kept: u64,
    /// What a peer starts with.
    base: u64,
    /// The most unused credit that a peer can have.
    most: u64,
}

impl Pool {
    pub fn new(total: u64, base: u64, most: u64) -> Self {
        Self { total, free: total, kept: 0, base: base.min(total / 8), most }
    }

    pub fn free(&self) -> u64 {
        self.free
    }

    pub fn reserved(&self) -> u64 {
        self.total - self.free
    }
}

/// The receiver's account of one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Granting {
    /// Granted, and neither used nor handed back as far as we know.
    pub unused: u64,
    /// Used by messages that are still here.
    pub stored: u64,
    /// How much unused credit we want the peer to have.
    target: u64,
    /// What it holds of the pool: the larger of `keep` and `unused + stored`, when last settled.
    pub reserved: u64,
    pub keep: u64,
    /// Running totals.
    pub granted: u64,
    returned: u64,
}

impl Granting {
    pub fn open(&mut self, pool: &mut Pool) {
        if pool.kept + pool.base <= pool.total / 2 && pool.base <= pool.free {
            self.keep = pool.base;
            pool.kept += pool.base;
        }
        self.target = pool.base.max(1);
        self.settle(pool);
    }

    /// The peer is gone. Only what it has stored stays reserved.
    pub fn close(&mut self, pool: &mut Pool) {
        pool.kept -= self.keep;
        (self.keep, self.unused, self.target) = (0, 0, 0);
        self.settle(pool);
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.unused <= self.target / 2
    }

    /// The peer ran short.
    pub fn raise_target(&mut self, pool: &Pool) {
        self.target = (self.target * 2).min(pool.most);
    }

    /// Gives the pool what the peer no longer holds.
    pub fn settle(&mut self, pool: &mut Pool) {
        let reserved = (self.unused + self.stored).max(self.keep);
        pool.free = pool.free + self.reserved - reserved;
        self.reserved = reserved;
    }

    /// Grants more if the peer is low, and says whether it did. A peer gets no more than it
    /// leaves to the others, unless it is `pressed`: a receive waits for what it cannot send.
    pub fn refill(&mut self, pool: &mut Pool, pressed: bool) -> bool {
        self.settle(pool);
        let (held, reachable) = (self.unused + self.stored, pool.free + self.reserved);
        let mut room = (reachable / 2).max(self.keep).saturating_sub(held);
        if pressed {
            room = room.max((reachable - held).div_ceil(2));
        }
        let grant = self.target.saturating_sub(self.unused).min(room);
        if !self.is_low() || grant == 0 || grant < self.unused.min(self.target / 4) {
            return false;
        }
        self.unused += grant;
        self.granted += grant;
        self.settle(pool);
        true
    }

    /// Hears the running total that the peer has handed back. It cannot have had `used` of what is booked as unused.
    pub fn take_back(
        &mut self,
        pool: &mut Pool,
        returned: u64,
        used: u64,
    ) -> Result<(), Malformed> {
        let more = returned.saturating_sub(self.returned);
        ensure(more <= self.unused.saturating_sub(used))?;
        if more > 0 {
            self.returned = returned;
            self.unused -= more;
            self.target = pool.base.max(1);
            self.settle(pool);
        }
        Ok(())
    }
}

/// The sender's account with one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Spending {
    pub available: u64,
    keep: u64,
    /// Running totals.
    pub granted: u64,
    pub returned: u64,
}

impl Spending {
    pub fn hear(&mut self, granted: u64, keep: u64) -> Result<(), Malformed> {
        ensure(granted < MAX_TOTAL)?;
        self.available += granted.saturating_sub(self.granted);
        self.granted = self.granted.max(granted);
        self.keep = keep;
        Ok(())
    }

    /// Gives up what an idle peer may not keep, and says whether that was anything.
    pub fn hand_back(&mut self) -> bool {
        let excess = self.available.saturating_sub(self.keep);
        self.available -= excess;
        self.returned += excess;
        excess > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores all that it is granted, until no more comes.
    fn flood(pool: &mut Pool, pressed: bool) -> Granting {
        let mut account = Granting::default();
        account.open(pool);
        while account.refill(pool, pressed) {
            account.stored += core::mem::take(&mut account.unused);
            account.raise_target(pool);
        }
        account
    }

    #[test]
    fn p3_a_flood_takes_half_of_what_is_left() {
        let mut pool = Pool::new(1024, 16, 256);
        assert_eq!([(); 3].map(|()| flood(&mut pool, false).stored), [512, 256, 128]);
    }

    #[test]
    fn p5_a_waiting_receive_opens_all_but_what_others_keep() {
        let mut pool = Pool::new(1024, 16, 256);
        Granting::default().open(&mut pool);
        let mut account = flood(&mut pool, true);
        assert_eq!((account.stored, pool.free()), (1024 - 16, 0));
        account.stored = 0;
        account.close(&mut pool);
        assert_eq!(pool.reserved(), 16);
    }

    #[test]
    fn p6_more_than_was_granted_cannot_be_handed_back() {
        let mut pool = Pool::new(1024, 16, 256);
        let mut account = Granting::default();
        account.open(&mut pool);
        assert!(account.refill(&mut pool, false));
        assert_eq!(account.take_back(&mut pool, 17, 0), Err(Malformed));
        assert_eq!(account.take_back(&mut pool, 16, 1), Err(Malformed));
        assert_eq!(account.take_back(&mut pool, 16, 0), Ok(()));
    }
}
