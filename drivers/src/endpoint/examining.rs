//! What the conformance suite needs of an endpoint, and users do not.

use std::time::Duration;

use rerail_core::Settings;

use super::Endpoint;

impl Endpoint {
    pub(crate) fn settings(&self) -> &Settings {
        self.host.engine.settings()
    }

    /// Whether the engine will end a sleep.
    pub(crate) fn has_timer(&self) -> bool {
        self.host.engine.deadline().is_some()
    }

    /// As [`sleep`](Self::sleep), but the engine's deadline does not end it.
    pub(crate) fn sleep_without_timers(&mut self, timeout: Duration) {
        self.flush();
        let block = !self.host.completed && self.arm();
        let now = self.clock.elapsed();
        let due = self.drivers.deadline().unwrap_or(Duration::MAX).min(now + timeout);
        self.host.poller.set_alarm(now, due);
        self.progress(block);
        self.end_poll();
    }
}
