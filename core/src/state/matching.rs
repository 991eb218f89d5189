//! The queues of posted receives and of unmatched messages (rules M2 and M3).
//!
//! Both try their oldest entry first and index the rest only when that fails, so traffic that is
//! received in order pays for no hashing, and any other pays a constant amount at any depth.

use serde::{Deserialize, Serialize};

use super::{InboundSlab, RequestSlab};
use crate::names::Buffer;
use crate::request::{Envelope, RequestError};
use crate::storage::{Storage, Table};
use crate::table::{Entry, Index, List, NONE, Slots, hash, some};

/// What a message is matched by. The source is a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Label {
    pub source: u32,
    pub context: u32,
    pub tag: u64,
}

/// Which parts of a label count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Mask {
    source: u32,
    tag: u64,
}

impl Mask {
    #[inline]
    fn apply(self, label: Label) -> Pattern {
        Pattern {
            mask: self,
            label: Label {
                source: label.source & self.source,
                context: label.context,
                tag: label.tag & self.tag,
            },
        }
    }
}

/// What a receive accepts: the labels that its mask turns into its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Pattern {
    mask: Mask,
    label: Label,
}

impl Pattern {
    #[inline]
    pub fn new(source: Option<u32>, context: u32, tag: u64, ignore: u64) -> Self {
        let mask = Mask { source: if source.is_some() { u32::MAX } else { 0 }, tag: !ignore };
        mask.apply(Label { source: source.unwrap_or(0), context, tag })
    }

    #[inline]
    pub fn source(&self) -> Option<u32> {
        (self.mask.source != 0).then_some(self.label.source)
    }

    #[inline]
    fn accepts(&self, label: Label) -> bool {
        self.mask.apply(label).label == self.label
    }

    #[inline]
    fn hash(&self) -> u32 {
        let place =
            u64::from(self.label.source ^ self.mask.source) << 32 | u64::from(self.label.context);
        hash(self.label.tag, place, self.mask.tag)
    }
}

impl core::fmt::Display for Pattern {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        write!(f, "context {}, ", self.label.context)?;
        match !self.mask.tag {
            0 => write!(f, "tag {:#x}", self.label.tag),
            u64::MAX => write!(f, "any tag"),
            ignore => write!(f, "tag {:#x} ignoring {ignore:#x}", self.label.tag),
        }
    }
}

/// A receive. Hook 0 has it posted or complete.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Receive {
    pub pattern: Pattern,
    pub buffer: Buffer,
    pub capacity: u64,
    pub rdma: bool,
    pub posted: bool,
    /// Its rank by age among indexed receives, from 1; 0 if it is not indexed.
    pub rank: u64,
    pub result: Option<Result<Envelope, RequestError>>,
}

impl Receive {
    /// How it ends if it gets this message.
    #[inline(always)]
    pub fn outcome(&self, envelope: Envelope) -> Result<Envelope, RequestError> {
        if envelope.len <= self.capacity {
            Ok(envelope)
        } else {
            Err(RequestError::Truncated(envelope))
        }
    }
}

type Receives<S> = RequestSlab<S, Receive>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Posted<S: Storage> {
    queue: List,
    /// The oldest receive that is not indexed. None after it is.
    unindexed: u32,
    index: Index<S::Requests<Entry>>,
    /// The distinct masks among indexed receives, with how many have each, in the first `live_masks` places.
    masks: S::Requests<(Mask, u32)>,
    live_masks: usize,
    last_rank: u64,
}

impl<S: Storage> Posted<S> {
    pub fn new() -> Self {
        Self {
            queue: List::default(),
            unindexed: NONE,
            index: Index::default(),
            masks: Default::default(),
            live_masks: 0,
            last_rank: 0,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, receives: &mut Slots<Receive>, receive: u32) {
        receives[receive].posted = true;
        self.queue.push_back(receives, receive);
        if self.unindexed == NONE {
            self.unindexed = receive;
        }
    }

    pub fn oldest(&self) -> Option<u32> {
        self.queue.front()
    }

    /// The oldest receive that accepts `label`.
    #[inline(always)]
    pub fn find(&mut self, receives: &mut Receives<S>, label: Label) -> Option<u32> {
        let oldest = self.queue.front()?;
        if receives[oldest].pattern.accepts(label) {
            Some(oldest)
        } else {
            self.search(receives, label)
        }
    }

    #[inline(never)]
    fn search(&mut self, receives: &mut Receives<S>, label: Label) -> Option<u32> {
        while let Some(receive) = some(self.unindexed) {
            if !self.enter(receives, receive) {
                return self
                    .queue
                    .iter(receives)
                    .find(|&receive| receives[receive].pattern.accepts(label));
            }
            self.unindexed = self.queue.after(receives, receive).unwrap_or(NONE);
        }
        let oldest_with = |&(mask, _): &(Mask, u32)| {
            let pattern = mask.apply(label);
            self.index.first(pattern.hash(), |receive| receives[receive].pattern == pattern)
        };
        self.masks[..self.live_masks]
            .iter()
            .filter_map(oldest_with)
            .min_by_key(|&receive| receives[receive].rank)
    }

    fn place_of(&self, mask: Mask) -> Option<usize> {
        self.masks[..self.live_masks].iter().position(|known| known.0 == mask)
    }

    /// Indexes a receive. Fails only for lack of memory.
    fn enter(&mut self, receives: &mut Receives<S>, receive: u32) -> bool {
        let pattern = receives[receive].pattern;
        let place = self.place_of(pattern.mask).unwrap_or(self.live_masks);
        let has_place = place < self.masks.len() || self.masks.try_push(Default::default());
        if !(has_place
            && self
                .index
                .insert(receive, pattern.hash(), |other| receives[other].pattern == pattern))
        {
            return false;
        }
        self.masks[place] = (pattern.mask, self.masks[place].1 + 1);
        self.live_masks = self.live_masks.max(place + 1);
        self.last_rank += 1;
        receives[receive].rank = self.last_rank;
        true
    }

    #[inline(always)]
    pub fn remove(&mut self, receives: &mut Slots<Receive>, receive: u32) {
        if receives[receive].rank != 0 {
            self.leave(receive, receives[receive].pattern.mask);
        } else if self.unindexed == receive {
            self.unindexed = self.queue.after(receives, receive).unwrap_or(NONE);
        }
        self.queue.remove(receives, receive);
        receives[receive].posted = false;
    }

    #[inline(never)]
    fn leave(&mut self, receive: u32, mask: Mask) {
        self.index.remove(receive);
        if let Some(place) = self.place_of(mask) {
            self.masks[place].1 -= 1;
            if self.masks[place].1 == 0 {
                self.live_masks -= 1;
                self.masks.swap(place, self.live_masks);
            }
        }
    }
}

/// How many masks the unmatched messages can be indexed by at once. MPI needs four.
const VIEWS: usize = 4;

/// The unmatched messages as one mask sees them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
struct View<S: Storage> {
    mask: Mask,
    index: Index<S::Messages<Entry>>,
    /// It holds the messages with ranks below this. The oldest of the others is `unindexed`.
    rank: u64,
    unindexed: u32,
    used_at: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Unmatched<S: Storage> {
    queue: List,
    views: [View<S>; VIEWS],
    live_views: usize,
    /// Ranks messages by age, and views by use.
    clock: u64,
}

impl<S: Storage> Unmatched<S> {
    pub fn new() -> Self {
        let view = |_| View {
            mask: Mask::default(),
            index: Index::default(),
            rank: 0,
            unindexed: NONE,
            used_at: 0,
        };
        Self { queue: List::default(), views: core::array::from_fn(view), live_views: 0, clock: 0 }
    }

    /// From here on the message's sequence number is its rank.
    #[inline]
    pub fn push(&mut self, messages: &mut InboundSlab<S>, message: u32) {
        self.clock += 1;
        messages[message].sequence = self.clock;
        self.queue.push_back(messages, message);
        for view in &mut self.views[..self.live_views] {
            if view.unindexed == NONE {
                view.unindexed = message;
            }
        }
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, messages: &InboundSlab<S>, pattern: &Pattern) -> Option<u32> {
        let oldest = self.queue.front()?;
        if pattern.accepts(messages[oldest].label) {
            Some(oldest)
        } else {
            self.search(messages, *pattern)
        }
    }

    #[inline(never)]
    fn search(&mut self, messages: &InboundSlab<S>, pattern: Pattern) -> Option<u32> {
        let (queue, mask) = (self.queue, pattern.mask);
        let accepted = |message: u32| pattern.accepts(messages[message].label);
        let view = self.view(messages, mask);
        while let Some(message) = some(view.unindexed) {
            let key = mask.apply(messages[message].label);
            if !view.index.insert(message, key.hash(), |other| key.accepts(messages[other].label)) {
                return queue.iter(messages).find(|&message| accepted(message));
            }
            view.rank = messages[message].sequence + 1;
            view.unindexed = queue.after(messages, message).unwrap_or(NONE);
        }
        view.index.first(pattern.hash(), accepted)
    }

    /// The view for `mask`, made if need be in place of the one that was used longest ago.
    fn view(&mut self, messages: &InboundSlab<S>, mask: Mask) -> &mut View<S> {
        let place = self.views[..self.live_views]
            .iter()
            .position(|view| view.mask == mask)
            .unwrap_or_else(|| {
                let place = match self.live_views {
                    VIEWS => (0..VIEWS).min_by_key(|&place| self.views[place].used_at).unwrap_or(0),
                    free => free,
                };
                self.live_views = self.live_views.max(place + 1);
                let view = &mut self.views[place];
                for message in self
                    .queue
                    .iter(messages)
                    .take_while(|&message| messages[message].sequence < view.rank)
                {
                    view.index.remove(message);
                }
                (view.mask, view.rank, view.unindexed) =
                    (mask, 0, self.queue.front().unwrap_or(NONE));
                place
            });
        self.clock += 1;
        self.views[place].used_at = self.clock;
        &mut self.views[place]
    }

    #[inline]
    pub fn remove(&mut self, messages: &mut InboundSlab<S>, message: u32) {
        for view in &mut self.views[..self.live_views] {
            if messages[message].sequence < view.rank {
                view.index.remove(message);
            } else if view.unindexed == message {
                view.unindexed = self.queue.after(messages, message).unwrap_or(NONE);
            }
        }
        self.queue.remove(messages, message);
        if self.queue.is_empty() {
            self.live_views = 0;
        }
    }
}
