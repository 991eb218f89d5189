//! Our rails: adding and removing them, and mapping them out and in (rules O1 and O2).

use super::Engine;
use crate::action::Cause;
use crate::names::{MAX_RAILS, PeerId, RailId};
use crate::report::LinkState;
use crate::request::CallError;
use crate::settings::{Rail, SettingError, require};
use crate::state::{PeerNotices, Rest};
use crate::storage::Storage;

impl<S: Storage> Engine<S> {
    /// Describes a local rail. Links that are up keep their terms until they restart.
    ///
    /// # Errors
    /// If `id` or a field of `rail` is out of range.
    pub fn set_rail(&mut self, id: RailId, rail: Rail) -> Result<(), SettingError> {
        rail.check(self.settings.eager_limit)?;
        require(usize::from(id.0) < MAX_RAILS, "rail", "numbered below 32")?;
        self.rails[usize::from(id.0)] = Some(rail);
        self.for_each_session(Self::apply_mapping);
        Ok(())
    }

    /// Fences a rail's links, and dials them no more. They keep their counts, and go on
    /// if a rail gets this number again, whatever its address.
    pub fn remove_rail(&mut self, id: RailId) {
        if let Some(rail) = self.rails.get_mut(usize::from(id.0)) {
            *rail = None;
            self.for_each_session(Self::apply_mapping);
        }
    }

    /// Takes a rail out of use for one peer, or for all, later ones included. Its links are fenced,
    /// what was in flight on them moves to others, and the peer's dials to it are turned down.
    ///
    /// # Errors
    /// If the rail or the peer is unknown, or the peer is gone.
    pub fn map_out(&mut self, rail: RailId, peer: Option<PeerId>) -> Result<(), CallError> {
        self.map(rail, peer, |out, bit| out | bit)
    }

    /// Undoes [`map_out`](Self::map_out).
    ///
    /// # Errors
    /// As [`map_out`](Self::map_out).
    pub fn map_in(&mut self, rail: RailId, peer: Option<PeerId>) -> Result<(), CallError> {
        self.map(rail, peer, |out, bit| out & !bit)
    }

    fn map(
        &mut self,
        rail: RailId,
        peer: Option<PeerId>,
        change: fn(u32, u32) -> u32,
    ) -> Result<(), CallError> {
        self.rail(rail).ok_or(CallError::UnknownRail)?;
        let bit = 1 << rail.0;
        let map = |engine: &mut Self, session: u32| {
            engine.sessions[session].mapped_out = change(engine.sessions[session].mapped_out, bit);
            engine.apply_mapping(session);
        };
        match peer {
            Some(peer) => {
                // A peer that is closing takes no new sends, but still has links.
                let in_use = self.is_in_use(peer).then(|| self.peers[peer.0.index].session);
                let session =
                    in_use.map_or_else(|| self.open_session(peer, PeerNotices::FIRST_USE), Ok)?;
                map(self, session);
            }
            None => {
                self.mapped_out = change(self.mapped_out, bit);
                self.for_each_session(map);
            }
        }
        Ok(())
    }

    /// Swaps a hello with every peer that may have had one, idle ones too. Call it when our
    /// addresses have changed, if the embedder sends them along with hellos.
    pub fn announce(&mut self) {
        self.for_each_session(|engine, session| {
            let known = &mut engine.sessions[session];
            known.announces = known.greeted && engine.peers[known.peer.index].listens;
            engine.apply_mapping(session);
        });
    }

    pub(super) fn rail(&self, id: RailId) -> Option<Rail> {
        *self.rails.get(usize::from(id.0))?
    }

    fn is_mapped_in(&self, link: u32) -> bool {
        let link = &self.links[link];
        self.rail(link.local).is_some()
            && self.sessions[link.session].mapped_out >> link.local.0 & 1 == 0
    }

    /// Whether a link may have a connection.
    pub(super) fn is_usable(&self, link: u32) -> bool {
        self.is_mapped_in(link)
            && matches!(self.sessions[self.links[link].session].rest, Rest::Awake | Rest::Telling)
    }

    pub(super) fn link_state(&self, link: u32) -> LinkState {
        match self.links[link].state() {
            LinkState::Down if !self.is_mapped_in(link) => LinkState::MappedOut,
            state => state,
        }
    }

    /// Fences the links that are not usable, and lets the others dial at once.
    pub(super) fn apply_mapping(&mut self, session: u32) {
        let cause = if self.sessions[session].rest == Rest::Awake {
            Cause::MappedOut
        } else {
            Cause::Suspended
        };
        for link in self.links_of(session) {
            if self.is_usable(link) {
                (self.links[link].redial_at, self.links[link].failures) = (0, 0);
            } else {
                self.hang_up(link, cause);
                self.links[link].refusal = None;
            }
        }
        self.tend_now(session);
    }
}
