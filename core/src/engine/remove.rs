//! Removing peers, and freeing what they held (rule E6).

use core::time::Duration;

use super::{ENVELOPES, Engine};
use crate::names::PeerId;
use crate::request::CallError;
use crate::state::{Inbound, Life, Rest, Stage};
use crate::storage::Storage;
use crate::table::{NONE, some};

impl<S: Storage> Engine<S> {
    /// [Closes](Self::close) to a peer, and when it has ended drops its unmatched messages and frees
    /// its links. Only enough is kept to refuse its dials. If both ends [add](Self::add_peer) each
    /// other again they start afresh, and the old name is void. Adding it before it has ended cuts the close short.
    ///
    /// # Errors
    /// If the peer is unknown.
    pub fn remove_peer(&mut self, peer: PeerId, timeout: Duration) -> Result<(), CallError> {
        self.close(peer, timeout)?;
        self.peers[peer.0.index].removed = true;
        match some(self.peers[peer.0.index].session) {
            Some(session) => self.tend_now(session),
            None => self.forget_if_superseded(peer.0.index),
        }
        Ok(())
    }

    /// Frees a removed peer that no longer stands for its identity.
    pub(super) fn forget_if_superseded(&mut self, index: u32) {
        let peer = self.peers[index];
        if peer.removed
            && peer.session == NONE
            && self.latest_incarnation(peer.identity.id) != Some(index)
        {
            self.peers.remove(index);
        }
    }

    /// Whether a session has ended and is to be freed.
    pub(super) fn is_removed(&self, session: u32) -> bool {
        let session = &self.sessions[session];
        matches!(session.life, Life::Ended(_)) && self.peers[session.peer.index].removed
    }

    /// Frees a removed session once nothing refers to it, and says whether it did.
    pub(super) fn free_session(&mut self, index: u32) -> bool {
        let mut from = 0;
        while self.sessions[index].granting[ENVELOPES].stored > 0
            && let Some(message) = self.messages.position(from, |message: &Inbound| {
                message.label.source == index && message.stage == Stage::Unmatched
            })
        {
            self.unmatched.remove(&mut self.messages, message);
            self.copy_out(message, NONE);
            from = message + 1;
        }
        let session = &self.sessions[index];
        let listed = session
            .links
            .iter()
            .any(|&link| self.links[link].ready || !self.links[link].notices.is_empty());
        let held = session.granting[ENVELOPES].stored > 0 || session.transfers > 0;
        if listed
            || held
            || !session.notices.is_empty()
            || matches!(session.rest, Rest::Telling | Rest::Fencing)
        {
            return false;
        }
        let peer = session.peer.index;
        for link in self.links_of(index) {
            self.links.remove(link);
        }
        self.sessions.remove(index);
        self.peers[peer].session = NONE;
        self.forget_if_superseded(peer);
        true
    }
}
