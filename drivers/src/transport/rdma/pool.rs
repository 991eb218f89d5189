//! Receive buffers: those of one connection, or of a shared receive queue.

use std::io;

use rerail_core::Access;

use super::adapter::{Adapter, Key, Order, Piece, Receives};
use super::block::Block;

/// The id of a receive has this bit, then the place of its pool, and in its low 16 bits its slot.
const RECEIVE: u64 = 1 << 63;

/// How many connections a shared queue serves. More would too often find it empty.
const MOST_USERS: usize = 32;

/// The pool and the slot of a receive, or `None` if the id is of other work.
#[inline]
pub(super) fn receive_of(id: u64) -> Option<(usize, usize)> {
    (id & RECEIVE != 0).then_some((((id ^ RECEIVE) >> 16) as usize, id as u16 as usize))
}

pub(super) enum Owner<A: Adapter> {
    One(Key),
    Shared(A::Shared),
}

pub(super) struct Pool<A: Adapter> {
    pub owner: Owner<A>,
    block: Block<A::Registration>,
    place: usize,
    slot: usize,
    /// Receives to post.
    idle: Vec<(u64, Piece)>,
    pub users: usize,
    /// Users that went without word that they were quiet, and so may have taken a receive with them.
    pub lost: usize,
}

impl<A: Adapter> Pool<A> {
    pub fn new(
        adapter: &A,
        owner: Owner<A>,
        place: usize,
        slots: usize,
        slot: usize,
    ) -> io::Result<Self> {
        let register = |start, len, access| adapter.register(start, len, access, Order::Relaxed);
        let block = Block::new(slots * slot, Access::LOCAL_WRITE, register)?;
        let mut pool = Self { owner, block, place, slot, idle: Vec::new(), users: 0, lost: 0 };
        (0..slots).for_each(|slot| _ = pool.give_back(slot));
        Ok(pool)
    }

    pub fn shared(&self) -> Option<&A::Shared> {
        match &self.owner {
            Owner::Shared(shared) => Some(shared),
            Owner::One(_) => None,
        }
    }

    /// Whether another connection may share it. One that has lost too many receives is left to die out.
    pub fn has_room(&self) -> bool {
        let slots = self.block.len() / self.slot;
        self.shared().is_some() && self.users < MOST_USERS && self.lost <= slots / 4
    }

    /// The first `len` bytes of a slot, if it has so many.
    ///
    /// # Safety
    /// Its receive must be complete, and not [given back](Self::give_back) since.
    #[inline]
    pub unsafe fn packet(&self, slot: usize, len: usize) -> Option<&[u8]> {
        // SAFETY: the adapter writes a slot only while its receive is posted.
        (len <= self.slot)
            .then(|| unsafe { self.block.bytes(slot * self.slot..slot * self.slot + len) })
    }

    /// Has a slot posted again, and says whether it is the first since the last [`post`](Self::post).
    #[inline]
    pub fn give_back(&mut self, slot: usize) -> bool {
        let id = RECEIVE | (self.place as u64) << 16 | slot as u64;
        self.idle.push((id, self.block.piece(slot * self.slot..(slot + 1) * self.slot)));
        self.idle.len() == 1
    }

    /// Posts the idle slots. `queue` is its owner's, if it is not shared.
    #[inline]
    pub fn post(&mut self, adapter: &mut A, queue: Option<&A::Queue>) -> io::Result<()> {
        let to = self.shared().map(Receives::Shared).or(queue.map(Receives::Own));
        let result = match to.filter(|_| !self.idle.is_empty()) {
            // SAFETY: a block outlives its registration, and a slot is read only after its completion.
            Some(to) => unsafe { adapter.post_receives(to, &self.idle) },
            None => Ok(()),
        };
        self.idle.clear();
        result
    }
}
