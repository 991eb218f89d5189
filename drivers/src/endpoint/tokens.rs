//! Operations that are known by the caller's tokens. Bindings for other languages stand on these.

use rerail_core::{CallError, Claim, Message, Selector};

use super::request::State;
use super::{Endpoint, Request};
use crate::memory::{Bytes, Completion, Listener, Outcome, Piece, Token};

/// How a send has begun. No later release adds to this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Started {
    /// It was copied, and so is complete. Its token does not come back.
    Complete,
    /// Its token comes back in a [`Completion`].
    Pending,
}

/// # Tokens
///
/// A [`Request`] owns its buffer, and must be kept until it is waited for. These calls borrow the
/// caller's memory instead, and return no handle. Each operation carries a [`Token`], which comes
/// back among the [`completions`](Self::completions), so the caller needs no table of its own.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// let mut buffers = [[0; 5]; 2];
/// for (tag, buffer) in (0..).zip(&mut buffers) {
///     let piece = Piece { start: buffer.as_mut_ptr(), len: buffer.len() };
///     // SAFETY: the buffers are left alone until their tokens have come back.
///     unsafe { endpoint.start_receive(Selector::new(peer, tag), &[piece], Token::from(100 + tag)) }?;
/// }
/// endpoint.send_copy(Message::new(peer, 1), b"first")?;
/// endpoint.send_copy(Message::new(peer, 0), b"later")?;
/// let mut tokens = Vec::new();
/// while tokens.len() < 2 {
///     endpoint.poll();
///     tokens.extend(endpoint.completions().map(|done| done.token.id));
/// }
/// assert_eq!((tokens, buffers), (vec![101, 100], [*b"later", *b"first"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl Endpoint {
    /// As [`send`](Self::send), of the bytes in `pieces`. The list itself can be reused at once.
    ///
    /// # Errors
    /// As [`send`](Self::send).
    ///
    /// # Safety
    /// The pieces must be initialised, and stay valid and unchanged until the send is complete or the
    /// endpoint is dropped.
    #[inline]
    pub unsafe fn start_send(
        &mut self,
        message: Message,
        pieces: &[Piece],
        token: Token,
    ) -> Result<Started, CallError> {
        // SAFETY: the caller's promise lasts until the completion, after which the bytes are never read.
        let bytes = unsafe { Bytes::lent(pieces, false) };
        let buffer = self.send_lent(message, bytes, Listener::Token(token))?;
        Ok(buffer.map_or(Started::Complete, |_| Started::Pending))
    }

    /// As [`receive`](Self::receive), into `pieces`, which need not be initialised. The list itself
    /// can be reused at once.
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    ///
    /// # Safety
    /// The pieces must stay valid, and nothing but this endpoint's receives may use them, until the
    /// receive is complete or the endpoint is dropped.
    #[inline]
    pub unsafe fn start_receive(
        &mut self,
        selector: Selector,
        pieces: &[Piece],
        token: Token,
    ) -> Result<(), CallError> {
        let name = self.begin_receive(selector, Piece::total_len(pieces))?;
        // SAFETY: the caller's promise lasts until the completion, after which the bytes are never used.
        let bytes = unsafe { Bytes::lent(pieces, true) };
        self.track(bytes, name, Listener::Token(token));
        Ok(())
    }

    /// As [`start_receive`](Self::start_receive), of a [claimed](Self::claim) message.
    ///
    /// # Errors
    /// As [`receive_claimed`](Self::receive_claimed).
    ///
    /// # Safety
    /// As [`start_receive`](Self::start_receive).
    pub unsafe fn start_claimed(
        &mut self,
        claim: Claim,
        pieces: &[Piece],
        token: Token,
    ) -> Result<(), CallError> {
        // SAFETY: as in `start_receive`.
        let bytes = unsafe { Bytes::lent(pieces, true) };
        let name = self.begin_claimed(claim, bytes.len())?;
        self.track(bytes, name, Listener::Token(token));
        Ok(())
    }

    /// Gives up a request's handle for a token. Its buffer is dropped when it is complete.
    pub fn hand_over<T, B>(&mut self, request: Request<T, B>, token: Token) {
        let operations = &mut self.host.memory.operations;
        match request.state {
            State::Copied(_) => {
                operations.announce(Listener::Token(token), Outcome::Sent(Ok(())), 0)
            }
            State::Pending(handle) => {
                operations.set_listener(self.handles.redeem(handle), Listener::Token(token))
            }
        }
    }

    /// Takes the completions of operations that have tokens, oldest first, as far as the iterator is
    /// advanced. This makes no progress.
    #[inline]
    pub fn completions(&mut self) -> impl ExactSizeIterator<Item = Completion> {
        self.host.memory.operations.completions()
    }

    /// As [`cancel`](Self::cancel), of an operation whose token has this `id`.
    pub fn cancel_token(&mut self, id: u64) -> bool {
        let name = self.host.memory.operations.find_token(id);
        self.cancel_operation(name)
    }

    /// Cancels every operation with a token that can be cancelled, and says whether any is left.
    pub fn cancel_tokens(&mut self) -> bool {
        let names: Vec<_> = self.host.memory.operations.with_tokens().collect();
        names.into_iter().for_each(|(_, name)| _ = self.cancel_operation(Some(name)));
        self.host.memory.operations.with_tokens().next().is_some()
    }
}
