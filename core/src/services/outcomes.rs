//! What becomes of frames, links and peers, and the actions that follow from it.

use super::Services;
use super::matching::{Inbound, Origin};
use crate::action::Action;
use crate::delivery::{Control, Delivery, Entry, SessionEvents, Want};
use crate::names::{ReceiveId, SendId, Span, Stash};
use crate::report::Detour;
use crate::request::{Completion, Envelope};
use crate::storage::Storage;
use crate::table::{InboundIndex, LinkIndex, SessionIndex};
use crate::time::Nanos;

impl<S: Storage> Services<S> {
    /// Takes back the entries of a link's log that have been delivered, and offers the room that
    /// the link has gained to any work that waits.
    #[inline]
    pub fn release(&mut self, delivery: &mut Delivery<S>, link: LinkIndex) {
        if delivery.has_logged(link) {
            self.take_delivered(delivery, link);
        }
        let session = delivery.session_of(link);
        if self.sender.has_queued(session) || self.has_side_work(session) {
            delivery.wake(session);
        }
    }

    #[inline(never)]
    fn take_delivered(&mut self, delivery: &mut Delivery<S>, link: LinkIndex) {
        let session = delivery.session_of(link);
        let (sender, receiver, mut lower) = self.split(delivery);
        while let Some(entry) = lower.delivery.pop_delivered(link) {
            match entry {
                Entry::Envelope(send) => sender.on_envelope_delivered(&mut lower, send),
                Entry::Chunk(chunk) => {
                    if let Some(send) =
                        lower.bulk.on_chunk_delivered(lower.delivery, session, chunk)
                    {
                        sender.complete_if_done(&mut lower, send);
                    }
                }
                Entry::Reply(message) => receiver.on_reply_delivered(&mut lower, message),
                Entry::Control(_) => {}
            }
        }
    }

    /// Puts the entries that a link has lost back in their queues (rule R5). They come newest
    /// first, and each goes to the front, so the oldest leaves first again.
    fn take_lost(&mut self, delivery: &mut Delivery<S>, link: LinkIndex) {
        let session = delivery.session_of(link);
        while let Some(entry) = delivery.pop_lost(link) {
            match entry {
                Entry::Envelope(send) => self.sender.on_envelope_lost(delivery, send),
                Entry::Chunk(chunk) => {
                    self.bulk.on_chunk_lost(session, chunk);
                    delivery.took(Detour::ChunkReturned);
                }
                Entry::Reply(message) => {
                    self.bulk.on_reply_lost(message);
                    delivery.took(Detour::ReplyReturned);
                }
                Entry::Control(Control::Credit) => {
                    self.credits.on_frame_lost(session);
                    delivery.took(Detour::CreditReturned);
                }
                // Each link that comes up sends these anew, if they still hold.
                Entry::Control(Control::Close | Control::Suspend) => {}
            }
        }
    }

    /// Lets go of what could touch memory through a link, now that it is fenced (rule G3).
    pub fn on_fenced(&mut self, delivery: &mut Delivery<S>, link: LinkIndex) {
        let (sender, _, mut lower) = self.split(delivery);
        lower.bulk.on_fenced(lower.delivery, link);
        while let Some(send) = lower.bulk.void_regions(lower.delivery, link) {
            sender.complete_if_done(&mut lower, send);
        }
        self.release(delivery, link);
    }

    pub fn on_events(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        events: SessionEvents,
    ) {
        if events.contains(SessionEvents::RECOVERED) {
            for link in delivery.links_of(session) {
                self.take_delivered(delivery, link);
                self.take_lost(delivery, link);
            }
            delivery.wake(session);
        }
        if events.contains(SessionEvents::MET) {
            self.credits.on_met(delivery, session);
        }
        if let Some(end) = delivery.end(session).filter(|_| events.contains(SessionEvents::ENDED)) {
            let (sender, receiver, mut lower) = self.split(delivery);
            lower.bulk.on_ended(lower.delivery, session);
            sender.on_ended(&mut lower, session, end);
            receiver.on_ended(&mut lower, session, end);
            lower.credits.on_ended(lower.delivery, session);
        }
    }

    /// Ends the receives that are left when no message can come any more.
    pub fn on_over(&mut self, delivery: &mut Delivery<S>) {
        let (_, receiver, mut lower) = self.split(delivery);
        receiver.end_all(&mut lower);
    }

    /// Does what is due for a peer, and says what is still wanted of it. `away` is the time since
    /// the last call in which this end may not have been running.
    pub fn on_timer(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        away: Nanos,
    ) -> Want {
        self.credits.excuse_absence(session, away, delivery.now());
        self.credits.on_timer(delivery, session, self.sender.has_queued(session))
    }

    /// Returns when to look again at a peer that no credit is left for (rule P5).
    pub fn exhaustion_due(&self, delivery: &Delivery<S>, session: SessionIndex) -> Option<Nanos> {
        let clock = delivery.clock();
        // A longer pause would be taken for our own absence.
        self.credits.exhaustion_due(session, clock).map(|due| due.min(clock.now + clock.keepalive))
    }

    /// Drops what is left of a removed peer, and says whether that is all gone.
    pub fn on_removed(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) -> bool {
        let (_, receiver, mut lower) = self.split(delivery);
        receiver.drop_unmatched(&mut lower, session)
    }

    /// Whether the embedder has a copy or a withdrawal to carry out.
    #[inline]
    pub fn has_memory_actions(&self) -> bool {
        self.receiver.messages().has_copies() | self.bulk.has_withdrawn()
    }

    pub fn poll_memory_action(&mut self, delivery: &mut Delivery<S>) -> Option<Action> {
        match self.receiver.poll_copy() {
            Some(message) => Some(self.copy(delivery, message)),
            None => self.bulk.poll_withdrawn().map(Action::Withdraw),
        }
    }

    /// Returns the copy that brings a kept message's bytes to its receive, and goes on as if it were done.
    fn copy(&mut self, delivery: &mut Delivery<S>, message: InboundIndex) -> Action {
        let (sender, receiver, mut lower) = self.split(delivery);
        let Inbound { label, len, lead, origin, .. } = receiver.messages()[message];
        if let Origin::Loopback { send } = origin {
            let to = receiver.destination(message, len);
            let spans =
                sender.finish_loopback(&mut lower, send).map(|buffer| (Span { buffer, ..to }, to));
            let (from, to) = spans.unwrap_or_default();
            receiver.begin_transfer(&mut lower, message, to.len);
            return Action::Move { from, to };
        }
        let to = receiver.destination(message, lead.into());
        lower.credits.release(label.source, 0, lead.into());
        receiver.begin_transfer(&mut lower, message, lead.into());
        // An eager message has been freed, which has passed its credit on already.
        if origin != Origin::Eager {
            lower.credits.refill(lower.delivery, label.source);
        }
        Action::Copy { from: Stash(message), to }
    }

    /// Whether no receive that has its message waits to be polled or copied to.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        !self.has_received() && !self.receiver.messages().has_copies()
    }

    #[inline]
    pub fn has_received(&self) -> bool {
        self.receiver.receives().has_completed()
    }

    #[inline]
    pub fn poll_received(&mut self) -> Option<Completion<ReceiveId, Envelope>> {
        self.receiver.poll_completed()
    }

    #[inline]
    pub fn has_sent(&self) -> bool {
        self.sender.has_completed()
    }

    #[inline]
    pub fn poll_sent(&mut self) -> Option<Completion<SendId, ()>> {
        self.sender.poll_completed()
    }
}
