//! Reading one busy socket at every poll, instead of asking the poller first.
//!
//! That saves the receiver a system call for each message, and the sender the work of waking the poller.

use std::time::Duration;

use rerail_core::{Event, Fault};
use rustix::event::epoll::EventFlags;

use super::{Entry, Stage, Tcp};
use crate::driver::Host;

/// A socket becomes hot when it alone has had input so many times in a row, with no sleep between.
/// Others are then heard a little later, so a shorter streak would not pay.
const STREAK: u32 = 32;

/// It cools when it has had no input for this long.
const QUIET: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(super) struct Hot {
    /// The socket that last had input.
    index: usize,
    streak: u32,
    heard_at: Duration,
}

impl Hot {
    #[inline]
    pub fn socket(&self) -> Option<usize> {
        (self.streak >= STREAK).then_some(self.index)
    }

    pub fn forget(&mut self, index: usize) {
        if self.index == index {
            self.streak = 0;
        }
    }
}

impl Tcp {
    /// A stream that the poller named has had input.
    #[inline]
    pub(super) fn note_input(&mut self, host: &mut Host, index: usize) {
        if index != self.hot.index {
            self.cool(host);
        }
        self.hot = Hot { index, streak: STREAK.min(self.hot.streak + 1), heard_at: host.now };
        if self.hot.socket().is_some() {
            self.set_polled(host, true);
        }
    }

    #[inline]
    pub(super) fn poll_hot(&mut self, host: &mut Host) -> bool {
        let any = self.hot.socket().is_some_and(|index| self.serve(host, index, EventFlags::IN));
        if any {
            self.hot.heard_at = host.now;
        }
        any
    }

    #[inline]
    pub(super) fn tend_hot(&mut self, host: &mut Host) {
        if self.hot.socket().is_some() && host.now > self.hot.heard_at + QUIET {
            self.cool(host);
        }
    }

    pub(super) fn cool(&mut self, host: &mut Host) {
        if self.hot.socket().is_some() {
            self.set_polled(host, false);
        }
        self.hot.streak = 0;
    }

    fn set_polled(&mut self, host: &mut Host, polled: bool) {
        let index = self.hot.index;
        if let Some(Entry { socket, stage: Stage::Up(stream) }) = self.sockets.get_mut(index)
            && let Err(error) = stream.set_polled(host, socket, index as u64, polled)
        {
            tracing::debug!(%error, connection = ?stream.connection, "cannot watch a socket");
            host.engine.handle(Event::Failed(stream.connection, Fault::Broken));
        }
    }
}
