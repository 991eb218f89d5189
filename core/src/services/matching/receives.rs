//! The receives: posted, matched, or complete and waiting to be polled.

use core::iter::successors;
use core::ops::Index;

use super::pattern::{Label, Mask, Pattern};
use crate::names::{Buffer, ReceiveId, Span};
use crate::request::{Completion, Envelope, RequestError};
use crate::snapshot::schema::ReceiveStage;
use crate::snapshot::{
    self, Item, Out, Queue, Stored, restore_table, save_queue, save_table, stored,
};
use crate::storage::{Storage, Table};
use crate::table::{
    Bucket, HashIndex, Id, Key, List, ReceiveIndex, RequestSlab, SessionIndex, Slab,
};

/// What the caller asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Receive {
    pub pattern: Pattern,
    pub buffer: Buffer,
    pub capacity: u64,
    pub rdma: bool,
}

impl Receive {
    /// Returns where the first `len` bytes of a message go, as far as they fit.
    #[inline]
    pub fn span(&self, len: u64) -> Span {
        Span { buffer: self.buffer, offset: 0, len: self.capacity.min(len) }
    }
}

/// A posted receive that an eager message has completed.
pub(crate) struct Taken {
    pub id: ReceiveId,
    /// The payload goes here.
    pub to: Span,
    /// The source that the receive had named.
    pub source: Option<SessionIndex>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Stage {
    /// It is in the posted queue, and not in the index.
    Posted,
    /// It is in both. Older receives have lower ranks.
    Indexed {
        rank: u64,
    },
    /// It has a message, or is about to be given one.
    #[default]
    Matched,
    /// It has this message, as far as that fits.
    Filled(Envelope),
    Failed(RequestError),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Record {
    receive: Receive,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Receives<S: Storage> {
    records: RequestSlab<S, ReceiveIndex, Record>,
    posted: List<ReceiveIndex>,
    completed: List<ReceiveIndex>,
    /// It has the older posted receives, as far as searches have needed them.
    index: HashIndex<ReceiveIndex, S::Requests<Bucket>>,
    /// The first `live_masks` places have the distinct masks among indexed receives, with how many
    /// have each.
    masks: S::Requests<(Mask, u32)>,
    live_masks: usize,
    last_rank: u64,
}

impl<S: Storage> Receives<S> {
    pub const EMPTY: Self = Self {
        records: Slab::EMPTY,
        posted: List::EMPTY,
        completed: List::EMPTY,
        index: HashIndex::EMPTY,
        masks: crate::storage::Table::EMPTY,
        live_masks: 0,
        last_rank: 0,
    };

    pub fn set_limit(&mut self, limit: u32) {
        self.records.set_limit(limit);
    }

    pub fn len(&self) -> u32 {
        self.records.len()
    }

    #[inline]
    pub fn id(&self, receive: ReceiveIndex) -> ReceiveId {
        ReceiveId(self.records.id(receive))
    }

    pub fn find(&self, id: ReceiveId) -> Option<ReceiveIndex> {
        self.records.find(id.0).map(|_| id.0.index)
    }

    pub fn indices(&self) -> impl Iterator<Item = ReceiveIndex> {
        self.records.indices()
    }

    pub fn is_posted(&self, receive: ReceiveIndex) -> bool {
        matches!(self.records[receive].stage, Stage::Posted | Stage::Indexed { .. })
    }

    pub fn is_complete(&self, receive: ReceiveIndex) -> bool {
        matches!(self.records[receive].stage, Stage::Filled(_) | Stage::Failed(_))
    }

    /// Returns the first posted receive after `previous`, in the table's order, that is `wanted`.
    pub fn next_posted(
        &self,
        previous: Option<ReceiveIndex>,
        wanted: impl Fn(&Pattern) -> bool,
    ) -> Option<ReceiveIndex> {
        self.records.next_where(previous, |record| {
            matches!(record.stage, Stage::Posted | Stage::Indexed { .. })
                && wanted(&record.receive.pattern)
        })
    }

    /// Adds a receive for which there is a message already.
    pub fn insert_matched(&mut self, receive: Receive) -> Option<ReceiveId> {
        self.records.insert(Record { receive, stage: Stage::Matched }).map(ReceiveId)
    }

    /// Adds a receive to the posted queue.
    pub fn post(&mut self, receive: Receive) -> Option<ReceiveId> {
        let id = self.records.insert(Record { receive, stage: Stage::Posted })?;
        Some(self.enqueue(id))
    }

    /// As [`Self::post`], if that needs no new slot.
    #[inline]
    pub fn post_in_free_slot(&mut self, receive: Receive) -> Option<ReceiveId> {
        let id = self.records.reuse(|record| {
            record.receive = receive;
            record.stage = Stage::Posted;
        })?;
        Some(self.enqueue(id))
    }

    #[inline]
    fn enqueue(&mut self, id: Id<ReceiveIndex>) -> ReceiveId {
        self.posted.push_back(&mut self.records, id.index);
        ReceiveId(id)
    }

    pub fn oldest_posted(&self) -> Option<ReceiveIndex> {
        self.posted.front()
    }

    /// Returns the oldest posted receive that accepts `label`.
    #[inline]
    pub fn accepting(&mut self, label: Label) -> Option<ReceiveIndex> {
        let oldest = self.posted.front()?;
        if self[oldest].pattern.accepts(label) { Some(oldest) } else { self.search(label) }
    }

    #[inline(never)]
    fn search(&mut self, label: Label) -> Option<ReceiveIndex> {
        let newest_first =
            successors(self.posted.back(), |&it| self.posted.before(&self.records, it));
        let mut unindexed =
            newest_first.take_while(|&it| self.records[it].stage == Stage::Posted).last();
        while let Some(receive) = unindexed {
            if !self.add_to_index(receive) {
                // With no memory for the index, walking the queue is slow but right.
                return self.posted.iter(&self.records).find(|&it| self[it].pattern.accepts(label));
            }
            unindexed = self.posted.after(&self.records, receive);
        }
        let oldest_with = |&(mask, _): &(Mask, u32)| {
            let pattern = mask.apply(label);
            self.index.first(pattern.hash(), |receive| self[receive].pattern == pattern)
        };
        let rank = |&receive: &ReceiveIndex| match self.records[receive].stage {
            Stage::Indexed { rank } => rank,
            _ => u64::MAX,
        };
        self.masks[..self.live_masks].iter().filter_map(oldest_with).min_by_key(rank)
    }

    fn place_of(&self, mask: Mask) -> Option<usize> {
        self.masks[..self.live_masks].iter().position(|known| known.0 == mask)
    }

    /// Fails only for lack of memory.
    fn add_to_index(&mut self, receive: ReceiveIndex) -> bool {
        let pattern = self[receive].pattern;
        let place = self.place_of(pattern.mask()).unwrap_or(self.live_masks);
        let has_place = place < self.masks.len() || self.masks.try_push(Default::default());
        let is_alike = |other: ReceiveIndex| self.records[other].receive.pattern == pattern;
        if !(has_place && self.index.insert(receive, pattern.hash(), is_alike)) {
            return false;
        }
        self.masks[place] = (pattern.mask(), self.masks[place].1 + 1);
        self.live_masks = self.live_masks.max(place + 1);
        self.last_rank += 1;
        self.records[receive].stage = Stage::Indexed { rank: self.last_rank };
        true
    }

    fn remove_from_index(&mut self, receive: ReceiveIndex) {
        self.index.remove(receive);
        if let Some(place) = self.place_of(self[receive].pattern.mask()) {
            self.masks[place].1 -= 1;
            if self.masks[place].1 == 0 {
                self.live_masks -= 1;
                self.masks.swap(place, self.live_masks);
            }
        }
    }

    /// Frees the oldest posted receive, if it takes all `len` bytes of this message and nothing is
    /// indexed. The caller hands on its completion.
    #[inline]
    pub fn take_oldest(&mut self, label: Label, len: u64) -> Option<Taken> {
        let oldest = self.posted.front()?;
        let Receive { pattern, buffer, capacity, .. } = self[oldest];
        if self.live_masks > 0 || !pattern.accepts(label) || len > capacity {
            return None;
        }
        self.posted.remove(&mut self.records, oldest);
        let id = ReceiveId(self.records.take(oldest).0);
        Some(Taken { id, to: Span { buffer, offset: 0, len }, source: pattern.source() })
    }

    /// Completes the oldest posted receive that accepts this message, if there is one.
    #[inline]
    pub fn fill_accepting(&mut self, label: Label, envelope: Envelope) -> Option<Taken> {
        let index = self.accepting(label)?;
        let taken = Taken {
            id: self.id(index),
            to: self[index].span(envelope.len),
            source: self[index].pattern.source(),
        };
        self.unpost(index);
        self.fill(index, envelope);
        Some(taken)
    }

    /// Takes a receive out of the posted queue.
    #[inline]
    pub fn unpost(&mut self, receive: ReceiveIndex) {
        if matches!(self.records[receive].stage, Stage::Indexed { .. }) {
            self.remove_from_index(receive);
        }
        self.posted.remove(&mut self.records, receive);
        self.records[receive].stage = Stage::Matched;
    }

    /// Completes a receive that is not posted, and whose buffer holds all that fits of this message.
    #[inline]
    pub fn fill(&mut self, receive: ReceiveIndex, envelope: Envelope) {
        self.records[receive].stage = Stage::Filled(envelope);
        self.completed.push_back(&mut self.records, receive);
    }

    /// Completes a receive that is not posted, without a message.
    pub fn fail(&mut self, receive: ReceiveIndex, error: RequestError) {
        self.records[receive].stage = Stage::Failed(error);
        self.completed.push_back(&mut self.records, receive);
    }

    #[inline]
    pub fn has_completed(&self) -> bool {
        !self.completed.is_empty()
    }

    #[inline]
    pub fn poll_completed(&mut self) -> Option<Completion<ReceiveId, Envelope>> {
        let index = self.completed.pop_front(&mut self.records)?;
        let (id, Record { receive, stage }) = self.records.take(index);
        let result = match *stage {
            Stage::Filled(envelope) if envelope.len <= receive.capacity => Ok(envelope),
            Stage::Filled(envelope) => Err(RequestError::Truncated(envelope)),
            Stage::Failed(error) => Err(error),
            Stage::Posted | Stage::Indexed { .. } | Stage::Matched => return None,
        };
        Some(Completion { request: ReceiveId(id), buffer: receive.buffer, result })
    }
}

impl<S: Storage> Index<ReceiveIndex> for Receives<S> {
    type Output = Receive;

    #[inline]
    fn index(&self, receive: ReceiveIndex) -> &Receive {
        &self.records[receive].receive
    }
}

stored!(struct Receive as Receive { pattern, buffer, capacity, rdma });

/// Snapshots.
impl<S: Storage> Receives<S> {
    pub fn save(&self, out: Out) {
        save_table(snapshot::Table::Receives, &self.records, out, |id, record| {
            let stage = match record.stage {
                Stage::Posted | Stage::Indexed { .. } => ReceiveStage::Posted,
                Stage::Matched => ReceiveStage::Matched,
                Stage::Filled(envelope) => ReceiveStage::Filled(envelope),
                Stage::Failed(error) => ReceiveStage::Failed(error),
            };
            Item::Receive(id, record.receive.save(), stage)
        });
        save_queue(Queue::PostedReceives, self.posted.iter(&self.records), out);
        save_queue(Queue::CompletedReceives, self.completed.iter(&self.records), out);
    }

    pub fn restore(&mut self, item: &Item) -> Option<()> {
        match *item {
            Item::Receive(ref id, ref receive, ref stage) => {
                let stage = match *stage {
                    ReceiveStage::Posted => Stage::Posted,
                    ReceiveStage::Matched => Stage::Matched,
                    ReceiveStage::Filled(envelope) => Stage::Filled(envelope),
                    ReceiveStage::Failed(error) => Stage::Failed(error),
                };
                self.records
                    .restore(Stored::load(id), Record { receive: Receive::load(receive), stage })?;
            }
            Item::Queued { queue: Queue::PostedReceives, item } => {
                self.posted.push_back(&mut self.records, Key::new(item));
            }
            Item::Queued { queue: Queue::CompletedReceives, item } => {
                self.completed.push_back(&mut self.records, Key::new(item));
            }
            _ => restore_table(snapshot::Table::Receives, &mut self.records, item)?,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::storage::Fixed;

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn m2_a_message_goes_to_the_oldest_receive_that_accepts_it(
            steps in prop::collection::vec((any::<bool>(), 0..3u32, 0..4u64, 0..4u64), 0..100),
        ) {
            let (mut receives, mut model) = (Receives::<Fixed<1, 1, 100, 1>>::EMPTY, Vec::new());
            receives.set_limit(100);
            for (posts, source, tag, ignore) in steps {
                if posts {
                    let source = source.checked_sub(1).map(SessionIndex::new);
                    let pattern = Pattern::new(source, 0, tag, ignore);
                    let id = receives.post(Receive { pattern, ..Receive::default() }).unwrap();
                    model.push((id.0.index, pattern));
                } else {
                    let label = Label { source: SessionIndex::new(source), context: 0, tag };
                    let oldest = model.iter().position(|(_, pattern)| pattern.accepts(label));
                    let taken = receives.take_oldest(label, 0).map(|taken| taken.id.0.index);
                    let found = taken.or_else(|| receives.accepting(label).inspect(|&it| receives.unpost(it)));
                    prop_assert_eq!(found, oldest.map(|place| model.remove(place).0));
                }
            }
        }
    }
}
