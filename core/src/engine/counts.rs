//! Counting frames in both directions, and releasing those that need no keeping (rules L1 to L4).

use super::Engine;
use crate::state::{Owes, ReplyState, Stage, Timed};
use crate::storage::Storage;
use crate::wire::{Malformed, Prefix, ensure, widen};

impl<S: Storage> Engine<S> {
    /// Checks that a frame is the next one, and hears the count that rides on it.
    #[inline(always)]
    pub(super) fn hear_prefix(&mut self, index: u32, prefix: &Prefix) -> Result<(), Malformed> {
        let link = &self.links[index];
        ensure(prefix.number.get() == link.taken as u16 && link.landing.is_none())?;
        if prefix.count.get() == link.counted as u16 {
            return Ok(());
        }
        self.hear_count(index, widen(prefix.count.get(), link.counted))
    }

    fn hear_count(&mut self, index: u32, count: u64) -> Result<(), Malformed> {
        let link = &mut self.links[index];
        ensure(count <= link.sent)?;
        link.counted = count;
        link.peer_taken = link.peer_taken.max(count);
        if core::mem::take(&mut link.out_of_credit) {
            self.make_ready(index);
        }
        if matches!(self.links[index].pace.timed(), Some(Timed::Frame(number)) if number < count) {
            self.adjust_pace(index);
        }
        self.note_progress(index);
        self.release(index);
        Ok(())
    }

    pub(super) fn adjust_pace(&mut self, link: u32) {
        let link = &mut self.links[link];
        link.pace.adjust(self.now, 2 * (self.timeouts.tick + link.round_trip.unwrap_or(0)));
    }

    /// Takes a frame in, and decides when the peer hears of it.
    #[inline(always)]
    pub(super) fn count_frame(&mut self, index: u32, vital: bool, urgent: bool) {
        let link = &mut self.links[index];
        link.taken += 1;
        link.count_due |= vital;
        let session = link.session;
        if urgent || link.taken - link.told >= u64::from(link.terms.window / 2) {
            self.owe(index, Owes::COUNT);
        } else if link.out_of_credit {
            // Rule L2: the last credit can now be spent.
            self.make_ready(index);
        }
        self.sessions[session].heard = true;
        if vital {
            self.heat(session);
        }
    }

    #[inline]
    pub(super) fn finish_frames(&mut self, index: u32, number: u64) {
        let link = &mut self.links[index];
        let before = link.finished;
        link.finished = number.saturating_add(1).clamp(before, link.sent);
        if link.counted > before {
            self.release(index);
        }
    }

    /// Drops from a link's log the frames that are both counted and locally finished.
    pub(super) fn release(&mut self, index: u32) {
        let link = &self.links[index];
        let (upto, session) = (link.counted.min(link.finished), link.session);
        while let Some(send) = self.links[index].envelopes.front()
            && self.sends[send].number < upto
        {
            let link = &mut self.links[index];
            link.envelopes.pop_front(&mut self.sends);
            link.pace.in_flight -= u64::from(self.sends[send].lead);
            self.release_send(send);
        }
        while let Some(chunk) = self.links[index].chunks.front()
            && self.chunks[chunk].number < upto
        {
            self.links[index].chunks.pop_front(&mut self.chunks);
            self.links[index].depth -= 1;
            self.links[index].pace.in_flight -= self.chunks[chunk].range.len;
            self.free_chunk(chunk);
        }
        while let Some(message) = self.links[index].replies.front()
            && matches!(self.messages[message].reply, ReplyState::Logged { number, .. } if number < upto)
        {
            self.forget_reply(message);
            if self.messages[message].stage == Stage::Received {
                self.free_message(message);
            }
        }
        if self.sessions[session].has_work() {
            self.wake(session);
        }
    }
}
