//! The line for a link that goes down.
//!
//! When a process ends, its host hangs up on all its connections. That is no fault of a cable, so
//! the line for a hang-up waits a moment, until it is clear whether the process is still there.

use std::time::Duration;

use rerail_core::{Cause, LinkReport, PeerId};

use super::names::{Names, line};
use super::works;
use crate::endpoint::host::{Attempt, HangUp};
use crate::endpoint::{Drivers, Host};

/// This is time enough for the other links to fail too, and for a dial to be refused.
const WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
struct Held {
    due: Duration,
    peer: PeerId,
    how: HangUp,
    names: Names,
    text: String,
}

#[derive(Debug, Default)]
pub(in crate::endpoint) struct FailureLog {
    /// Oldest first.
    held: Vec<Held>,
}

impl FailureLog {
    /// Logs that a link's connection has been restarted, and says whether that is a failure.
    pub fn on_down(
        &mut self,
        (host, drivers): (&Host, &Drivers),
        link: &LinkReport,
        cause: Cause,
        attempt: &Attempt,
    ) -> bool {
        let names = Names::of_link(host, drivers, link);
        let text = match (&attempt.reason, cause) {
            (Some(reason), Cause::Fault) => format!("link down: {reason}"),
            (Some(reason), _) => format!("link down: {cause}: {reason}"),
            (None, _) => format!("link down: {cause}"),
        };
        let asked_for = matches!(cause, Cause::MappedOut | Cause::Suspended);
        match attempt.hang_up {
            _ if asked_for => line!(info, names, "link down: {cause}"),
            Some(how) => {
                self.held.push(Held { due: host.now() + WAIT, peer: link.peer, how, names, text })
            }
            None => line!(warn, names, "{text}"),
        }
        !asked_for
    }

    /// Returns when [`Self::poll`] next has a line to write.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        self.held.first().map(|held| held.due)
    }

    /// Writes the lines that are due by `now`.
    #[cold]
    pub fn poll(&mut self, host: &Host, drivers: &Drivers, now: Duration) {
        while let Some(peer) =
            self.held.first().filter(|held| held.due <= now).map(|held| held.peer)
        {
            self.settle(host, drivers, peer);
        }
    }

    /// Writes what is held back for a peer.
    pub fn settle(&mut self, host: &Host, drivers: &Drivers, peer: PeerId) {
        let held: Vec<_> = self.held.extract_if(.., |held| held.peer == peer).collect();
        if held.is_empty() {
            return;
        }
        let links = || host.engine.links(peer);
        let refused =
            links().any(|it| host.attempts.failures(it.link).is_some_and(|it| it.refused));
        let evidence = match held.iter().all(|held| held.how == HangUp::Closed) {
            _ if links().any(|link| works(&link)) => None,
            _ if refused => Some("its host has ended its connections, and refuses new ones"),
            all_closed => all_closed.then_some("its host has closed its connections"),
        };
        match evidence {
            Some(evidence) => {
                let names = Names::of_peer(host, drivers, peer);
                line!(warn, names, "the peer's process seems to have died: {evidence}")
            }
            None => held.iter().for_each(|held| line!(warn, held.names, "{}", held.text)),
        }
    }

    /// Drops what is held back for a peer whose end explains it.
    pub fn forget(&mut self, peer: PeerId) {
        self.held.retain(|held| held.peer != peer);
    }
}
