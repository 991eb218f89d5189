//! What a rail does about *strays*: calls to its address that arrive on another device.
//!
//! A link made of one would fail with that device, and so give no redundancy. Mostly the caller has
//! been misled by ARP, and an [announcement](super::socket::announce) puts that right. But where
//! the network has no other way to the address, such a link is better than none.

use std::time::Duration;

/// The kernel repeats an announcement twice at this interval. A neighbour ignores those that come
/// within as long of its last lesson.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);

/// A neighbour that goes on straying for this long will not learn.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub(super) struct Strays {
    /// Some call has arrived on the rail's own device.
    is_reachable: bool,
    first_at: Option<Duration>,
    next_announcement: Duration,
    warned: bool,
}

impl Strays {
    pub fn on_proper_call(&mut self) {
        self.is_reachable = true;
    }

    /// Says whether a stray should be taken. `is_neighbour` says that it comes from the rail's own subnet.
    pub fn admit(&mut self, is_neighbour: bool, now: Duration) -> bool {
        !is_neighbour || !self.is_reachable && now >= *self.first_at.get_or_insert(now) + PATIENCE
    }

    /// Says whether an announcement is due, which the caller then makes.
    pub fn take_announcement(&mut self, now: Duration) -> bool {
        let due = now >= self.next_announcement;
        if due {
            self.next_announcement = now + ANNOUNCE_EVERY;
        }
        due
    }

    /// Says whether the user has yet to be told that a stray was taken, which the caller then does.
    pub fn take_warning(&mut self) -> bool {
        !std::mem::replace(&mut self.warned, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_may_stray_only_to_a_rail_that_nobody_reaches() {
        let mut strays = Strays::default();
        let admitted = [5, 8, 9].map(|seconds| strays.admit(true, Duration::from_secs(seconds)));
        assert_eq!(admitted, [false, false, true]);
        strays.on_proper_call();
        assert!(!strays.admit(true, Duration::from_secs(9)) && strays.admit(false, Duration::ZERO));
    }
}
