//! Taking connections in, without letting strangers hold on to anything.

use std::io;
use std::time::Duration;

use rustix::event::epoll::EventFlags;

use super::{LISTENER, Tcp};
use crate::driver::Host;
use crate::driver::callers::{FAIR_CHANCE, MOST_CALLERS};
use crate::driver::handshake::Role;
use crate::shortage::warn_if_out_of_descriptors;

/// How long the listeners rest when there is no room for another caller.
const PAUSE: Duration = Duration::from_millis(10);

impl Tcp {
    pub(super) fn accept(&mut self, host: &mut Host, rail: usize) {
        for _ in 0..MOST_CALLERS {
            if self.callers.is_full() && !self.drop_oldest_caller(host, FAIR_CHANCE) {
                return self.pause(host);
            }
            let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
            let role = Role::Acceptor(self.rails[rail].id);
            let Some(listener) = &self.rails[rail].listener else { return };
            match listener.accept4(flags).and_then(|(socket, _)| self.greet(host, socket, role)) {
                Ok(index) => {
                    self.callers.add(index, host.now);
                    // With our challenge out now, one more turn is all that a handshake needs of us.
                    self.serve(host, index, EventFlags::OUT);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    warn_if_out_of_descriptors(&error);
                    self.drop_oldest_caller(host, FAIR_CHANCE);
                    return self.pause(host);
                }
            }
        }
    }

    fn drop_oldest_caller(&mut self, host: &Host, age: Duration) -> bool {
        self.callers.overdue(host.now, age).map(|index| self.remove(host, index)).is_some()
    }

    fn pause(&mut self, host: &Host) {
        self.paused_until = Some(host.now + PAUSE);
        self.watch_listeners(host, EventFlags::empty());
    }

    fn watch_listeners(&self, host: &Host, interest: EventFlags) {
        for (token, rail) in (LISTENER..).zip(&self.rails) {
            // Changing a source that was added does not fail.
            let _ = rail
                .listener
                .as_ref()
                .map(|listener| host.poller.modify(listener, token, interest));
        }
    }

    /// When [`tend_callers`](Self::tend_callers) next has something to do.
    pub(super) fn callers_deadline(&self) -> Option<Duration> {
        self.callers.deadline(self.patience).into_iter().chain(self.paused_until).min()
    }

    #[inline]
    pub(super) fn tend_callers(&mut self, host: &Host) {
        while self.drop_oldest_caller(host, self.patience) {}
        if self.paused_until.take_if(|until| host.now >= *until).is_some() {
            self.watch_listeners(host, EventFlags::IN);
        }
    }
}
