//! Failover: both ends fence a connection, and the sender resumes from the receiver's
//! acknowledgement (rules R1 to R5).

use super::log::Control;
use super::member::LinkNotices;
use super::session::Role;
use super::session::SessionEvents;
use super::{Client, Delivery};
use crate::action::Cause;
use crate::link::{Owed, Phase};
use crate::names::RailId;
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::wire::{LinkStatus, Malformed, Status, ensure};

/// Returns our rail and the peer's, for an entry that the peer wrote.
pub(super) fn rails_of(entry: &LinkStatus) -> (RailId, RailId) {
    (RailId(entry.reader_rail), RailId(entry.writer_rail))
}

impl<S: Storage> Delivery<S> {
    /// Takes the peer's Status (rule R2). A link that only the peer knew becomes ours too.
    pub(super) fn on_status(
        &mut self,
        session: SessionIndex,
        status: Status,
        client: &mut impl Client,
    ) -> Result<(), Malformed> {
        let sent = |entry| {
            let link = self.link_between(session, rails_of(entry));
            link.map_or(0, |link| self.link(link).window().sent())
        };
        ensure(status.0.iter().all(|entry| entry.received.get() <= sent(entry)))?;
        for entry in status.0 {
            let Ok(index) = self.open_link(session, rails_of(entry), client) else { continue };
            let link = self.link_mut(index);
            link.on_status(entry);
            if link.epochs().is_abandoned() {
                let was_dialling = link.epochs().phase() == Phase::Dialling;
                self.restart(index, Cause::PeerFenced);
                // This Status may have overtaken the answer that invites us to dial again (rule R10).
                let state = &self.sessions[session];
                if was_dialling && state.role != Role::Dialler && state.links.has_carrier() {
                    self.links[index].link.dialer_mut().on_overtaken(&self.clock);
                }
            } else if link.is_idle() {
                if self.raise_floor(index) {
                    self.took(Detour::FloorAdopted);
                }
            } else {
                // An earlier epoch's log may be waiting while the next is dialled.
                self.recover_if_fenced(index);
            }
        }
        Ok(())
    }

    /// Has the driver fence a link's connection, if it has one (rule R3).
    pub fn restart(&mut self, index: LinkIndex, cause: Cause) {
        let member = &mut self.links[index];
        if !matches!(member.link.epochs().phase(), Phase::Up | Phase::Dialling) {
            return;
        }
        // After a Close or a Suspend, the far end is expected to hang up.
        let (session, state) = (member.session, &self.sessions[member.session]);
        let cause = match cause {
            Cause::Fault | Cause::PeerFenced if state.life.expects_hang_up() => Cause::PeerEnded,
            Cause::Fault | Cause::PeerFenced if state.suspension.is_peer_suspended() => {
                Cause::Suspended
            }
            _ => cause,
        };
        let mut notices = LinkNotices::RESTART;
        notices.set(LinkNotices::END_KNOCK, member.link.dialer().is_knocking());
        let failed = member.link.restart(cause, &self.clock);
        if failed {
            self.took(match cause {
                Cause::Suspicion => Detour::RestartOnSuspicion,
                Cause::PeerFenced => Detour::RestartOnPeerFence,
                Cause::Silence => Detour::RestartOnSilence,
                Cause::Malformed => Detour::RestartOnMalformed,
                Cause::Damaged => Detour::RestartOnDamage,
                Cause::Slow => Detour::RestartOnSlowness,
                _ => Detour::RestartOnFault,
            });
            self.demote(index);
        }
        // A Suspend speaks only for its own connection.
        self.logs.forget_control(index, Control::Suspend);
        self.notify_link(index, notices);
        self.elect(session);
        if failed {
            self.spread_news(index);
        }
    }

    /// Raises the floor of an idle link, and recovers its log if it can. Says whether the floor rose.
    pub(super) fn raise_floor(&mut self, link: LinkIndex) -> bool {
        let rose = self.link_mut(link).raise_floor();
        if rose {
            // Every link tells the peer, as any of them may be dead (rule R4).
            self.owe_on(self.session_of(link), Owed::STATUS, |_| true);
        }
        self.recover_if_fenced(link);
        rose
    }

    fn recover_if_fenced(&mut self, link: LinkIndex) {
        if self.link(link).epochs().can_recover() {
            self.recover(link);
        }
    }

    /// Splits a fenced link's log at the peer's final acknowledgement (rule R5). The services then
    /// take the two parts with [`Self::pop_delivered`] and [`Self::pop_lost`].
    pub(super) fn recover(&mut self, link: LinkIndex) {
        let recovered = self.link_mut(link).recover();
        self.inline -= recovered.inline;
        if recovered.acked_late {
            self.took(Detour::AckedAfterFence);
        }
        if recovered.resend {
            self.notify_link(link, LinkNotices::RESEND);
        }
        self.raise(self.session_of(link), SessionEvents::RECOVERED);
    }
}
