//! What a call returned.

use serde::{Deserialize, Serialize};

use super::record::Bytes;
use crate::action::{Accepted, Action, Arrival, Post};
use crate::names::{Buffer, Claim, Connection, LinkId, PeerId, ReceiveId, SendId};
use crate::observe::Observation;
use crate::request::{CallError, Completion, Envelope};
use crate::settings::SettingError;
use crate::table::Key;
use crate::time::Instant;
use crate::wire::Kind;

/// What a call returned. A variant's place is its number in a trace, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each holds the result of the call that it is named after")]
pub enum Outcome<'a> {
    Done,
    Nothing,
    Holds(bool),
    Refused(CallError),
    Peer(PeerId),
    Link(LinkId),
    Send(SendId),
    Receive(ReceiveId),
    Probed(Envelope),
    Claimed(Claim, Envelope),
    Action(Action),
    Ready(Connection),
    Post(Post, #[serde(borrow)] Bytes<'a>),
    Arrival(Arrival),
    Accepted(Accepted, Bytes<'a>),
    Observation(Observation),
    Deadline(Instant),
    Brief(Brief),
    Inline(Connection),
}

/// The gist of a frequent outcome: which request it is about, and that it went well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "requests and stashes are given by their indices")]
pub enum Brief {
    Send(u32),
    Receive(u32),
    Envelope { buffer: Buffer, len: u64 },
    Deliver(Buffer),
    Stash(u32),
    Sent(u32),
    Received { request: u32, len: u64 },
}

impl Outcome<'_> {
    /// Its gist, if it is of a frequent kind.
    pub fn brief(&self) -> Option<Brief> {
        Some(match *self {
            Self::Brief(brief) => brief,
            Self::Send(send) => Brief::Send(send.0.index.raw()),
            Self::Receive(receive) => Brief::Receive(receive.0.index.raw()),
            Self::Post(Post::Send { payload, .. }, Bytes(&[kind, ..]))
                if kind == Kind::Envelope as u8 =>
            {
                Brief::Envelope { buffer: payload.buffer, len: payload.len }
            }
            Self::Arrival(Arrival::Deliver { to, .. }) => Brief::Deliver(to.buffer),
            Self::Arrival(Arrival::Stash { stash, .. }) => Brief::Stash(stash.0.raw()),
            Self::Action(Action::Sent(Completion { request, result: Ok(()), .. })) => {
                Brief::Sent(request.0.index.raw())
            }
            Self::Action(Action::Received(Completion { request, result: Ok(got), .. })) => {
                Brief::Received { request: request.0.index.raw(), len: got.len }
            }
            _ => return None,
        })
    }

    /// Whether a replayed outcome is this recorded one.
    pub fn agrees_with(&self, replayed: &Outcome) -> bool {
        match *self {
            Self::Brief(brief) => replayed.brief() == Some(brief),
            _ => self == replayed,
        }
    }
}

impl<'a> Outcome<'a> {
    pub(super) fn pulled(post: Option<Post>, bytes: &'a [u8]) -> Self {
        post.map_or(Self::Nothing, |post| match post {
            Post::Send { header, .. } | Post::Write { header, .. } => {
                Self::Post(post, Bytes(&bytes[..header]))
            }
            Post::Read { .. } | Post::Expose { .. } => Self::Post(post, Bytes(&[])),
        })
    }

    pub(super) fn accepted(accepted: Accepted, reply: &'a [u8]) -> Self {
        Self::Accepted(accepted, Bytes(&reply[..accepted.reply]))
    }
}

/// The result of a call.
pub(super) trait Returned: Copy {
    fn outcome(self) -> Outcome<'static>;
}

macro_rules! returned {
    ($($type:ty: $value:pat => $outcome:expr,)*) => {$(
        impl Returned for $type {
            #[inline]
            fn outcome(self) -> Outcome<'static> {
                let $value = self;
                $outcome
            }
        }
    )*};
}

returned! {
    (): () => Outcome::Done,
    bool: holds => Outcome::Holds(holds),
    PeerId: peer => Outcome::Peer(peer),
    LinkId: link => Outcome::Link(link),
    SendId: send => Outcome::Send(send),
    ReceiveId: receive => Outcome::Receive(receive),
    Envelope: envelope => Outcome::Probed(envelope),
    (Claim, Envelope): (claim, envelope) => Outcome::Claimed(claim, envelope),
    Action: action => Outcome::Action(action),
    Connection: connection => Outcome::Ready(connection),
    Arrival: arrival => Outcome::Arrival(arrival),
    Observation: observation => Outcome::Observation(observation),
    Instant: deadline => Outcome::Deadline(deadline),
    Result<(), SettingError>: result => Outcome::Holds(result.is_ok()),
}

impl<T: Returned> Returned for Option<T> {
    #[inline]
    fn outcome(self) -> Outcome<'static> {
        self.map_or(Outcome::Nothing, T::outcome)
    }
}

impl<T: Returned> Returned for Result<T, CallError> {
    #[inline]
    fn outcome(self) -> Outcome<'static> {
        self.map_or_else(Outcome::Refused, T::outcome)
    }
}
