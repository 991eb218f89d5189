//! Telling a dead link from a busy peer (rules H1 to H6).

use super::Engine;
use crate::action::Cause;
use crate::report::Path;
use crate::state::{Link, Notices, Owes, Silence, Suspicion};
use crate::storage::Storage;
use crate::time::Nanos;
use crate::wire::{LinkStatus, Malformed, Status};

/// Answers in a row that must show no movement.
const STRIKES: u8 = 2;

impl<S: Storage> Engine<S> {
    /// A link's round trip, or a generous guess until it is measured.
    fn round_trip(&self, link: &Link) -> Nanos {
        link.round_trip.unwrap_or(self.timeouts.dial / 10)
    }

    pub(super) fn send_probe(&mut self, index: u32) {
        let link = &self.links[index];
        if link.is_up() && link.probe.is_none() {
            self.owe(index, Owes::PROBE);
        }
    }

    pub(super) fn hear_probe(&mut self, link: u32) {
        self.owe(link, Owes::ANSWER);
        self.prompt(self.links[link].session);
    }

    /// A round trip has ended on a link.
    #[inline]
    pub(super) fn note_progress(&mut self, link: u32) {
        if self.links[link].stalled.is_some() {
            self.end_stall(link);
        }
    }

    #[cold]
    fn end_stall(&mut self, index: u32) {
        let link = &mut self.links[index];
        (link.stalled, link.waiting_since) = (None, None);
        let session = link.session;
        self.took(Path::StallEnded);
        self.elect(session);
        self.heat(session);
    }

    /// Rule H1: stops scheduling on a link that has work outstanding and makes no progress.
    pub(super) fn watch_for_stall(&mut self, index: u32) {
        let link = &self.links[index];
        // The peer may hold a count back for two ticks.
        let limit = self.timeouts.stall.max(2 * (self.round_trip(link) + self.timeouts.tick));
        let link = &mut self.links[index];
        let progress = link.progress();
        if core::mem::replace(&mut link.progress_before, progress) != progress || !link.is_waiting()
        {
            link.waiting_since = None;
        }
        if link.is_responsive()
            && link.is_waiting()
            && self.now - *link.waiting_since.get_or_insert(self.now) >= limit
        {
            link.stalled = Some(Suspicion::default());
            let session = link.session;
            self.took(Path::Stalled);
            self.elect(session);
        }
    }

    pub(super) fn hear_answer(&mut self, index: u32, status: Status) -> Result<(), Malformed> {
        let link = &mut self.links[index];
        let asked_at = link.probe.take().ok_or(Malformed)?;
        link.measure_round_trip((self.now - asked_at).min(self.timeouts.dial));
        let session = link.session;
        if let Some(probation) = &mut link.probation {
            probation.round_trips = probation.round_trips.saturating_sub(1);
            if probation.round_trips > 0 {
                self.send_probe(index);
            }
            self.heat(session);
        }
        self.note_progress(index);
        for entry in status.0 {
            if let Some(other) = self.link_in_status(session, entry) {
                self.judge(other, entry);
            }
        }
        Ok(())
    }

    /// Rule H3: weighs what an answer on another link says about a stalled one.
    fn judge(&mut self, index: u32, entry: &LinkStatus) {
        let grace = self.timeouts.stall.max(4 * self.round_trip(&self.links[index]));
        let link = &mut self.links[index];
        let Some(suspicion) = &mut link.stalled else { return };
        let marks = [
            link.peer_taken << 16 | u64::from(entry.pulse.get()),
            link.taken << 16 | u64::from(link.pulse),
        ];
        // Once the peer has all our frames, only its count is missing, and that may be behind its own data.
        let moved = |before: [u64; 2]| {
            before[0] != marks[0] || (link.peer_taken == link.sent && before[1] != marks[1])
        };
        if suspicion.marks.replace(marks).is_none_or(moved) {
            (suspicion.since, suspicion.strikes) = (self.now, 0);
            return;
        }
        suspicion.strikes = suspicion.strikes.saturating_add(1);
        if suspicion.strikes >= STRIKES && self.now - suspicion.since >= grace {
            self.restart(index, Cause::Suspicion);
        }
    }

    /// Rule H6: ends a link's probation once it is served. Returns when to look again.
    pub(super) fn tend_probation(&mut self, index: u32) -> Option<Nanos> {
        let link = &mut self.links[index];
        let probation = link
            .probation
            .filter(|probation| probation.round_trips == 0 && link.stalled.is_none())?;
        if self.now < probation.until {
            return Some(probation.until);
        }
        (link.probation, link.failures) = (None, 0);
        let session = link.session;
        self.took(Path::Restored);
        self.notify_link(index, Notices::RESTORED);
        self.elect(session);
        None
    }

    /// Rules H4 and H5: while nothing is heard, restarts the links in turn, sparing for a time
    /// those whose transport vouches for them.
    pub(super) fn tend_silence(&mut self, index: u32, elapsed: Nanos) {
        let session = &mut self.sessions[index];
        if core::mem::take(&mut session.heard) {
            session.silence = Silence::default();
        } else if session.expecting {
            session.silence.total =
                if session.is_awaited() { session.silence.total + elapsed } else { 0 };
            session.silence.round += elapsed;
            session.silence.excused += elapsed;
        }
        let Silence { round, checked, excused, .. } = session.silence;
        if round < self.timeouts.silence / 2 {
            return;
        }
        let links = self.links_of(index);
        if !checked {
            self.sessions[index].silence.checked = true;
            for link in links {
                self.links[link].excused = false;
                if self.links[link].is_connected() {
                    self.notify_link(link, Notices::CHECK);
                }
            }
        } else if round >= self.timeouts.silence {
            let session = &mut self.sessions[index];
            (session.silence.round, session.silence.checked) = (0, false);
            let first = usize::from(session.silence_turn);
            let in_turn = (first..first + links.len()).map(|place| place % links.len());
            let mut connected =
                in_turn.filter(|&place| self.links[links[place]].is_connected()).peekable();
            let any = connected.peek().is_some();
            if let Some(place) = connected.find(|&place| {
                !self.links[links[place]].excused || excused >= self.timeouts.patience
            }) {
                (session.silence_turn, session.silence.excused) = (place as u8 + 1, 0);
                self.end_dial(links[place], None);
                self.restart(links[place], Cause::Silence);
            } else if any {
                self.took(Path::SilenceExcused);
            }
            // A fresh frame gives the next check something to go by.
            for link in links {
                self.owe(link, Owes::STATUS);
            }
        }
    }
}
