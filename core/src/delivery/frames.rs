//! Frames on their way out and in: numbering, logging, acknowledging and releasing them
//! (rules L1 to L5, and M1).

use super::log::{Control, Entry};
use super::{Delivery, Member};
use crate::action::{Cause, Post};
use crate::link::{Amount, Load, Owed};
use crate::names::{MAX_HEADER, MAX_LINKS, Span};
use crate::report::Detour;
use crate::storage::Storage;
use crate::table::{ChunkIndex, InboundIndex, Key, LinkIndex, SessionIndex};
use crate::wire::{Advice, Body, Flags, Kind, LinkStatus, Malformed, Status, Writer};

/// The embedder's buffer for the header of a frame.
pub(crate) type Header = [u8; MAX_HEADER];

/// A message up to this long never waits for a link's budget.
const SMALL: u64 = 1024;

impl Member {
    /// Whether the link's budget lets a message of this length leave. One envelope can always be
    /// in flight, so that chunks cannot starve them.
    #[inline]
    pub(super) fn takes_envelope(&self, len: u64) -> bool {
        let pacer = self.link.pacer();
        len <= SMALL || !pacer.is_full() || pacer.posts(Load::Envelope) == 0
    }
}

/// Frames that leave.
impl<S: Storage> Delivery<S> {
    /// Says whether a link's window has room for a frame. If not, the link is made ready when it may have.
    #[inline]
    pub fn claim_room(&mut self, link: LinkIndex) -> bool {
        let window = self.link_mut(link).window_mut();
        let room = window.has_room();
        if !room {
            window.block();
            self.took(Detour::NoLinkCredit);
        }
        room
    }

    #[inline]
    pub fn takes_envelope(&self, link: LinkIndex, len: u64) -> bool {
        self.links[link].takes_envelope(len)
    }

    /// Whether a message of this length may have kept other links waiting for their budgets.
    #[inline]
    pub fn is_paced(len: u64) -> bool {
        len > SMALL
    }

    /// Returns the inline frames that drivers keep.
    #[inline]
    pub fn inline(&self) -> Amount {
        self.inline
    }

    /// Returns how many inline frames to a peer are not known to have arrived.
    pub(super) fn inline_frames(&self, session: SessionIndex) -> u32 {
        self.sessions[session].links.all().iter().map(|&link| self.link(link).inline().frames).sum()
    }

    /// Notes that the payload of an inline frame will travel again.
    pub fn count_resent(&mut self, link: LinkIndex, len: u64) {
        self.link_mut(link).count_resent(len);
    }

    /// Makes sure that an entry can be posted. Fails only for lack of memory.
    #[must_use]
    #[inline]
    pub fn reserve(&mut self, entry: Entry) -> bool {
        self.logs.reserve(entry)
    }

    /// Writes the header of a link's next frame, and logs the frame as `entry`.
    /// Returns the frame's number and the header's length.
    #[inline]
    pub fn post(
        &mut self,
        link: LinkIndex,
        (entry, payload): (Entry, u64),
        body: Body,
        mut flags: Flags,
        header: &mut Header,
    ) -> (u64, usize) {
        if let Some(load) = entry.paced_as() {
            if self.links[link].link.pace(load, payload, &self.clock) {
                flags |= Flags::URGENT;
            }
            self.on_payload_posted(link, load, payload);
        }
        self.logs.push(link, entry, self.link(link).window().sent(), payload as u32);
        self.write_header(link, body, flags, header)
    }

    /// Posts a logged frame that has no payload.
    pub fn post_bare(
        &mut self,
        link: LinkIndex,
        entry: Entry,
        body: Body,
        flags: Flags,
        header: &mut Header,
    ) -> Post {
        let (number, header) = self.post(link, (entry, 0), body, flags, header);
        Post::Send { number, header, payload: Span::default() }
    }

    /// Posts a frame that means nothing once its connection has ended.
    pub fn post_unlogged(&mut self, link: LinkIndex, body: Body, header: &mut Header) -> Post {
        let (number, header) = self.write_header(link, body, Flags::empty(), header);
        Post::Send { number, header, payload: Span::default() }
    }

    #[inline]
    fn write_header(
        &mut self,
        link: LinkIndex,
        body: Body,
        flags: Flags,
        header: &mut Header,
    ) -> (u64, usize) {
        let (number, (kind, parts)) = (self.link(link).window().sent(), body.kind());
        let mut out = Writer::new(header);
        out.put(self.link_mut(link).stamp(kind, flags | parts));
        body.write(&mut out);
        if kind.is_ack_eliciting() {
            self.arm_timer(self.session_of(link));
        }
        (number, out.len())
    }

    #[inline]
    fn on_payload_posted(&mut self, link: LinkIndex, load: Load, len: u64) {
        let member = &mut self.links[link];
        if load != Load::Envelope {
            member.share += len.div_ceil(member.link.capabilities().weight.into());
            self.sessions[member.session].vigil.on_bulk();
        }
        self.sessions[member.session].activity.on_traffic();
    }

    pub(super) fn status(&self, session: SessionIndex) -> heapless::Vec<LinkStatus, MAX_LINKS> {
        self.sessions[session].links.all().iter().map(|&link| self.link(link).status()).collect()
    }

    /// Whether there is any frame that this very link must carry.
    #[inline]
    pub fn owes_frames(&self, link: LinkIndex) -> bool {
        !self.link(link).owed().is_empty()
    }

    /// Posts a frame that this very link owes, other than a bare Ack.
    pub fn pull_owed(&mut self, link: LinkIndex, header: &mut Header) -> Option<Post> {
        let kind = self.links[link].link.take_owed(&self.clock)?;
        let status = self.status(self.session_of(link));
        let body = Body::Status(kind, Status(&status));
        let control = match kind {
            Kind::Close => Control::Close,
            Kind::Suspend => Control::Suspend,
            _ => {
                let mut advice = self.advise(link, kind);
                advice.set(Advice::LAZY, self.link(link).is_lazy());
                advice.set(Advice::WATCHING, self.wants_all_links(self.session_of(link)));
                let flags = Flags::from_bits_retain(advice.bits());
                let (number, header) = self.write_header(link, body, flags, header);
                return Some(Post::Send { number, header, payload: Span::default() });
            }
        };
        Some(self.post_bare(link, Entry::Control(control), body, Flags::URGENT, header))
    }

    pub fn owes_ack(&self, link: LinkIndex) -> bool {
        self.link(link).owed().contains(Owed::ACK)
    }

    /// Posts a bare Ack if the link owes one.
    pub fn pull_ack(&mut self, link: LinkIndex, header: &mut Header) -> Option<Post> {
        self.owes_ack(link).then(|| self.post_unlogged(link, Body::Ack, header))
    }

    /// Sends the acknowledgements that a peer's links are holding back.
    pub fn flush_acks(&mut self, session: SessionIndex) {
        self.owe_on(session, Owed::ACK, |link| link.window().is_ack_due());
    }

    /// Books an RDMA read. It is no frame, and so is in no log.
    pub fn on_read_posted(&mut self, link: LinkIndex, read: ChunkIndex, len: u64) {
        self.links[link].link.on_read_posted(read.raw(), len, &self.clock);
        self.on_payload_posted(link, Load::Read, len);
        self.arm_timer(self.session_of(link));
    }

    pub fn on_read_done(&mut self, link: LinkIndex, read: ChunkIndex, len: u64) {
        let member = &mut self.links[link];
        let sampled = member.link.on_read_done(read.raw(), len, &self.clock);
        self.sessions[member.session].silence.on_heard();
        if member.link.health_mut().on_progress(&self.clock) {
            self.on_stall_ended(link);
        }
        if sampled {
            self.on_sample(link);
        }
    }

    pub fn on_read_lost(&mut self, link: LinkIndex, len: u64) {
        self.link_mut(link).on_lost(Load::Read, len);
    }
}

/// The log.
impl<S: Storage> Delivery<S> {
    /// Notes that the driver has finished with a frame and all before it.
    /// Says whether [`Self::pop_delivered`] may have more to give.
    #[inline]
    pub fn on_finished(&mut self, link: LinkIndex, number: u64) -> bool {
        self.link_mut(link).window_mut().on_finished(number)
    }

    #[inline]
    pub fn has_logged(&self, link: LinkIndex) -> bool {
        !self.logs.is_empty(link)
    }

    /// Takes the oldest entry off a link's log, if the peer has it and the driver is done with it.
    #[inline]
    pub fn pop_delivered(&mut self, index: LinkIndex) -> Option<Entry> {
        let link = &mut self.links[index].link;
        let (entry, payload) = self.logs.pop_before(index, link.window().released())?;
        if let Some(load) = entry.paced_as() {
            link.on_delivered(load, payload.into());
        }
        Some(entry)
    }

    /// Takes the newest entry off a link's log, if recovery has found that the peer never got it.
    pub fn pop_lost(&mut self, index: LinkIndex) -> Option<Entry> {
        let link = &mut self.links[index].link;
        let (entry, payload) = self.logs.pop_from(index, link.window().sent())?;
        if let Some(load) = entry.paced_as() {
            link.on_lost(load, payload.into());
        }
        if let Entry::Control(control) = entry {
            self.logs.forget_control(index, control);
        }
        Some(entry)
    }

    /// Takes a message's reply out of the log, as it need never be sent again.
    pub fn forget_reply(&mut self, message: InboundIndex) {
        self.logs.forget_reply(message);
    }

    /// Whether some link of a session has carried this frame, and not had its acknowledgement.
    pub fn awaits_ack_of(&self, session: SessionIndex, control: Control) -> bool {
        self.sessions[session].links.all().iter().any(|&link| {
            let acked = self.link(link).window().acked();
            self.logs.last_control(link, control).is_some_and(|number| number >= acked)
        })
    }
}

/// Frames that arrive.
impl<S: Storage> Delivery<S> {
    /// Checks that a frame is the link's next, and returns the acknowledgement on it if that is new.
    #[inline]
    pub fn check_prefix(
        &self,
        link: LinkIndex,
        number: u16,
        ack: u16,
    ) -> Result<Option<u64>, Malformed> {
        self.link(link).window().check(number, ack)
    }

    /// Takes a new acknowledgement, after which [`Self::pop_delivered`] may have more to give.
    pub fn on_ack(&mut self, link: LinkIndex, ack: u64) {
        let acked = self.links[link].link.on_ack(ack, &self.clock);
        self.inline -= acked.inline;
        if acked.unblocked {
            self.make_ready(link);
        }
        if acked.stall_ended {
            self.on_stall_ended(link);
        }
        if acked.sampled {
            self.on_sample(link);
        }
    }

    #[cold]
    pub(super) fn on_stall_ended(&mut self, link: LinkIndex) {
        let session = self.session_of(link);
        self.took(Detour::StallEnded);
        self.elect(session);
        self.watch_for_loss(link);
        self.arm_timer(session);
    }

    /// Counts a whole frame as received, and decides when the peer hears of it.
    pub fn on_frame_received(&mut self, link: LinkIndex, ack_eliciting: bool, urgent: bool) {
        let member = &mut self.links[link];
        member.link.window_mut().on_frame_received(ack_eliciting);
        self.sessions[member.session].silence.on_heard();
        self.schedule_ack(link, ack_eliciting, urgent);
    }

    /// Decides when the peer hears of the frame that has just been counted.
    pub fn schedule_ack(&mut self, link: LinkIndex, ack_eliciting: bool, urgent: bool) {
        if ack_eliciting {
            self.arm_timer_unless_it_stands_by(self.session_of(link));
        }
        let window = self.link(link).window();
        if urgent || window.is_half_unacked(0) {
            self.owe(link, Owed::ACK);
        } else if window.is_blocked() {
            // With a new acknowledgement to carry, a frame may take the window's last place (rule L2).
            self.make_ready(link);
        }
    }

    /// Notes that payload of a message has arrived on a link.
    pub fn on_payload_received(&mut self, link: LinkIndex, len: u64) {
        let member = &mut self.links[link];
        member.link.count_received(len);
        self.sessions[member.session].activity.on_traffic();
    }

    /// Notes that part of a frame has arrived, which shows that the link is alive.
    pub fn on_partial_frame(&mut self, link: LinkIndex) {
        let member = &mut self.links[link];
        member.link.window_mut().on_partial_frame();
        self.sessions[member.session].silence.on_heard();
    }

    /// Notes a frame whose payload is still coming. It counts as received only when that has landed (rule R9).
    pub fn begin_landing(&mut self, link: LinkIndex, urgent: bool) {
        let member = &mut self.links[link];
        member.link.window_mut().begin_landing(urgent);
        self.sessions[member.session].vigil.on_bulk();
    }

    pub fn end_landing(&mut self, link: LinkIndex) {
        if let Some(urgent) = self.link_mut(link).window_mut().end_landing() {
            self.on_frame_received(link, true, urgent);
        }
    }
}

/// Envelopes that came before their turn.
impl<S: Storage> Delivery<S> {
    /// Holds a message back until `ahead` others have had their turns.
    pub fn hold_early(
        &mut self,
        session: SessionIndex,
        message: InboundIndex,
        ahead: u64,
    ) -> Result<(), Cause> {
        let order = &mut self.sessions[session].order;
        self.reorder.insert(message, (session, order.expected() + ahead))?;
        order.add_early();
        self.took(Detour::Reordered);
        Ok(())
    }

    /// Returns the held message whose turn has come.
    pub fn next_early(&self, session: SessionIndex) -> Option<InboundIndex> {
        self.reorder.find((session, self.order(session).expected()))
    }

    pub fn release_early(&mut self, session: SessionIndex, message: InboundIndex) {
        self.reorder.remove(message);
        self.sessions[session].order.remove_early();
    }
}
