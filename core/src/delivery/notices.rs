//! What the layers above must hear of links and peers. Each notice is a flag on its link or its
//! session until it is polled, so no queue can overflow.

use super::Delivery;
use super::member::LinkNotices;
use super::session::{PeerNotices, SessionEvents};
use crate::action::{Action, Cause};
use crate::link::Phase;
use crate::names::{Connection, KNOCK};
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};

impl<S: Storage> Delivery<S> {
    pub(super) fn notify_link(&mut self, link: LinkIndex, notice: LinkNotices) {
        if self.links[link].notices.is_empty() {
            self.link_notices.push_back(&mut self.links, link);
        }
        self.links[link].notices.insert(notice);
    }

    /// Asks a link's driver what has become of its frames, unless that has just been done (rule H13).
    pub(super) fn check(&mut self, link: LinkIndex) {
        if self.links[link].link.inquiry_mut().ask(&self.clock) {
            self.notify_link(link, LinkNotices::CHECK);
        }
    }

    pub(super) fn notify_peer(&mut self, session: SessionIndex, notice: PeerNotices) {
        if self.sessions[session].notices.is_empty() {
            self.peer_notices.push_back(&mut self.sessions, session);
        }
        self.sessions[session].notices.insert(notice);
    }

    pub fn notify_exhausted(&mut self, session: SessionIndex) {
        self.notify_peer(session, PeerNotices::EXHAUSTED);
    }

    pub(super) fn raise(&mut self, session: SessionIndex, event: SessionEvents) {
        if self.sessions[session].events.is_empty() {
            self.events.push_back(&mut self.sessions, session);
        }
        self.sessions[session].events.insert(event);
    }

    /// Returns what has happened to a session. The services must hear of all such events before
    /// the engine's call returns.
    pub fn poll_events(&mut self) -> Option<(SessionIndex, SessionEvents)> {
        let session = self.events.pop_front(&mut self.sessions)?;
        Some((session, core::mem::take(&mut self.sessions[session].events)))
    }

    #[inline]
    pub fn has_link_notices(&self) -> bool {
        !self.link_notices.is_empty()
    }

    #[inline]
    pub fn has_peer_notices(&self) -> bool {
        !self.peer_notices.is_empty()
    }

    pub fn poll_link_action(&mut self) -> Option<Action> {
        loop {
            let link = self.link_notices.front()?;
            let notices = &mut self.links[link].notices;
            let notice = notices.iter().next().unwrap_or_default();
            notices.remove(notice);
            if notices.is_empty() {
                self.link_notices.pop_front(&mut self.links);
            }
            if let Some(action) = self.link_action(link, notice) {
                return Some(action);
            }
        }
    }

    /// Returns the action for a notice, unless the link has moved on since.
    fn link_action(&mut self, index: LinkIndex, notice: LinkNotices) -> Option<Action> {
        let current = self.connection(index);
        let in_epoch = |epoch| Connection { epoch, ..current };
        let link = self.link(index);
        let dial = link.dialer().epoch().map(in_epoch);
        Some(match (notice, link.epochs().phase()) {
            (LinkNotices::RESEND, _) => {
                let lost = self.link_mut(index).take_lost()?;
                self.inline -= lost.amount;
                Action::Resend { connection: in_epoch(lost.epoch), acked: lost.acked }
            }
            (LinkNotices::RESTART, Phase::Fencing(cause)) => Action::Restart(current, cause),
            (LinkNotices::END_KNOCK, _) => Action::Restart(in_epoch(KNOCK), Cause::Dial),
            (LinkNotices::CONNECT, _) => {
                let (peer, (local, remote)) = (self.peer_id(self.session_of(index)), link.rails());
                Action::Connect { connection: dial?, peer, local, remote }
            }
            (LinkNotices::CHECK, Phase::Up) => Action::Check(current),
            (LinkNotices::CHECK, _) => Action::Check(dial?),
            (LinkNotices::RESTORED, Phase::Up) => Action::Restored(current),
            (LinkNotices::SET_ASIDE, Phase::Up) => Action::SetAside(current),
            _ => return None,
        })
    }

    /// Returns the next action about a peer. `exhausted` says whether that notice still holds.
    pub fn poll_peer_action(&mut self, exhausted: impl Fn(SessionIndex) -> bool) -> Option<Action> {
        loop {
            let session = self.peer_notices.front()?;
            let notices = &mut self.sessions[session].notices;
            let notice = notices.iter().next().unwrap_or_default();
            notices.remove(notice);
            if notices.is_empty() {
                self.peer_notices.pop_front(&mut self.sessions);
            }
            let peer = self.peer_id(session);
            let action = match notice {
                PeerNotices::FIRST_USE => Some(Action::FirstUse(peer)),
                PeerNotices::EXHAUSTED => exhausted(session).then_some(Action::Exhausted(peer)),
                PeerNotices::UNREACHABLE => {
                    self.end(session).is_none().then_some(Action::Unreachable(peer))
                }
                _ => self.end(session).map(|end| Action::PeerEnded(peer, end)),
            };
            if action.is_some() {
                return action;
            }
        }
    }
}
