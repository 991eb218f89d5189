//! One kind of credit that all peers share, and how much of it each may hold (rules P3 and P5 to P8).

use crate::snapshot::stored;

/// This part of a pool is left for peers that have not been added yet.
const PART_FOR_NEWCOMERS: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pool {
    total: u64,
    /// What it can grow to while receives wait. Only an *elastic* pool has more than its total.
    ceiling: u64,
    reserved: u64,
    /// The sum of what peers may keep while idle, and how many may keep any.
    kept: u64,
    keepers: u32,
    /// What a peer starts with.
    base: u64,
    /// The most unused credit that a peer can have.
    most: u64,
}

impl Pool {
    pub const EMPTY: Self =
        Self { total: 0, ceiling: 0, reserved: 0, kept: 0, keepers: 0, base: 0, most: 0 };

    pub fn new(total: u64, ceiling: u64, base: u64, most: u64) -> Self {
        let total = total.min(ceiling);
        Self { total, ceiling, base: base.min(total / 8), most, ..Self::EMPTY }
    }

    pub fn is_elastic(&self) -> bool {
        self.ceiling > self.total
    }

    /// Returns what it could still give to peers that receives wait for.
    pub fn free(&self) -> u64 {
        self.ceiling - self.reserved
    }

    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn most(&self) -> u64 {
        self.most
    }

    /// Returns half of an equal part for each of so many peers.
    pub fn fair_part(&self, peers: u32) -> u64 {
        self.total / 2 / u64::from(peers.max(1))
    }

    /// Returns what each of so many peers can hold, whatever the others do (rule P7).
    fn share(&self, peers: u32) -> u64 {
        (self.ceiling / 4 / u64::from(peers.max(1))).min(self.base)
    }

    /// Takes in one of so many peers, and returns what it may keep while idle.
    pub fn admit(&mut self, peers: u32) -> u64 {
        let keep = self.share(peers);
        if keep == 0 || self.kept + keep > self.ceiling / 2 || keep > self.free() {
            return 0;
        }
        (self.kept, self.keepers) = (self.kept + keep, self.keepers + 1);
        keep
    }

    /// Undoes [`Self::admit`].
    pub fn dismiss(&mut self, keep: u64) {
        (self.kept, self.keepers) = (self.kept - keep, self.keepers - u32::from(keep > 0));
    }

    /// Notes that a peer holds another amount than before.
    pub fn rebook(&mut self, before: u64, after: u64) {
        self.reserved = self.reserved - before + after;
    }

    /// Returns what is held back for the peers that keep nothing, but for the one with this `keep`.
    fn held_back(&self, peers: u32, keep: u64) -> u64 {
        let others = peers.saturating_sub(self.keepers + u32::from(keep == 0));
        let shares = u64::from(others) * self.share(peers).max(1);
        (shares + self.total / PART_FOR_NEWCOMERS)
            .min((self.ceiling * 3 / 4).saturating_sub(self.kept))
    }

    /// Returns how much more a peer may have that has `reserved` this much, and has `held` of that in use.
    ///
    /// It gets no more than it leaves to the others, unless a receive is blocked. Then it gets half
    /// of what is left at a time. Only its own share can come from what is held back for theirs.
    pub fn room(
        &self,
        reserved: u64,
        keep: u64,
        held: u64,
        (peers, is_blocking): (u32, bool),
    ) -> u64 {
        let others = self.reserved - reserved;
        // What peers keep of an elastic pool is on top of its total.
        let total = self.ceiling.min(self.total + if self.is_elastic() { self.kept } else { 0 });
        let reachable = self.ceiling - others;
        let wished = match is_blocking {
            true => held + (reachable - held).div_ceil(2),
            false => total.saturating_sub(others) / 2,
        };
        let bound =
            reachable.saturating_sub(self.held_back(peers, keep)).max(self.share(peers).max(1));
        wished.min(bound).max(keep).saturating_sub(held)
    }
}

stored!(struct Pool as Pool { total, ceiling, reserved, kept, keepers, base, most });
