//! Taking connections in, without letting strangers hold on to anything.

use std::io;
use std::time::Duration;

use rerail_core::RailId;
use rustix::event::epoll::EventFlags;

use super::{LISTENER, Stage, Tcp};
use crate::handshake::Role;
use crate::host::Host;

/// With this many unproven callers, the oldest makes way once it has had its `FAIR_CHANCE`.
const MOST_CALLERS: usize = 128;
const FAIR_CHANCE: Duration = Duration::from_millis(200);

/// How long the listeners rest when there is no room for another caller.
const PAUSE: Duration = Duration::from_millis(10);

impl Tcp {
    pub(super) fn accept(&mut self, host: &mut Host, rail: usize) {
        for _ in 0..MOST_CALLERS {
            if self.callers.len() >= MOST_CALLERS && !self.drop_oldest_caller(host, FAIR_CHANCE) {
                return self.pause(host);
            }
            let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
            let role = Role::Acceptor(RailId(rail as u8));
            let Some(listener) = &self.rails[rail].listener else { return };
            match listener.accept4(flags).and_then(|(socket, _)| self.greet(host, socket, role)) {
                Ok(index) => {
                    self.callers.push_back(index);
                    // With our challenge out now, one more turn is all that a handshake needs of us.
                    self.serve(host, index, EventFlags::OUT);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    self.drop_oldest_caller(host, FAIR_CHANCE);
                    return self.pause(host);
                }
            }
        }
    }

    fn oldest_caller(&self) -> Option<(usize, Duration)> {
        let &index = self.callers.front()?;
        let Stage::Greeting(greeting) = &self.sockets[index].stage else { return None };
        Some((index, greeting.began))
    }

    fn drop_oldest_caller(&mut self, host: &Host, age: Duration) -> bool {
        let oldest = self.oldest_caller().filter(|&(_, began)| host.now - began >= age);
        oldest.map(|(index, _)| self.remove(host, index)).is_some()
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

    /// When [`tick`](Self::tick) next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        self.oldest_caller()
            .map(|(_, began)| began.saturating_add(self.patience))
            .into_iter()
            .chain(self.paused_until)
            .min()
    }

    #[inline]
    pub fn tick(&mut self, host: &Host) {
        while self.drop_oldest_caller(host, self.patience) {}
        if self.paused_until.take_if(|until| host.now >= *until).is_some() {
            self.watch_listeners(host, EventFlags::IN);
        }
    }
}
