//! Blocking waits, from any number of threads.

use std::time::{Duration, Instant};

use super::bell::Bell;
use super::lock::{Held, Leader, Shared};
use crate::endpoint::Progress;

impl<E: Progress, B: Bell> Shared<E, B> {
    pub fn wait_for<R>(
        &self,
        timeout: Option<Duration>,
        mut ready: impl FnMut(&mut E) -> Option<R>,
    ) -> Option<R> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (mut held, mut first) = (self.hold(), true);
        loop {
            let before = held.endpoint.polls();
            let value = ready(&mut held.endpoint);
            // A look that did nothing must wake nobody, or two waiters would keep each other awake.
            let stirred = held.flush() || held.endpoint.polls() != before;
            held.changed |= stirred || value.is_some();
            if value.is_some() {
                return value;
            }
            if std::mem::take(&mut first) {
                held.poll();
                continue;
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            held = match held.leader {
                _ if left == Some(Duration::ZERO) => return None,
                Leader::None => self.lead(held, if stirred { Some(Duration::ZERO) } else { left }),
                _ if stirred => self.follow(held, Some(Duration::ZERO)),
                _ => self.follow(held, left),
            };
        }
    }

    /// Afterwards every follower looks again, so if this thread then leaves, one of them leads.
    pub fn lead<'a>(
        &'a self,
        mut held: Held<'a, E, B>,
        timeout: Option<Duration>,
    ) -> Held<'a, E, B> {
        held.announce();
        held.leader = Leader::Asleep;
        drop(held);
        let readable = self.leader_bell.sleep(timeout);
        let mut held = self.hold();
        (held.leader, held.changed) = (Leader::None, true);
        // A poll for a mere ring would stir the progress thread, whose own poll rings us again.
        if readable {
            held.poll();
        }
        held
    }
}
