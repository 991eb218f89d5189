//! The limits at which a call is refused.

use core::fmt;

use serde::{Deserialize, Serialize};

/// Which limit a call has met: see [`CallError::Full`](crate::CallError::Full). Each table also
/// ends where its [storage](crate::Fixed) or the memory does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The table of peers.
    Peers,
    /// The table of links, or a peer's [`MAX_LINKS`](crate::MAX_LINKS).
    Links,
    /// The [incomplete sends](crate::Settings::max_requests).
    Sends,
    /// One peer's share of those.
    SendsToPeer,
    /// The [incomplete receives](crate::Settings::max_requests).
    Receives,
    /// The [contexts](crate::Settings::max_requests).
    Contexts,
    /// This end's own share of the [unmatched messages](crate::Settings::unmatched_messages).
    MessagesToSelf,
    /// The bytes that an endpoint's copied sends may hold.
    Copies,
    /// The buffer that is attached to an endpoint for its buffered sends.
    AttachedBuffer,
    /// A trace of format 1 does not say which it was.
    #[doc(hidden)]
    Unrecorded,
}

/// The text is for people, and may change.
impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Peers => "the table of peers is full",
            Self::Links => "the table of links is full, or the peer has 16",
            Self::Sends => "incomplete sends have reached `max_requests`",
            Self::SendsToPeer => "incomplete sends to this peer have their share of `max_requests`",
            Self::Receives => "incomplete receives have reached `max_requests`",
            Self::Contexts => "contexts have reached `max_requests`",
            Self::MessagesToSelf => "messages to oneself have their share of `unmatched_messages`",
            Self::Copies => "copied sends have reached `copy_limit`",
            Self::AttachedBuffer => "buffered sends fill the attached buffer",
            Self::Unrecorded => "a limit is reached",
        })
    }
}
