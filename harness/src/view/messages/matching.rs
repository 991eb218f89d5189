//! MPI's rule for matching: a message goes to the oldest receive that accepts it, and a receive
//! takes the oldest message that it accepts. Every release keeps to it, so it tells which receive
//! got which message.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rerail_core::PeerId;

use crate::view::builder::Known;

/// What a receive accepts. The bits of `tag` that are in `ignore` are clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pattern {
    source: Option<PeerId>,
    context: u32,
    tag: u64,
    ignore: u64,
}

/// Whether a pattern names a source, and what it ignores of a tag.
type Mask = (bool, u64);

const EXACT: Mask = (true, 0);

impl Pattern {
    pub fn new(source: Option<PeerId>, context: u32, tag: u64, ignore: u64) -> Self {
        Self { source, context, tag: tag & !ignore, ignore }
    }

    fn mask(&self) -> Mask {
        (self.source.is_some(), self.ignore)
    }
}

/// A message that has arrived.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrived {
    pub source: PeerId,
    pub known: Known,
    /// Its sender's name for it, if that waits for a reply.
    pub send: Option<u64>,
}

impl Arrived {
    /// Returns the pattern with this mask that accepts it.
    fn pattern(&self, (by_source, ignore): Mask) -> Pattern {
        Pattern::new(by_source.then_some(self.source), self.known.context, self.known.tag, ignore)
    }
}

/// Returns the lowest rank that goes with a pattern.
fn oldest(index: &BTreeSet<(Pattern, u64)>, pattern: Pattern) -> Option<u64> {
    index.range((pattern, 0)..=(pattern, u64::MAX)).next().map(|&(_, rank)| rank)
}

/// The posted receives and the unmatched messages, each ranked by age.
#[derive(Debug, Default)]
pub(super) struct Matching {
    last_rank: u64,
    posted: HashMap<u64, u32>,
    patterns: HashMap<u32, (Pattern, u64)>,
    posted_index: BTreeSet<(Pattern, u64)>,
    /// How many posted receives have each mask.
    masks: HashMap<Mask, usize>,
    unmatched: BTreeMap<u64, Arrived>,
    /// The unmatched messages by the patterns that have no wildcard.
    unmatched_index: BTreeSet<(Pattern, u64)>,
}

impl Matching {
    pub fn post(&mut self, receive: u32, pattern: Pattern) {
        self.unpost(receive);
        self.last_rank += 1;
        self.posted.insert(self.last_rank, receive);
        self.patterns.insert(receive, (pattern, self.last_rank));
        self.posted_index.insert((pattern, self.last_rank));
        *self.masks.entry(pattern.mask()).or_default() += 1;
    }

    /// Takes a receive out of the posted queue, if it is there.
    pub fn unpost(&mut self, receive: u32) -> Option<()> {
        let (pattern, rank) = self.patterns.remove(&receive)?;
        self.posted.remove(&rank);
        self.posted_index.remove(&(pattern, rank));
        let count = self.masks.get_mut(&pattern.mask())?;
        *count -= 1;
        if *count == 0 {
            self.masks.remove(&pattern.mask());
        }
        Some(())
    }

    /// Returns the receive that takes a message. If there is none, the message waits.
    pub fn arrive(&mut self, message: Arrived) -> Option<u32> {
        let ranks =
            self.masks.keys().filter_map(|&mask| oldest(&self.posted_index, message.pattern(mask)));
        let receive = ranks.min().and_then(|rank| self.posted.get(&rank)).copied();
        match receive {
            Some(receive) => _ = self.unpost(receive),
            None => self.leave_unmatched(message),
        }
        receive
    }

    pub fn leave_unmatched(&mut self, message: Arrived) {
        self.last_rank += 1;
        self.unmatched.insert(self.last_rank, message);
        self.unmatched_index.insert((message.pattern(EXACT), self.last_rank));
    }

    /// Takes the oldest unmatched message that a pattern accepts.
    pub fn take(&mut self, pattern: Pattern) -> Option<Arrived> {
        let rank = match pattern.mask() {
            EXACT => oldest(&self.unmatched_index, pattern)?,
            mask => *self.unmatched.iter().find(|(_, it)| it.pattern(mask) == pattern)?.0,
        };
        let message = self.unmatched.remove(&rank)?;
        self.unmatched_index.remove(&(message.pattern(EXACT), rank));
        Some(message)
    }

    pub fn drop_unmatched(&mut self, source: PeerId) {
        self.unmatched.retain(|_, message| message.source != source);
        self.unmatched_index.retain(|(pattern, _)| pattern.source != Some(source));
    }
}
