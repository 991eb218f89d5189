//! What can go wrong with an endpoint.

use std::io;

use rerail_core::{CallError, PeerEnd, RequestError, SettingError};

/// What can go wrong with an endpoint.
///
/// Calls on the fast path have narrower errors, and some of those give a buffer back. All convert
/// to this one.
///
/// ```
/// fn ask(endpoint: &mut Endpoint, peer: PeerId) -> Result<Envelope, Error> {
///     endpoint.send_copy(Message::new(peer, 1), b"a question")?;
///     let request = endpoint.receive(Selector::new(peer, 1), vec![0; 4])?;
///     Ok(endpoint.wait(request).result?)
/// }
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let answer = ask(&mut endpoint, peer);
/// assert!(matches!(answer, Err(Error::Request(RequestError::Truncated(_)))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    /// A rail that was named does not exist. An endpoint fails for that only if it has no other.
    #[error("there is no rail {name:?}; this host has {}", existing.join(", "))]
    #[non_exhaustive]
    NoSuchRail {
        /// What was named.
        name: String,
        /// The rails that do exist.
        existing: Vec<String>,
    },
    /// A rail names a driver that this build lacks.
    #[error("this build has no {0} driver: build with the cargo feature `{0}`")]
    NotBuilt(&'static str),
    /// A driver cannot be used as it is made, or set.
    #[error("the driver {name:?} {problem}")]
    #[non_exhaustive]
    Driver {
        /// Its name.
        name: &'static str,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The list of rails selects none that is usable, or too many.
    #[error(
        "{} usable rails are selected, but an endpoint needs from 1 to 32",
        if *.0 == 0 { "no" } else { "more than 32" }
    )]
    RailCount(usize),
    /// The list selects some rails, but none of them works.
    #[non_exhaustive]
    #[error("no rail is usable: {}", problems.join("; "))]
    NoUsableRail {
        /// Each rail's name, and what is wrong with it.
        problems: Vec<String>,
    },
    /// Fewer rails lead to other hosts than [`Config::min_rails`](crate::Config::min_rails) asks for.
    #[error(
        "`min_rails` asks for {wanted} usable rails that leave the host, but there are {}: [{}]",
        usable.len(),
        usable.join(", ")
    )]
    #[non_exhaustive]
    TooFewRails {
        /// How many were asked for.
        wanted: u32,
        /// Those that there are.
        usable: Vec<String>,
    },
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
    /// No rail of ours can reach a rail's address on a peer's card.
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
    /// A call was refused: a peer was not added, or a request not started.
    #[error(transparent)]
    Call(#[from] CallError),
    /// A request failed, or a close found that one had.
    #[error(transparent)]
    Request(#[from] RequestError),
    /// A request was awaited with nothing to move its messages: see [`Undriven`](crate::Undriven).
    #[error("a request is awaited, but its endpoint has no progress thread and no pump")]
    Undriven,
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

impl From<PeerEnd> for Error {
    fn from(end: PeerEnd) -> Self {
        Self::Request(RequestError::PeerEnded(end))
    }
}

impl Error {
    /// Whether the caller's input is at fault, rather than the system or the peer.
    /// For the exit status of the `rerail` command. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn is_usage(&self) -> bool {
        !matches!(
            self,
            Self::Unreachable { .. }
                | Self::TooFewRails { .. }
                | Self::Call(_)
                | Self::Request(_)
                | Self::Undriven
                | Self::System { .. }
        )
    }

    /// For `map_err` in a driver: makes the error that says "cannot `action`", and why.
    ///
    /// ```
    /// # use rerail_drivers::Error;
    /// let error = Err::<(), _>(std::io::Error::other("no power")).map_err(Error::system("listen"));
    /// assert_eq!(error.unwrap_err().to_string(), "cannot listen: no power");
    /// ```
    pub fn system<E: Into<io::Error>>(action: impl ToString) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action: action.to_string(), cause: cause.into() }
    }
}
