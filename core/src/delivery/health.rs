//! Keepalives, and what a peer's links show of each other's health (rules H1 to H6, H8, H11 and H13).

use super::Delivery;
use super::member::LinkNotices;
use super::recovery::rails_of;
use super::session::{PeerNotices, SilenceStep};
use crate::action::Cause;
use crate::link::Owed;
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::time::Nanos;
use crate::wire::{Advice, Malformed, Status};

impl<S: Storage> Delivery<S> {
    pub(super) fn on_keepalive(&mut self, link: LinkIndex) {
        self.owe(link, Owed::KEEPALIVE_ACK);
        self.prompt(self.session_of(link));
    }

    /// Takes the answer to a keepalive. It shows that the peer is running, so its Status is
    /// evidence against any link that has stalled (rule H3).
    pub(super) fn on_keepalive_ack(
        &mut self,
        link: LinkIndex,
        status: Status,
        advice: Advice,
    ) -> Result<(), Malformed> {
        let session = self.session_of(link);
        let has_backlog = self.link(link).pacer().has_backlog();
        let took = self.links[link].link.health_mut().on_keepalive_ack(has_backlog, &self.clock)?;
        if self.link(link).health().needs_round_trip() {
            self.send_keepalive(link);
        }
        if self.link(link).health().is_on_probation() {
            self.arm_timer(session);
        }
        if self.links[link].link.health_mut().on_progress(&self.clock) {
            self.on_stall_ended(link);
        }
        if self.on_race_answer(link, took, advice) {
            self.send_keepalives(session);
        }
        // An answer may have waited long for our turn, and says nothing of that time.
        let prompt = self.clock.tick + self.link(link).health().rtt().unwrap_or(0);
        let last_turn = (self.clock.now - took).max(self.sessions[session].activity.fired_at());
        let written_at = self.clock.now.min(last_turn + prompt);
        for entry in status.0 {
            let Some(other) = self.link_between(session, rails_of(entry)) else { continue };
            self.link_mut(other).dialer_mut().on_peer_turn();
            let company = self.company(other);
            if self.links[other].link.is_shown_dead((entry, written_at), company, &self.clock) {
                self.restart(other, Cause::Suspicion);
            } else if self.link(other).health().is_stalled() {
                let rivals = self.rivals(other);
                if self.links[other].link.is_shown_too_slow(&rivals, &self.clock) {
                    self.restart(other, Cause::Slow);
                }
            }
        }
        Ok(())
    }

    /// Stops scheduling on a link that has work outstanding and makes no progress (rule H1).
    pub(super) fn watch_for_stall(&mut self, link: LinkIndex) {
        let company = self.company(link);
        if self.links[link].link.watch_for_stall(company, &self.clock) {
            self.took(Detour::Stalled);
            self.elect(self.session_of(link));
            self.have_path_tested(link, self.clock.now);
        }
        if self.link(link).is_worth_a_check(&self.clock) {
            self.check(link);
        }
    }

    /// Ends a link's probation once it is served, and returns when to look again (rule H6).
    pub(super) fn poll_probation(&mut self, link: LinkIndex) -> Option<Nanos> {
        let deadline = self.link(link).health().probation_deadline()?;
        if self.clock.now < deadline {
            return Some(deadline);
        }
        self.link_mut(link).end_probation();
        self.took(Detour::Restored);
        self.notify_link(link, LinkNotices::RESTORED);
        self.elect(self.session_of(link));
        self.race_soon(self.session_of(link));
        None
    }

    /// While nothing is heard from a peer, restarts its links in turn. Those whose path is alive
    /// are spared for a time (rules H4 and H5). `awaited` says that requests wait for the peer, and
    /// `needed` that they or the services do.
    pub(super) fn watch_for_silence(
        &mut self,
        session: SessionIndex,
        elapsed: Nanos,
        awaited: bool,
        needed: bool,
    ) {
        match self.sessions[session].silence.on_timer(elapsed, awaited, &self.clock) {
            SilenceStep::Wait => {}
            SilenceStep::CheckPaths => {
                for link in self.links_of(session) {
                    self.link_mut(link).health_mut().set_path_alive(false);
                    if self.link(link).is_connected() {
                        self.notify_link(link, LinkNotices::CHECK);
                    }
                }
            }
            SilenceStep::Restart { turn, patient } => {
                if needed {
                    self.report_if_unreachable(session);
                }
                self.restart_for_silence(session, turn, patient);
                // A fresh frame gives the next check something to go by.
                self.owe_on(session, Owed::STATUS, |_| true);
            }
        }
    }

    /// Tells the embedder of a round of silence that no busy peer, suspension or close explains
    /// (rule H8).
    fn report_if_unreachable(&mut self, session: SessionIndex) {
        let suspension = self.sessions[session].suspension;
        let explained = suspension.is_peer_suspended()
            || !suspension.is_running()
            || self.sessions[session].life.expects_hang_up()
            || self.any_link(session, |link| link.leads_to_busy_peer(&self.clock));
        if !explained && self.sessions[session].silence.on_unreachable() {
            self.took(Detour::Unreachable);
            self.notify_peer(session, PeerNotices::UNREACHABLE);
        }
    }

    fn restart_for_silence(&mut self, session: SessionIndex, turn: usize, patient: bool) {
        let links = self.links_of(session);
        let link = |place: usize| self.link(links[place]);
        let in_turn = (turn..turn + links.len()).map(|place| place % links.len());
        let mut connected = in_turn.filter(|&place| link(place).is_connected()).peekable();
        if connected.peek().is_none() {
            return;
        }
        match connected.find(|&place| !(patient && link(place).health().is_path_alive())) {
            Some(place) => {
                self.sessions[session].silence.on_restart(place);
                self.end_dial(links[place], None);
                self.restart(links[place], Cause::Silence);
            }
            None => self.took(Detour::SilenceExcused),
        }
    }
}
