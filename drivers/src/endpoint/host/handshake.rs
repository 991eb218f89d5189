//! The first two messages in each direction of a connection, for any driver. It does no I/O.
//!
//! Each end opens with a *challenge*: a magic and 16 random bytes. The dialler then sends a *proof*:
//! the length of its hello (2 bytes), the hello, its rail addresses, and a MAC of these with both
//! challenges. The other end answers with its own proof, or with an empty message if the MAC is wrong.
//! The engine sees a hello only after its MAC has held.

use rerail_core::{Connection, Event, Fault, MAX_HELLO, RailId};

use super::Host;

const MAGIC: &[u8; 8] = b"rerail\0\x01";
const MAC_LEN: usize = 32;

/// The most bytes of rail addresses that a proof carries, and the length of the longest message.
pub(in crate::endpoint) const MAX_ROUTES: usize = 2048;
const MAX_MESSAGE: usize = 2 + MAX_HELLO + MAX_ROUTES + MAC_LEN;

type Challenge = [u8; 24];

/// Which end of a connection this is. No later release adds to this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The one that was told to [connect](crate::driver::Driver::connect).
    Dialler(Connection),
    /// The one that was called, on this rail.
    Acceptor(RailId),
}

/// What a connection does after a message of its [`Handshake`], once the reply, if any, is sent.
///
/// None can be ignored, so this list is closed: no later release adds to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// It waits for the next message.
    Continue,
    /// It has this name, and every later message is a frame. Pull from it only when [told
    /// to](crate::driver::Driver::pull). If the reply cannot be sent, report it as failed.
    Up(Connection),
    /// It closes, after the reply has had its chance to leave. The engine has been told.
    Close,
}

/// The first two messages in each direction of a connection. They prove the job key, and bring the
/// link up. It does no I/O.
///
/// Each end sends its [challenge](Self::challenge) at once, and then gives each message that comes
/// to [`hear`](Self::hear). A message can be empty.
///
/// If the transport fails meanwhile, a dialler reports [`Event::Failed`], and an acceptor just
/// closes. The engine knows nothing of a caller before it is up. So the driver must bound those
/// that never finish, and allow for a peer that seldom polls.
///
/// ```
/// use rerail_drivers::driver::{Connection, Handshake, Host, Next};
///
/// enum Stage {
///     Greeting(Handshake),
///     Up(Connection),
/// }
///
/// /// Takes any message of a connection, and says whether that stays open.
/// fn take(host: &mut Host, stage: &mut Stage, message: &[u8], send: impl FnOnce(Vec<u8>)) -> bool {
///     match stage {
///         Stage::Up(connection) => host.take(*connection, message),
///         Stage::Greeting(handshake) => {
///             let (reply, next) = handshake.hear(host, message);
///             reply.map(send);
///             if let Next::Up(connection) = next {
///                 *stage = Stage::Up(connection);
///             }
///             next != Next::Close
///         }
///     }
/// }
/// ```
#[derive(Debug)]
pub struct Handshake {
    role: Role,
    ours: Challenge,
    theirs: Option<Challenge>,
}

impl Handshake {
    /// The length of the longest message: under 4 KiB. A caller that sends a longer one is a
    /// stranger.
    pub const MAX_MESSAGE: usize = MAX_MESSAGE;

    /// Begins one.
    ///
    /// # Errors
    /// If the system has no random bytes.
    pub fn new(role: Role) -> std::io::Result<Self> {
        let mut ours = [0; _];
        ours[..MAGIC.len()].copy_from_slice(MAGIC);
        getrandom::fill(&mut ours[MAGIC.len()..])
            .map_err(|error| std::io::Error::other(error.to_string()))?;
        Ok(Self { role, ours, theirs: None })
    }

    /// Which end of its connection this is.
    pub fn role(&self) -> Role {
        self.role
    }

    /// The first message to send.
    pub fn challenge(&self) -> &[u8] {
        &self.ours
    }

    /// Takes a message, and returns the reply and what follows. It has no more use once that is not
    /// [`Next::Continue`].
    pub fn hear(&mut self, host: &mut Host, message: &[u8]) -> (Option<Vec<u8>>, Next) {
        if matches!(self.role, Role::Dialler(connection) if !host.is_ours(connection)) {
            return (None, Next::Close);
        }
        let mut hello = [0; MAX_HELLO];
        let Some(theirs) = self.theirs else {
            self.theirs =
                Challenge::try_from(message).ok().filter(|challenge| challenge.starts_with(MAGIC));
            return match (self.theirs, self.role) {
                (None, _) => (None, self.fail(host, Fault::Refused)),
                (Some(_), Role::Acceptor(_)) => (None, Next::Continue),
                (Some(theirs), Role::Dialler(connection)) => match host
                    .engine
                    .hello(connection, &mut hello)
                {
                    Some(len) => (Some(self.prove(host, &theirs, &hello[..len])), Next::Continue),
                    None => (None, Next::Close),
                },
            };
        };
        match (self.verify(host, &theirs, message), self.role) {
            (None, Role::Dialler(_)) => (None, self.fail(host, Fault::WrongKey)),
            (None, Role::Acceptor(_)) => {
                tracing::debug!("refused a connection with another job key");
                (Some(Vec::new()), Next::Close)
            }
            (Some((their_hello, routes)), Role::Dialler(connection)) => {
                if !host.engine.answered(connection, their_hello) {
                    return (None, Next::Close);
                }
                if let Some(link) = host.engine.link(connection.link) {
                    host.directory.learn(link.peer, routes);
                }
                (None, Next::Up(connection))
            }
            (Some((their_hello, routes)), Role::Acceptor(rail)) => {
                let accepted = host.engine.accept(rail, their_hello, &mut hello);
                accepted.connection.inspect(|&connection| host.adopt(connection));
                if let Some(peer) = accepted.peer {
                    host.directory.learn(peer, routes);
                }
                (
                    Some(self.prove(host, &theirs, &hello[..accepted.reply])),
                    accepted.connection.map_or(Next::Close, Next::Up),
                )
            }
        }
    }

    /// Gives it up: tells the engine if that knows of the connection, and returns [`Next::Close`].
    pub fn fail(&self, host: &mut Host, fault: Fault) -> Next {
        if let Role::Dialler(connection) = self.role {
            host.report(Event::Failed(connection, fault));
        }
        Next::Close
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
            [&(hello.len() as u16).to_le_bytes(), hello, host.directory.own().as_bytes()].concat();
        proof.extend(host.key.sign(&[self.labels()[0], &self.ours, theirs, &proof]));
        proof
    }

    /// The hello and the rail addresses of a proof that holds.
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
