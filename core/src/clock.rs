//! The engine's time, and its timeouts in the same unit.

use crate::settings::Settings;
use crate::time::{Nanos, nanos};

/// What every rule about time needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Clock {
    pub now: Nanos,
    /// How often the timer of a busy peer fires.
    pub tick: Nanos,
    pub stall: Nanos,
    pub keepalive: Nanos,
    pub dial: Nanos,
    pub silence: Nanos,
    pub patience: Nanos,
    pub idle: Nanos,
    pub refusal: Nanos,
    pub peer: Option<Nanos>,
}

impl Clock {
    pub const ZERO: Self = Self {
        now: 0,
        tick: 0,
        stall: 0,
        keepalive: 0,
        dial: 0,
        silence: 0,
        patience: 0,
        idle: 0,
        refusal: 0,
        peer: None,
    };

    pub fn new(settings: &Settings) -> Self {
        Self {
            now: 0,
            tick: nanos(settings.stall_timeout) / 5,
            stall: nanos(settings.stall_timeout),
            keepalive: nanos(settings.probe_interval),
            dial: nanos(settings.dial_timeout),
            silence: nanos(settings.silence_timeout),
            patience: nanos(settings.patience),
            idle: nanos(settings.idle_timeout),
            refusal: nanos(settings.refusal_timeout),
            peer: settings.peer_timeout.map(nanos),
        }
    }

    /// Returns the longest time for which a link that is up is kept from carrying data.
    pub fn longest_probation(&self) -> Nanos {
        8 * self.silence
    }

    /// Returns a clock with the default timeouts, `millis` after its origin.
    #[cfg(test)]
    pub fn at(millis: u64) -> Self {
        Self { now: millis * 1_000_000, ..Self::new(&Settings::default()) }
    }
}
