//! Keeping a line that each of a host's peers would cause to one for them all.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

/// The pause between two lines on one topic doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(512)];

#[derive(Debug)]
struct Told {
    at: Duration,
    pause: Duration,
}

#[derive(Debug)]
pub(in crate::endpoint) struct Repeats<Topic>(HashMap<Topic, Told>);

impl<Topic> Default for Repeats<Topic> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Topic: Eq + Hash> Repeats<Topic> {
    /// Says whether a topic is worth a line now.
    pub fn is_due(&mut self, topic: Topic, now: Duration) -> bool {
        let pause = match self.0.get(&topic) {
            Some(told) if now < told.at + told.pause => return false,
            Some(told) if now < told.at + 4 * told.pause => PAUSES[1].min(2 * told.pause),
            _ => PAUSES[0],
        };
        self.0.insert(topic, Told { at: now, pause });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_while_a_topic_keeps_coming_up() {
        let mut repeats = Repeats::default();
        let times = (0..20).chain(1000..1002);
        let told = times.filter(|&second| repeats.is_due((), Duration::from_secs(second)));
        assert!(told.eq([0, 1, 3, 7, 15, 1000, 1001]));
    }
}
