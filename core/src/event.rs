//! What a driver tells the engine.

use serde::{Deserialize, Serialize};

use crate::names::{Connection, ReadId, RegionId, RemoteKey};

/// How a connection failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// Any error that says nothing about the peer: a reset, a failed post, a dead port, no route.
    Broken,
    /// The far host answered a dial, but nobody listens there, or not this protocol.
    Refused,
    /// The far end of a dial did not prove that it knows the job key.
    WrongKey,
    /// The transport has proof that the process at the far end of a connection that is up has died.
    /// Pass on the frames that it left first: the peer is given up at once.
    Died,
    /// A checksum did not match: the path has changed some bytes. Pass on no frame from there on.
    ///
    /// Check a header before the engine sees it, and a payload before its frame is offered whole.
    /// Only a chunk may [land](crate::Arrival::Land) unchecked. Report this in place of
    /// [`Event::Landed`] then, and the chunk is sent again over its damaged bytes.
    Damaged,
}

/// What a transport can tell of the bytes that a connection was given, in answer to
/// [`Action::Check`](crate::Action::Check).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Transit {
    /// The far host has acknowledged all that it has room for.
    Delivered,
    /// Our own congestion control holds some back, and will let them go by itself.
    Paced,
    /// Some are on their way, and their acknowledgement may take a while.
    Underway,
    /// Some are on their way, on a connection that has lost nothing and is acknowledged within a
    /// fifth of the [stall timeout](crate::Settings::stall_timeout). If they stay so, it is cut.
    Due,
    /// The transport itself has waited too long for an acknowledgement.
    Stuck,
}

/// Something that happened to a connection, for [`Engine::handle`](crate::Engine::handle).
///
/// One can be reported at any time, even between two actions or two pulls. Once a connection has
/// been restarted, all but `Fenced` are counted and ignored, so a driver need not filter late ones.
/// No event of a later release will be needed of a driver that works today.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The transport has finished with the memory of the frame with this number, and of all
    /// before it. That says nothing about delivery. Every frame must be covered in the end,
    /// unless the connection fails.
    Sent(Connection, u64),
    /// The whole payload of the last [`Arrival::Land`](crate::Arrival::Land) is in place.
    Landed(Connection),
    /// More of a frame or of a landing payload came, but not all. Optional: it keeps a slow link
    /// from looking dead.
    Moved(Connection),
    /// All the bytes of a [`Post::Read`](crate::Post::Read) are in place. A read that fails is a
    /// failure of its connection.
    Read(Connection, ReadId),
    /// The answer to [`Post::Expose`](crate::Post::Expose), which each must get unless its
    /// connection fails. Without a key the message is sent in frames.
    Exposed(RegionId, Option<RemoteKey>),
    /// The transport reaches the far host: a dial has connected, or, in answer to
    /// [`Action::Check`](crate::Action::Check), nothing is stuck on the way. Optional: it spares
    /// the links of a peer that is merely busy.
    Reached(Connection),
    /// The connection or its dial failed, or the far end closed it. Pass on the whole frames that
    /// came before, first. The engine answers with [`Action::Restart`](crate::Action::Restart). A
    /// silent loss needs no report, but no frame may follow the gap.
    Failed(Connection, Fault),
    /// The answer to [`Action::Restart`](crate::Action::Restart): nothing on this connection
    /// can touch memory any more.
    Fenced(Connection),
    /// A fuller answer to [`Action::Check`](crate::Action::Check) than [`Reached`](Self::Reached),
    /// which stands for [`Transit::Underway`]. Optional: it halves the stall at a cut, and spares a
    /// link that is only held back.
    Checked(Connection, Transit),
}
