//! Bulk transfer: moving the bytes of a matched message by send, put or get (rules V1 to V4).
//!
//! The receiver reads the bytes by RDMA if it can, and otherwise sends an Ask. The sender then
//! writes them by RDMA or sends them in frames. When the receiver has them all, it sends Done.
//! This service knows nothing of tags or of requests. It says what has happened by what it returns.

mod chunks;
mod regions;
mod sink;
mod source;
mod transfer;

use self::chunks::Chunks;
pub(crate) use self::regions::Exposure;
use self::regions::Regions;
pub(crate) use self::sink::Progress;
pub(crate) use self::transfer::{Offer, Side, Transfer};
use self::transfer::{Owner, Transfers};
use crate::action::Post;
use crate::delivery::{Delivery, Header};
use crate::names::{RegionId, RemoteKey};
use crate::report::Detour;
use crate::snapshot::{Item, Out, Queue, save_queue};
use crate::storage::Storage;
use crate::table::{
    Column, InboundIndex, Key, LinkColumn, LinkIndex, List, SendIndex, SessionColumn, SessionIndex,
};
use crate::wire::{Malformed, Name};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bulk<S: Storage> {
    transfers: Transfers<S>,
    chunks: Chunks<S>,
    regions: Regions<S>,
    /// For each peer, the sinks whose Ask or Done waits for a link.
    replies: SessionColumn<S, List<InboundIndex, 1>>,
    /// For each link, the sink and the length of the chunk whose payload is still coming.
    landings: LinkColumn<S, Option<(InboundIndex, u64)>>,
}

impl<S: Storage> Bulk<S> {
    pub const EMPTY: Self = Self {
        transfers: Transfers::EMPTY,
        chunks: Chunks::EMPTY,
        regions: Regions::EMPTY,
        replies: Column::EMPTY,
        landings: Column::EMPTY,
    };

    pub fn set_limit(&mut self, limit: u32) {
        self.chunks.set_limit(limit);
        self.regions.set_limit(limit);
    }

    #[must_use]
    pub fn open_session(&mut self, session: SessionIndex) -> bool {
        self.replies.reset(session) && self.chunks.open_session(session)
    }

    #[must_use]
    pub fn open_link(&mut self, link: LinkIndex) -> bool {
        self.landings.reset(link) && self.chunks.open_link(link) && self.regions.open_link(link)
    }

    /// Returns how many chunks and regions there are.
    pub fn usage(&self) -> (u32, u32) {
        (self.chunks.len(), self.regions.len())
    }

    /// Whether a reply or a range waits for one of a peer's links.
    #[inline]
    pub fn has_work(&self, session: SessionIndex) -> bool {
        !self.replies[session].is_empty()
            || self.chunks.has_backlog(session, Side::Source)
            || self.chunks.has_backlog(session, Side::Sink)
    }

    #[inline]
    pub fn owes_grant(&self, link: LinkIndex) -> bool {
        self.regions.owes_grant(link)
    }

    pub fn pull_grant(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        self.regions.pull_grant(delivery, &mut self.transfers, link, header)
    }

    pub fn on_want(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        side: Side,
        name: Name,
    ) -> Result<(), Malformed> {
        self.regions.on_want(delivery, link, side, name)
    }

    pub fn on_grant(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        key: Option<RemoteKey>,
    ) -> Result<(), Malformed> {
        self.regions.on_grant(delivery, &mut self.transfers, link, key)
    }

    pub fn on_exposed(
        &mut self,
        delivery: &mut Delivery<S>,
        region: RegionId,
        key: Option<RemoteKey>,
    ) -> Option<()> {
        self.regions.on_exposed(delivery, &mut self.transfers, region, key)
    }

    #[inline]
    pub fn has_withdrawn(&self) -> bool {
        self.regions.has_withdrawn()
    }

    pub fn poll_withdrawn(&mut self) -> Option<RegionId> {
        self.regions.poll_withdrawn()
    }

    /// Takes back what a fenced link was landing or reading. A fence ends grants and reads, never
    /// requests (rule G3).
    pub fn on_fenced(&mut self, delivery: &mut Delivery<S>, link: LinkIndex) {
        if let Some((message, len)) = self.landings[link].take() {
            self.transfers.sinks[message].on_chunk_cut_off(len);
            delivery.took(Detour::LandingUndone);
        }
        while let Some(read) = self.chunks.pop_read(link) {
            delivery.on_read_lost(link, self.chunks[read].range.len);
            self.chunks.put_back(delivery.session_of(link), read);
            delivery.took(Detour::ReadReturned);
        }
    }

    /// Withdraws the regions of a fenced link, up to the next that is a source's, and returns that.
    pub fn void_regions(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
    ) -> Option<SendIndex> {
        loop {
            if let Owner::Source(send) =
                self.regions.void_next(delivery, &mut self.transfers, link)?
            {
                return Some(send);
            }
        }
    }

    /// Drops the ranges of a peer that is gone. Its sources and sinks must be closed next.
    pub fn on_ended(&mut self, delivery: &mut Delivery<S>, session: SessionIndex) {
        self.chunks.on_ended(delivery, session);
    }
}

/// Snapshots.
impl<S: Storage> Bulk<S> {
    pub fn save(&self, out: Out) {
        self.transfers.save(out);
        self.chunks.save(&self.transfers, out);
        self.regions.save(&self.transfers, out);
        for (_, replies) in self.replies.iter() {
            save_queue(Queue::Replies, replies.iter(&self.transfers.sinks), out);
        }
        for (link, landing) in self.landings.iter() {
            landing.inspect(|&(message, len)| {
                out(Item::Landing { link: link.raw(), message: message.raw(), len })
            });
        }
    }

    pub fn restore(&mut self, delivery: &mut Delivery<S>, item: &Item) -> Option<()> {
        match *item {
            Item::Queued { queue: Queue::Replies, item } => {
                let message = InboundIndex::new(item);
                let session = self.transfers[Owner::Sink(message)].transfer.session;
                self.transfers.sinks[message].set_reply_queued(true);
                self.replies[session].push_back(&mut self.transfers.sinks, message);
            }
            Item::Landing { link, message, len } => {
                self.landings[Key::new(link)] = Some((Key::new(message), len))
            }
            _ => self.transfers.restore(item),
        }
        self.chunks.restore(delivery, &mut self.transfers, item)?;
        self.regions.restore(&mut self.transfers, item)
    }
}
