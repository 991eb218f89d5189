//! Suspend and resume (rules O3 to O5).

use super::Delivery;
use super::log::Control;
use super::session::SuspendState;
use crate::action::Cause;
use crate::link::{Link, Load, Owed};
use crate::report::{Detour, Suspension};
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::time::Nanos;

impl<S: Storage> Delivery<S> {
    pub fn suspend(&mut self, timeout: Nanos) {
        if !self.suspender.suspend(self.sessions.len(), self.clock.now + timeout) {
            return;
        }
        self.for_each_session(|delivery, session| {
            delivery.sessions[session].suspension.set_state(SuspendState::Notifying);
            delivery.owe_on(session, Owed::SUSPEND, Link::is_up);
            delivery.elect(session);
            delivery.fire_timer_now(session);
        });
    }

    pub fn resume(&mut self) {
        if !self.suspender.resume() {
            return;
        }
        self.for_each_session(|delivery, session| {
            // Only a new hello can tell the peer, so even the links that are still up must go.
            for link in delivery.links_of(session) {
                delivery.hang_up(link, Cause::Suspended);
            }
            delivery.sessions[session].suspension.set_state(SuspendState::Running);
        });
        self.announce();
    }

    pub fn suspension(&self) -> Suspension {
        self.suspender.report()
    }

    /// Takes the peer's Suspend. A resume restarts every link, so this is the peer's first suspend
    /// since the link's hello.
    pub(super) fn on_suspend(&mut self, link: LinkIndex) {
        let member = &self.links[link];
        self.sessions[member.session]
            .suspension
            .on_peer_generation(member.peer_suspend_generation | 1);
    }

    /// Whether a peer has our Suspend on every link that is up, and nothing is in flight there.
    fn is_notified(&self, session: SessionIndex) -> bool {
        let quiet = |&index: &LinkIndex| {
            let (link, number) =
                (self.link(index), self.logs.last_control(index, Control::Suspend));
            let acked = number.is_some_and(|number| number < link.window().acked());
            !link.is_up() || (acked && link.pacer().posts(Load::Read) == 0)
        };
        self.any_link(session, Link::is_up) && self.sessions[session].links.all().iter().all(quiet)
    }

    /// Moves a session's suspension on.
    pub(super) fn advance_suspension(&mut self, session: SessionIndex) {
        let state = &self.sessions[session];
        if state.suspension.state() == SuspendState::Notifying {
            let nobody_to_notify = !state.greeting.has_met()
                || state.life.end().is_some()
                || state.suspension.is_peer_suspended();
            if nobody_to_notify
                || self.is_notified(session)
                || self.suspender.is_overdue(self.clock.now)
            {
                self.sessions[session].suspension.set_state(SuspendState::Fencing);
                self.apply_mapping(session);
            }
        }
        if self.sessions[session].suspension.state() == SuspendState::Fencing
            && !self.any_link(session, |link| !link.is_idle())
        {
            self.sessions[session].suspension.set_state(SuspendState::Suspended);
            self.suspender.on_session_suspended();
            self.took(Detour::Suspended);
        }
    }
}
