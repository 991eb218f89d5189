//! Counting frames in both directions, and releasing those that need no keeping (rules L1 to L4).

use super::Engine;
use super::envelopes::list_complete;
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
        let source = link.session;
        let session = &mut self.sessions[source];
        link.taken += 1;
        link.count_due |= vital;
        let owes = urgent || link.taken - link.told >= u64::from(link.terms.window / 2);
        let cool = vital && !session.hot;
        session.heard = true;
        if owes {
            self.owe(index, Owes::COUNT);
        } else if link.out_of_credit {
            // Rule L2: the last credit can now be spent.
            self.make_ready(index);
        }
        if cool {
            self.heat(source);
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
        let mut link = &mut self.links[index];
        let (upto, session) = (link.counted.min(link.finished), link.session);
        let (mut sends, mut owner) = (self.sends.borrow(), &mut self.sessions[session]);
        while let Some(oldest) = link.envelopes.front()
            && sends[oldest].number < upto
        {
            link.envelopes.pop_front(&mut sends);
            let send = &mut sends[oldest];
            link.pace.in_flight -= u64::from(send.lead);
            if send.holds == 1 && send.transfer.regions.is_empty() && !self.observations.on {
                send.holds = 0;
                list_complete(&mut sends, oldest, owner, &mut self.sent);
            } else {
                self.release_send(oldest);
                (link, sends) = (&mut self.links[index], self.sends.borrow());
                owner = &mut self.sessions[session];
            }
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
