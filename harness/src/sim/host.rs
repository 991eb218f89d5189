//! The things that each part of a process works with during a turn.

use rerail_core::{Event, Storage};

use super::env::Env;
use super::fabric::Fabric;
use crate::trace::Traced;

pub(super) struct Host<'h, 'a, S: Storage> {
    /// This is the index of the process, which is also its incarnation number.
    pub process: usize,
    /// The process is an incarnation of this peer.
    pub peer: usize,
    pub engine: &'h mut Traced<S>,
    pub env: &'h mut Env<'a>,
    pub fabric: &'h mut Fabric,
}

/// Logs something that a process does, after the time and the process's index.
macro_rules! log {
    ($host:expr, $($text:tt)*) => {
        tracing::debug!(
            "{:?} process {} {}",
            $host.env.clock.elapsed(),
            $host.process,
            format_args!($($text)*)
        )
    };
}
pub(super) use log;

impl<S: Storage> Host<'_, '_, S> {
    /// Passes an event to the engine.
    #[inline]
    pub fn handle(&mut self, event: Event) {
        log!(self, "hears {event:?}");
        self.engine.handle(event);
    }
}
