//! A timeline in the making.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use rerail_core::{Identity, LinkId};

use super::timeline::{Event, Kind, Message, Numbering, Timeline, Track};

/// What tells a message from the others on its route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// Both ends know this.
    Wire { meeting: u32, sequence: u64 },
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
pub(super) struct Sheet {
    pub window: RangeInclusive<i64>,
    pub timeline: Timeline,
    pub texts: Numbering<String>,
    pub routes: Numbering<[Option<Identity>; 2]>,
    keys: Numbering<(u32, Key)>,
}

impl Sheet {
    pub fn new(window: RangeInclusive<i64>) -> Self {
        let (timeline, texts, routes, keys) = Default::default();
        let mut sheet = Self { window, timeline, texts, routes, keys };
        sheet.text("");
        sheet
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
