//! What the engine tells a driver and its caller.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::names::{
    Connection, PeerId, RailId, ReadId, ReceiveId, RegionId, RemoteKey, SendId, Span, Stash,
};
use crate::request::{Completion, Envelope, PeerEnd};
use crate::wire::{Eager, Encoded, Malformed};

/// Why a connection is restarted. It is for logs: the duty is the same whatever it is. Only with
/// [`PeerEnded`](Self::PeerEnded) should frames that have been sent still arrive, if they can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Its driver reported a fault.
    Fault,
    /// It moved nothing while the peer answered on another link.
    Suspicion,
    /// The peer has fenced its end.
    PeerFenced,
    /// The peer is silent on every link.
    Silence,
    /// The peer broke the protocol on it.
    Malformed,
    /// There was no memory for a frame, which the peer will send again.
    NoMemory,
    /// Its rail was mapped out or removed.
    MappedOut,
    /// One of its ends is suspending.
    Suspended,
    /// It was a dial that did not end in a link.
    Dial,
    /// The peer is gone.
    PeerEnded,
    /// Its driver found bytes that were [damaged](crate::Fault::Damaged) on the way.
    Damaged,
    /// It was so slow that what it held would arrive far sooner over another link.
    Slow,
    /// Connections are [short](crate::Engine::economise), and its peer has another.
    Spare,
}

impl From<Malformed> for Cause {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// The text is for people, and may change.
impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Fault => "it failed",
            Self::Suspicion => "it moved nothing while the peer answered elsewhere",
            Self::PeerFenced => "the peer fenced it",
            Self::Silence => "every link is silent",
            Self::Malformed => "a malformed frame arrived",
            Self::NoMemory => "memory ran out",
            Self::MappedOut => "its rail was taken out of use",
            Self::Suspended => "one end is suspending",
            Self::Dial => "its dial did not succeed",
            Self::PeerEnded => "the peer is gone",
            Self::Damaged => "it delivered damaged bytes",
            Self::Slow => "it was far slower than another link",
            Self::Spare => "connections are short, and the peer has another",
        })
    }
}

/// Something to do or to know, from [`Engine::poll`](crate::Engine::poll).
///
/// Carry each out before asking for the next: a completion relies on the copies and
/// withdrawals before it.
///
/// Every embedder must carry out `Copy`, `Connect` and `Restart`. `Move` comes only after a send to
/// oneself, `Withdraw` only where a rail offers RDMA, and `Resend` only after inline sends. The rest
/// are news. An action of a later release is safe to ignore, unless the embedder has asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Copy the first `to.len` bytes of a stash, perhaps none, and then free it.
    Copy {
        /// The stash.
        from: Stash,
        /// Where its bytes go.
        to: Span,
    },
    /// Copy a message that this end has sent to itself. The spans have the same length, perhaps 0.
    Move {
        /// Part of the send's buffer.
        from: Span,
        /// Part of the receive's.
        to: Span,
    },
    /// Undo a [`Post::Expose`], whether or not it succeeded. Nothing answers this, and the next
    /// action may give the buffer back to the application.
    Withdraw(RegionId),
    /// Open a connection, and swap hellos on it: see [`Engine::hello`](crate::Engine::hello).
    /// Report a failure as [`Event::Failed`](crate::Event::Failed), or leave it to the dial
    /// timeout. However it goes, a [`Restart`](Self::Restart) ends it, and the engine decides when
    /// to dial again.
    Connect {
        /// Its name from now on.
        connection: Connection,
        /// Whom to dial.
        peer: PeerId,
        /// The rail to dial from.
        local: RailId,
        /// The peer's rail to dial.
        remote: RailId,
    },
    /// Fence a connection: close it, drop what it has not sent, and pass on no more of its frames.
    /// When nothing on it can touch a buffer, at once or in a later turn, report
    /// [`Event::Fenced`](crate::Event::Fenced). Report that also if the connection is unknown or
    /// its device is dead: until then, what was in flight on it is neither sent again nor
    /// completed.
    Restart(Connection, Cause),
    /// Report [`Event::Reached`](crate::Event::Reached) if the transport can tell that the far host
    /// has acknowledged all it has room for, or else [`Event::Checked`](crate::Event::Checked).
    /// Ignoring this is safe, but while a peer does not poll,
    /// its links are then restarted once in each
    /// [`silence_timeout`](crate::Settings::silence_timeout).
    Check(Connection),
    /// A link that had failed, or was set aside, has passed its probation, and carries data again.
    Restored(Connection),
    /// A send is complete, and its buffer is free. If it succeeded the peer has the message, or has
    /// its envelope and needs no more.
    Sent(Completion<SendId, ()>),
    /// A receive is complete. Pull from all ready links before telling the application:
    /// the sender may be waiting for our answer, and the application may stop polling.
    Received(Completion<ReceiveId, Envelope>),
    /// A peer is used for the first time, by a request of ours or by its dial. [Add its
    /// links](crate::Engine::add_link) if it has none yet: without one, its requests wait.
    FirstUse(PeerId),
    /// A receive waits, and this peer cannot send because unmatched messages fill the table.
    /// Nothing is lost, but nothing will move until other messages are received.
    Exhausted(PeerId),
    /// A peer is gone. Its links are fenced and its requests have completed.
    /// Its messages that arrived whole can still be received.
    PeerEnded(PeerId, PeerEnd),
    /// Hand back the [inline frames](crate::Engine::send_inline) of a connection that is over. Give
    /// those numbered `acked` and above to [`resend`](crate::Engine::resend), newest first, and drop
    /// the rest. It comes once for each connection that has carried an inline frame.
    Resend {
        /// The connection. It has been fenced.
        connection: Connection,
        /// The number of the first frame that the peer is not known to have.
        acked: u64,
    },
    /// No link reaches a peer that is needed. This comes about a second after that began, and then
    /// at growing intervals. Nothing is lost: the engine goes on dialling. A peer that does not poll
    /// is spared this only if a driver [reports](crate::Event::Reached) that its path is alive.
    Unreachable(PeerId),
    /// A link is so much slower than another that it would only delay messages. It stays up, on
    /// probation, and [`Restored`](Self::Restored) says when it is tried again.
    SetAside(Connection),
}

/// A small message that an [`Inlet`](crate::Inlet) has given to its receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered<'a> {
    /// The whole message, in its frame.
    pub payload: &'a [u8],
    /// Where to copy the payload. It is just as long.
    pub to: Span,
    /// How the receive has ended.
    pub completion: Completion<ReceiveId, Envelope>,
}

/// A frame that [`Engine::send_inline`](crate::Engine::send_inline) offers: its header, to which the
/// embedder adds the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InlineFrame {
    /// The connection on which it must be the next frame.
    pub connection: Connection,
    /// The frame's number. Numbers rise by one with each frame of a link, inline or pulled.
    pub number: u64,
    /// The peer has every frame of this link with a number below this, so those need no keeping.
    pub acked: u64,
    pub(crate) header: Encoded,
}

impl InlineFrame {
    /// The length of the longest header.
    pub const MAX_HEADER: usize = Encoded::LONGEST;

    /// The length of its header.
    #[inline]
    pub fn header_len(&self) -> usize {
        self.header.len()
    }

    /// Writes its header to the start of `out`.
    ///
    /// # Panics
    /// If `out` is shorter than the header.
    #[inline]
    pub fn write_header(&self, out: &mut [u8]) {
        out[..self.header_len()].copy_from_slice(&self.padded_header()[..self.header_len()]);
    }

    /// Its header, and zeros after it. It is quickest to copy all of this, and then the payload over the zeros.
    #[inline]
    pub fn padded_header(&self) -> [u8; Self::MAX_HEADER] {
        self.header.to_bytes()
    }

    /// Splits the bytes of an inline frame into its header and its payload.
    /// `None` says that they cannot be those of an inline frame.
    pub fn split(frame: &[u8]) -> Option<(&[u8], &[u8])> {
        Eager::parse(frame).map(|(_, payload)| frame.split_at(frame.len() - payload.len()))
    }
}

/// Work for one link, from [`Engine::pull`](crate::Engine::pull). Posts leave in the order pulled.
///
/// A rail that offers no [`methods`](crate::Rail::methods) is given only `Send`, in later releases
/// too. If a post cannot be carried out, report [`Event::Failed`](crate::Event::Failed), and never
/// try it again or skip it. Its memory is the driver's to use until the driver reports it finished,
/// or its connection fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Post {
    /// Send one frame: the header, then the payload. The far end must learn its length, and gives
    /// it to [`arrive`](crate::Engine::arrive). Report [`Event::Sent`](crate::Event::Sent) when the
    /// payload has been read, which for a copy is at once.
    Send {
        /// The frame's number, for [`Event::Sent`](crate::Event::Sent).
        number: u64,
        /// The length of the header that was written.
        header: usize,
        /// The payload, perhaps empty.
        payload: Span,
    },
    /// Write by RDMA, then send the header as a frame, which must not arrive before the data.
    /// Report [`Event::Sent`](crate::Event::Sent) when both have finished with their memory. It
    /// comes only with [`Methods::PUT`](crate::Methods::PUT).
    Write {
        /// The frame's number, for [`Event::Sent`](crate::Event::Sent).
        number: u64,
        /// The length of the header that was written.
        header: usize,
        /// The bytes. They go to the same offset of the far buffer.
        from: Span,
        /// The local region that holds them.
        region: RegionId,
        /// The far buffer.
        remote: RemoteKey,
    },
    /// Read by RDMA, and report [`Event::Read`](crate::Event::Read) when all the bytes are in
    /// place. It has no header. It comes only with [`Methods::GET`](crate::Methods::GET).
    Read {
        /// Its name.
        read: ReadId,
        /// Where the bytes go. They come from the same offset of the far buffer.
        to: Span,
        /// The local region that holds the destination.
        region: RegionId,
        /// The far buffer.
        remote: RemoteKey,
    },
    /// Make memory usable for RDMA on this link, then report
    /// [`Event::Exposed`](crate::Event::Exposed), with no key if that cannot be done. It has no
    /// header. A fence must also stop the peer's writes on this connection.
    Expose {
        /// Its name until [`Action::Withdraw`].
        region: RegionId,
        /// The memory. It begins at offset 0.
        span: Span,
        /// What may be done to it, beyond local reads.
        access: Access,
    },
}

bitflags::bitflags! {
    /// What may be done to exposed memory.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct Access: u8 {
        /// Our own RDMA reads land in it.
        const LOCAL_WRITE = 1;
        /// The peer reads it.
        const REMOTE_READ = 2;
        /// The peer writes it.
        const REMOTE_WRITE = 4;
    }
}

/// What to do with a frame, from [`Engine::arrive`](crate::Engine::arrive). Its payload begins
/// after `header` bytes. Copy it before calling the engine again, unless it lands.
///
/// None can be ignored, so this list is closed: no later release adds to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[must_use]
pub enum Arrival {
    /// Nothing: the frame is dealt with.
    Taken,
    /// Copy the first `to.len` bytes of the payload, and drop the rest.
    Deliver {
        /// The length of the header.
        header: usize,
        /// Where the payload goes.
        to: Span,
    },
    /// No receive can take it yet. Keep a copy of the whole payload, which may be empty, until
    /// [`Action::Copy`] names it. That may be after the connection has gone.
    Stash {
        /// The length of the header.
        header: usize,
        /// Its name until then.
        stash: Stash,
    },
    /// Put the payload in place, now or as it comes, then report
    /// [`Event::Landed`](crate::Event::Landed). Offer no other frame of this connection before
    /// that. If it is restarted first, stop writing before reporting the fence.
    Land {
        /// The length of the header.
        header: usize,
        /// Where the payload goes. It has the payload's length.
        to: Span,
    },
    /// Offer the frame again, from its start, when more of it has come. It is no longer than
    /// [`eager_limit`](crate::Settings::eager_limit) plus [`MAX_HEADER`](crate::MAX_HEADER), or it
    /// will land once its header is here. A whole frame never gets this answer.
    Incomplete,
    /// The connection has been restarted, or is about to be. Read no more from it.
    Dead,
}

/// The outcome of a dialler's hello, from [`Engine::accept`](crate::Engine::accept).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Accepted {
    /// The length of our hello, which goes back whatever the outcome.
    pub reply: usize,
    /// Who dialled, if that is a live peer.
    pub peer: Option<PeerId>,
    /// The connection's name, if it is now up. Otherwise close it after the reply.
    pub connection: Option<Connection>,
}
