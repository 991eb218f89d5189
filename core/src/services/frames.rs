//! Which part fills a link that has room (rule S4), and which takes a frame that has arrived.

use super::bulk::Side;
use super::{Services, Turn};
use crate::action::{Arrival, Cause, Post};
use crate::delivery::{Delivery, Header};
use crate::names::{ReadId, ReceiveId, RegionId, RemoteKey, Span};
use crate::request::{Completion, Envelope};
use crate::storage::Storage;
use crate::table::LinkIndex;
use crate::wire::{Body, Eager, Flags};

impl Turn {
    fn next(self) -> Self {
        match self {
            Self::Envelope => Self::Chunk,
            Self::Chunk => Self::Read,
            Self::Read => Self::Envelope,
        }
    }
}

impl<S: Storage> Services<S> {
    /// Returns the next piece of work for a link whose window has room.
    #[inline]
    pub fn pull(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let session = delivery.session_of(link);
        if delivery.owes_frames(link) || self.bulk.owes_grant(link) || self.has_side_work(session) {
            return self.pull_any(delivery, link, header);
        }
        self.pull_envelope(delivery, link, header)
    }

    fn pull_envelope(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let (sender, _, mut lower) = self.split(delivery);
        sender.pull(&mut lower, link, header)
    }

    #[inline(never)]
    fn pull_any(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let post = (delivery.pull_owed(link, header))
            .or_else(|| self.bulk.pull_grant(delivery, link, header))
            .or_else(|| self.pull_carried(delivery, link, header))
            .or_else(|| delivery.pull_ack(link, header))?;
        // Other links may have left their turn to this one, or waited behind what it took.
        let session = delivery.session_of(link);
        if self.has_side_work(session) {
            delivery.wake(session);
        }
        Some(post)
    }

    /// Returns work that any carrier could take: control frames first, then each kind of data in turn.
    fn pull_carried(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        if !delivery.is_carrier(link) {
            return None;
        }
        if let Some(post) = self.bulk.pull_reply(delivery, link, header) {
            return Some(post);
        }
        let data = (0..3).find_map(|_| {
            self.turns[link] = self.turns[link].next();
            self.credits.pull(delivery, link, header).or_else(|| match self.turns[link] {
                Turn::Envelope => self.pull_envelope(delivery, link, header),
                Turn::Chunk => self.bulk.pull_chunk(delivery, link, header),
                Turn::Read => self.bulk.pull_read(delivery, link, header),
            })
        });
        // The last turn may have found an envelope without credit, and the peer must hear of that.
        data.or_else(|| self.credits.pull(delivery, link, header))
    }

    /// See [`Receiver::deliver`](super::Receiver::deliver).
    #[inline]
    pub fn deliver(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        message: (&Eager, u64),
    ) -> Option<(Completion<ReceiveId, Envelope>, Span)> {
        let (_, receiver, lower) = self.split(delivery);
        receiver.deliver(lower, link, message)
    }

    /// See [`Receiver::on_eager`](super::Receiver::on_eager).
    #[inline]
    pub fn on_eager(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        message: (&Eager, u64),
    ) -> Option<Span> {
        let (_, receiver, lower) = self.split(delivery);
        receiver.on_eager(lower, link, message)
    }

    /// Takes a frame that has `payload` bytes after `header` bytes of header. A chunk's payload is
    /// not in place until [`Self::on_landed`].
    pub fn on_frame(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        (body, flags): (&Body, Flags),
        (header, payload): (usize, u64),
    ) -> Result<Arrival, Cause> {
        let session = delivery.session_of(link);
        let (sender, receiver, mut lower) = self.split(delivery);
        let super::Lower { delivery, credits, bulk } = &mut lower;
        match *body {
            Body::Envelope(ref envelope) => {
                return receiver.on_envelope(
                    &mut lower,
                    link,
                    (envelope, flags),
                    (header, payload),
                );
            }
            Body::Chunk { inbound, range, written } => {
                let to = bulk.on_chunk(delivery, link, inbound, range, written)?;
                return Ok(Arrival::Land { header, to });
            }
            Body::Ask { send, inbound, range, key } => {
                let rdma = flags.contains(Flags::RDMA);
                bulk.on_ask(delivery, link, (send, inbound), range, (rdma, key))?;
            }
            Body::Done { send } => {
                let send = bulk.on_done(delivery, session, send)?;
                sender.complete_if_done(&mut lower, send);
            }
            Body::WantRead { send } => bulk.on_want(delivery, link, Side::Source, send)?,
            Body::WantWrite { inbound } => bulk.on_want(delivery, link, Side::Sink, inbound)?,
            Body::Grant { key } => bulk.on_grant(delivery, link, key)?,
            Body::Credit(ref totals) => credits.on_frame(delivery, session, (totals, flags))?,
            Body::Ack | Body::Status(..) => {}
        }
        Ok(Arrival::Taken)
    }

    pub fn on_landed(&mut self, delivery: &mut Delivery<S>, link: LinkIndex) {
        if let Some(progress) = self.bulk.on_landed(delivery, link) {
            self.receiver.on_progress(delivery, progress);
        }
    }

    /// Takes the end of an RDMA read. `None` says that the event is stale.
    pub fn on_read(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        read: ReadId,
    ) -> Option<()> {
        let progress = self.bulk.on_read(delivery, link, read)?;
        self.receiver.on_progress(delivery, progress);
        Some(())
    }

    /// Takes the key of a region. `None` says that the event is stale.
    pub fn on_exposed(
        &mut self,
        delivery: &mut Delivery<S>,
        region: RegionId,
        key: Option<RemoteKey>,
    ) -> Option<()> {
        self.bulk.on_exposed(delivery, region, key)
    }
}
