//! The arrived messages that could not be finished on the spot. Their senders' envelope credit
//! pays for them.

use core::ops::{Index, IndexMut};

use super::pattern::{Label, Mask, Pattern};
use crate::services::bulk::Offer;
use crate::snapshot::schema::MessageStage;
use crate::snapshot::{
    Item, Out, Queue, Stored, Table, restore_table, save_queue, save_table, stored,
};
use crate::storage::Storage;
use crate::table::{
    Bucket, HashIndex, Id, InboundIndex, InboundSlab, Key, List, ReceiveIndex, SendIndex, Slab,
};
use crate::wire::Name;

/// Where the bytes of a message are that did not come with its envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    /// There are none, and the sender waits for nothing.
    #[default]
    Eager,
    /// They are in the buffer of the peer's send, which waits for our Done.
    Rendezvous { send: Name, rdma: bool, offer: Option<Offer> },
    /// They are in the buffer of a send of our own.
    Loopback { send: Id<SendIndex> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// It has not had its turn.
    #[default]
    Early,
    /// It is in the unmatched queue. Older messages have lower ranks.
    Unmatched {
        rank: u64,
    },
    Claimed,
    /// The copy out of its stash waits to be polled. With no receive, it is being dropped.
    Copying {
        receive: Option<ReceiveIndex>,
    },
    /// The rest of its bytes are coming.
    Transfer {
        receive: ReceiveIndex,
    },
    /// Its receive is complete, and it stays until its Done is acknowledged.
    Received,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Inbound {
    pub label: Label,
    pub data: Option<u64>,
    /// The whole length, and the part that came with the envelope.
    pub len: u64,
    pub lead: u32,
    pub origin: Origin,
    pub stage: Stage,
}

impl Inbound {
    fn rank(&self) -> u64 {
        if let Stage::Unmatched { rank } = self.stage { rank } else { u64::MAX }
    }
}

/// How many masks the unmatched messages can be indexed by at once. MPI needs four.
const VIEWS: usize = 4;

/// The unmatched messages as one mask sees them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct View<S: Storage> {
    mask: Mask,
    index: HashIndex<InboundIndex, S::Messages<Bucket>>,
    /// The index has the messages with ranks below this. The oldest of the others is `unindexed`.
    rank: u64,
    unindexed: Option<InboundIndex>,
    used_at: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Messages<S: Storage> {
    messages: InboundSlab<S, Inbound>,
    unmatched: List<InboundIndex>,
    copies: List<InboundIndex>,
    views: [View<S>; VIEWS],
    live_views: usize,
    /// A counter that ranks messages by age, and views by their last use.
    clock: u64,
}

impl<S: Storage> Messages<S> {
    pub const EMPTY: Self = Self {
        messages: Slab::EMPTY,
        unmatched: List::EMPTY,
        copies: List::EMPTY,
        views: [const {
            View { mask: Mask::NONE, index: HashIndex::EMPTY, rank: 0, unindexed: None, used_at: 0 }
        }; VIEWS],
        live_views: 0,
        clock: 0,
    };

    pub fn set_limit(&mut self, limit: u32) {
        self.messages.set_limit(limit);
    }

    /// Returns the table, for lookups.
    pub fn table(&self) -> &InboundSlab<S, Inbound> {
        &self.messages
    }

    pub fn insert(&mut self, message: Inbound) -> Option<InboundIndex> {
        Some(self.messages.insert(message)?.index)
    }

    /// Frees a message that is in no queue.
    pub fn remove(&mut self, message: InboundIndex) {
        self.messages.remove(message);
    }

    /// Queues the copy out of a message's stash.
    pub fn queue_copy(&mut self, message: InboundIndex) {
        self.copies.push_back(&mut self.messages, message);
    }

    #[inline]
    pub fn has_copies(&self) -> bool {
        !self.copies.is_empty()
    }

    pub fn poll_copy(&mut self) -> Option<InboundIndex> {
        self.copies.pop_front(&mut self.messages)
    }

    pub fn push_unmatched(&mut self, message: InboundIndex) {
        self.clock += 1;
        self.messages[message].stage = Stage::Unmatched { rank: self.clock };
        self.unmatched.push_back(&mut self.messages, message);
        for view in &mut self.views[..self.live_views] {
            view.unindexed.get_or_insert(message);
        }
    }

    /// Takes a message out of the unmatched queue. The caller must give it its next stage.
    pub fn take_unmatched(&mut self, message: InboundIndex) {
        for view in &mut self.views[..self.live_views] {
            if self.messages[message].rank() < view.rank {
                view.index.remove(message);
            } else if view.unindexed == Some(message) {
                view.unindexed = self.unmatched.after(&self.messages, message);
            }
        }
        self.unmatched.remove(&mut self.messages, message);
        if self.unmatched.is_empty() {
            self.live_views = 0;
        }
    }

    #[inline]
    pub fn has_unmatched(&self) -> bool {
        !self.unmatched.is_empty()
    }

    /// Returns the oldest unmatched message that `pattern` accepts.
    #[inline]
    pub fn accepted_by(&mut self, pattern: &Pattern) -> Option<InboundIndex> {
        let oldest = self.unmatched.front()?;
        if pattern.accepts(self[oldest].label) { Some(oldest) } else { self.search(*pattern) }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<InboundIndex> {
        let place = self.open_view(pattern.mask());
        let (view, messages) = (&mut self.views[place], &self.messages);
        let accepted = |message: InboundIndex| pattern.accepts(messages[message].label);
        while let Some(message) = view.unindexed {
            let key = view.mask.apply(messages[message].label);
            if !view.index.insert(message, key.hash(), |other| key.accepts(messages[other].label)) {
                // With no memory for the index, walking the queue is slow but right.
                return self.unmatched.iter(messages).find(|&message| accepted(message));
            }
            view.rank = messages[message].rank() + 1;
            view.unindexed = self.unmatched.after(messages, message);
        }
        view.index.first(pattern.hash(), accepted)
    }

    /// Returns the place of the view for `mask`. If need be, it takes that of the view that was
    /// used longest ago.
    fn open_view(&mut self, mask: Mask) -> usize {
        let known = self.views[..self.live_views].iter().position(|view| view.mask == mask);
        let place = known.unwrap_or_else(|| {
            let place = match self.live_views {
                VIEWS => (0..VIEWS).min_by_key(|&place| self.views[place].used_at).unwrap_or(0),
                free => free,
            };
            self.live_views = self.live_views.max(place + 1);
            let (view, messages) = (&mut self.views[place], &self.messages);
            let indexed = |&message: &InboundIndex| messages[message].rank() < view.rank;
            for message in self.unmatched.iter(messages).take_while(indexed) {
                view.index.remove(message);
            }
            (view.mask, view.rank, view.unindexed) = (mask, 0, self.unmatched.front());
            place
        });
        self.clock += 1;
        self.views[place].used_at = self.clock;
        place
    }
}

impl<S: Storage> Index<InboundIndex> for Messages<S> {
    type Output = Inbound;

    #[inline]
    fn index(&self, message: InboundIndex) -> &Inbound {
        &self.messages[message]
    }
}

impl<S: Storage> IndexMut<InboundIndex> for Messages<S> {
    fn index_mut(&mut self, message: InboundIndex) -> &mut Inbound {
        &mut self.messages[message]
    }
}

stored!(enum Origin as Origin { Eager, Rendezvous { send, rdma, offer }, Loopback { send } });
stored!(struct Inbound as Inbound { label, data, len, lead, origin, stage });

impl Stored for Stage {
    type Form = MessageStage;

    fn save(&self) -> MessageStage {
        match self {
            Self::Early => MessageStage::Early,
            Self::Unmatched { .. } => MessageStage::Unmatched,
            Self::Claimed => MessageStage::Claimed,
            Self::Copying { receive } => MessageStage::Copying { receive: receive.save() },
            Self::Transfer { receive } => MessageStage::Transfer { receive: receive.save() },
            Self::Received => MessageStage::Received,
        }
    }

    fn load(form: &MessageStage) -> Self {
        match form {
            MessageStage::Early => Self::Early,
            // It gets its rank when it is queued.
            MessageStage::Unmatched => Self::Unmatched { rank: 0 },
            MessageStage::Claimed => Self::Claimed,
            MessageStage::Copying { receive } => Self::Copying { receive: Stored::load(receive) },
            MessageStage::Transfer { receive } => Self::Transfer { receive: Stored::load(receive) },
            MessageStage::Received => Self::Received,
        }
    }
}

/// Snapshots.
impl<S: Storage> Messages<S> {
    pub fn save(&self, out: Out) {
        save_table(Table::Messages, &self.messages, out, |id, message| {
            Item::Message(id, message.save())
        });
        save_queue(Queue::UnmatchedMessages, self.unmatched.iter(&self.messages), out);
        save_queue(Queue::Copies, self.copies.iter(&self.messages), out);
    }

    pub fn restore(&mut self, item: &Item) -> Option<()> {
        match *item {
            Item::Message(ref id, ref message) => {
                self.messages.restore(Id::load(id), Inbound::load(message))?;
            }
            Item::Queued { queue: Queue::UnmatchedMessages, item } => {
                self.push_unmatched(Key::new(item))
            }
            Item::Queued { queue: Queue::Copies, item } => self.queue_copy(Key::new(item)),
            _ => restore_table(Table::Messages, &mut self.messages, item)?,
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
    use crate::table::SessionIndex;

    proptest! {
        #![proptest_config(crate::table::seeded())]

        /// There are eight masks here, so views are replaced.
        #[test]
        fn m3_a_receive_takes_the_oldest_message_that_it_accepts(
            steps in prop::collection::vec((any::<bool>(), 0..3u32, 0..4u64, 0..4u64), 0..100),
        ) {
            let (mut messages, mut model) = (Messages::<Fixed<1, 1, 2, 100>>::EMPTY, Vec::new());
            messages.set_limit(100);
            for (arrives, source, tag, ignore) in steps {
                if arrives {
                    let label = Label { source: SessionIndex::new(source), context: 0, tag };
                    let message = messages.insert(Inbound { label, ..Inbound::default() }).unwrap();
                    messages.push_unmatched(message);
                    model.push((message, label));
                } else {
                    let source = source.checked_sub(1).map(SessionIndex::new);
                    let pattern = Pattern::new(source, 0, tag, ignore);
                    let oldest = model.iter().position(|&(_, label)| pattern.accepts(label));
                    let found = messages.accepted_by(&pattern);
                    prop_assert_eq!(found, oldest.map(|place| model.remove(place).0));
                    if let Some(message) = found {
                        messages.take_unmatched(message);
                        messages.remove(message);
                    }
                }
            }
        }
    }
}
