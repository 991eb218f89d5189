//! Each link's log of the frames that must be sent again if they are lost (rule R5).
//!
//! A log holds no bytes. An [`Entry`] names what its frame carried, and goes back to the services
//! when the frame turns out to be delivered or lost. So recovery is the same for every kind.

use crate::link::Load;
use crate::snapshot::{Item, Out, Stored, stored};
use crate::storage::Storage;
use crate::table::{
    ChunkIndex, Column, InboundColumn, InboundIndex, Key, LinkColumn, LinkIndex, RequestColumn,
    SendIndex,
};

/// Frames of which only the latest on a link matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Control {
    Credit,
    Close,
    Suspend,
}

/// What a logged frame carried. Each thing is in one log at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    Envelope(SendIndex),
    Chunk(ChunkIndex),
    /// The Ask or the Done of an inbound message.
    Reply(InboundIndex),
    Control(Control),
}

impl Entry {
    /// Returns how the link's pacer counts the frame, if it does.
    #[inline]
    pub(super) fn paced_as(self) -> Option<Load> {
        match self {
            Self::Envelope(_) => Some(Load::Envelope),
            Self::Chunk(_) => Some(Load::Chunk),
            Self::Reply(_) | Self::Control(_) => None,
        }
    }
}

/// An entry's place in a log. Every thing that can be logged has one, so logging cannot fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Node {
    /// The link whose log has the entry.
    link: Option<LinkIndex>,
    prev: Option<Entry>,
    next: Option<Entry>,
    number: u64,
    payload: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Log {
    first: Option<Entry>,
    last: Option<Entry>,
    /// The nodes of each [`Control`], and the number of its last frame unless that was lost.
    controls: [(Node, Option<u64>); 3],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Logs<S: Storage> {
    logs: LinkColumn<S, Log>,
    envelopes: RequestColumn<S, SendIndex, Node>,
    chunks: RequestColumn<S, ChunkIndex, Node>,
    replies: InboundColumn<S, Node>,
}

impl<S: Storage> Logs<S> {
    pub const EMPTY: Self = Self {
        logs: Column::EMPTY,
        envelopes: Column::EMPTY,
        chunks: Column::EMPTY,
        replies: Column::EMPTY,
    };

    /// Gives a new link an empty log. Fails only for lack of memory.
    #[must_use]
    pub fn open(&mut self, link: LinkIndex) -> bool {
        self.logs.reset(link)
    }

    /// Makes sure that an entry can be logged. Fails only for lack of memory.
    #[must_use]
    #[inline]
    pub fn reserve(&mut self, entry: Entry) -> bool {
        match entry {
            Entry::Envelope(send) => self.envelopes.reserve(send),
            Entry::Chunk(chunk) => self.chunks.reserve(chunk),
            Entry::Reply(message) => self.replies.reserve(message),
            Entry::Control(_) => true,
        }
    }

    #[inline]
    fn node(&self, link: LinkIndex, entry: Entry) -> &Node {
        match entry {
            Entry::Envelope(send) => &self.envelopes[send],
            Entry::Chunk(chunk) => &self.chunks[chunk],
            Entry::Reply(message) => &self.replies[message],
            Entry::Control(control) => &self.logs[link].controls[control as usize].0,
        }
    }

    #[inline]
    fn node_mut(&mut self, link: LinkIndex, entry: Entry) -> &mut Node {
        match entry {
            Entry::Envelope(send) => &mut self.envelopes[send],
            Entry::Chunk(chunk) => &mut self.chunks[chunk],
            Entry::Reply(message) => &mut self.replies[message],
            Entry::Control(control) => &mut self.logs[link].controls[control as usize].0,
        }
    }

    #[inline]
    pub fn is_empty(&self, link: LinkIndex) -> bool {
        self.logs[link].first.is_none()
    }

    /// Logs a link's newest frame. A control frame takes the place of the last of its kind.
    #[inline]
    pub fn push(&mut self, link: LinkIndex, entry: Entry, number: u64, payload: u32) {
        if let Entry::Control(control) = entry {
            self.forget_control(link, control);
            self.logs[link].controls[control as usize].1 = Some(number);
        }
        let prev = self.logs[link].last.replace(entry);
        match prev {
            Some(prev) => self.node_mut(link, prev).next = Some(entry),
            None => self.logs[link].first = Some(entry),
        }
        *self.node_mut(link, entry) = Node { link: Some(link), prev, next: None, number, payload };
    }

    /// Takes an entry out of its log, and returns its frame's payload.
    #[inline]
    fn unlink(&mut self, link: LinkIndex, entry: Entry) -> u32 {
        let Node { prev, next, payload, .. } = core::mem::take(self.node_mut(link, entry));
        match prev {
            Some(prev) => self.node_mut(link, prev).next = next,
            None => self.logs[link].first = next,
        }
        match next {
            Some(next) => self.node_mut(link, next).prev = prev,
            None => self.logs[link].last = prev,
        }
        payload
    }

    /// Takes the oldest entry and its payload, if its frame's number is below `end`.
    #[inline]
    pub fn pop_before(&mut self, link: LinkIndex, end: u64) -> Option<(Entry, u32)> {
        let entry = self.logs[link].first.filter(|&entry| self.node(link, entry).number < end)?;
        Some((entry, self.unlink(link, entry)))
    }

    /// Takes the newest entry and its payload, if its frame's number is `start` or above.
    pub fn pop_from(&mut self, link: LinkIndex, start: u64) -> Option<(Entry, u32)> {
        let entry = self.logs[link].last.filter(|&entry| self.node(link, entry).number >= start)?;
        Some((entry, self.unlink(link, entry)))
    }

    /// Takes a message's reply out of whichever log has it.
    pub fn forget_reply(&mut self, message: InboundIndex) {
        if let Some(link) = self.replies.get(message).and_then(|node| node.link) {
            self.unlink(link, Entry::Reply(message));
        }
    }

    /// Returns the number of the link's last frame of this kind, even if it has left the log.
    pub fn last_control(&self, link: LinkIndex, control: Control) -> Option<u64> {
        self.logs[link].controls[control as usize].1
    }

    /// Makes it as if the link had never carried this kind of frame.
    pub fn forget_control(&mut self, link: LinkIndex, control: Control) {
        self.logs[link].controls[control as usize].1 = None;
        if self.node(link, Entry::Control(control)).link.is_some() {
            self.unlink(link, Entry::Control(control));
        }
    }

    /// Returns a link's entries with their numbers and payloads, oldest first.
    fn entries(&self, link: LinkIndex) -> impl Iterator<Item = (Entry, u64, u32)> {
        core::iter::successors(self.logs[link].first, move |&entry| self.node(link, entry).next)
            .map(move |entry| {
                (entry, self.node(link, entry).number, self.node(link, entry).payload)
            })
    }
}

stored!(enum Control as Control { Credit, Close, Suspend });
stored!(enum Entry as Entry { Envelope(send), Chunk(chunk), Reply(message), Control(control) });

/// Snapshots.
impl<S: Storage> Logs<S> {
    pub fn save(&self, link: LinkIndex, out: Out) {
        for control in [Control::Credit, Control::Close, Control::Suspend] {
            if let (Node { link: None, .. }, Some(number)) =
                self.logs[link].controls[control as usize]
            {
                out(Item::Control { link: link.raw(), control: control.save(), number });
            }
        }
        for (entry, number, payload) in self.entries(link) {
            out(Item::Logged { link: link.raw(), entry: entry.save(), number, payload });
        }
    }

    pub fn restore(&mut self, item: &Item) -> Option<()> {
        match *item {
            Item::Control { link, ref control, number } => {
                self.logs[Key::new(link)].controls[Control::load(control) as usize].1 =
                    Some(number);
            }
            Item::Logged { link, ref entry, number, payload } => {
                let entry = Entry::load(entry);
                self.reserve(entry).then(|| self.push(Key::new(link), entry, number, payload))?;
            }
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::storage::Fixed;

    fn entry() -> impl Strategy<Value = Entry> {
        prop_oneof![
            (0..3u32).prop_map(|raw| Entry::Envelope(Key::new(raw))),
            (0..3u32).prop_map(|raw| Entry::Chunk(Key::new(raw))),
            (0..3u32).prop_map(|raw| Entry::Reply(Key::new(raw))),
            Just(Entry::Control(Control::Credit)),
            Just(Entry::Control(Control::Close)),
        ]
    }

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn r5_a_log_is_one_queue_of_every_kind(
            steps in prop::collection::vec((0..4u8, entry(), 0..80u64), 0..80),
        ) {
            let (mut logs, link) = (Logs::<Fixed<1, 1, 3, 3>>::EMPTY, LinkIndex::new(0));
            prop_assert!(logs.open(link));
            let mut model = VecDeque::<(Entry, u64, u32)>::new();
            for (number, (step, entry, bound)) in (0..).zip(steps) {
                let place = model.iter().position(|logged| logged.0 == entry);
                let popped = |(entry, _, payload)| (entry, payload);
                match (step, entry, place) {
                    (0, ..) => {
                        let due = model.front().is_some_and(|logged| logged.1 < bound);
                        let expected = due.then(|| model.pop_front().map(popped)).flatten();
                        prop_assert_eq!(logs.pop_before(link, bound), expected);
                    }
                    (1, ..) => {
                        let due = model.back().is_some_and(|logged| logged.1 >= bound);
                        let expected = due.then(|| model.pop_back().map(popped)).flatten();
                        prop_assert_eq!(logs.pop_from(link, bound), expected);
                    }
                    (_, Entry::Reply(message), Some(place)) => {
                        logs.forget_reply(message);
                        model.remove(place);
                    }
                    (_, Entry::Control(_), _) | (.., None) => {
                        prop_assert!(logs.reserve(entry));
                        logs.push(link, entry, number, bound as u32);
                        model.retain(|logged| logged.0 != entry);
                        model.push_back((entry, number, bound as u32));
                    }
                    _ => {}
                }
                prop_assert_eq!(&model, &logs.entries(link).collect::<Vec<_>>());
            }
        }
    }
}
