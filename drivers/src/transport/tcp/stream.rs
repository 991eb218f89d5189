//! A socket whose link is up.

use std::io;

use rerail_core::Connection;
use rustix::event::epoll::EventFlags;
use socket2::Socket;

use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::driver::Host;

#[derive(Debug)]
pub(super) struct Stream {
    pub connection: Connection,
    pub inbox: Inbox,
    outbox: Outbox,
    /// The outbox filled up before the engine ran out of work.
    more: bool,
    /// The socket is full, and the poller will say when it is not.
    blocked: bool,
    /// It is [hot](super::hot).
    polled: bool,
    /// What the poller watches it for.
    watched: EventFlags,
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
            polled: false,
            watched: EventFlags::IN,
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
        self.blocked = blocked;
        self.watch(host, socket, token)
    }

    pub fn set_polled(
        &mut self,
        host: &Host,
        socket: &Socket,
        token: u64,
        polled: bool,
    ) -> io::Result<()> {
        self.polled = polled;
        self.watch(host, socket, token)
    }

    #[inline]
    fn watch(&mut self, host: &Host, socket: &Socket, token: u64) -> io::Result<()> {
        let mut wanted = EventFlags::empty();
        wanted.set(EventFlags::IN, !self.polled || self.blocked);
        wanted.set(EventFlags::OUT, self.blocked);
        match std::mem::replace(&mut self.watched, wanted) {
            same if same == wanted => {}
            _ if wanted.is_empty() => host.poller.remove(socket),
            before if before.is_empty() => host.poller.add(socket, token, wanted)?,
            _ => host.poller.modify(socket, token, wanted)?,
        }
        Ok(())
    }
}
