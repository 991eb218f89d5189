//! Adding and removing our rails, and mapping them out and in (rules O1 and O2).

use super::{Client, Delivery};
use crate::action::Cause;
use crate::names::{PeerId, RailId};
use crate::request::CallError;
use crate::settings::{Rail, SettingError};
use crate::storage::Storage;
use crate::table::SessionIndex;

impl<S: Storage> Delivery<S> {
    /// Describes a rail, or with `None` removes it.
    pub fn set_rail(&mut self, id: RailId, rail: Option<Rail>) -> Result<(), SettingError> {
        rail.map_or(Ok(()), |rail| rail.check(self.settings.eager_limit))?;
        self.rails.set(id, rail)?;
        self.for_each_session(Self::apply_mapping);
        Ok(())
    }

    /// Maps a rail out or in, for one peer or for all.
    pub fn set_mapped_out(
        &mut self,
        rail: RailId,
        peer: Option<PeerId>,
        out: bool,
        client: &mut impl Client,
    ) -> Result<(), CallError> {
        self.rails.get(rail).ok_or(CallError::UnknownRail)?;
        let map = |delivery: &mut Self, session: SessionIndex| {
            delivery.sessions[session].mapped_out.set(rail, out);
            delivery.apply_mapping(session);
        };
        match peer {
            Some(peer) => {
                // A peer that is closing takes no new sends, but still has links.
                let in_use = self.session_in_use(peer);
                let session = in_use.map_or_else(|| self.use_peer(peer, client), Ok)?;
                map(self, session);
            }
            None => {
                self.rails.set_mapped_out(rail, out);
                self.for_each_session(map);
            }
        }
        Ok(())
    }

    /// Returns the session of a peer that needs links: it has been used, has not ended, and is not
    /// this end itself.
    pub fn session_in_use(&self, peer: PeerId) -> Option<SessionIndex> {
        let session = self.peers.find(peer)?.session?;
        (!self.is_loopback(session) && self.end(session).is_none()).then_some(session)
    }

    pub fn announce(&mut self) {
        self.for_each_session(|delivery, session| {
            let listens = delivery.peer_listens(session);
            delivery.sessions[session].greeting.announce(listens);
            delivery.apply_mapping(session);
        });
    }

    /// Fences the links that are not usable, and lets the others dial at once.
    pub(super) fn apply_mapping(&mut self, session: SessionIndex) {
        let running = self.sessions[session].suspension.is_running();
        for link in self.links_of(session) {
            if self.is_usable(link) {
                let dialer = self.link_mut(link).dialer_mut();
                dialer.skip_pause();
                dialer.reset_backoff();
            } else {
                self.hang_up(link, if running { Cause::MappedOut } else { Cause::Suspended });
                self.link_mut(link).dialer_mut().forget_refusal();
            }
        }
        self.fire_timer_now(session);
    }
}
