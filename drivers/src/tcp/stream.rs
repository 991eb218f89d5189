//! A socket whose link is up.

use std::io;

use rerail_core::Connection;
use rustix::event::epoll::EventFlags;
use socket2::Socket;

use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::host::Host;

#[derive(Debug)]
pub(super) struct Stream {
    pub connection: Connection,
    pub inbox: Inbox,
    outbox: Outbox,
    /// The outbox filled up before the engine ran out of work.
    more: bool,
    /// The socket is full, and the poller will say when it is not.
    blocked: bool,
    /// It is on the driver's list of streams to flush.
    listed: bool,
}

impl Stream {
    pub fn new(connection: Connection, eager_limit: usize) -> Self {
        Self {
            connection,
            inbox: Inbox::new(eager_limit),
            outbox: Outbox::new(),
            more: false,
            blocked: false,
            listed: false,
        }
    }

    /// Pulls what there is, and says whether the stream must now be listed for a flush.
    #[inline]
    pub fn pull(&mut self, host: &mut Host) -> bool {
        self.more = !self.outbox.fill(host, self.connection);
        let list = !(self.listed || self.blocked || self.outbox.is_empty());
        self.listed |= list;
        list
    }

    /// Writes until there is nothing left or the socket is full.
    #[inline]
    pub fn flush(&mut self, host: &mut Host, socket: &Socket, token: u64) -> io::Result<()> {
        self.listed = false;
        let blocked = loop {
            let drained = self.outbox.write(host, self.connection, socket)?;
            let more = self.more;
            if more {
                self.more = !self.outbox.fill(host, self.connection);
            }
            if !(drained && more) {
                break !drained;
            }
        };
        if std::mem::replace(&mut self.blocked, blocked) != blocked {
            host.poller.modify(
                socket,
                token,
                if blocked { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN },
            )?;
        }
        Ok(())
    }
}
