//! The receiver's side of a bulk transfer.

use super::Bulk;
use super::regions::Exposure;
use super::transfer::{Owner, Side, Sink, Transfer};
use crate::action::Post;
use crate::delivery::{Delivery, Entry, Header};
use crate::names::{ReadId, Span};
use crate::report::Detour;
use crate::settings::Methods;
use crate::storage::Storage;
use crate::table::{InboundIndex, LinkIndex, SessionIndex};
use crate::wire::{Body, Flags, Malformed, Name, Range, ensure};

/// While other links read a message, one that cannot asks for this many chunks at a time.
const CHUNKS_ASKED: u64 = 4;

/// Says that more of a message is in its buffer.
pub(crate) struct Progress {
    pub message: InboundIndex,
    pub link: LinkIndex,
    pub len: u64,
    /// Nothing is missing any more, and the sender will be told.
    pub complete: bool,
}

impl<S: Storage> Bulk<S> {
    /// Makes sure that a message can become a sink. Fails only for lack of memory.
    #[must_use]
    pub fn reserve_sink(&mut self, delivery: &mut Delivery<S>, message: InboundIndex) -> bool {
        self.transfers.sinks.reserve(message) && delivery.reserve(Entry::Reply(message))
    }

    /// Begins to fetch the bytes of a message that follow the first `here`. If there are none, it
    /// only tells the sender so.
    pub fn open_sink(
        &mut self,
        delivery: &mut Delivery<S>,
        message: InboundIndex,
        transfer: Transfer,
        here: u64,
    ) {
        let rest = Range { offset: here, len: transfer.len.saturating_sub(here) };
        self.transfers.sinks[message] = Sink::new(transfer, rest.len);
        if rest.len == 0 {
            self.finish(delivery, message);
        } else if transfer.rdma && delivery.can_carry(transfer.session, Methods::GET) {
            self.chunks.push(delivery, &mut self.transfers, Owner::Sink(message), rest);
            delivery.on_new_work(transfer.session);
        } else {
            self.ask(delivery, message, rest);
        }
    }

    /// Forgets a sink that no link is working on.
    pub fn close_sink(&mut self, delivery: &mut Delivery<S>, message: InboundIndex) {
        self.forget_reply(delivery, message);
        self.transfers.sinks[message] = Sink::default();
    }

    /// Returns how many bytes of a sink are still to come.
    pub fn missing(&self, message: InboundIndex) -> u64 {
        self.transfers.sinks[message].missing()
    }

    fn session_of_sink(&self, message: InboundIndex) -> SessionIndex {
        self.transfers[Owner::Sink(message)].transfer.session
    }

    fn ask(&mut self, delivery: &mut Delivery<S>, message: InboundIndex, range: Range) {
        self.transfers.sinks[message].ask(range);
        self.queue_reply(delivery, message);
    }

    /// Lets go of a sink's buffer, and sends Done.
    fn finish(&mut self, delivery: &mut Delivery<S>, message: InboundIndex) {
        self.regions.withdraw_all(delivery, &mut self.transfers, Owner::Sink(message));
        // The send completes on Done and on the acknowledgements of all its frames (rule V4).
        delivery.flush_acks(self.session_of_sink(message));
        self.queue_reply(delivery, message);
    }

    fn queue_reply(&mut self, delivery: &mut Delivery<S>, message: InboundIndex) {
        let session = self.session_of_sink(message);
        self.transfers.sinks[message].set_reply_queued(true);
        self.replies[session].push_back(&mut self.transfers.sinks, message);
        delivery.wake(session);
        delivery.on_new_work(session);
    }

    /// Takes a sink's reply out of its queue or its log.
    fn forget_reply(&mut self, delivery: &mut Delivery<S>, message: InboundIndex) {
        if self.transfers.sinks[message].set_reply_queued(false) {
            let session = self.session_of_sink(message);
            self.replies[session].remove(&mut self.transfers.sinks, message);
        }
        delivery.forget_reply(message);
    }

    pub fn on_reply_lost(&mut self, message: InboundIndex) {
        let session = self.session_of_sink(message);
        self.transfers.sinks[message].set_reply_queued(true);
        self.replies[session].push_front(&mut self.transfers.sinks, message);
    }

    /// Posts the next Ask or Done.
    pub fn pull_reply(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let message = self.replies[delivery.session_of(link)].front()?;
        let (owner, asks) = (Owner::Sink(message), self.missing(message) > 0);
        let mut key = None;
        if asks && delivery.capabilities(link).methods.contains(Methods::PUT) {
            match self.regions.expose(delivery, &mut self.transfers, link, owner) {
                Exposure::Ready(_, exposed) => key = Some(exposed),
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }
        self.forget_reply(delivery, message);
        let Transfer { name: inbound, far: send, rdma, .. } = self.transfers[owner].transfer;
        let body = match asks {
            true => Body::Ask { send, inbound, range: self.transfers.sinks[message].asked(), key },
            false => Body::Done { send },
        };
        let flags = if asks && rdma { Flags::RDMA } else { Flags::empty() };
        Some(delivery.post_bare(link, Entry::Reply(message), body, flags, header))
    }

    /// Fetches the next chunk of a sink: by get if this link can, or else by asking the sender.
    pub fn pull_read(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let (session, capabilities) = (delivery.session_of(link), *delivery.capabilities(link));
        let owner @ Owner::Sink(message) = self.chunks.next_owner(session, Side::Sink)? else {
            return None;
        };
        if capabilities.methods.contains(Methods::GET) && self.transfers[owner].transfer.rdma {
            // A read carries no acknowledgement, so one that is owed goes first (rule L4).
            if delivery.owes_ack(link)
                || !delivery.takes_chunk(link, Methods::GET, |it| !self.regions.awaits_grant(it))
            {
                return None;
            }
            match self.regions.reach(delivery, &mut self.transfers, link, owner, header) {
                Exposure::Ready(region, remote) => {
                    let len = delivery.chunk_size(link).min(capabilities.max_rdma.into());
                    let chunk = self.chunks.cut(delivery, &mut self.transfers, owner, len)?;
                    let (range, read) =
                        (self.chunks[chunk].range, self.chunks.begin_read(link, chunk));
                    delivery.on_read_posted(link, chunk, range.len);
                    let to = self.transfers[owner].transfer.span(range);
                    return Some(Post::Read { read, to, region, remote });
                }
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }
        // A message has one Ask outstanding at a time (rule V1).
        if self.transfers.sinks[message].is_asking() {
            return None;
        }
        let shared =
            self.transfers[owner].transfer.rdma && delivery.can_carry(session, Methods::GET);
        let len = if shared { CHUNKS_ASKED * delivery.chunk_size(link) } else { u64::MAX };
        let range = self.chunks.cut_range(delivery, &mut self.transfers, owner, len);
        delivery.took(Detour::GetBecameAsk);
        self.ask(delivery, message, range);
        self.pull_reply(delivery, link, header)
    }

    /// Takes the header of a chunk, and returns where its bytes go. With `written`, they have come
    /// by RDMA.
    pub fn on_chunk(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        sink: Name,
        range: Range,
        written: bool,
    ) -> Result<Span, Malformed> {
        let message = self.transfers.find_sink(delivery.session_of(link), sink).ok_or(Malformed)?;
        let owner = Owner::Sink(message);
        ensure(!written || self.regions.links_of(&self.transfers, owner).any(|it| it == link))?;
        self.transfers.sinks[message].on_chunk_header(range)?;
        // The chunk proves that the Ask arrived.
        self.forget_reply(delivery, message);
        self.landings[link] = Some((message, range.len));
        Ok(self.transfers[owner].transfer.span(range))
    }

    /// Notes that the payload of the link's last chunk is in place.
    pub fn on_landed(&mut self, delivery: &mut Delivery<S>, link: LinkIndex) -> Option<Progress> {
        let (message, len) = self.landings[link].take()?;
        delivery.end_landing(link);
        let (session, sink) = (delivery.session_of(link), &mut self.transfers.sinks[message]);
        sink.on_chunk_landed(len);
        // The backlog may have been waiting for this Ask to be answered.
        if !sink.is_asking() && self.chunks.has_backlog(session, Side::Sink) {
            delivery.wake(session);
        }
        Some(self.on_progress(delivery, link, message, len))
    }

    /// Notes that a read has finished. `None` says that the link has no such read.
    pub fn on_read(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        read: ReadId,
    ) -> Option<Progress> {
        let (session, chunk) = (delivery.session_of(link), self.chunks.end_read(link, read)?);
        let (owner, len) = (self.chunks[chunk].owner, self.chunks[chunk].range.len);
        self.chunks.on_arrived(delivery, session, chunk);
        delivery.on_read_done(link, chunk, len);
        let Owner::Sink(message) = owner else { return None };
        self.transfers.sinks[message].on_read(len);
        let progress = self.on_progress(delivery, link, message, len);
        delivery.wake(session);
        Some(progress)
    }

    fn on_progress(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        message: InboundIndex,
        len: u64,
    ) -> Progress {
        delivery.on_payload_received(link, len);
        let complete = self.missing(message) == 0;
        if complete {
            self.finish(delivery, message);
        }
        Progress { message, link, len, complete }
    }
}
