//! What the engine tells a driver and its caller.

use crate::names::{
    Connection, PeerId, RailId, ReadId, ReceiveId, RegionId, RemoteKey, SendId, Span, Stash,
};
use crate::request::{Completion, Envelope, PeerEnd};

/// Why a connection is restarted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// Its driver reported a fault.
    #[default]
    #[error("it failed")]
    Fault,
    /// It moved nothing while the peer answered on another link.
    #[error("it moved nothing while the peer answered elsewhere")]
    Suspicion,
    /// The peer has fenced its end.
    #[error("the peer fenced it")]
    PeerFenced,
    /// The peer is silent on every link.
    #[error("every link is silent")]
    Silence,
    /// The peer broke the protocol on it.
    #[error("a malformed frame arrived")]
    Malformed,
    /// There was no memory for a frame, which the peer will send again.
    #[error("memory ran out")]
    NoMemory,
    /// Its rail was mapped out or removed.
    #[error("its rail was taken out of use")]
    MappedOut,
    /// One of its ends is suspending.
    #[error("one end is suspending")]
    Suspended,
    /// It was a dial that did not end in a link.
    #[error("its dial did not succeed")]
    Dial,
    /// The peer is gone.
    #[error("the peer is gone")]
    PeerEnded,
}

/// Something to do or to know, from [`Engine::poll`](crate::Engine::poll).
///
/// Carry each out before asking for the next: a completion relies on the copies and
/// withdrawals before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// Undo a [`Post::Expose`], whether or not it succeeded.
    Withdraw(RegionId),
    /// Open a connection, and swap hellos on it: see [`Engine::hello`](crate::Engine::hello).
    /// Keep it, even once it has failed, until it is restarted.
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
    /// Fence a connection, then report [`Event::Fenced`](crate::Event::Fenced).
    /// Report that also if the connection is unknown or its device is dead.
    Restart(Connection, Cause),
    /// Report [`Event::Reached`](crate::Event::Reached) if the transport can tell that the far
    /// host has acknowledged all it has room for. Ignoring this is safe.
    Check(Connection),
    /// A link that had failed has passed its probation, and carries data again.
    Restored(Connection),
    /// A send is complete.
    Sent(Completion<SendId, ()>),
    /// A receive is complete. Pull from all ready links before telling the application:
    /// the sender may be waiting for our answer, and the application may stop polling.
    Received(Completion<ReceiveId, Envelope>),
    /// A peer is used for the first time. [Add its links](crate::Engine::add_link) if it has none yet.
    FirstUse(PeerId),
    /// A receive waits, and this peer cannot send because unmatched messages fill the table.
    /// Nothing is lost, but nothing will move until other messages are received.
    Exhausted(PeerId),
    /// A peer is gone. Its links are fenced and its requests have completed.
    /// Its messages that arrived whole can still be received.
    PeerEnded(PeerId, PeerEnd),
}

/// Work for one link, from [`Engine::pull`](crate::Engine::pull). Posts leave in the order pulled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Post {
    /// Send one frame: the header, then the payload.
    Send {
        /// The frame's number, for [`Event::Sent`](crate::Event::Sent).
        number: u64,
        /// The length of the header that was written.
        header: usize,
        /// The payload, perhaps empty.
        payload: Span,
    },
    /// Write by RDMA, then send the header as a frame, which must not arrive before the data.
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
    /// Read by RDMA, then report [`Event::Read`](crate::Event::Read).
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
    /// Make memory usable for RDMA on this link, then report [`Event::Exposed`](crate::Event::Exposed).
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
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Access: u8 {
        /// Our own RDMA reads land in it.
        const LOCAL_WRITE = 1;
        /// The peer reads it.
        const REMOTE_READ = 2;
        /// The peer writes it.
        const REMOTE_WRITE = 4;
    }
}

/// What to do with a frame, from [`Engine::arrive`](crate::Engine::arrive).
/// Its payload begins after `header` bytes. Copy it before calling the engine again,
/// unless it lands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// Keep the payload until [`Action::Copy`].
    Stash {
        /// The length of the header.
        header: usize,
        /// Its name until then.
        stash: Stash,
    },
    /// Put the payload in place, now or as it comes, then report [`Event::Landed`](crate::Event::Landed).
    Land {
        /// The length of the header.
        header: usize,
        /// Where the payload goes. It has the payload's length.
        to: Span,
    },
    /// Offer the frame again when more of it has come. It is no longer than
    /// [`eager_limit`](crate::Settings::eager_limit) plus [`MAX_HEADER`](crate::MAX_HEADER),
    /// or it will land once its header is here.
    Incomplete,
    /// The connection has been restarted, or is about to be. Read no more from it.
    Dead,
}

/// The outcome of a dialler's hello, from [`Engine::accept`](crate::Engine::accept).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
