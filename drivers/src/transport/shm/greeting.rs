//! A socket from its dial or accept until its handshake ends.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rerail_core::{Connection, Event, Fault};

use super::segment::Segment;
use super::socket::Socket;
use crate::driver::Host;
use crate::driver::{Handshake, Next, Role};

/// What an error in a dial says about the peer.
pub(super) fn fault_of(error: &io::Error) -> Fault {
    use io::ErrorKind::{ConnectionRefused, InvalidData, PermissionDenied};
    match error.kind() {
        ConnectionRefused | InvalidData | PermissionDenied => Fault::Refused,
        _ => Fault::Broken,
    }
}

#[derive(Debug)]
pub(super) struct Greeting {
    pub handshake: Handshake,
    pub began: Duration,
    pub process: libc::pid_t,
    /// It travels with the dialler's proof, so both ends have it before either is up.
    /// It is dropped before the socket, whose closing would otherwise look like our death.
    pub segment: Option<Segment>,
    pub socket: Socket,
}

impl Greeting {
    /// Sends the challenge, if the far end is our own user's.
    pub fn new(socket: Socket, role: Role, now: Duration) -> io::Result<Self> {
        let (process, handshake) = (socket.far_process()?, Handshake::new(role)?);
        socket.send(handshake.challenge(), None)?;
        Ok(Self { handshake, began: now, process, segment: None, socket })
    }

    pub fn is_dial_of(&self, connection: Connection) -> bool {
        self.handshake.role() == Role::Dialler(connection)
    }

    /// Goes on as far as the socket allows. If it is up, it has a segment.
    /// A dialler makes that with the first of `areas` that the system allows.
    pub fn advance(&mut self, host: &mut Host, areas: [usize; 2]) -> Next {
        self.try_advance(host, areas).unwrap_or_else(|error| {
            if let Role::Dialler(connection) = self.handshake.role() {
                host.explain(connection, &error);
            }
            host.note_shortage(&error);
            self.handshake.fail(host, fault_of(&error))
        })
    }

    fn try_advance(&mut self, host: &mut Host, areas: [usize; 2]) -> io::Result<Next> {
        while let Some((message, file)) = self.socket.receive()? {
            if let (Role::Acceptor(_), Some(file)) = (self.handshake.role(), file) {
                self.segment = Some(Segment::adopt(file)?);
            }
            let (reply, step) = self.handshake.hear(host, &message);
            let mut file = None;
            // A knock never becomes a link.
            if matches!(self.handshake.role(), Role::Dialler(dial) if !dial.is_knock() && reply.is_some())
            {
                let created = Segment::create(areas[0]).or_else(|_| Segment::create(areas[1]))?;
                (self.segment, file) = Some(created).unzip();
            }
            let file = file.as_ref().map(AsFd::as_fd);
            let send = || reply.as_ref().map_or(Ok(()), |reply| self.socket.send(reply, file));
            match step {
                Next::Continue => send()?,
                Next::Close => {
                    // The refusal is a courtesy.
                    let _ = send();
                    return Ok(step);
                }
                Next::Up(_) if self.segment.is_some() && send().is_ok() => return Ok(step),
                Next::Up(connection) => {
                    host.report(Event::Failed(connection, Fault::Broken));
                    return Ok(Next::Close);
                }
            }
        }
        Ok(Next::Continue)
    }
}
