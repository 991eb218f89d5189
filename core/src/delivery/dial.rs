//! Dialling and knocking (rules R6 and R7).

use super::Delivery;
use super::member::LinkNotices;
use super::session::Role;
use crate::action::Cause;
use crate::event::Fault;
use crate::names::{Connection, KNOCK};
use crate::report::Path;
use crate::storage::Storage;
use crate::table::LinkIndex;
use crate::time::Nanos;

impl<S: Storage> Delivery<S> {
    /// Returns the link of a connection that is being dialled.
    pub(super) fn dialling(&self, connection: Connection) -> Option<LinkIndex> {
        let link = self.find_link(connection.link)?;
        (self.link(link).dialer().epoch() == Some(connection.epoch)).then_some(link)
    }

    /// Starts a link's dial or times it out, and returns when to look again.
    /// `responsive` says that the peer answers on some link.
    pub(super) fn poll_dial(&mut self, index: LinkIndex, responsive: bool) -> Option<Nanos> {
        let (link, session) = (self.link(index), self.session_of(index));
        if link.dialer().epoch().is_some() {
            return self.time_dial_out(index, responsive);
        }
        let state = &self.sessions[session];
        let dials = link.is_idle() && state.role == Role::Dialler;
        // A knock asks for a dial (rule R7), or carries an announcement (rule O2).
        let asks = link.is_idle() && !responsive;
        let announces = state.greeting.is_announcing() && (link.is_idle() || link.is_up());
        let knocks = (asks || announces) && self.peer_listens(session);
        if !(dials || knocks) || !self.is_usable(index) {
            return None;
        }
        if self.clock.now < link.dialer().redial_at() {
            return Some(link.dialer().redial_at());
        }
        self.links[index].link.dial(!dials, &self.clock);
        self.sessions[session].greeting.on_hello_sent();
        if !dials {
            self.took(Path::Knocked);
        }
        self.notify_link(index, LinkNotices::CONNECT);
        Some(self.clock.now + self.clock.dial)
    }

    /// Ends a link's dial if it has one that is overdue, and returns when to look again.
    pub(super) fn time_dial_out(&mut self, link: LinkIndex, impatient: bool) -> Option<Nanos> {
        let deadline = self.link(link).dialer().deadline(impatient, &self.clock)?;
        if self.clock.now < deadline {
            return Some(deadline);
        }
        self.took(Path::DialTimedOut);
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
