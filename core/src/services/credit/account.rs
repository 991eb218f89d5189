//! The accounts of one kind of peer credit: envelopes, or payload bytes (rules P1 to P6).

use crate::snapshot::stored;
use crate::wire::{MAX_TOTAL, Malformed, ensure};

/// What all peers share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
    pub const EMPTY: Self = Self { total: 0, free: 0, kept: 0, base: 0, most: 0 };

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Granting {
    /// Credit that is granted, and neither used nor handed back as far as we know.
    unused: u64,
    /// Credit used by messages that are still here.
    stored: u64,
    /// How much unused credit we want the peer to have.
    target: u64,
    /// What it holds of the pool: the larger of `keep` and `unused + stored`, when last settled.
    reserved: u64,
    /// How much unused credit the peer may keep while idle.
    keep: u64,
    /// Running totals.
    granted: u64,
    returned: u64,
}

impl Granting {
    #[inline]
    pub fn unused(&self) -> u64 {
        self.unused
    }

    pub fn stored(&self) -> u64 {
        self.stored
    }

    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    pub fn keep(&self) -> u64 {
        self.keep
    }

    pub fn granted(&self) -> u64 {
        self.granted
    }

    /// Notes that the peer has used some of its credit.
    #[inline]
    pub fn consume(&mut self, amount: u64) {
        self.unused -= amount;
    }

    /// Notes that a message of the peer's stays here, and so keeps its part of the pool.
    pub fn store(&mut self, amount: u64) {
        self.stored += amount;
    }

    pub fn release(&mut self, amount: u64) {
        self.stored = self.stored.saturating_sub(amount);
    }

    pub fn open(&mut self, pool: &mut Pool) {
        if pool.kept + pool.base <= pool.total / 2 && pool.base <= pool.free {
            self.keep = pool.base;
            pool.kept += pool.base;
        }
        self.target = pool.base.max(1);
        self.settle(pool);
    }

    /// Closes the account of a peer that is gone. Only what it has stored stays reserved.
    pub fn close(&mut self, pool: &mut Pool) {
        pool.kept -= self.keep;
        (self.keep, self.unused, self.target) = (0, 0, 0);
        self.settle(pool);
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.is_low_after(0)
    }

    /// Whether it would be low, or overdrawn, with `amount` used.
    #[inline]
    pub fn is_low_after(&self, amount: u64) -> bool {
        self.unused <= self.target / 2 + amount
    }

    /// Doubles the credit that the peer should have, as it has run short.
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
    /// leaves to the others, unless `receive_blocked` says that a receive waits for what it cannot send.
    pub fn refill(&mut self, pool: &mut Pool, receive_blocked: bool) -> bool {
        self.settle(pool);
        let (held, reachable) = (self.unused + self.stored, pool.free + self.reserved);
        let mut room = (reachable / 2).max(self.keep).saturating_sub(held);
        if receive_blocked {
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

    /// Takes the running total that the peer has handed back. It cannot have had `used` of what is booked as unused.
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Spending {
    available: u64,
    keep: u64,
    /// Running totals.
    granted: u64,
    returned: u64,
}

impl Spending {
    #[inline]
    pub fn available(&self) -> u64 {
        self.available
    }

    pub fn granted(&self) -> u64 {
        self.granted
    }

    pub fn returned(&self) -> u64 {
        self.returned
    }

    #[inline]
    pub fn spend(&mut self, amount: u64) {
        self.available -= amount;
    }

    /// Takes the running total that the peer has granted, and what we may keep while idle.
    pub fn on_grant(&mut self, granted: u64, keep: u64) -> Result<(), Malformed> {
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

stored!(struct Pool as Pool { total, free, kept, base, most });
stored!(struct Granting as Granting { unused, stored, target, reserved, keep, granted, returned });
stored!(struct Spending as Spending { available, keep, granted, returned });

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores all that it is granted, until no more comes.
    fn flood(pool: &mut Pool, receive_blocked: bool) -> Granting {
        let mut account = Granting::default();
        account.open(pool);
        while account.refill(pool, receive_blocked) {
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
