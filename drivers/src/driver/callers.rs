//! The accepted connections that have not finished their handshake. Strangers may keep only so many.

use std::collections::VecDeque;
use std::time::Duration;

use crate::endpoint::Host;

/// With this many more than there are known peers, the oldest makes way once it has had its `FAIR_CHANCE`.
const MOST_CALLERS: usize = 128;
pub(crate) const FAIR_CHANCE: Duration = Duration::from_millis(200);

/// Oldest first, each with when it came.
#[derive(Debug, Default)]
pub(crate) struct Callers<K>(VecDeque<(K, Duration)>);

impl<K: Copy + PartialEq> Callers<K> {
    pub fn is_full(&self, host: &Host) -> bool {
        self.0.len() >= MOST_CALLERS + host.known_peers()
    }

    pub fn add(&mut self, caller: K, now: Duration) {
        self.0.push_back((caller, now));
    }

    pub fn remove(&mut self, caller: K) {
        self.0.retain(|other| other.0 != caller);
    }

    /// When the oldest will have waited for `age`.
    pub fn deadline(&self, age: Duration) -> Option<Duration> {
        self.0.front().map(|(_, came)| came.saturating_add(age))
    }

    /// The oldest, if it has waited for `age`.
    #[inline]
    pub fn overdue(&self, now: Duration, age: Duration) -> Option<K> {
        self.0.front().filter(|(_, came)| now.saturating_sub(*came) >= age).map(|oldest| oldest.0)
    }
}
