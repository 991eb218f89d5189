//! Why an endpoint could not be set up, or a peer added.

use std::io;

use rerail_core::{CallError, SettingError};

/// Why an endpoint could not be set up, or a peer added.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// An address card cannot describe an end that does not listen.
    #[error("the setting `listens` must be true for an endpoint")]
    MustListen,
    /// A rail is not written as `DRIVER[:DEVICE]`.
    #[error("{text:?} is not a rail: {problem}")]
    #[non_exhaustive]
    RailSyntax {
        /// What was written.
        text: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A rail that was named does not exist.
    #[error("there is no rail {name:?}; this host has {}", existing.join(", "))]
    #[non_exhaustive]
    NoSuchRail {
        /// What was named.
        name: String,
        /// The rails that do exist.
        existing: Vec<String>,
    },
    /// The list of rails selects none that is usable, or too many.
    #[error("{0} usable rails are selected, but an endpoint needs from 1 to 32")]
    RailCount(usize),
    /// An environment variable cannot be used.
    #[error("{name}: {problem}")]
    #[non_exhaustive]
    Variable {
        /// Its name.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// Bytes are not an address card.
    #[error("not an address card: {0}")]
    Card(&'static str),
    /// No rail of ours can reach a way in on a peer's card.
    #[error("none of our rails ({}) can reach the peer's ({})", ours.join(", "), theirs.join(", "))]
    #[non_exhaustive]
    Unreachable {
        /// Our rails.
        ours: Vec<String>,
        /// The rails on the card.
        theirs: Vec<String>,
    },
    /// Only a suspended endpoint can resume.
    #[error("the endpoint is not suspended")]
    NotSuspended,
    /// The peer cannot be added.
    #[error(transparent)]
    Peer(#[from] CallError),
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: String,
        /// Why it failed.
        cause: io::Error,
    },
}

impl Error {
    /// Whether the caller's input is at fault, rather than the system or the peer.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::Unreachable { .. } | Self::Peer(_) | Self::System { .. })
    }

    /// For `map_err`.
    pub(crate) fn system<E: Into<io::Error>>(action: impl ToString) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action: action.to_string(), cause: cause.into() }
    }
}
