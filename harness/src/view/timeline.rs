//! What a timeline shows. The page and the export are both made from this.

use std::collections::HashMap;
use std::hash::Hash;

use serde::Serialize;

/// What an event is. `page/data.js` lists them in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    // On a link's track. The amount is payload.
    EnvelopeOut,
    ChunkOut,
    EnvelopeAgain,
    ChunkAgain,
    EnvelopeIn,
    ChunkIn,
    Read,
    ReadAgain,
    // On a link's track. The amount is a text.
    ControlOut,
    ControlIn,
    State,
    Failed,
    Restart,
    Restored,
    // On an end's track. The amount is a text: an error, or empty.
    SendStart,
    SendDone,
    ReceiveStart,
    Matched,
    ReceiveDone,
    Remark,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    /// Nanoseconds since the first snapshot.
    pub time: i64,
    pub amount: u64,
    pub track: u32,
    /// One more than its place among the messages, or 0.
    pub message: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    /// Its place among the routes.
    pub route: u32,
    pub context: u32,
    pub tag: u64,
    pub len: u64,
}

/// An end's requests, or one of its links.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Track {
    pub end: usize,
    /// For a link: our rail's number.
    pub rail: Option<u8>,
    pub name: String,
    pub detail: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Fault {
    pub end: usize,
    /// `None` for all.
    pub rail: Option<u8>,
    pub from: i64,
    pub until: i64,
    pub text: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct End {
    pub name: String,
    /// The time that its trace covers.
    pub from: i64,
    pub until: i64,
}

/// The traces of some ends, on one clock.
#[derive(Debug, Default, Serialize)]
pub struct Timeline {
    pub(super) ends: Vec<End>,
    pub(super) tracks: Vec<Track>,
    pub(super) faults: Vec<Fault>,
    /// The names of a sender and a receiver.
    pub(super) routes: Vec<[String; 2]>,
    /// The first is empty.
    pub(super) texts: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// In the order of time.
    #[serde(skip)]
    pub(super) events: Vec<Event>,
    #[serde(skip)]
    pub(super) messages: Vec<Message>,
}

impl Timeline {
    /// What it lacks, and why. The page says so too.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// How many events it has.
    pub fn event_count(&self) -> usize {
        self.events.len()
    }
}

/// Numbers things in the order in which they are first seen.
#[derive(Debug)]
pub(super) struct Numbering<T>(HashMap<T, u32>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Eq + Hash> Numbering<T> {
    pub fn of(&mut self, thing: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(thing).or_insert(next)
    }

    pub fn into_list(self) -> Vec<T> {
        let mut things: Vec<_> = self.0.into_iter().collect();
        things.sort_by_key(|&(_, number)| number);
        things.into_iter().map(|(thing, _)| thing).collect()
    }
}
