//! Dialling, knocking and inviting (rules R6, R7, R10 and R11).

use super::Delivery;
use super::member::LinkNotices;
use super::session::Role;
use crate::action::Cause;
use crate::event::Fault;
use crate::link::Pace;
use crate::names::{Connection, KNOCK};
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::LinkIndex;
use crate::time::Nanos;

/// How much a session needs one more link to be up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// The session is idle, and the peer can reach it or has never met it.
    None,
    /// The session is idle, and has lost all its links.
    Reachability,
    /// The peer is wanted, and answers on some link.
    Redundancy,
    /// The peer is wanted, and answers on none.
    Contact,
}

impl<S: Storage> Delivery<S> {
    /// Returns the link of a connection that is being dialled.
    pub(super) fn dialling(&self, connection: Connection) -> Option<LinkIndex> {
        let link = self.find_link(connection.link)?;
        (self.link(link).dialer().epoch() == Some(connection.epoch)).then_some(link)
    }

    /// Starts a link's dial or times it out, and returns when to look again. A link that is not
    /// `chosen` is dialled only on an invitation.
    pub(super) fn poll_dial(
        &mut self,
        index: LinkIndex,
        need: Need,
        chosen: bool,
    ) -> Option<Nanos> {
        if self.link(index).dialer().epoch().is_some() {
            return self.time_dial_out(index, matches!(need, Need::Redundancy | Need::Contact));
        }
        let (due, knock) =
            self.next_dial(index, chosen.then_some(need)).filter(|_| self.is_usable(index))?;
        if self.clock.now < due {
            return Some(due);
        }
        self.links[index].link.dial(knock, &self.clock);
        let session = self.session_of(index);
        self.sessions[session].greeting.on_hello_sent();
        if knock {
            self.took(Detour::Knocked);
        }
        if need == Need::Reachability {
            self.took(Detour::DialledWhileIdle);
        }
        self.notify_link(index, LinkNotices::CONNECT);
        Some(self.clock.now + self.clock.dial)
    }

    /// Returns when a link is to be dialled next, if at all, and whether that is only a knock.
    fn next_dial(&self, index: LinkIndex, need: Option<Need>) -> Option<(Nanos, bool)> {
        let (link, session) = (self.link(index), self.session_of(index));
        if let Some(due) = link.dialer().invited_at().filter(|_| link.is_idle()) {
            return Some((due, false));
        }
        let state = &self.sessions[session];
        let dials = link.is_idle() && state.role == Role::Dialler;
        let pace = match need? {
            // A knock can carry an announcement even while its link is up (rule O2).
            _ if state.greeting.is_announcing() && (link.is_idle() || link.is_up()) => Pace::Quick,
            _ if !link.is_idle() => return None,
            Need::Contact => Pace::Quick,
            Need::Redundancy if dials => Pace::Quick,
            Need::Redundancy => Pace::Slow,
            Need::Reachability if !link.dialer().was_dialled_by_peer() => Pace::Idle,
            Need::Reachability | Need::None => return None,
        };
        let knocks = !dials && self.peer_listens(session);
        (dials || knocks).then(|| (link.dialer().redial_at(pace, &self.clock), knocks))
    }

    /// Takes a dial in `epoch` that cannot become the link. Says whether the peer is invited to dial
    /// again in earnest (rule R10).
    pub(super) fn invite(&mut self, index: LinkIndex, epoch: u64) -> bool {
        let (link, role) = (self.link(index), self.sessions[self.session_of(index)].role);
        if role != Role::Dialler || link.is_up() || !self.is_usable(index) {
            return false;
        }
        if epoch == KNOCK {
            // Our own dial goes on, as the peer may have accepted it since it knocked.
            return link.dialer().seems_blocked(&self.clock);
        }
        // The peer uses each epoch once, so it cannot accept a dial of ours in the one that it dials.
        if link.dialer().epoch() == Some(epoch) {
            self.took(Detour::DialYielded);
            self.end_dial(index, None);
        }
        self.links[index].link.dialer_mut().make_way(&self.clock);
        true
    }

    /// Ends a link's dial if it has one that is overdue, and returns when to look again.
    fn time_dial_out(&mut self, link: LinkIndex, waits: bool) -> Option<Nanos> {
        let deadline = self.link(link).dialer().deadline(waits, &self.clock)?;
        if self.clock.now < deadline {
            return Some(deadline);
        }
        self.took(Detour::DialTimedOut);
        self.end_dial(link, None);
        Some(self.clock.now + self.clock.tick)
    }

    /// Ends a dial or a knock, if one is under way. `refusal` says how the far host turned it down.
    pub(super) fn end_dial(&mut self, link: LinkIndex, refusal: Option<Fault>) {
        match self.link_mut(link).dialer_mut().fail(refusal) {
            Some(KNOCK) => {
                self.notify_link(link, LinkNotices::END_KNOCK);
                self.arm_timer(self.session_of(link));
            }
            Some(_) => self.restart(link, Cause::Dial),
            None => {}
        }
    }

    /// Ends both a link's connection and its knock, if it has them.
    pub(super) fn hang_up(&mut self, link: LinkIndex, cause: Cause) {
        self.restart(link, cause);
        self.end_dial(link, None);
    }
}
