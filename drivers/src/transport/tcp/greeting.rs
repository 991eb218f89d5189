//! A socket from its dial or accept until its handshake ends.

use std::io::{self, Read};

use rerail_core::{Event, Fault};
use rustix::event::epoll::EventFlags;
use socket2::Socket;

use super::LENGTH;
use crate::driver::Host;
use crate::driver::handshake::{Handshake, MAX_MESSAGE, Next, Role};

#[derive(Debug)]
pub(super) struct Greeting {
    pub handshake: Handshake,
    connected: bool,
    /// The message that is coming in, with its length. No byte after it is read.
    message: Vec<u8>,
}

/// A handshake is far smaller than a new socket's buffer, so a short write is a failure.
fn send(socket: &Socket, message: &[u8]) -> io::Result<()> {
    let bytes = [&(message.len() as u32).to_le_bytes(), message].concat();
    let whole = socket.send_with_flags(&bytes, libc::MSG_NOSIGNAL)? == bytes.len();
    if whole { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// What an error in a dial says about the peer.
pub(super) fn fault_of(error: &io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::ConnectionRefused | io::ErrorKind::InvalidData => Fault::Refused,
        _ => Fault::Broken,
    }
}

impl Greeting {
    pub fn new(role: Role) -> io::Result<Self> {
        Ok(Self { handshake: Handshake::new(role)?, connected: false, message: Vec::new() })
    }

    /// Goes on as far as the socket allows.
    pub fn advance(&mut self, host: &mut Host, socket: &Socket, token: u64) -> Next {
        match self.try_advance(host, socket, token) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                Next::Continue
            }
            Err(error) => {
                tracing::debug!(%error, role = ?self.handshake.role, "a connection failed before its link was up");
                self.handshake.fail(host, fault_of(&error))
            }
            Ok(step) => step,
        }
    }

    fn try_advance(&mut self, host: &mut Host, socket: &Socket, token: u64) -> io::Result<Next> {
        if !self.connected {
            socket.take_error()?.map_or(Ok(()), Err)?;
            send(socket, self.handshake.challenge())?;
            self.connected = true;
            host.poller.modify(socket, token, EventFlags::IN)?;
            if let Role::Dialler(connection) = self.handshake.role {
                host.engine.handle(Event::Reached(connection));
            }
        }
        loop {
            self.read_up_to(socket, LENGTH)?;
            let len =
                self.message.first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
            if len > MAX_MESSAGE {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    "the far end speaks another protocol",
                ));
            }
            self.read_up_to(socket, LENGTH + len)?;
            let (reply, step) = self.handshake.hear(host, &self.message[LENGTH..]);
            self.message.clear();
            match (reply.map_or(Ok(()), |reply| send(socket, &reply)), step) {
                (Ok(()), Next::Continue) => {}
                (Ok(()), step) => return Ok(step),
                (Err(_), Next::Up(connection)) => {
                    host.engine.handle(Event::Failed(connection, Fault::Broken));
                    return Ok(Next::Close);
                }
                (Err(error), _) => return Err(io::Error::other(error)),
            }
        }
    }

    fn read_up_to(&mut self, socket: &Socket, len: usize) -> io::Result<()> {
        let lacking = len.saturating_sub(self.message.len());
        let whole = socket.take(lacking as u64).read_to_end(&mut self.message)? == lacking;
        if whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}
