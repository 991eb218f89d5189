//! Fence, then count (rules R1 to R5).

use super::Engine;
use crate::action::Cause;
use crate::names::{Connection, MAX_LINKS, RailId};
use crate::report::Path;
use crate::state::{KNOCK, Life, Notices, Owes, Phase, ReplyState};
use crate::storage::Storage;
use crate::wire::{LinkStatus, Malformed, Status, ensure};

/// A link that fails within this many silence timeouts of coming up is flapping.
const FLAP_SPAN: u64 = 10;

impl<S: Storage> Engine<S> {
    pub(super) fn status(&self, session: u32) -> heapless::Vec<LinkStatus, MAX_LINKS> {
        self.sessions[session].links.iter().map(|&link| self.links[link].status()).collect()
    }

    pub(super) fn link_in_status(&self, session: u32, entry: &LinkStatus) -> Option<u32> {
        self.find_link(session, RailId(entry.reader_rail), RailId(entry.writer_rail))
    }

    /// Rule R2. A link that only the peer knew becomes ours too.
    pub(super) fn hear_status(&mut self, session: u32, status: Status) -> Result<(), Malformed> {
        let possible =
            |entry| self.link_in_status(session, entry).map_or(0, |link| self.links[link].sent);
        ensure(status.0.iter().all(|entry| entry.taken.get() <= possible(entry)))?;
        for entry in status.0 {
            let Ok(index) =
                self.link_between(session, RailId(entry.reader_rail), RailId(entry.writer_rail))
            else {
                continue;
            };
            let link = &mut self.links[index];
            link.peer_taken = link.peer_taken.max(entry.taken.get()).min(link.sent);
            link.peer_floor = link.peer_floor.max(entry.floor.get());
            match link.phase {
                // Rule R3.
                Phase::Up | Phase::Dialling if link.peer_floor > link.epoch => {
                    self.restart(index, Cause::PeerFenced)
                }
                Phase::Idle => {
                    if link.peer_floor > link.floor {
                        self.took(Path::FloorAdopted);
                    }
                    self.raise_floor(index, 0);
                }
                // An earlier epoch's log may be waiting while the next is dialled.
                _ => self.recover_if_fenced(index),
            }
        }
        Ok(())
    }

    /// Has the driver fence a link's connection, if it has one (rule R3).
    pub(super) fn restart(&mut self, index: u32, cause: Cause) {
        let link = &mut self.links[index];
        let was_up = match link.phase {
            Phase::Up => true,
            Phase::Dialling => false,
            Phase::Idle | Phase::Fencing(_) => return,
        };
        // After a Close or a Suspend, the far end is expected to hang up.
        let session = &self.sessions[link.session];
        let cause = match (cause, session.life) {
            (Cause::Fault, Life::Farewell { .. } | Life::Parting { .. }) => Cause::PeerEnded,
            (Cause::Fault | Cause::PeerFenced, _) if session.is_peer_suspended() => {
                Cause::Suspended
            }
            _ => cause,
        };
        let knocking = link.dial.is_some_and(|dial| dial.epoch == KNOCK);
        link.suspend_count = 0;
        link.phase = Phase::Fencing(cause);
        (link.dial, link.probe, link.probation, link.stalled, link.waiting_since) =
            (None, None, None, None, None);
        link.owes &= Owes::STATUS;
        link.count_due = false;
        let session = link.session;
        if was_up && !matches!(cause, Cause::PeerEnded | Cause::MappedOut | Cause::Suspended) {
            link.counters.0.restarts += 1;
            link.counters.0.bytes_stranded += link.pace.in_flight;
            let brief = link
                .up_at
                .is_some_and(|up_at| self.now - up_at < FLAP_SPAN * self.timeouts.silence);
            link.flaps = if brief {
                link.flaps.saturating_add(u8::from(cause != Cause::Silence))
            } else {
                0
            };
            self.took(match cause {
                Cause::Suspicion => Path::RestartOnSuspicion,
                Cause::PeerFenced => Path::RestartOnPeerFence,
                Cause::Silence => Path::RestartOnSilence,
                Cause::Malformed => Path::RestartOnMalformed,
                _ => Path::RestartOnFault,
            });
        }
        // Rule G2: a read that the peer has given up may still be on its way.
        for region in self.links[index].regions.iter(&self.regions) {
            if let Some(send) = self.send_of(region) {
                self.sends[send].holds += 1;
            }
        }
        self.notify_link(
            index,
            if knocking { Notices::RESTART | Notices::END_KNOCK } else { Notices::RESTART },
        );
        self.elect(session);
    }

    pub(super) fn fenced(&mut self, connection: Connection) -> Option<()> {
        let index = connection.link.0.index;
        let link = self.links.find(connection.link.0)?;
        if connection.epoch == KNOCK {
            return Some(());
        }
        let asked =
            matches!(link.phase, Phase::Fencing(_)) && !link.notices.contains(Notices::RESTART);
        if !asked || link.epoch != connection.epoch {
            return None;
        }
        let link = &mut self.links[index];
        link.phase = Phase::Idle;
        link.finished = link.sent;
        (link.want, link.wanted) = (None, None);
        link.pace.restart();
        let session = link.session;
        // The sender will send the whole chunk again (rule R9).
        if let Some(landing) = link.landing.take() {
            self.messages[landing.inbound].unannounced += landing.len;
            self.took(Path::LandingUndone);
        }
        // Rule G3: a fence ends grants and reads, never requests.
        while let Some(read) = self.links[index].reads.pop_back(&mut self.chunks) {
            self.return_chunk(index, read);
            self.took(Path::ReadReturned);
        }
        while let Some(region) = self.links[index].regions.front() {
            let send = self.send_of(region);
            self.withdraw(region);
            self.took(Path::GrantVoided);
            if let Some(send) = send {
                self.release_send(send);
            }
        }
        self.release(index);
        self.raise_floor(index, connection.epoch + 1);
        self.tend_now(session);
        self.finish_ending(session);
        Some(())
    }

    /// Raises the floor of an unconnected link to `floor` or the peer's, and recovers its log if it can.
    fn raise_floor(&mut self, index: u32, floor: u64) {
        let link = &mut self.links[index];
        let floor = floor.max(link.peer_floor);
        if floor > link.floor {
            link.floor = floor;
            // Rule R4.
            for sibling in self.links_of(self.links[index].session) {
                self.owe(sibling, Owes::STATUS);
            }
        }
        self.recover_if_fenced(index);
    }

    /// Rule R5: once both floors have passed the log's epoch, the peer's count of it is final.
    fn recover_if_fenced(&mut self, index: u32) {
        let link = &self.links[index];
        if link.log_epoch.is_some_and(|epoch| link.floor > epoch && link.peer_floor > epoch) {
            self.recover(index);
        }
    }

    /// Releases what the peer took from a fenced link, and gives the rest back to the scheduler.
    pub(super) fn recover(&mut self, index: u32) {
        let link = &mut self.links[index];
        let (session, taken) = (link.session, link.peer_taken);
        link.log_epoch = None;
        if core::mem::replace(&mut link.counted, taken) < taken.min(link.vital) {
            self.took(Path::CountedAfterFence);
        }
        self.release(index);
        // Back to front, so that the oldest ends up first.
        while let Some(send) = self.links[index].envelopes.pop_back(&mut self.sends) {
            let (link, lead) = (&mut self.links[index], u64::from(self.sends[send].lead));
            link.pace.in_flight -= lead;
            link.counters.0.bytes_resent += lead;
            self.sessions[session].envelopes.push_front(&mut self.sends, send);
            self.took(Path::EnvelopeReturned);
        }
        while let Some(chunk) = self.links[index].chunks.pop_back(&mut self.chunks) {
            self.return_chunk(index, chunk);
            self.took(Path::ChunkReturned);
        }
        while let Some(message) = self.links[index].replies.pop_back(&mut self.messages) {
            self.messages[message].reply = ReplyState::Queued;
            self.sessions[session].replies.push_front(&mut self.messages, message);
            self.took(Path::ReplyReturned);
        }
        let link = &mut self.links[index];
        (link.sent, link.finished, link.vital) = (taken, taken, taken);
        if link.close_count > taken {
            link.close_count = 0;
        }
        if core::mem::take(&mut link.credit_count) > taken {
            self.sessions[session].credit_changed = true;
            self.took(Path::CreditReturned);
        }
        self.wake(session);
    }
}
