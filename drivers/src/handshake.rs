//! The first two messages in each direction of a connection, for any driver. It does no I/O.
//!
//! Each end opens with a *challenge*: a magic and 16 random bytes. The dialler then sends a *proof*:
//! the length of its hello (2 bytes), the hello, its ways in, and a MAC of these with both
//! challenges. The other end answers with its own proof, or with an empty message if the MAC is wrong.
//! The engine sees a hello only after its MAC has held.

use rerail_core::{Connection, Event, Fault, MAX_HELLO, RailId};

use crate::host::Host;

const MAGIC: &[u8; 8] = b"rerail\0\x01";
const MAC_LEN: usize = 32;

/// The most bytes of ways in that a proof carries, and the length of the longest message.
pub(crate) const MAX_ROUTES: usize = 2048;
pub(crate) const MAX_MESSAGE: usize = 2 + MAX_HELLO + MAX_ROUTES + MAC_LEN;

type Challenge = [u8; 24];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Dialler(Connection),
    Acceptor(RailId),
}

/// What a connection does after a message, once the reply, if any, is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Continue,
    Up(Connection),
    /// The engine has been told.
    Close,
}

#[derive(Debug)]
pub(crate) struct Handshake {
    pub role: Role,
    ours: Challenge,
    theirs: Option<Challenge>,
}

impl Handshake {
    pub fn new(role: Role) -> std::io::Result<Self> {
        let mut ours = [0; _];
        ours[..MAGIC.len()].copy_from_slice(MAGIC);
        getrandom::fill(&mut ours[MAGIC.len()..])
            .map_err(|error| std::io::Error::other(error.to_string()))?;
        Ok(Self { role, ours, theirs: None })
    }

    /// The first message to send.
    pub fn challenge(&self) -> &[u8] {
        &self.ours
    }

    /// Takes a message, and returns the reply and what follows.
    pub fn hear(&mut self, host: &mut Host, message: &[u8]) -> (Option<Vec<u8>>, Step) {
        let mut hello = [0; MAX_HELLO];
        let Some(theirs) = self.theirs else {
            self.theirs =
                Challenge::try_from(message).ok().filter(|challenge| challenge.starts_with(MAGIC));
            return match (self.theirs, self.role) {
                (None, _) => (None, self.fail(host, Fault::Refused)),
                (Some(_), Role::Acceptor(_)) => (None, Step::Continue),
                (Some(theirs), Role::Dialler(connection)) => match host
                    .engine
                    .hello(connection, &mut hello)
                {
                    Some(len) => (Some(self.prove(host, &theirs, &hello[..len])), Step::Continue),
                    None => (None, Step::Close),
                },
            };
        };
        match (self.verify(host, &theirs, message), self.role) {
            (None, Role::Dialler(_)) => (None, self.fail(host, Fault::WrongKey)),
            (None, Role::Acceptor(_)) => {
                tracing::debug!("refused a connection with another job key");
                (Some(Vec::new()), Step::Close)
            }
            (Some((their_hello, routes)), Role::Dialler(connection)) => {
                if !host.engine.answered(connection, their_hello) {
                    return (None, Step::Close);
                }
                if let Some(link) = host.engine.link(connection.link) {
                    host.directory.learn(link.peer, routes);
                }
                (None, Step::Up(connection))
            }
            (Some((their_hello, routes)), Role::Acceptor(rail)) => {
                let accepted = host.engine.accept(rail, their_hello, &mut hello);
                if let Some(peer) = accepted.peer {
                    host.directory.learn(peer, routes);
                }
                (
                    Some(self.prove(host, &theirs, &hello[..accepted.reply])),
                    accepted.connection.map_or(Step::Close, Step::Up),
                )
            }
        }
    }

    /// Tells the engine, if it knows of this connection.
    pub fn fail(&self, host: &mut Host, fault: Fault) -> Step {
        if let Role::Dialler(connection) = self.role {
            host.engine.handle(Event::Failed(connection, fault));
        }
        Step::Close
    }

    /// The labels in our MAC and in theirs. They differ, so that a proof cannot be reflected.
    fn labels(&self) -> [&'static [u8]; 2] {
        let (dialler, acceptor) = (&b"rerail link dialler"[..], &b"rerail link acceptor"[..]);
        if matches!(self.role, Role::Dialler(_)) {
            [dialler, acceptor]
        } else {
            [acceptor, dialler]
        }
    }

    fn prove(&self, host: &Host, theirs: &Challenge, hello: &[u8]) -> Vec<u8> {
        let mut proof =
            [&(hello.len() as u16).to_le_bytes(), hello, host.directory.own.as_bytes()].concat();
        proof.extend(host.key.sign(&[self.labels()[0], &self.ours, theirs, &proof]));
        proof
    }

    /// The hello and the ways in of a proof that holds.
    fn verify<'a>(
        &self,
        host: &Host,
        theirs: &Challenge,
        proof: &'a [u8],
    ) -> Option<(&'a [u8], &'a [u8])> {
        let (body, mac) = proof.split_last_chunk::<MAC_LEN>()?;
        let (len, rest) = body
            .split_first_chunk()
            .filter(|_| host.key.verify(&[self.labels()[1], theirs, &self.ours, body], mac))?;
        rest.split_at_checked(u16::from_le_bytes(*len).into())
    }
}
