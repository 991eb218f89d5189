//! Tracks whether an open port works, and at what address.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use ipnet::IpNet;

use super::address::{Address, Place};
use super::objects::Context;
use super::port_state::{PortProblem, PortState, Source};
use crate::RdmaSettings;
use crate::transport::rdma::adapter::{Distance, PortEvent};

/// A port that is down is queried this often. Soft-RoCE removes a device without an event, and cannot
/// add it again while the driver holds it open.
const QUERY_INTERVAL: Duration = Duration::from_millis(250);

/// Where a port is in its host.
pub(super) struct Location {
    pub number: u8,
    pub place: Place,
    /// This file disappears when the device is being removed.
    pub sysfs_file: PathBuf,
}

pub(super) struct Port {
    location: Location,
    settings: RdmaSettings,
    /// While the port is down, these two keep their last values.
    source: Source,
    subnet: Option<IpNet>,
    problem: Option<PortProblem>,
    next_query: Option<Duration>,
}

impl Port {
    pub fn new(location: Location, settings: &RdmaSettings, source: Source) -> Self {
        let (settings, subnet) = (settings.clone(), source.subnet());
        Self { location, settings, source, subnet, problem: None, next_query: None }
    }

    pub fn number(&self) -> u8 {
        self.location.number
    }

    /// Returns the address from which the port sends, or last did.
    pub fn source(&self) -> Source {
        self.source
    }

    pub fn problem(&self) -> Option<PortProblem> {
        self.problem
    }

    pub fn distance(&self, remote: Address, same_host: bool) -> Option<Distance> {
        Some(match self.source.route.distance(self.subnet, remote.route, same_host)? {
            Distance::Unknown if remote.place == self.location.place => Distance::Counterpart,
            distance => distance,
        })
    }

    /// Returns when [`refresh`](Self::refresh) should be called, even if no event comes.
    pub fn deadline(&self) -> Option<Duration> {
        self.next_query
    }

    /// Takes the event that the port has gone down. It may be back already, but what was in flight
    /// is best sent again.
    pub fn on_failure<Caller>(&mut self, events: &mut Vec<PortEvent<Caller>>) {
        events.push(PortEvent::Down(self.problem.insert(PortProblem::Down).to_string()));
    }

    /// Queries the port, and appends any change to `events`. Returns whether it now works at another
    /// address than before, or works again. After an error the adapter is unusable.
    #[cold]
    pub fn refresh<Caller>(
        &mut self,
        context: &Context,
        now: Duration,
        events: &mut Vec<PortEvent<Caller>>,
    ) -> io::Result<bool> {
        self.next_query = None;
        let found = PortState::query(context, self.number(), &self.settings)?.source;
        let is_missing = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
        if found.is_err() && fs::read_to_string(&self.location.sysfs_file).is_err_and(is_missing) {
            return Err(io::Error::other("the device is being removed"));
        }
        let was_up = std::mem::replace(&mut self.problem, found.err()).is_none();
        let source = match found {
            Ok(source) if was_up && source == self.source => return Ok(false),
            Ok(source) => source,
            Err(problem) => {
                events.extend(was_up.then(|| PortEvent::Down(problem.to_string())));
                self.next_query = Some(now + QUERY_INTERVAL);
                return Ok(false);
            }
        };
        let moved = || PortEvent::Down("its port's address, partition or MTU has changed".into());
        events.extend(was_up.then(moved).into_iter().chain([PortEvent::Changed]));
        (self.source, self.subnet) = (source, source.subnet().or(self.subnet));
        Ok(true)
    }
}
