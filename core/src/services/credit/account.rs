//! The accounts of one kind of peer credit: envelopes, or payload bytes (rules P1 to P7).

use super::pool::Pool;
use crate::snapshot::stored;
use crate::wire::{MAX_TOTAL, Malformed, ensure};

/// Why a peer may be due more credit than it would get unasked.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plea {
    /// The granted total that it waits for.
    pub wanted: u64,
    /// A receive waits for it.
    pub is_awaited: bool,
    /// It has not had its last grant for long.
    pub is_hungry: bool,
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

    pub fn target(&self) -> u64 {
        self.target
    }

    /// Opens the account of one of so many `peers`.
    pub fn open(&mut self, pool: &mut Pool, peers: u32) {
        (self.keep, self.target) = (pool.admit(peers), pool.base().max(1));
        self.settle(pool);
    }

    /// Closes the account of a peer that is gone. Only what it has stored stays reserved.
    pub fn close(&mut self, pool: &mut Pool) {
        pool.dismiss(self.keep);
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
        self.target = (self.target * 2).min(pool.most());
    }

    /// Gives the pool what the peer no longer holds.
    pub fn settle(&mut self, pool: &mut Pool) {
        let reserved = (self.unused + self.stored).max(self.keep);
        pool.rebook(core::mem::replace(&mut self.reserved, reserved), reserved);
    }

    /// Returns how much more one of so many `peers` may hold. `is_blocking` says that a receive
    /// waits for what it cannot send.
    pub fn room(&self, pool: &Pool, peers: u32, is_blocking: bool) -> u64 {
        pool.room(self.reserved, self.keep, self.unused + self.stored, (peers, is_blocking))
    }

    /// Grants more if the peer is low or waits, and says whether it did.
    pub fn refill(&mut self, pool: &mut Pool, peers: u32, plea: Plea) -> bool {
        self.settle(pool);
        let lack = plea.wanted.saturating_sub(self.granted).min(pool.most());
        // A table that grows need not wait to be asked.
        let room = self.room(pool, peers, plea.is_awaited && (lack > 0 || pool.is_elastic()));
        // Nor does it keep back the first message of a peer, however long that is.
        let room = if pool.is_elastic() && self.stored == 0 {
            room.max(lack.min(pool.free()))
        } else {
            room
        };
        let is_raised = plea.is_hungry && self.is_low();
        let target = if is_raised { pool.most().min(2 * self.target) } else { self.target };
        let grant = target.saturating_sub(self.unused).max(lack).min(room);
        let grant = grant.min(pool.most().saturating_sub(self.unused));
        let is_worth_a_frame = self.is_low() && grant >= self.unused.min(self.target / 4);
        if grant == 0 || !(is_worth_a_frame || (1..=grant).contains(&lack)) {
            return false;
        }
        self.target = target;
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
            self.target = pool.base().max(1);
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

    /// Returns the granted total at which `amount` will be available, or 0 if it is.
    pub fn total_for(&self, amount: u64) -> u64 {
        if amount > self.available { self.granted + amount - self.available } else { 0 }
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

stored!(struct Granting as Granting { unused, stored, target, reserved, keep, granted, returned });
stored!(struct Spending as Spending { available, keep, granted, returned });

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores all that one of so many peers is granted, until no more comes or it has 10,000.
    fn flood(pool: &mut Pool, peers: u32, is_awaited: bool) -> Granting {
        let mut account = Granting::default();
        account.open(pool, peers);
        while account.stored < 10_000
            && account.refill(
                pool,
                peers,
                Plea { wanted: account.granted + 1, is_awaited, is_hungry: false },
            )
        {
            account.stored += core::mem::take(&mut account.unused);
            account.raise_target(pool);
        }
        account
    }

    fn bounded() -> Pool {
        Pool::new(1024, 1024, 16, 256)
    }

    #[test]
    fn p3_a_flood_takes_half_of_what_is_left() {
        let mut pool = bounded();
        assert_eq!([(); 3].map(|()| flood(&mut pool, 3, false).stored), [512, 256, 128]);
    }

    #[test]
    fn p5_a_waiting_receive_opens_all_but_what_others_keep_or_will_need() {
        let mut pool = bounded();
        Granting::default().open(&mut pool, 2);
        let mut account = flood(&mut pool, 2, true);
        assert_eq!((account.stored, pool.free()), (1024 - 16 - 64, 64));
        account.stored = 0;
        account.close(&mut pool);
        assert_eq!(pool.reserved(), 16);
    }

    #[test]
    fn p7_no_number_of_floods_takes_the_share_of_a_later_peer() {
        for (total, peers) in [(1024, 3), (1024, 40), (1024, 256), (8, 2), (4, 3), (2, 2)] {
            let mut pool = Pool::new(total, total, 16, 256);
            let share = (total / 4 / u64::from(peers)).clamp(1, 16);
            for peer in 0..peers {
                let stored = flood(&mut pool, peers, true).stored;
                assert!(stored >= share, "peer {peer} of {peers} gets {stored} of {total}");
            }
            assert!(pool.reserved() <= total);
        }
    }

    #[test]
    fn p7_a_peer_that_is_added_after_a_flood_has_room() {
        let mut pool = bounded();
        flood(&mut pool, 1, true);
        assert!(flood(&mut pool, 2, true).stored >= 16);
    }

    #[test]
    fn p8_a_table_that_grows_does_so_only_for_a_receive() {
        let mut pool = Pool::new(1024, 1 << 30, 16, 256);
        assert!(flood(&mut pool, 2, false).stored <= 1024);
        assert!(flood(&mut pool, 2, true).stored >= 10_000);
    }

    #[test]
    fn p6_more_than_was_granted_cannot_be_handed_back() {
        let (mut pool, mut account) = (bounded(), Granting::default());
        account.open(&mut pool, 1);
        assert!(account.refill(&mut pool, 1, Plea::default()));
        assert_eq!(account.take_back(&mut pool, 17, 0), Err(Malformed));
        assert_eq!(account.take_back(&mut pool, 16, 1), Err(Malformed));
        assert_eq!(account.take_back(&mut pool, 16, 0), Ok(()));
    }
}
