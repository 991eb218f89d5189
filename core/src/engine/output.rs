//! Output: work for links, and actions.

use super::Engine;
use crate::action::{Action, Post};
use crate::names::{Connection, MAX_HEADER, ReceiveId, SendId};
use crate::request::{Completion, Envelope};
use crate::storage::Storage;

/// # Output
impl<S: Storage> Engine<S> {
    /// Whether there may be output. If not, [`poll`](Self::poll) and
    /// [`poll_ready`](Self::poll_ready) would both give nothing.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.has_actions() | self.may_be_ready()
    }

    #[inline]
    pub(crate) fn may_be_ready(&self) -> bool {
        self.delivery.may_be_ready()
    }

    /// The next connection that may have something to [`pull`](Self::pull).
    ///
    /// It need not be named again until a pull on it has returned `None`. After that, do not pull
    /// from it until it is named again: it may have left its turn to a link that has no room yet.
    #[inline]
    pub fn poll_ready(&mut self) -> Option<Connection> {
        self.delivery.poll_ready()
    }

    /// The next piece of work for a connection. The header of its frame, if it has one, is
    /// written to the start of `header`. Pull only what can be posted: it cannot be put back.
    #[inline]
    pub fn pull(&mut self, connection: Connection, header: &mut [u8; MAX_HEADER]) -> Option<Post> {
        let link = self.delivery.live(connection).filter(|&link| self.delivery.claim_room(link))?;
        self.services.pull(&mut self.delivery, link, header)
    }

    /// Whether there are actions that must come before any completion.
    #[inline]
    fn has_duties(&self) -> bool {
        self.services.has_memory_actions() | self.delivery.has_link_notices()
    }

    #[inline]
    fn has_actions(&self) -> bool {
        let Self { delivery, services } = self;
        self.has_duties()
            | services.has_received()
            | services.has_sent()
            | delivery.has_peer_notices()
    }

    /// The next thing to do or to know. Call it until it returns `None`.
    #[inline]
    pub fn poll(&mut self) -> Option<Action> {
        if self.has_actions() { self.poll_any() } else { None }
    }

    fn poll_any(&mut self) -> Option<Action> {
        let Self { delivery, services } = self;
        (services.poll_memory_action(delivery))
            .or_else(|| delivery.poll_link_action())
            .or_else(|| services.poll_received().map(Action::Received))
            .or_else(|| services.poll_sent().map(Action::Sent))
            .or_else(|| delivery.poll_peer_action(|session| services.is_exhausted(session)))
    }

    /// As [`poll`](Self::poll), but only if the next action is [`Action::Received`]. It is quicker.
    #[inline]
    pub fn poll_received(&mut self) -> Option<Completion<ReceiveId, Envelope>> {
        if !self.services.has_received() || self.has_duties() {
            return None;
        }
        self.services.poll_received()
    }

    /// As [`poll`](Self::poll), but only if the next action is [`Action::Sent`]. It is quicker.
    #[inline]
    pub fn poll_sent(&mut self) -> Option<Completion<SendId, ()>> {
        if !self.services.has_sent() || self.has_duties() || self.services.has_received() {
            return None;
        }
        self.services.poll_sent()
    }
}
