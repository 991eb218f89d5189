//! The protocol of one connection whose transport is a stream of bytes. It does no I/O.

mod framing;
mod inbox;
mod log;
mod outbox;
mod preface;

use std::io::{self, ErrorKind, IoSlice};

use rerail_core::{Connection, Event, Fault, InlineFrame, Post};

use self::framing::Framing;
use self::inbox::Inbox;
use self::outbox::Outbox;
pub(crate) use self::outbox::after;
pub use self::preface::Medium;
use self::preface::Preface;
use crate::endpoint::{Handshake, Host, Next, Role};

#[derive(Debug)]
enum Stage {
    Opening(Box<Opening>),
    Up,
    /// The handshake has ended without a link, or damage has ended the link.
    Refused,
}

/// Each end sends its challenge, its [preface] and its proof, in that order.
#[derive(Debug)]
struct Opening {
    handshake: Handshake,
    medium: Medium,
    /// The far end's challenge, which is heard only when its preface has come too.
    challenge: Option<Vec<u8>>,
    preface: Preface,
    /// How frames will travel, once the preface has come.
    framing: Option<Framing>,
}

/// One connection whose transport is a stream of bytes: its handshake, its framing, its
/// checksums, and the retransmit log of its inline frames. It does no I/O. TCP, RDMA and
/// [`Streams`](super::Streams) all use it.
///
/// - Give what arrives to [`receive`](Self::receive).
/// - When the driver is told to, [`pull`](Self::pull) while it [has room](Self::has_room).
/// - Send what [`peek`](Self::peek) or [`slices`](Self::slices) show, [`consume`](Self::consume)
///   that, and report [`take_finished`](Self::take_finished) as [`Event::Sent`](super::Event::Sent).
/// - [`tidy`](Self::tidy) it about once a second, for as long as that asks for it.
/// - [`close`](Self::close) it before reporting its connection fenced.
#[derive(Debug)]
pub struct Stream {
    stage: Stage,
    connection: Option<Connection>,
    inbox: Inbox,
    outbox: Outbox,
}

impl Stream {
    /// Begins a handshake, whose first bytes are then ready to leave.
    ///
    /// # Errors
    /// If the system has no random bytes.
    pub fn new(role: Role, medium: Medium) -> io::Result<Self> {
        let (handshake, mut outbox) = (Handshake::new(role)?, Outbox::new());
        outbox.push_opening(handshake.challenge(), &medium.preface());
        let connection = if let Role::Dialler(connection) = role { Some(connection) } else { None };
        let (challenge, preface, framing) = Default::default();
        let opening = Opening { handshake, medium, challenge, preface, framing };
        let (stage, inbox) = (Stage::Opening(Box::new(opening)), Inbox::default());
        Ok(Self { stage, connection, inbox, outbox })
    }

    /// The engine's name for it. A stream that was accepted has none until it is up.
    #[inline]
    pub fn connection(&self) -> Option<Connection> {
        self.connection
    }

    /// Whether its handshake has brought a link up.
    #[inline]
    pub fn is_up(&self) -> bool {
        matches!(self.stage, Stage::Up)
    }

    /// Whether its handshake has ended without a link. The engine has been told. Close it, after
    /// what it has yet to send has had its chance to leave.
    #[inline]
    pub fn is_refused(&self) -> bool {
        matches!(self.stage, Stage::Refused)
    }

    /// Takes the next bytes that have come, however they are cut.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidData`] if the far end speaks another protocol, and
    /// [`ErrorKind::ConnectionAborted`] if the connection is being restarted, as it is for damaged
    /// bytes. It is then of no more use.
    #[inline]
    pub fn receive(&mut self, host: &mut Host, mut bytes: &[u8]) -> io::Result<()> {
        if !self.is_up() {
            self.shake_hands(host, &mut bytes)?;
        }
        let Some(connection) = self.connection.filter(|_| self.is_up()) else { return Ok(()) };
        match self.inbox.frames(host, connection, bytes) {
            Ok(true) => Ok(()),
            Ok(false) => Err(ErrorKind::ConnectionAborted.into()),
            Err(_) => Err(self.on_damage(host)),
        }
    }

    #[cold]
    fn shake_hands(&mut self, host: &mut Host, bytes: &mut &[u8]) -> io::Result<()> {
        while let Stage::Opening(opening) = &mut self.stage {
            let message = if opening.challenge.is_some() {
                match opening.preface.receive(bytes, opening.medium) {
                    Ok(framing) => opening.framing = framing,
                    Err(_) => return Err(self.on_damage(host)),
                }
                opening.challenge.take_if(|_| opening.framing.is_some())
            } else if opening.framing.is_none() {
                self.inbox.challenge(bytes)?
            } else {
                match self.inbox.proof(bytes) {
                    Ok(proof) => proof,
                    Err(_) => return Err(self.on_damage(host)),
                }
            };
            let Some(message) = message else { break };
            if opening.framing.is_none() && Handshake::as_challenge(&message).is_some() {
                opening.challenge = Some(message);
                continue;
            }
            let (reply, next) = opening.handshake.hear(host, &message);
            reply.inspect(|reply| self.outbox.push_proof(reply));
            match (next, opening.framing) {
                (Next::Continue, _) => {}
                (Next::Up(connection), Some(framing)) => {
                    self.inbox.set_framing(framing);
                    self.outbox.set_framing(framing);
                    (self.stage, self.connection) = (Stage::Up, Some(connection));
                }
                _ => self.stage = Stage::Refused,
            }
        }
        Ok(())
    }

    /// Ends the stream, as some of its bytes have been changed on the way.
    #[cold]
    fn on_damage(&mut self, host: &mut Host) -> io::Error {
        if let Some(connection) = self.connection {
            if !self.is_up() {
                host.explain(connection, "it delivers damaged bytes");
            }
            host.report(Event::Failed(connection, Fault::Damaged));
        } else if let Stage::Opening(opening) = &self.stage
            && let Role::Acceptor(rail) = opening.handshake.role()
            && host.is_news("damaged call")
        {
            tracing::warn!(rail = host.rail_name(rail), "a call came with damaged bytes");
        }
        self.stage = Stage::Refused;
        ErrorKind::ConnectionAborted.into()
    }

    /// How many bytes of a chunk have yet to come. A driver can read up to so many straight to the
    /// [`landing_place`](Host::landing_place), and then call [`landed`](Self::landed).
    #[inline]
    pub fn landing(&self) -> usize {
        self.inbox.landing()
    }

    /// Takes the next bytes of a chunk, which are in place already.
    pub fn landed(&mut self, host: &mut Host, bytes: &[u8]) {
        self.connection.inspect(|&connection| self.inbox.landed(host, connection, bytes));
    }

    /// How many bytes a frame lacks that has begun to come, and that is no chunk.
    #[inline]
    pub fn lacking(&self) -> usize {
        self.inbox.lacking()
    }

    /// Whether more should be queued before some has been sent.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.outbox.has_room()
    }

    /// Pulls the next piece of work, and queues its frame if it has one. The rest of a post that is
    /// no [`Post::Send`] is left to the driver.
    #[inline]
    pub fn pull(&mut self, host: &mut Host) -> Option<Post> {
        self.outbox.pull(host, self.connection?)
    }

    /// Frees its buffers if it has not needed them since the last call. Says whether it keeps any.
    pub fn tidy(&mut self, host: &Host) -> bool {
        let was_used = self.outbox.take_used() | self.inbox.take_used();
        if !was_used {
            self.release(host);
            self.outbox.shrink();
        }
        was_used || self.outbox.keeps_frames()
    }

    /// Gives the buffers that hold nothing back to the allocator, which all streams share.
    pub fn release(&mut self, host: &Host) {
        self.connection.inspect(|&connection| self.outbox.release(host.acked(connection)));
        self.inbox.shrink();
    }

    /// Does the work of [`Driver::send_inline`](super::Driver::send_inline), and says whether the
    /// frame is queued.
    #[inline]
    pub fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> bool {
        self.outbox.push_inline(frame, payload)
    }

    /// How many bytes wait to be sent.
    #[inline]
    pub fn unsent(&self) -> usize {
        self.outbox.unsent()
    }

    /// All the bytes that wait to be sent, if they are in one piece.
    #[inline]
    pub fn packed(&self) -> Option<&[u8]> {
        self.outbox.packed()
    }

    /// Shows the next bytes to send where they lie, and returns how many of `slices` it has filled.
    /// If that is none although some wait, they must be copied: see [`peek`](Self::peek).
    pub fn slices<'a>(&'a self, host: &'a Host, slices: &mut [IoSlice<'a>]) -> usize {
        self.outbox.slices(host, slices)
    }

    /// Copies the next bytes to send, and returns how many.
    #[inline]
    pub fn peek(&self, host: &Host, out: &mut [u8]) -> usize {
        self.outbox.peek(host, out)
    }

    /// Says that so many of the bytes that waited have been sent.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.outbox.consume(len);
    }

    /// The last pulled frame that needs its buffer no more, unless this has returned it already.
    #[inline]
    pub fn take_finished(&mut self) -> Option<u64> {
        self.outbox.take_finished()
    }

    /// Hands back the inline frames that it keeps.
    pub fn close(&mut self, host: &mut Host) {
        self.connection.inspect(|&connection| self.outbox.hand_back(host, connection));
    }
}
