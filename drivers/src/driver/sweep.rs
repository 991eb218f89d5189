//! When a driver has its streams free the buffers that they no longer need.

use std::time::Duration;

use super::Stream;
use crate::endpoint::Host;

const INTERVAL: Duration = Duration::from_secs(1);

/// It runs only while some stream has been used, so an idle endpoint sleeps on.
#[derive(Debug, Default)]
pub(crate) struct Sweep {
    due: Option<Duration>,
}

impl Sweep {
    #[inline]
    pub fn on_use(&mut self, now: Duration) {
        if self.due.is_none() {
            self.due = Some(now + INTERVAL);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due
    }

    #[inline]
    pub fn poll<'a>(&mut self, host: &Host, streams: impl Iterator<Item = &'a mut Stream>) {
        if self.due.take_if(|due| host.now() >= *due).is_some()
            && streams.fold(false, |any, stream| stream.tidy(host) | any)
        {
            self.on_use(host.now());
        }
    }
}
