//! Tracks whether an open port works, and at what address.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use ipnet::IpNet;

use super::address::Route;
use super::objects::Context;
use super::port_state::{PortState, Source};
use crate::RdmaSettings;
use crate::transport::rdma::adapter::{Distance, PortEvent};

/// A port that is down is queried this often. Soft-RoCE removes a device without an event, and cannot
/// add it again while the driver holds it open.
const QUERY_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Port {
    number: u8,
    /// This file disappears when the device is being removed.
    sysfs_file: PathBuf,
    settings: RdmaSettings,
    /// While the port is down, these two keep their last values.
    source: Option<Source>,
    subnet: Option<IpNet>,
    is_up: bool,
    next_query: Option<Duration>,
}

impl Port {
    pub fn new(number: u8, sysfs_file: PathBuf, settings: &RdmaSettings, state: PortState) -> Self {
        let is_up = state.active && state.source.is_some();
        Self {
            number,
            sysfs_file,
            settings: settings.clone(),
            source: state.source,
            subnet: state.source.and_then(|source| source.subnet()),
            is_up,
            next_query: (!is_up).then_some(Duration::ZERO),
        }
    }

    pub fn number(&self) -> u8 {
        self.number
    }

    /// Returns the address from which the port sends, or last did.
    pub fn source(&self) -> Option<Source> {
        self.source
    }

    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn distance(&self, remote: Route, same_host: bool) -> Option<Distance> {
        self.source?.route.distance(self.subnet, remote, same_host)
    }

    /// Returns when [`refresh`](Self::refresh) should be called, even if no event comes.
    pub fn deadline(&self) -> Option<Duration> {
        self.next_query
    }

    pub fn on_failure(&mut self) {
        self.is_up = false;
    }

    /// Queries the port, and appends any change to `events`. Returns whether there was a change.
    /// After an error the adapter is unusable.
    #[cold]
    pub fn refresh<Caller>(
        &mut self,
        context: &Context,
        now: Duration,
        events: &mut Vec<PortEvent<Caller>>,
    ) -> io::Result<bool> {
        self.next_query = None;
        let state = PortState::query(context, self.number, &self.settings)?;
        let working = state.source.filter(|_| state.active);
        let is_missing = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
        if working.is_none() && fs::read_to_string(&self.sysfs_file).is_err_and(is_missing) {
            return Err(io::Error::other("the device is being removed"));
        }
        let before = self.source.filter(|_| self.is_up);
        if before != working {
            events.extend(before.map(|_| PortEvent::Down));
            events.extend(working.map(|_| PortEvent::Changed));
            self.source = working.or(self.source);
            self.subnet = self.source.and_then(|source| source.subnet()).or(self.subnet);
        }
        self.is_up = working.is_some();
        self.next_query = (!self.is_up).then_some(now + QUERY_INTERVAL);
        Ok(before != working)
    }
}
