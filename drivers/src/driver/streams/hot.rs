//! Reading one busy socket at every poll, instead of asking the poller first.
//!
//! That saves the receiver a system call for each message, and the sender the work of waking the poller.

use std::time::Duration;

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

    /// Notes that a socket has had input.
    #[inline]
    pub fn on_input(&mut self, index: usize, now: Duration) {
        let streak = if index == self.index { STREAK.min(self.streak + 1) } else { 1 };
        *self = Self { index, streak, heard_at: now };
    }

    #[inline]
    pub fn is_quiet(&self, now: Duration) -> bool {
        self.socket().is_some() && now > self.heard_at + QUIET
    }

    pub fn cool(&mut self) {
        self.streak = 0;
    }
}
