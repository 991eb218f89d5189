//! Dialling and knocking (rules R6 and R7).

use super::Engine;
use crate::action::Cause;
use crate::event::Fault;
use crate::names::Connection;
use crate::report::Path;
use crate::request::PeerEnd;
use crate::state::{Dial, KNOCK, Notices, Phase};
use crate::storage::Storage;
use crate::time::{Nanos, backoff};

impl<S: Storage> Engine<S> {
    /// The link of a connection that is being dialled.
    pub(super) fn dialling(&self, connection: Connection) -> Option<u32> {
        let dial = self.links.find(connection.link.0)?.dial?;
        (dial.epoch == connection.epoch).then_some(connection.link.0.index)
    }

    /// Starts or times out a link's dial. Returns when to look again.
    /// `awake` says that the peer answers on some link.
    pub(super) fn tend_dial(&mut self, index: u32, awake: bool) -> Option<Nanos> {
        let link = &self.links[index];
        let session = &self.sessions[link.session];
        if link.dial.is_some() {
            return self.time_dial_out(index, awake);
        }
        let idle = link.phase == Phase::Idle;
        let dials = idle && session.dials;
        // Rules R7 and O2.
        let knocks = ((idle && !awake) || (session.announces && (idle || link.is_up())))
            && self.peers[session.peer.index].listens;
        if !(dials || knocks) || !self.is_usable(index) {
            return None;
        }
        if self.now < link.redial_at {
            return Some(link.redial_at);
        }
        let link = &mut self.links[index];
        if dials {
            (link.phase, link.epoch) = (Phase::Dialling, link.floor);
        }
        link.dial = Some(Dial {
            epoch: if dials { link.epoch } else { KNOCK },
            began: self.now,
            reached: false,
        });
        link.redial_at =
            self.now + backoff(2 * self.timeouts.tick, link.failures, self.timeouts.dial);
        link.failures = link.failures.saturating_add(1);
        link.counters.0.dials += 1;
        self.sessions[link.session].greeted = true;
        if !dials {
            self.took(Path::Knocked);
        }
        self.notify_link(index, Notices::CONNECT);
        Some(self.now + self.timeouts.dial)
    }

    /// Ends a link's dial if it has one that is overdue. Returns when to look again.
    /// A busy peer's host takes a dial long before the peer answers it, so one that has got that
    /// far is overdue only if we are `impatient` (rule H5).
    pub(super) fn time_dial_out(&mut self, index: u32, impatient: bool) -> Option<Nanos> {
        let dial = self.links[index].dial.filter(|dial| impatient || !dial.reached)?;
        let due = dial.began + self.timeouts.dial * if dial.reached { 2 } else { 1 };
        if self.now < due {
            return Some(due);
        }
        self.took(Path::DialTimedOut);
        self.end_dial(index, None);
        Some(self.now + self.timeouts.tick)
    }

    /// Ends a dial or a knock, if one is under way. `refusal` says how the far host turned it down.
    pub(super) fn end_dial(&mut self, index: u32, refusal: Option<Fault>) {
        let link = &mut self.links[index];
        let Some(dial) = link.dial.take() else { return };
        link.refusal = refusal;
        let session = link.session;
        if dial.epoch == KNOCK {
            self.notify_link(index, Notices::END_KNOCK);
            self.heat(session);
        } else {
            self.restart(index, Cause::Dial);
        }
    }

    /// Ends both a link's connection and its knock, if it has them.
    pub(super) fn hang_up(&mut self, link: u32, cause: Cause) {
        self.restart(link, cause);
        self.end_dial(link, None);
    }

    pub(super) fn failed(&mut self, connection: Connection, fault: Fault) -> Option<()> {
        if let Some(link) = self.live(connection) {
            match fault {
                // Rule E4.
                Fault::Died => self.give_up(self.links[link].session, PeerEnd::Died),
                _ => self.restart(link, Cause::Fault),
            }
        } else {
            let link = self.dialling(connection)?;
            self.took(Path::DialFailed);
            self.end_dial(link, (fault != Fault::Broken).then_some(fault));
        }
        Some(())
    }

    pub(super) fn reached(&mut self, connection: Connection) -> Option<()> {
        let link = self.live(connection).or(self.dialling(connection))?;
        let link = &mut self.links[link];
        (link.excused, link.leads_there) = (true, true);
        if let Some(dial) = link.dial.as_mut().filter(|dial| dial.epoch == connection.epoch) {
            dial.reached = true;
        }
        Some(())
    }

    /// The peer has work, so we dial for it for a while.
    pub(super) fn prompt(&mut self, session: u32) {
        self.sessions[session].prompted_until =
            self.now + 2 * self.timeouts.dial.max(self.timeouts.probe);
        self.heat(session);
    }
}
