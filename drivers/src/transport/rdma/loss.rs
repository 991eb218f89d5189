//! Tail loss probes, which have an adapter send a lost packet again without waiting for its timeout.
//!
//! The far adapter asks for a lost packet as soon as a later one shows the gap. If none follows, only
//! the sender's timeout helps. That cannot be set below half a second on some adapters, and the
//! engine would have restarted the link long before. So a connection that has fallen quiet with work
//! outstanding sends one more packet. Its acknowledgement also makes up for a lost acknowledgement,
//! and shows that the end of a read's response is missing.

use std::time::Duration;

use super::adapter::Key;

/// The connections of a port that have posted work since their last probe.
pub(super) struct LossProbes {
    /// This is `None` if the adapter needs no probes.
    period: Option<Duration>,
    /// The keys of the connections index this.
    states: Vec<State>,
    watched: Vec<Key>,
    due: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unwatched,
    /// The connection has posted work in this period.
    Active,
    /// The connection has posted nothing in this period.
    Quiet,
}

impl LossProbes {
    /// A probe follows a connection's last work after one or two periods.
    pub fn new(period: Option<Duration>) -> Self {
        Self { period, states: Vec::new(), watched: Vec::new(), due: None }
    }

    #[inline]
    pub fn on_post(&mut self, key: Key, now: Duration) {
        if self.states.get(key) != Some(&State::Active) {
            self.watch(key, now);
        }
    }

    fn watch(&mut self, key: Key, now: Duration) {
        let Some(period) = self.period else { return };
        self.states.resize(self.states.len().max(key + 1), State::Unwatched);
        if std::mem::replace(&mut self.states[key], State::Active) == State::Unwatched {
            self.watched.push(key);
        }
        self.due.get_or_insert(now + period);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due
    }

    /// Returns the connections that have been quiet for a whole period. Some may have ended.
    #[inline]
    pub fn take_due(&mut self, now: Duration) -> Vec<Key> {
        if self.due.is_none_or(|due| now < due) {
            return Vec::new();
        }
        let was_quiet = |&mut key: &mut Key| {
            let was_quiet = self.states[key] == State::Quiet;
            self.states[key] = if was_quiet { State::Unwatched } else { State::Quiet };
            was_quiet
        };
        let quiet = self.watched.extract_if(.., was_quiet).collect();
        self.due = self.period.filter(|_| !self.watched.is_empty()).map(|period| now + period);
        quiet
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_probe_follows_the_last_work_of_each_connection() {
        let at = Duration::from_millis;
        let mut probes = LossProbes::new(Some(at(1)));
        probes.on_post(3, at(0));
        let due = [0, 1, 2, 3, 4, 5, 6].map(|millis| {
            if millis <= 3 {
                probes.on_post(0, at(millis));
            }
            probes.take_due(at(millis))
        });
        assert_eq!(due, [&[][..], &[], &[3], &[], &[0], &[], &[]]);
        assert_eq!(probes.deadline(), None);

        let mut unneeded = LossProbes::new(None);
        unneeded.on_post(0, at(0));
        assert_eq!(unneeded.deadline(), None);
    }
}
