//! The first two messages in each direction of a connection, for any driver. It does no I/O.
//!
//! Each end opens with a *challenge*: a magic, the version and 16 random bytes. The dialler then
//! sends a [proof](super::proof) that holds its hello and its own card. The other end answers with
//! its own proof, or with an empty message if the dialler does not have its card. The engine sees a
//! hello only after its proof has held.

use rerail_core::{Connection, Event, Fault, MAX_HELLO, RailId};

use super::Host;
use super::proof::{self, Challenge, Greeting, Prover, Rejection};

const MAGIC: &[u8; 7] = b"rerail\0";
const VERSION: u8 = 2;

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

/// The first two messages in each direction of a connection. They prove that the dialler has the
/// other end's card and that both have the job key, and bring the link up. It does no I/O.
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
    /// It exists once the far end's challenge has come.
    prover: Option<Prover>,
}

impl Handshake {
    /// The length of the longest message: under 4 KiB. A caller that sends a longer one is a
    /// stranger.
    pub const MAX_MESSAGE: usize = proof::MAX_LEN;

    pub(crate) const CHALLENGE_LEN: usize = size_of::<Challenge>();

    /// Begins one.
    ///
    /// # Errors
    /// If the system has no random bytes.
    pub fn new(role: Role) -> std::io::Result<Self> {
        let mut ours = [VERSION; _];
        ours[..MAGIC.len()].copy_from_slice(MAGIC);
        getrandom::fill(&mut ours[MAGIC.len() + 1..])
            .map_err(|error| std::io::Error::other(error.to_string()))?;
        Ok(Self { role, ours, prover: None })
    }

    /// Which end of its connection this is.
    pub fn role(&self) -> Role {
        self.role
    }

    /// The first message to send.
    pub fn challenge(&self) -> &[u8] {
        &self.ours
    }

    /// Returns a message as a challenge, if it is one of this version.
    pub(crate) fn as_challenge(message: &[u8]) -> Option<Challenge> {
        let challenge = Challenge::try_from(message).ok()?;
        (challenge.strip_prefix(MAGIC)?.first() == Some(&VERSION)).then_some(challenge)
    }

    /// Takes a message, and returns the reply and what follows. It has no more use once that is not
    /// [`Next::Continue`].
    pub fn hear(&mut self, host: &mut Host, message: &[u8]) -> (Option<Vec<u8>>, Next) {
        match (self.role, &self.prover) {
            (Role::Dialler(connection), _) if !host.is_ours(connection) => (None, Next::Close),
            (_, None) => self.hear_challenge(host, message),
            (Role::Dialler(connection), Some(prover)) => match prover.open(message) {
                Ok(greeting) => (None, take_answer(host, connection, greeting)),
                Err(rejection) => (None, self.reject(host, rejection.fault(), rejection)),
            },
            (Role::Acceptor(rail), Some(prover)) => match prover.open(message) {
                Ok(greeting) => answer(host, rail, prover, greeting),
                Err(rejection) => {
                    if rejection == Rejection::WrongKey && host.is_news("wrong key") {
                        let rail = host.rail_name(rail);
                        tracing::warn!(
                            rail,
                            "refused a caller that has our card, but another job key"
                        );
                    }
                    (Some(prover.refuse(rejection)), Next::Close)
                }
            },
        }
    }

    fn hear_challenge(&mut self, host: &mut Host, message: &[u8]) -> (Option<Vec<u8>>, Next) {
        let Some(theirs) = Self::as_challenge(message) else {
            let reason = what_is_spoken(host, message);
            return (None, self.reject(host, Fault::Refused, reason));
        };
        let Role::Dialler(connection) = self.role else {
            self.prover = Some(Prover::acceptor(&host.key, host.secret, &self.ours, &theirs));
            return (None, Next::Continue);
        };
        let mut hello = [0; MAX_HELLO];
        let peer = host.engine.link(connection.link).map(|link| link.peer);
        let secret = peer.and_then(|peer| host.directory.secret_of(peer));
        let Some((secret, len)) = secret.zip(host.engine.hello(connection, &mut hello)) else {
            return (None, self.fail(host, Fault::Broken));
        };
        let prover = self.prover.insert(Prover::dialler(&host.key, secret, &self.ours, &theirs));
        (Some(prover.seal(&hello[..len], host.secret, host.directory.own())), Next::Continue)
    }

    fn reject(&self, host: &mut Host, fault: Fault, reason: impl std::fmt::Display) -> Next {
        if let Role::Dialler(connection) = self.role {
            host.explain(connection, reason);
        }
        self.fail(host, fault)
    }

    /// Gives it up: tells the engine if that knows of the connection, and returns [`Next::Close`].
    pub fn fail(&self, host: &mut Host, fault: Fault) -> Next {
        if let Role::Dialler(connection) = self.role {
            host.report(Event::Failed(connection, fault));
        }
        Next::Close
    }
}

/// Says what a far end speaks whose first message is no challenge of ours.
fn what_is_spoken(host: &mut Host, message: &[u8]) -> String {
    let Some([version, ..]) = message.strip_prefix(MAGIC).filter(|it| !it.starts_with(&[VERSION]))
    else {
        return "the far end speaks another protocol".into();
    };
    let text = format!("the far end has wire version {version}, and this end has {VERSION}");
    if host.is_news("wire version") {
        tracing::warn!("{text}: run one release of rerail in all processes");
    }
    text
}

/// Gives a dialler's hello to the engine, and returns our answer.
fn answer(
    host: &mut Host,
    rail: RailId,
    prover: &Prover,
    greeting: Greeting,
) -> (Option<Vec<u8>>, Next) {
    let mut hello = [0; MAX_HELLO];
    let accepted = host.engine.accept(rail, &greeting.hello, &mut hello);
    if let Some(connection) = accepted.connection {
        host.adopt(connection);
        host.attempts.on_up(connection);
    }
    if let Some(peer) = accepted.peer {
        host.directory.learn(peer, greeting.secret, greeting.routes);
        host.directory.on_called_by(peer);
    }
    let reply = prover.seal(&hello[..accepted.reply], host.secret, host.directory.own());
    (Some(reply), accepted.connection.map_or(Next::Close, Next::Up))
}

/// Gives the answer to our dial to the engine.
fn take_answer(host: &mut Host, connection: Connection, greeting: Greeting) -> Next {
    // Only the endpoint whose card we hold can answer, so its routes are good even if it says no.
    if let Some(link) = host.engine.link(connection.link) {
        host.directory.learn(link.peer, greeting.secret, greeting.routes);
    }
    host.attempts.of(connection).answered = true;
    if !host.engine.answered(connection, &greeting.hello) {
        return Next::Close;
    }
    host.attempts.on_up(connection);
    Next::Up(connection)
}
