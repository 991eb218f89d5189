//! A timeline in the making.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use rerail_core::{Identity, LinkId, LinkState};

use super::timeline::{Event, Kind, Message, Numbering, Timeline, Track};

/// What tells a message from the others on its route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// Both ends know this.
    Wire { session_generation: u32, sequence: u64 },
    /// It never left, never came, or came before the snapshot.
    Local { end: u32, serial: u64 },
}

/// What an end knows of a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Known {
    /// Its sender and its receiver.
    pub route: [Option<Identity>; 2],
    pub key: Key,
    pub context: u32,
    pub tag: u64,
    pub len: u64,
}

/// The events so far, and the tables that they refer to.
#[derive(Debug)]
pub(super) struct TimelineBuilder {
    pub window: RangeInclusive<i64>,
    pub timeline: Timeline,
    pub texts: Numbering<String>,
    pub routes: Numbering<[Option<Identity>; 2]>,
    keys: Numbering<(u32, Key)>,
}

impl TimelineBuilder {
    pub fn new(window: RangeInclusive<i64>) -> Self {
        let (timeline, texts, routes, keys) = Default::default();
        let mut builder = Self { window, timeline, texts, routes, keys };
        builder.text("");
        builder
    }

    pub fn text(&mut self, text: impl ToString) -> u64 {
        self.texts.of(text.to_string()).into()
    }

    pub fn add(&mut self, time: i64, track: u32, kind: Kind, amount: u64, known: Option<&Known>) {
        // A state lasts into the window.
        if !(self.window.contains(&time) || kind == Kind::State && time < *self.window.start()) {
            return;
        }
        let message = known.map_or(0, |&Known { route, key, context, tag, len }| {
            let route = self.routes.of(route);
            let number = self.keys.of((route, key));
            if number as usize == self.timeline.messages.len() {
                self.timeline.messages.push(Message { route, context, tag, len });
            }
            number + 1
        });
        let time = time.max(*self.window.start());
        self.timeline.events.push(Event { time, amount, track, message, kind });
    }

    pub fn track(&mut self, track: Track) -> u32 {
        self.timeline.tracks.push(track);
        self.timeline.tracks.len() as u32 - 1
    }
}

/// The tracks of one end.
#[derive(Debug)]
pub(super) struct Tracks {
    pub own: u32,
    pub links: HashMap<LinkId, u32>,
}

/// Draws what happens at one end at one moment.
pub(super) struct Pen<'a> {
    builder: &'a mut TimelineBuilder,
    time: i64,
    own: u32,
    /// The track of the link that it happens on, or else the end's own.
    link: u32,
}

impl<'a> Pen<'a> {
    pub fn new(
        builder: &'a mut TimelineBuilder,
        time: i64,
        tracks: &Tracks,
        link: Option<LinkId>,
    ) -> Self {
        let link = *link.and_then(|link| tracks.links.get(&link)).unwrap_or(&tracks.own);
        Self { builder, time, own: tracks.own, link }
    }

    pub fn time(&self) -> i64 {
        self.time
    }

    pub fn text(&mut self, text: impl ToString) -> u64 {
        self.builder.text(text)
    }

    pub fn on_link(&mut self, kind: Kind, amount: u64, known: Option<&Known>) {
        if self.link != self.own {
            self.builder.add(self.time, self.link, kind, amount, known);
        }
    }

    pub fn on_end(&mut self, kind: Kind, amount: u64, known: Option<&Known>) {
        self.on_end_at(self.time, kind, amount, known);
    }

    pub fn on_end_at(&mut self, time: i64, kind: Kind, amount: u64, known: Option<&Known>) {
        self.builder.add(time, self.own, kind, amount, known);
    }

    pub fn remark(&mut self, text: impl ToString) {
        let text = self.text(text);
        self.on_end(Kind::Remark, text, None);
    }

    /// Draws the new state of the link.
    pub fn state(&mut self, state: LinkState) {
        let state = self.text(format_args!("{state:?}"));
        self.on_link(Kind::State, state, None);
    }
}
