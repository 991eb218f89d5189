//! Handing out actions. Each is state of its link, peer or request until polled, so none can overflow a queue.

use super::Engine;
use crate::action::{Action, Cause};
use crate::names::{ReceiveId, RegionId, SendId};
use crate::request::{Completion, Envelope, RequestError};
use crate::state::{KNOCK, Notices, PeerNotices, Phase, Progress};
use crate::storage::Storage;

impl<S: Storage> Engine<S> {
    /// The next thing to do or to know. Call it until it returns `None`.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Action> {
        if self.has_actions() { self.poll_any() } else { None }
    }

    /// Whether there may be output. If not, [`poll`](Self::poll) and
    /// [`poll_ready`](Self::poll_ready) would both give nothing.
    #[inline(always)]
    pub fn has_output(&self) -> bool {
        self.has_actions() | self.may_be_ready()
    }

    #[inline(always)]
    fn has_actions(&self) -> bool {
        self.has_work()
            | !(self.received.is_empty() & self.sent.is_empty() & self.peer_notices.is_empty())
    }

    fn poll_any(&mut self) -> Option<Action> {
        if let Some(action) = self.poll_work() {
            return Some(action);
        }
        let received = self.poll_received().map(Action::Received);
        if let Some(action) = received.or_else(|| self.poll_sent().map(Action::Sent)) {
            return Some(action);
        }
        while let Some(session) = self.peer_notices.front() {
            if let Some(action) = self.poll_peer(session) {
                return Some(action);
            }
        }
        None
    }

    /// As [`poll`](Self::poll), but only if the next action is [`Action::Received`]. It is quicker.
    #[inline(always)]
    pub fn poll_received(&mut self) -> Option<Completion<ReceiveId, Envelope>> {
        if self.received.is_empty() || self.has_work() {
            return None;
        }
        let index = self.received.pop_front(&mut self.receives)?;
        let (id, receive) = self.receives.take(index);
        let result = receive.result?;
        Some(Completion { request: ReceiveId(id), buffer: receive.buffer, result })
    }

    /// As [`poll`](Self::poll), but only if the next action is [`Action::Sent`]. It is quicker.
    #[inline(always)]
    pub fn poll_sent(&mut self) -> Option<Completion<SendId, ()>> {
        if self.sent.is_empty() || self.has_work() || !self.received.is_empty() {
            return None;
        }
        let index = self.sent.pop_front(&mut self.sends)?;
        let (id, send) = self.sends.take(index);
        let result = match send.failure {
            Some(end) => Err(RequestError::PeerEnded(end)),
            None if send.progress.contains(Progress::CANCELLED) => Err(RequestError::Cancelled),
            None => Ok(()),
        };
        Some(Completion { request: SendId(id), buffer: send.transfer.buffer, result })
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        !(self.copies.is_empty() & self.withdrawals.is_empty() & self.link_notices.is_empty())
    }

    /// The actions that must come before completions.
    fn poll_work(&mut self) -> Option<Action> {
        if let Some(message) = self.copies.pop_front(&mut self.messages) {
            let own = self.sessions[self.messages[message].label.source].own;
            return Some(if own { self.move_own(message) } else { self.unstash(message) });
        }
        if let Some(region) = self.withdrawals.pop_front(&mut self.regions) {
            let id = RegionId(self.regions.id(region));
            self.regions.remove(region);
            return Some(Action::Withdraw(id));
        }
        while let Some(link) = self.link_notices.front() {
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
        None
    }

    /// The action for a notice, unless the link has moved on since.
    fn link_action(&self, index: u32, notice: Notices) -> Option<Action> {
        let link = &self.links[index];
        let current = self.connection(index, link.dial.map_or(link.epoch, |dial| dial.epoch));
        Some(match (notice, link.phase) {
            (Notices::RESTART, Phase::Fencing(cause)) => {
                Action::Restart(self.connection(index, link.epoch), cause)
            }
            (Notices::END_KNOCK, _) => Action::Restart(self.connection(index, KNOCK), Cause::Dial),
            (Notices::CONNECT, _) if link.dial.is_some() => Action::Connect {
                connection: current,
                peer: self.peer_id(link.session),
                local: link.local,
                remote: link.remote,
            },
            (Notices::CHECK | Notices::RESTORED, Phase::Up) => {
                let up = self.connection(index, link.epoch);
                if notice == Notices::CHECK { Action::Check(up) } else { Action::Restored(up) }
            }
            (Notices::CHECK, _) if link.dial.is_some() => Action::Check(current),

            _ => return None,
        })
    }

    /// The action for a peer's first notice, unless that no longer holds.
    #[cold]
    fn poll_peer(&mut self, index: u32) -> Option<Action> {
        let (peer, session) = (self.peer_id(index), &mut self.sessions[index]);
        let notice = session.notices.iter().next().unwrap_or_default();
        let (end, exhausted) = (session.life.end(), session.exhaustion_reported);
        session.notices.remove(notice);
        if session.notices.is_empty() {
            self.peer_notices.pop_front(&mut self.sessions);
        }
        match notice {
            PeerNotices::FIRST_USE => Some(Action::FirstUse(peer)),
            PeerNotices::EXHAUSTED => exhausted.then_some(Action::Exhausted(peer)),
            _ => end.map(|end| Action::PeerEnded(peer, end)),
        }
    }

    pub(super) fn notify_link(&mut self, link: u32, notice: Notices) {
        if self.links[link].notices.is_empty() {
            self.link_notices.push_back(&mut self.links, link);
        }
        self.links[link].notices.insert(notice);
    }

    pub(super) fn notify_peer(&mut self, session: u32, notices: PeerNotices) {
        if self.sessions[session].notices.is_empty() && !notices.is_empty() {
            self.peer_notices.push_back(&mut self.sessions, session);
        }
        self.sessions[session].notices.insert(notices);
    }
}
