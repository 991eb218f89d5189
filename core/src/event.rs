//! What a driver tells the engine.

use crate::names::{Connection, ReadId, RegionId, RemoteKey};

/// How a connection failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// Any error that says nothing about the peer: a reset, a failed post, a dead port, no route.
    Broken,
    /// The far host answered a dial, but nobody listens there, or not this protocol.
    Refused,
    /// The far end of a dial did not prove that it knows the job key.
    WrongKey,
}

/// Something that happened to a connection, for [`Engine::handle`](crate::Engine::handle).
///
/// An event for a connection that has been restarted is counted and ignored, so a
/// driver need not filter late ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Event {
    /// The transport has finished with the memory of the frame with this number, and of all
    /// before it. That says nothing about delivery. Every frame must be covered in the end,
    /// unless the connection fails.
    Sent(Connection, u64),
    /// The whole payload of the last [`Arrival::Land`](crate::Arrival::Land) is in place.
    Landed(Connection),
    /// More of that payload came, but not all. Optional: it keeps a slow link from looking dead.
    Moved(Connection),
    /// A [`Post::Read`](crate::Post::Read) succeeded.
    Read(Connection, ReadId),
    /// The answer to [`Post::Expose`](crate::Post::Expose). Without a key the message is sent in frames.
    Exposed(RegionId, Option<RemoteKey>),
    /// The transport reaches the far host: a dial has connected, or, in answer to
    /// [`Action::Check`](crate::Action::Check), nothing is stuck on the way. Optional: it spares
    /// the links of a peer that is merely busy.
    Reached(Connection),
    /// The connection failed. The engine answers with [`Action::Restart`](crate::Action::Restart).
    Failed(Connection, Fault),
    /// The answer to [`Action::Restart`](crate::Action::Restart): nothing on this connection
    /// can touch memory any more.
    Fenced(Connection),
}
