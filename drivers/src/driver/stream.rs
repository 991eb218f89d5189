//! One byte stream of a [`Streams`](super::Streams). Each message follows its length in 4 little-endian bytes.
//!
//! It uses only the checked calls of its host, as the driver around it may be wrong.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

use rerail_core::{Connection, Event, MAX_HEADER, Post};

use super::{Handshake, Host, Interest, Next, Role};
use crate::private::Private;

const LENGTH: usize = 4;

/// Enough for the highest eager limit.
pub(super) const MAX_FRAME: usize = (1 << 20) + MAX_HEADER;

/// No more is pulled while this much waits to be written. It is also the size of a read.
pub(super) const BACKLOG: usize = 64 << 10;

/// After so many reads, other links and our own counts get their turn.
const READS_IN_TURN: usize = 16;

pub(super) struct Stream<S: AsFd> {
    pub io: Private<S>,
    /// `None` once the link is up.
    handshake: Option<Handshake>,
    /// An accepted stream has none until then.
    pub connection: Option<Connection>,
    /// The beginning of a message.
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    /// How much of that has left.
    written: usize,
    /// The engine has named the connection, and no pull has come back empty since.
    pub more: bool,
    /// It has taken bytes, so its dial has connected.
    reached: bool,
    watched: Option<Interest>,
}

fn append(outbox: &mut Vec<u8>, message: &[u8]) {
    outbox.extend((message.len() as u32).to_le_bytes());
    outbox.extend(message);
}

fn must_wait(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl<S: Read + Write + AsFd> Stream<S> {
    pub fn new(io: S, role: Role) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&io, true)?;
        let (handshake, mut outbox) = (Handshake::new(role)?, Vec::new());
        append(&mut outbox, handshake.challenge());
        Ok(Self {
            io: Private::new(io),
            handshake: Some(handshake),
            connection: if let Role::Dialler(connection) = role { Some(connection) } else { None },
            inbox: Vec::new(),
            outbox,
            written: 0,
            more: false,
            reached: false,
            watched: None,
        })
    }

    /// Pulls and writes while there is room.
    pub fn write(&mut self, host: &mut Host) -> io::Result<()> {
        loop {
            if self.written == self.outbox.len() {
                self.outbox.clear();
                self.written = 0;
                self.fill(host);
                if self.outbox.is_empty() {
                    return Ok(());
                }
            }
            match self.io.write(&self.outbox[self.written..]) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if must_wait(&error) => return Ok(()),
                len => self.written += len?,
            }
            if let (false, Some(connection)) = (self.reached, self.connection) {
                host.report(Event::Reached(connection));
            }
            self.reached = true;
        }
    }

    fn fill(&mut self, host: &mut Host) {
        let Some(connection) = self.connection else { return };
        let mut bytes = [0; MAX_HEADER];
        while self.more && self.outbox.len() < BACKLOG {
            // A rail with no RDMA methods is given only sends.
            let Some(Post::Send { number, header, payload }) = host.pull(connection, &mut bytes)
            else {
                self.more = false;
                return;
            };
            self.outbox.extend((header as u32 + payload.len as u32).to_le_bytes());
            self.outbox.extend(&bytes[..header]);
            let start = self.outbox.len();
            self.outbox.resize(start + payload.len as usize, 0);
            host.gather(payload, &mut self.outbox[start..]);
            host.report(Event::Sent(connection, number));
        }
    }

    /// Reads by way of `scratch` and passes on each message that is whole. Says whether more may wait.
    pub fn read(&mut self, host: &mut Host, scratch: &mut [u8]) -> io::Result<bool> {
        for _ in 0..READS_IN_TURN {
            let len = match self.io.read(scratch) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if must_wait(&error) => return Ok(false),
                len => len?,
            };
            self.inbox.extend(&scratch[..len]);
            self.pass_on(host)?;
            if len < scratch.len() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn pass_on(&mut self, host: &mut Host) -> io::Result<()> {
        let mut taken = 0;
        while let Some((length, rest)) = self.inbox[taken..].split_first_chunk() {
            let len = u32::from_le_bytes(*length) as usize;
            if len > if self.handshake.is_some() { Handshake::MAX_MESSAGE } else { MAX_FRAME } {
                return Err(io::Error::new(ErrorKind::InvalidData, "a message is too long"));
            }
            let Some(message) = rest.get(..len) else {
                if let (None, Some(connection)) = (&self.handshake, self.connection) {
                    host.report(Event::Moved(connection));
                }
                break;
            };
            taken += LENGTH + len;
            let (reply, next) = match (&mut self.handshake, self.connection) {
                (Some(handshake), _) => handshake.hear(host, message),
                (None, Some(connection)) if host.take(connection, message) => continue,
                (None, _) => (None, Next::Close),
            };
            reply.inspect(|reply| append(&mut self.outbox, reply));
            match next {
                Next::Continue => {}
                Next::Up(connection) => {
                    (self.handshake, self.connection) = (None, Some(connection))
                }
                Next::Close => {
                    // The far end should hear why.
                    self.write_last();
                    return Err(ErrorKind::ConnectionAborted.into());
                }
            }
        }
        self.inbox.drain(..taken);
        Ok(())
    }

    /// Writes as much of what waits as fits at once, before it closes.
    pub fn write_last(&mut self) {
        let _ = self.io.write_all(&self.outbox[self.written..]);
    }

    /// Has the host watch it for what it waits for.
    pub fn watch(&mut self, host: &Host, token: u64) -> io::Result<()> {
        let blocked = self.written < self.outbox.len();
        let wanted = if blocked { Interest::READ | Interest::WRITE } else { Interest::READ };
        if self.watched.replace(wanted) != Some(wanted) {
            host.watch(&self.io, token, wanted)?;
        }
        Ok(())
    }
}
