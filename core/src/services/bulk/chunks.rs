//! Cutting byte ranges into chunks for the link that pulls, and taking them back (rules V3 and R8).

use core::ops::Index;

use super::transfer::{Owner, Side, Transfers};
use crate::delivery::{Delivery, Entry};
use crate::names::ReadId;
use crate::report::Detour;
use crate::snapshot::{
    Item, Out, Queue, Stored, Table, restore_table, save_queue, save_table, stored,
};
use crate::storage::Storage;
use crate::table::{
    ChunkIndex, Column, Key, LinkColumn, LinkIndex, List, RequestSlab, SessionColumn, SessionIndex,
    Slab,
};
use crate::wire::Range;

/// A range that is in flight, or has come back from a failed link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Chunk {
    pub owner: Owner,
    pub range: Range,
    /// How many bytes after `range` wait for it to arrive, as there was no slot for them.
    rest: u64,
    /// The link that is reading it by RDMA.
    reader: Option<LinkIndex>,
}

/// The ranges that wait for a link, in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Backlog {
    /// The chunks that came back from a failed link. They go first.
    returned: List<ChunkIndex>,
    /// The messages that have uncut bytes.
    uncut: List<Owner>,
}

impl Backlog {
    #[inline]
    fn is_empty(&self) -> bool {
        self.returned.is_empty() && self.uncut.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Share {
    /// The ranges to send and those to read, by [`Side`].
    backlogs: [Backlog; 2],
    /// How many slots of the table the peer has.
    chunks: u32,
    /// The peer has found the table full, and is on the list of such peers.
    awaiting_slot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Chunks<S: Storage> {
    chunks: RequestSlab<S, ChunkIndex, Chunk>,
    shares: SessionColumn<S, Share>,
    awaiting_slot: List<SessionIndex>,
    /// The RDMA reads in flight on each link.
    reads: LinkColumn<S, List<ChunkIndex>>,
}

impl<S: Storage> Chunks<S> {
    pub const EMPTY: Self = Self {
        chunks: Slab::EMPTY,
        shares: Column::EMPTY,
        awaiting_slot: List::EMPTY,
        reads: Column::EMPTY,
    };

    pub fn set_limit(&mut self, limit: u32) {
        self.chunks.set_limit(limit);
    }

    #[must_use]
    pub fn open_session(&mut self, session: SessionIndex) -> bool {
        self.shares.reset(session)
    }

    #[must_use]
    pub fn open_link(&mut self, link: LinkIndex) -> bool {
        self.reads.reset(link)
    }

    pub fn len(&self) -> u32 {
        self.chunks.len()
    }

    #[inline]
    pub fn has_backlog(&self, session: SessionIndex, side: Side) -> bool {
        !self.shares[session].backlogs[side as usize].is_empty()
    }

    /// Whether a peer may take another slot. It takes at most half of those that others leave, as
    /// it may never acknowledge them. That leaves the last slot for [`Self::needs_last_slot`].
    pub fn has_slot(&self, session: SessionIndex) -> bool {
        self.chunks.room() > self.shares[session].chunks + 1
    }

    /// Gives a message that has no uncut bytes a range to cut.
    pub fn push(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        owner: Owner,
        range: Range,
    ) {
        transfers[owner].uncut = range;
        self.queue(transfers, owner);
        delivery.wake(transfers[owner].transfer.session);
    }

    fn queue(&mut self, transfers: &mut Transfers<S>, owner: Owner) {
        let session = transfers[owner].transfer.session;
        self.shares[session].backlogs[owner.side() as usize].uncut.push_back(transfers, owner);
    }

    /// Returns whose bytes are next in a backlog.
    pub fn next_owner(&self, session: SessionIndex, side: Side) -> Option<Owner> {
        let backlog = &self.shares[session].backlogs[side as usize];
        backlog.returned.front().map(|chunk| self.chunks[chunk].owner).or(backlog.uncut.front())
    }

    /// Takes at most `len` bytes off the front of the backlog that `owner` heads.
    pub fn cut_range(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        owner: Owner,
        len: u64,
    ) -> Range {
        let session = transfers[owner].transfer.session;
        let backlog = &mut self.shares[session].backlogs[owner.side() as usize];
        let Some(chunk) = backlog.returned.front() else {
            let range = transfers[owner].uncut.cut(len);
            if transfers[owner].uncut.len == 0 {
                backlog.uncut.pop_front(transfers);
            }
            return range;
        };
        let range = self.chunks[chunk].range.cut(len);
        if self.chunks[chunk].range.len == 0 {
            backlog.returned.pop_front(&mut self.chunks);
            self.free(delivery, session, chunk);
        } else {
            delivery.took(Detour::ChunkCutAnew);
        }
        range
    }

    /// Makes a chunk of at most `len` bytes from the front of the backlog that `owner` heads. A
    /// returned chunk can always be cut. Uncut bytes need a slot, and without one the peer is woken
    /// when there may be one.
    pub fn cut(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        owner: Owner,
        len: u64,
    ) -> Option<ChunkIndex> {
        let (session, side) = (transfers[owner].transfer.session, owner.side());
        if let Some(whole) = self.shares[session].backlogs[side as usize].returned.front() {
            if self.chunks[whole].range.len > len
                && self.has_slot(session)
                && let Some(piece) = self.cut_into_slot(delivery, transfers, owner, len)
            {
                return Some(piece);
            }
            return self.cut_in_place(delivery, session, side, len);
        }
        let allowed = self.has_slot(session)
            || (side == Side::Source && self.needs_last_slot(delivery, session));
        if allowed && let Some(chunk) = self.cut_into_slot(delivery, transfers, owner, len) {
            return Some(chunk);
        }
        self.await_slot(session);
        None
    }

    /// Moves at most `len` bytes from the front of a backlog to a free slot, if there is one.
    fn cut_into_slot(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        owner: Owner,
        len: u64,
    ) -> Option<ChunkIndex> {
        let chunk = self.chunks.insert(Chunk { owner, ..Chunk::default() })?.index;
        if !delivery.reserve(Entry::Chunk(chunk)) {
            self.chunks.remove(chunk);
            return None;
        }
        self.shares[transfers[owner].transfer.session].chunks += 1;
        self.chunks[chunk].range = self.cut_range(delivery, transfers, owner, len);
        Some(chunk)
    }

    /// Cuts the first returned chunk of a backlog down to `len` bytes, and keeps the rest in its slot.
    fn cut_in_place(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        side: Side,
        len: u64,
    ) -> Option<ChunkIndex> {
        let index =
            self.shares[session].backlogs[side as usize].returned.pop_front(&mut self.chunks)?;
        let chunk = &mut self.chunks[index];
        chunk.rest = chunk.range.len.saturating_sub(len);
        chunk.range.len -= chunk.rest;
        if chunk.rest > 0 {
            delivery.took(Detour::ChunkCutAnew);
        }
        Some(index)
    }

    fn await_slot(&mut self, session: SessionIndex) {
        if !core::mem::replace(&mut self.shares[session].awaiting_slot, true) {
            self.awaiting_slot.push_front(&mut self.shares, session);
        }
    }

    /// Whether a send to a peer may have nothing to wait for but returned reads, of this peer or of
    /// another. Such a read can wait for the answer to an Ask, and that for our answer to the
    /// peer's, so their slots must not keep us from answering (rule S4).
    fn needs_last_slot(&self, delivery: &Delivery<S>, session: SessionIndex) -> bool {
        let share = &self.shares[session];
        (share.chunks == 0 || !share.backlogs[Side::Sink as usize].returned.is_empty())
            && !delivery.is_sending_chunks(session)
    }

    /// Lets go of a chunk that has arrived. If bytes waited behind it, they are next.
    pub fn on_arrived(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        chunk: ChunkIndex,
    ) {
        let Chunk { range, rest, .. } = self.chunks[chunk];
        if rest == 0 {
            return self.free(delivery, session, chunk);
        }
        self.chunks[chunk].range = Range { offset: range.end(), len: 0 };
        self.put_back(session, chunk);
    }

    /// Frees a chunk that is on no list.
    fn free(&mut self, delivery: &mut Delivery<S>, session: SessionIndex, chunk: ChunkIndex) {
        self.chunks.remove(chunk);
        self.shares[session].chunks -= 1;
        self.wake_awaiting(delivery);
    }

    fn wake_awaiting(&mut self, delivery: &mut Delivery<S>) {
        while let Some(session) = self.awaiting_slot.pop_front(&mut self.shares) {
            self.shares[session].awaiting_slot = false;
            delivery.wake(session);
        }
    }

    /// Puts a chunk that has yet to move at the front of its backlog, with its rest.
    pub fn put_back(&mut self, session: SessionIndex, index: ChunkIndex) {
        let chunk = &mut self.chunks[index];
        chunk.range.len += core::mem::take(&mut chunk.rest);
        chunk.reader = None;
        let backlog = &mut self.shares[session].backlogs[chunk.owner.side() as usize];
        backlog.returned.push_front(&mut self.chunks, index);
    }

    /// Drops the backlogs of a peer that is gone. None of its chunks is in flight.
    pub fn on_ended(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) {
        for mut backlog in core::mem::take(&mut self.shares[session].backlogs) {
            while let Some(chunk) = backlog.returned.pop_front(&mut self.chunks) {
                self.free(delivery, session, chunk);
            }
        }
        self.wake_awaiting(delivery);
    }

    pub fn begin_read(&mut self, link: LinkIndex, chunk: ChunkIndex) -> ReadId {
        self.chunks[chunk].reader = Some(link);
        self.reads[link].push_back(&mut self.chunks, chunk);
        ReadId(self.chunks.id(chunk))
    }

    /// Takes a read off a link, if the link has it.
    pub fn end_read(&mut self, link: LinkIndex, read: ReadId) -> Option<ChunkIndex> {
        self.chunks.find(read.0).filter(|chunk| chunk.reader == Some(link))?;
        self.reads[link].remove(&mut self.chunks, read.0.index);
        Some(read.0.index)
    }

    /// Takes the newest read off a link.
    pub fn pop_read(&mut self, link: LinkIndex) -> Option<ChunkIndex> {
        self.reads[link].pop_back(&mut self.chunks)
    }
}

impl<S: Storage> Index<ChunkIndex> for Chunks<S> {
    type Output = Chunk;

    fn index(&self, chunk: ChunkIndex) -> &Chunk {
        &self.chunks[chunk]
    }
}

stored!(struct Chunk as Chunk { owner, range, rest, reader });

/// Snapshots.
impl<S: Storage> Chunks<S> {
    pub fn save(&self, transfers: &Transfers<S>, out: Out) {
        save_table(Table::Chunks, &self.chunks, out, |id, chunk| Item::Chunk(id, chunk.save()));
        for backlog in self.shares.iter().flat_map(|(_, share)| &share.backlogs) {
            save_queue(Queue::ReturnedChunks, backlog.returned.iter(&self.chunks), out);
            for owner in backlog.uncut.iter(transfers) {
                out(match owner {
                    Owner::Source(send) => {
                        Item::Queued { queue: Queue::UncutSources, item: send.raw() }
                    }
                    Owner::Sink(sink) => {
                        Item::Queued { queue: Queue::UncutSinks, item: sink.raw() }
                    }
                });
            }
        }
        self.reads
            .iter()
            .for_each(|(_, reads)| save_queue(Queue::Reads, reads.iter(&self.chunks), out));
        save_queue(Queue::PeersAwaitingChunkSlot, self.awaiting_slot.iter(&self.shares), out);
    }

    pub fn restore(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        item: &Item,
    ) -> Option<()> {
        match *item {
            Item::Chunk(ref id, ref chunk) => {
                let chunk = self.chunks.restore(Stored::load(id), Chunk::load(chunk))?;
                self.shares[transfers[self.chunks[chunk].owner].transfer.session].chunks += 1;
                delivery.reserve(Entry::Chunk(chunk)).then_some(())?;
            }
            Item::Queued { queue: Queue::ReturnedChunks, item } => {
                let owner = self.chunks[Key::new(item)].owner;
                let backlogs = &mut self.shares[transfers[owner].transfer.session].backlogs;
                backlogs[owner.side() as usize]
                    .returned
                    .push_back(&mut self.chunks, Key::new(item));
            }
            Item::Queued { queue: Queue::UncutSources, item } => {
                self.queue(transfers, Owner::Source(Key::new(item)))
            }
            Item::Queued { queue: Queue::UncutSinks, item } => {
                self.queue(transfers, Owner::Sink(Key::new(item)))
            }
            Item::Queued { queue: Queue::Reads, item } => {
                self.begin_read(self.chunks[Key::new(item)].reader?, Key::new(item));
            }
            Item::Queued { queue: Queue::PeersAwaitingChunkSlot, item } => {
                self.shares[Key::new(item)].awaiting_slot = true;
                self.awaiting_slot.push_back(&mut self.shares, Key::new(item));
            }
            _ => restore_table(Table::Chunks, &mut self.chunks, item)?,
        }
        Some(())
    }
}
