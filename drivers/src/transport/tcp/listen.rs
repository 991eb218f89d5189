//! Taking connections in, without letting strangers hold on to anything.

use std::io;
use std::time::Duration;

use super::Tcp;
use crate::driver::{Host, Interest};
use crate::shortage::warn_if_out_of_descriptors;

/// After so many callers, other work gets its turn.
const CALLERS_IN_TURN: usize = 128;

/// How long the listeners rest when there is no room for another caller.
const PAUSE: Duration = Duration::from_millis(10);

impl Tcp {
    pub(super) fn accept(&mut self, host: &mut Host, place: usize) {
        for _ in 0..CALLERS_IN_TURN {
            if !self.streams.make_room(host) {
                return self.pause(host);
            }
            let rail = &self.rails[place];
            let Some(listener) = &rail.listener else { return };
            match listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((socket, _)) => self.streams.accepted(host, rail.id, socket),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    warn_if_out_of_descriptors(&error);
                    self.streams.drop_oldest_caller(host);
                    return self.pause(host);
                }
            }
        }
    }

    fn pause(&mut self, host: &Host) {
        self.paused_until = Some(host.now() + PAUSE);
        self.watch_listeners(host, Interest::NONE);
    }

    pub(super) fn watch_listeners(&self, host: &Host, interest: Interest) {
        for (token, rail) in (0..).zip(&self.rails) {
            // Changing a source that is watched does not fail.
            let _ = rail.listener.as_ref().map(|listener| host.watch(listener, token, interest));
        }
    }
}
