//! The bounds of a search.

use std::fmt;

use rerail_core::{Methods, Rail, Settings};
use serde::Serialize;

use super::packet::{Name, SIDES};

/// How a rail behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Transport {
    /// The rail is like TCP. A send finishes at once, a chunk's payload follows its header, and a close may be heard.
    Stream,
    /// The rail is like verbs, with RDMA writes. A payload finishes at any later time, and no close is heard.
    Put,
    /// The rail is like verbs, with RDMA reads.
    Get,
}

impl Transport {
    pub(super) fn is_stream(self) -> bool {
        self == Self::Stream
    }
}

/// The state of the links before the first call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Start {
    /// No link has ever been dialled.
    Cold,
    /// All links are up, and both ends send keepalives on them.
    Warm,
    /// All links are up, and neither end has a timer.
    Idle,
}

/// When a dial can arrive. A link that comes up swaps eight frames, which multiply the states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Dials {
    /// A dial arrives like any other packet.
    AnyTime,
    /// A dial arrives only when no other step is due.
    Last,
    /// No dial arrives before the fair run.
    InFairRun,
}

/// An end that cannot be dialled on some rails, although its own dials get through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Firewall {
    /// The end: 0 for A, and 1 for B.
    pub side: usize,
    /// It covers this many rails, from the first.
    pub rails: u8,
    /// Whether dials are refused. Otherwise they vanish.
    pub refuses: bool,
}

impl fmt::Display for Firewall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let verb = if self.refuses { "refuses" } else { "drops" };
        write!(out, "{}_{verb}_on_{}", SIDES[self.side], self.rails)
    }
}

/// How often each kind of choice can be made in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Bounds {
    /// Errors at one end of a connection, and silent cuts of one direction or both.
    pub faults: u8,
    /// Jumps of one clock while other steps are due.
    pub timers: u8,
    /// Fair runs that stop at the next dial or fence, where the search goes on.
    pub waits: u8,
    /// Steps taken out of the plain order. `None` is any number: every interleaving.
    pub detours: Option<u8>,
}

/// Two peers, their rails and messages, and the bounds on what happens to them.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Space {
    /// The name for `rerail check --space`.
    pub name: &'static str,
    /// The rails, each of which has one link.
    pub rails: &'static [Transport],
    /// The lengths of the messages of A, and of B. One byte is eager, and each further byte is a chunk.
    pub messages: [&'static [u8]; 2],
    /// The state of the links before the first call.
    pub start: Start,
    /// Whether each call is a step. Otherwise all are made at the start.
    pub late_calls: bool,
    /// When a dial can arrive.
    pub dials: Dials,
    /// The first rail never comes back: only its first dial arrives.
    pub dead_rail: bool,
    /// One end cannot be dialled.
    pub firewall: Option<Firewall>,
    /// A link's window is 4 frames, and an end holds 2 messages.
    pub tight: bool,
    /// Messages of one byte are copied, and sent inline where the engine allows that.
    pub inline: bool,
    /// The bounds.
    #[serde(flatten)]
    pub bounds: Bounds,
}

macro_rules! display_as_in_json {
    ($($kind:ty),*) => {$(
        impl fmt::Display for $kind {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(out)
            }
        }
    )*};
}

display_as_in_json!(Transport, Start, Dials);

impl Space {
    pub(super) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        (settings.eager_limit, settings.leading_bytes, settings.chunk_size) = (1, 1, 1);
        if self.tight {
            settings.unmatched_messages = 2;
        }
        settings
    }

    pub(super) fn capabilities(&self, transport: Transport) -> Rail {
        let mut rail = Rail::default();
        rail.methods = match transport {
            Transport::Stream => Methods::empty(),
            Transport::Put => Methods::PUT,
            Transport::Get => Methods::GET,
        };
        if self.tight {
            rail.window = 4;
        }
        rail
    }

    /// Returns whether nothing ever travels on a connection.
    pub(super) fn is_dead(&self, connection: Name) -> bool {
        let is_first = (connection.dialler, connection.serial) == (0, 1);
        self.dead_rail && connection.rail == 0 && !is_first
            || self.firewall_against(connection).is_some_and(|firewall| !firewall.refuses)
    }

    /// Returns the firewall that stops a connection, if one does.
    pub(super) fn firewall_against(&self, connection: Name) -> Option<Firewall> {
        let stops = |firewall: &Firewall| {
            connection.rail < firewall.rails && usize::from(connection.dialler) != firewall.side
        };
        self.firewall.filter(stops)
    }

    pub(super) fn transport(&self, connection: Name) -> Transport {
        self.rails[usize::from(connection.rail)]
    }
}
