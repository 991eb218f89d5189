//! What has become of each link's dials and connections, as far as the log and the choice of the
//! next address need that.

use std::collections::HashMap;
use std::time::Duration;

use rerail_core::{Connection, LinkId};

/// A link remembers what so many addresses have answered.
const MOST_ANSWERS: usize = 8;

/// How the far end has ended a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HangUp {
    /// It has closed it in order, as a host does for a process that has ended.
    Closed,
    Reset,
}

/// What is known of one dial or connection.
#[derive(Debug, Default)]
pub(in crate::endpoint) struct Attempt {
    /// It is a dial of ours that is not up.
    dialling: bool,
    /// The address that was dialled, if its driver has said so.
    pub address: Option<String>,
    /// Why it has failed, if its driver has said so.
    pub reason: Option<String>,
    pub hang_up: Option<HangUp>,
    /// The far host has taken the dial.
    pub reached: bool,
    /// The far host has said that the peer does not listen there.
    pub refused: bool,
    /// The peer itself has answered the dial.
    pub answered: bool,
}

impl Attempt {
    /// Returns what a dial that made no link has come to.
    pub fn outcome(&self) -> &str {
        match (&self.reason, self.answered, self.reached) {
            (Some(reason), ..) => reason,
            (None, true, _) => "it answers, but does not take the link",
            (None, false, true) => "its host takes the call, but the process does not answer",
            (None, false, false) => "no answer",
        }
    }
}

/// The dials of a link that is not up.
#[derive(Debug, Default)]
pub(in crate::endpoint) struct Failures {
    /// When the first failed.
    pub since: Duration,
    /// How many have failed that the peer did not answer.
    pub count: u32,
    /// The last of them was refused.
    pub refused: bool,
    /// Each address that was tried, and what its last dial came to.
    pub answers: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub(in crate::endpoint) struct Attempts {
    /// A link has two places, as a knock can overlap another connection.
    current: HashMap<(LinkId, bool), Attempt>,
    failures: HashMap<LinkId, Failures>,
    /// How many dials of each link have gone unanswered in all. Most links have no entry.
    unanswered: HashMap<LinkId, u32>,
}

fn place(connection: Connection) -> (LinkId, bool) {
    (connection.link, connection.is_knock())
}

impl Attempts {
    /// Returns what is known of a link's knock, or else of its dial or its connection.
    pub fn current(&self, link: LinkId) -> Option<&Attempt> {
        self.current.get(&(link, true)).or(self.current.get(&(link, false)))
    }

    pub fn of(&mut self, connection: Connection) -> &mut Attempt {
        self.current.entry(place(connection)).or_default()
    }

    /// Ends the record of a dial or a connection, and returns it.
    pub fn take(&mut self, connection: Connection) -> Attempt {
        self.current.remove(&place(connection)).unwrap_or_default()
    }

    pub fn is_dialling(&self, connection: Connection) -> bool {
        self.current.get(&place(connection)).is_some_and(|attempt| attempt.dialling)
    }

    pub fn failures(&self, link: LinkId) -> Option<&Failures> {
        self.failures.get(&link)
    }

    pub fn unanswered(&self, link: LinkId) -> u32 {
        self.unanswered.get(&link).copied().unwrap_or(0)
    }

    pub fn on_dial(&mut self, connection: Connection) {
        self.current.insert(place(connection), Attempt { dialling: true, ..Attempt::default() });
    }

    pub fn on_up(&mut self, connection: Connection) {
        self.take(connection);
        self.failures.remove(&connection.link);
    }

    /// Notes that a dial to `address` has made no link.
    pub fn on_failed(&mut self, link: LinkId, attempt: &Attempt, address: String, now: Duration) {
        let failures =
            self.failures.entry(link).or_insert(Failures { since: now, ..Failures::default() });
        failures.refused = attempt.refused;
        failures.answers.retain(|answer| answer.0 != address);
        failures.answers.truncate(MOST_ANSWERS - 1);
        failures.answers.push((address, attempt.outcome().into()));
        if !attempt.answered {
            failures.count = failures.count.saturating_add(1);
            let unanswered = self.unanswered.entry(link).or_default();
            *unanswered = unanswered.wrapping_add(1);
        }
    }

    pub fn forget(&mut self, link: LinkId) {
        self.current.remove(&(link, false));
        self.current.remove(&(link, true));
        self.failures.remove(&link);
        self.unanswered.remove(&link);
    }
}
