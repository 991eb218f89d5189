//! The sender's side of a bulk transfer.

use super::Bulk;
use super::regions::Exposure;
use super::transfer::{Offer, Owner, Side, Source, Transfer};
use crate::action::Post;
use crate::delivery::{Delivery, Entry, Header};
use crate::names::{RemoteKey, SendId};
use crate::observe::{Step, Waiting};
use crate::settings::Methods;
use crate::storage::Storage;
use crate::table::{ChunkIndex, LinkIndex, SendIndex, SessionIndex};
use crate::wire::{Body, Flags, Malformed, Name, Range};

impl<S: Storage> Bulk<S> {
    /// Makes sure that a send can become a source. Fails only for lack of memory.
    #[must_use]
    #[inline]
    pub fn reserve_source(&mut self, send: SendIndex) -> bool {
        self.transfers.sources.reserve(send)
    }

    /// Lets the peer ask for a send's bytes, until it sends Done.
    pub fn open_source(&mut self, send: SendIndex, transfer: Transfer) {
        self.transfers.sources[send] = Source::new(transfer);
    }

    /// Withdraws a source's regions, and forgets it.
    pub fn close_source(&mut self, delivery: &mut Delivery<S>, send: SendIndex) {
        self.regions.withdraw_all(delivery, &mut self.transfers, Owner::Source(send));
        self.transfers.sources[send] = Source::default();
    }

    pub fn may_expose(&self, send: SendIndex) -> bool {
        self.transfers[Owner::Source(send)].transfer.rdma
    }

    /// Works towards a key with which the peer can read a source on this link.
    pub fn expose_source(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        send: SendIndex,
    ) -> Exposure {
        self.regions.expose(delivery, &mut self.transfers, link, Owner::Source(send))
    }

    pub fn awaits_done(&self, send: SendIndex) -> bool {
        self.transfers.sources[send].awaits_done()
    }

    /// Returns why a source's buffer may still be read, if it may.
    pub fn source_waiting(&self, delivery: &Delivery<S>, send: SendIndex) -> Option<Waiting> {
        let (source, owner) = (&self.transfers.sources[send], Owner::Source(send));
        // A read that the peer has given up may still be on its way, until the fence (rule G2).
        let fencing = |link| delivery.is_fencing(link);
        if self.transfers[owner].uncut.len > 0 {
            Some(Waiting::Turn)
        } else if source.is_sending() || self.regions.links_of(&self.transfers, owner).any(fencing)
        {
            Some(Waiting::Count)
        } else {
            source.awaits_done().then_some(Waiting::Receive)
        }
    }

    /// Takes the peer's Ask for a range of the source `send`, for its sink `sink`.
    pub fn on_ask(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        (send, sink): (Name, Name),
        range: Range,
        (rdma, key): (bool, Option<RemoteKey>),
    ) -> Result<(), Malformed> {
        let send = self.transfers.find_source(delivery.session_of(link), send).ok_or(Malformed)?;
        self.transfers.sources[send].on_ask(range)?;
        let owner = Owner::Source(send);
        let transfer = &mut self.transfers[owner].transfer;
        transfer.far = sink;
        transfer.rdma &= rdma;
        transfer.offer = key.map(|key| Offer { connection: delivery.connection(link), key });
        self.chunks.push(delivery, &mut self.transfers, owner, range);
        self.regions.wake_links(delivery, &self.transfers, owner);
        Ok(())
    }

    /// Takes the peer's Done, and returns the send that it is for.
    pub fn on_done(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        send: Name,
    ) -> Result<SendIndex, Malformed> {
        let send = self.transfers.find_source(session, send).ok_or(Malformed)?;
        self.transfers.sources[send].on_done();
        self.regions.wake_links(delivery, &self.transfers, Owner::Source(send));
        Ok(send)
    }

    /// Posts the next chunk of a source: by put if this link can, or else in a frame.
    pub fn pull_chunk(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let (session, capabilities) = (delivery.session_of(link), *delivery.capabilities(link));
        let owner = self.chunks.next_owner(session, Side::Source)?;
        if !delivery.takes_chunk(link, Methods::empty(), |other| !self.regions.awaits_grant(other))
        {
            return None;
        }
        let mut put = None;
        if capabilities.methods.contains(Methods::PUT) {
            match self.regions.reach(delivery, &mut self.transfers, link, owner, header) {
                Exposure::Ready(region, remote) => put = Some((region, remote)),
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }
        let limit = match put {
            Some(_) => capabilities.max_rdma,
            None => capabilities.max_frame - Body::CHUNK_HEADER as u32,
        };
        let len = delivery.chunk_size(link).min(limit.into());
        let chunk = self.chunks.cut(delivery, &mut self.transfers, owner, len)?;
        let (range, transfer) = (self.chunks[chunk].range, &self.transfers[owner].transfer);
        // With little room left, the next chunk may have to wait for this one's acknowledgement.
        let tight = !self.chunks.has_slot(session) || delivery.is_pipeline_filling(link);
        let flags = if tight { Flags::URGENT } else { Flags::empty() };
        let body = Body::Chunk { inbound: transfer.far, range, written: put.is_some() };
        let (number, header) =
            delivery.post(link, (Entry::Chunk(chunk), range.len), body, flags, header);
        delivery.observe(|it| {
            Step::ChunkPosted(SendId(transfer.name.id()), it.link_id(link), range.len)
        });
        let from = transfer.span(range);
        Some(match put {
            Some((region, remote)) => Post::Write { number, header, from, region, remote },
            None => Post::Send { number, header, payload: from },
        })
    }

    /// Lets go of a chunk that has arrived, and returns the send that it was of.
    pub fn on_chunk_delivered(
        &mut self,
        delivery: &mut Delivery<S>,
        session: SessionIndex,
        chunk: ChunkIndex,
    ) -> Option<SendIndex> {
        let (owner, len) = (self.chunks[chunk].owner, self.chunks[chunk].range.len);
        self.chunks.on_arrived(delivery, session, chunk);
        let Owner::Source(send) = owner else { return None };
        self.transfers.sources[send].on_delivered(len);
        Some(send)
    }

    pub fn on_chunk_lost(&mut self, session: SessionIndex, chunk: ChunkIndex) {
        self.chunks.put_back(session, chunk);
    }
}
