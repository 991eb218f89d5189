//! When to look for rails that are not in use yet.
//!
//! Examining an adapter takes milliseconds of the event loop. So that is done only when sysfs shows
//! another list of devices, or while an awaited rail's port is not known to be down.

use std::time::Duration;

use super::sysfs;
use crate::FoundRail;

/// Sysfs is read at the first of these intervals while a rail is awaited, and otherwise at the second.
const SHORT_INTERVAL: Duration = Duration::from_millis(500);
const LONG_INTERVAL: Duration = Duration::from_secs(2);

/// The pause between two searches that find nothing doubles up to this.
const MAX_PAUSE: Duration = Duration::from_secs(4);

/// What a search should examine.
pub(super) enum Scope {
    All,
    Only(Vec<FoundRail>),
}

pub(super) struct Search {
    /// These rails cannot be used now, but may be repaired.
    awaited: Vec<FoundRail>,
    devices: Vec<String>,
    /// The next search examines everything, as a device has come or gone.
    is_stale: bool,
    pause: Duration,
    due: Duration,
}

impl Search {
    /// Notes the devices that there are. The first search must come after this, so that none is missed.
    pub fn new(now: Duration) -> Self {
        let (devices, due) = (sysfs::devices(), now + SHORT_INTERVAL);
        Self { awaited: Vec::new(), devices, is_stale: false, pause: SHORT_INTERVAL, due }
    }

    pub fn deadline(&self) -> Duration {
        self.due
    }

    /// Has a rail examined again until it is [settled](Self::settle). Returns whether its problem is news.
    pub fn wait_for(&mut self, rail: FoundRail) -> bool {
        let is_known =
            self.awaited.iter().any(|it| it.name == rail.name && it.problem == rail.problem);
        self.settle(&rail.name);
        self.awaited.push(rail);
        !is_known
    }

    /// Stops waiting for a rail.
    pub fn settle(&mut self, name: &str) {
        self.awaited.retain(|rail| rail.name != name);
    }

    /// Has everything examined soon.
    pub fn on_change(&mut self, now: Duration) {
        (self.is_stale, self.pause, self.due) = (true, SHORT_INTERVAL, now + SHORT_INTERVAL);
    }

    /// Returns what should be examined now, if anything. It is called at the [deadline](Self::deadline).
    pub fn poll(&mut self, now: Duration) -> Option<Scope> {
        let devices = sysfs::devices();
        if devices != self.devices {
            // The search waits, as udev has yet to rename a new device and to set its permissions.
            self.devices = devices;
            self.on_change(now);
            return None;
        }
        self.due = now + if self.awaited.is_empty() { LONG_INTERVAL } else { SHORT_INTERVAL };
        if std::mem::take(&mut self.is_stale) {
            self.due = now + SHORT_INTERVAL;
            return Some(Scope::All);
        }
        let hopeful = self.awaited.iter().filter(|rail| !sysfs::is_down(&rail.device));
        let hopeful: Vec<_> = hopeful.cloned().collect();
        if hopeful.is_empty() {
            self.pause = SHORT_INTERVAL;
            return None;
        }
        (self.due, self.pause) = (now + self.pause, (2 * self.pause).min(MAX_PAUSE));
        Some(Scope::Only(hopeful))
    }
}
