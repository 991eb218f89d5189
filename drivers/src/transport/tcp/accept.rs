//! Taking connections in, without letting strangers hold on to anything.

use std::io;
use std::net::IpAddr;

use super::{Tcp, socket};
use crate::driver::Host;

/// After so many callers, other work gets its turn.
const CALLERS_IN_TURN: usize = 128;

impl Tcp {
    pub(super) fn accept(&mut self, host: &mut Host, token: usize) {
        for _ in 0..CALLERS_IN_TURN {
            if !self.streams.make_room(host) {
                return self.listeners.pause(host);
            }
            let Some(listener) = self.listeners.get(token) else { return };
            let (rail, address) = (&mut self.rails[listener.rail], listener.address.ip());
            match listener.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((socket, caller)) => {
                    let caller: Option<IpAddr> = caller.as_socket().map(|caller| caller.ip());
                    if rail.admit(&self.network, host, (address, caller), listener.takes_strays) {
                        self.streams.accepted(host, rail.id(), socket);
                    } else {
                        socket::reset_on_close(&socket);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    host.note_shortage(&error);
                    self.streams.drop_oldest_caller(host);
                    return self.listeners.pause(host);
                }
            }
        }
    }
}
