//! The kernel's keepalives, which a connection has until its far host has shown that it can dial us.
//!
//! They keep its entry in a NAT or a firewall, and tell us if the far end has dropped it and has no
//! way to say so. Between hosts that dial each other, they would only grow with the pairs of peers.

use std::collections::HashMap;
use std::time::Duration;

use rerail_core::{Connection, PeerId};
use socket2::{Socket, TcpKeepalive};

use crate::driver::{Host, Streams};

/// An idle connection is tested this often.
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Keepalives {
    connections: HashMap<Connection, PeerId>,
    /// How many hosts had called us when they were last reviewed.
    callers: usize,
}

impl Keepalives {
    pub fn on_dial(
        &mut self,
        host: &Host,
        (connection, peer): (Connection, PeerId),
        socket: &Socket,
    ) {
        let keepalive = TcpKeepalive::new().with_time(INTERVAL).with_interval(INTERVAL / 5);
        if !host.can_be_dialled_by(peer) && socket.set_tcp_keepalive(&keepalive).is_ok() {
            self.connections.insert(connection, peer);
        }
    }

    pub fn on_restart(&mut self, connection: Connection) {
        self.connections.remove(&connection);
    }

    #[inline]
    pub fn review(&mut self, host: &Host, streams: &Streams<Socket>) {
        if std::mem::replace(&mut self.callers, host.hosts_that_have_called()) != self.callers {
            for (connection, _) in
                self.connections.extract_if(|_, peer| host.can_be_dialled_by(*peer))
            {
                // If this fails, they merely go on.
                streams.get(connection).map(|socket| socket.set_keepalive(false));
            }
        }
    }
}
