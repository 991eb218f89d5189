//! The fast path of a small message through this layer, out and in (rules L5 and M1).
//!
//! Each direction looks its link and its session up once, and decides before it changes anything.

use super::session::Session;
use super::{Delivery, Member};
use crate::action::InlineFrame;
use crate::link::{Amount, Link};
use crate::names::{Connection, LinkId, PeerId};
use crate::request::Message;
use crate::storage::Storage;
use crate::table::{LinkIndex, SessionIndex};
use crate::wire::Eager;

/// An eager message that is the next of its link and of its peer, and has not been counted yet.
pub(crate) struct Arriving<'a> {
    link: &'a mut Link,
    session: &'a mut Session,
    index: SessionIndex,
}

impl Arriving<'_> {
    #[inline]
    pub fn session(&self) -> SessionIndex {
        self.index
    }

    #[inline]
    pub fn peer(&self) -> PeerId {
        PeerId(self.session.peer)
    }

    /// Whether [`Delivery::schedule_ack`] must follow it, or an early message may have its turn.
    #[inline]
    pub fn has_sequel(&self, urgent: bool) -> bool {
        let (window, session) = (self.link.window(), &self.session);
        urgent
            || window.is_half_unacked(1)
            || window.is_blocked()
            || !session.activity.stands_by()
            || session.order.early() > 0
    }

    /// Counts it as received, and returns its sender.
    #[inline]
    pub fn commit(self, len: u64) -> PeerId {
        let Self { link, session, .. } = self;
        session.order.advance();
        session.activity.on_traffic();
        session.silence.on_heard();
        link.count_received(len);
        link.window_mut().on_frame_received(true);
        PeerId(session.peer)
    }
}

impl<S: Storage> Delivery<S> {
    /// Offers an eager message to the driver of the peer's first carrier, and says whether it left.
    #[inline]
    pub fn send_inline(
        &mut self,
        index: SessionIndex,
        message: &Message,
        len: u64,
        write: impl FnOnce(&InlineFrame) -> bool,
    ) -> bool {
        let session = &mut self.sessions[index];
        let Some(link) = session.links.first_carrier() else { return false };
        let (id, member) = (LinkId(self.links.id(link)), &mut self.links[link]);
        let window = member.link.window();
        if !window.has_spare_room()
            || len > session.greeting.eager_limit().into()
            || !member.takes_envelope(len)
        {
            return false;
        }
        let header = Eager {
            urgent: member.link.pacer().is_urgent(len),
            number: window.sent() as u16,
            ack: window.received() as u16,
            sequence: session.order.next() as u16,
            context: message.context,
            tag: message.tag,
            data: message.data,
        };
        let connection = Connection { link: id, epoch: member.link.epochs().current() };
        if !write(&InlineFrame {
            connection,
            number: window.sent(),
            acked: window.acked(),
            header: header.encode(),
        }) {
            return false;
        }
        member.link.on_inline_sent(len, header.urgent, &self.clock);
        session.order.assign();
        session.activity.on_traffic();
        self.inline += Amount { frames: 1, bytes: len };
        if !session.activity.is_armed() {
            self.arm_timer(index);
        }
        true
    }

    /// Looks up a message of `len` bytes, if it is within the eager limit, and is the next of its
    /// link and of its peer.
    ///
    /// An acknowledgement on it must be old, or only release inline frames that nothing has waited
    /// for. Such a one is taken, whatever becomes of the message.
    // Left to itself the compiler calls this, at 30 instructions a message.
    #[inline(always)]
    pub fn in_turn(&mut self, index: LinkIndex, header: &Eager, len: u64) -> Option<Arriving<'_>> {
        let Member { link, session: its, .. } = &mut self.links[index];
        if let Some(ack) = link.window().check(header.number, header.ack).ok()? {
            if link.is_held_up() || !self.logs.is_empty(index) {
                return None;
            }
            self.inline -= link.on_plain_ack(ack);
        }
        let session = &mut self.sessions[*its];
        (session.order.ahead(header.sequence) == 0 && len <= self.settings.eager_limit.into())
            .then_some(Arriving { link, session, index: *its })
    }
}
