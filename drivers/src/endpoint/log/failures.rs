//! The lines for a link that goes down, and for its return.
//!
//! When a process ends, its host hangs up on all its connections. That is no fault of a cable, so
//! the line for a hang-up waits a moment, until it is clear whether the process is still there.

use std::time::Duration;

use rerail_core::{Cause, LinkReport, LinkState, PeerId};

use super::names::{Names, line};
use super::paths::Traffic;
use super::{Path, PathLog, path_of, works};
use crate::endpoint::host::{Attempt, HangUp};
use crate::endpoint::{Drivers, Host};

/// This is time enough for the other links to fail too, and for a dial to be refused.
const WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
struct Held {
    due: Duration,
    peer: PeerId,
    how: HangUp,
    path: Option<Path>,
    line: Line,
}

#[derive(Debug)]
struct Line {
    names: Names,
    text: String,
}

fn write_for_path((Line { names, text }, peers): (Line, u32)) {
    line!(warn, Names { peers: Some(peers), ..names }, "{text}");
}

/// Whether a peer's host refuses dials on every link that may lead there. A firewall can refuse on one.
fn refuses_everywhere(host: &Host, peer: PeerId) -> bool {
    let refuses = |link: LinkReport| match host.attempts.failures(link.link) {
        _ if link.state == LinkState::MappedOut => None,
        Some(failures) if !failures.refused && !link.has_been_up => None,
        failures => Some(failures.is_some_and(|it| it.refused)),
    };
    host.engine.links(peer).filter_map(refuses).reduce(|a, b| a && b).unwrap_or(false)
}

/// Returns the link on which a path's sentry tests it, if that is in use.
fn sentry_link(host: &Host, path: Path) -> Option<LinkReport> {
    let mut links = host.engine.links(host.engine.sentry(path.host)?);
    let link = links.find(|link| (link.local, link.remote) == path.rails)?;
    matches!(link.state, LinkState::Carrying | LinkState::Standby).then_some(link)
}

fn write_return(host: &Host, drivers: &Drivers, link: &LinkReport) {
    line!(info, Names::of_link(host, drivers, link), "link back in use");
}

#[derive(Debug, Default)]
pub(in crate::endpoint) struct FailureLog {
    /// Oldest first.
    held: Vec<Held>,
    paths: PathLog<Line>,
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
        let asked_for = matches!(cause, Cause::MappedOut | Cause::Suspended | Cause::Spare);
        let path = path_of(host, link);
        match attempt.hang_up {
            _ if asked_for && path.is_some() => line!(debug, names, "link down: {cause}"),
            _ if asked_for => line!(info, names, "link down: {cause}"),
            Some(how) => {
                let (due, line) = (host.now() + WAIT, Line { names, text });
                self.held.push(Held { due, peer: link.peer, how, path, line })
            }
            None => self.tell(host, link.peer, path, Line { names, text }),
        }
        !asked_for
    }

    fn tell(&mut self, host: &Host, peer: PeerId, path: Option<Path>, line: Line) {
        match path {
            Some(path) => self.paths.on_down(path, peer.index(), host.now(), || line),
            None => line!(warn, line.names, "{}", line.text),
        }
    }

    /// Logs that a link is back in use, unless another has shown that of its path.
    pub fn on_restored(&mut self, host: &Host, drivers: &Drivers, link: &LinkReport) {
        self.settle(host, drivers, link.peer);
        let news = path_of(host, link)
            .map_or(Some(None), |path| self.paths.on_back(path, link.peer.index(), host.now()));
        if let Some(failure) = news {
            failure.into_iter().for_each(write_for_path);
            write_return(host, drivers, link);
        }
    }

    /// Returns when [`Self::poll`] next has a line to write.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        self.held.first().map(|held| held.due).into_iter().chain(self.paths.deadline()).min()
    }

    /// Whether [`Self::poll`] may have anything to do.
    #[inline]
    pub fn is_active(&self, now: Duration) -> bool {
        self.deadline().is_some() || self.paths.needs_review(now)
    }

    /// Writes the lines that are due by `now`.
    #[cold]
    pub fn poll(&mut self, host: &Host, drivers: &Drivers, now: Duration) {
        while let Some(peer) =
            self.held.first().filter(|held| held.due <= now).map(|held| held.peer)
        {
            self.settle(host, drivers, peer);
        }
        std::iter::from_fn(|| self.paths.poll(now)).for_each(write_for_path);
        if self.paths.needs_review(host.now()) {
            let traffic = |path| sentry_link(host, path).as_ref().map(Traffic::of);
            let back = self.paths.review(host.now(), traffic);
            for link in back.into_iter().filter_map(|path| sentry_link(host, path)) {
                write_return(host, drivers, &link);
            }
        }
    }

    /// Writes what is held back for a peer.
    fn settle(&mut self, host: &Host, drivers: &Drivers, peer: PeerId) {
        let held: Vec<_> = self.held.extract_if(.., |held| held.peer == peer).collect();
        if held.is_empty() {
            return;
        }
        let evidence = match held.iter().all(|held| held.how == HangUp::Closed) {
            _ if host.engine.links(peer).any(|link| works(&link)) => None,
            _ if refuses_everywhere(host, peer) => {
                Some("its host has ended its connections, and refuses new ones")
            }
            all_closed => all_closed.then_some("its host has closed its connections"),
        };
        match evidence {
            Some(evidence) => {
                let names = Names::of_peer(host, drivers, peer);
                line!(warn, names, "the peer's process seems to have died: {evidence}")
            }
            None => held.into_iter().for_each(|held| self.tell(host, peer, held.path, held.line)),
        }
    }

    /// Drops what is held back for a peer whose end explains it.
    pub fn forget(&mut self, peer: PeerId) {
        self.held.retain(|held| held.peer != peer);
    }
}
