//! What follows a match: Ask, the landing of chunks, and Done (rules V1 to V4).

use super::pull::Header;
use super::regions::Exposure;
use super::{ENVELOPES, Engine};
use crate::action::Post;
use crate::names::{ReceiveId, RemoteKey, Span};
use crate::observe::Step;
use crate::request::RequestError;
use crate::settings::Methods;
use crate::state::{Inbound, Offer, Owes, Owner, Progress, ReplyState, Side, Stage};
use crate::storage::Storage;
use crate::table::{Id, some};
use crate::wire::{Body, Flags, Malformed, Range, ensure};

impl<S: Storage> Engine<S> {
    /// Goes on with a message whose first `here` bytes are in its receive's buffer, as far as they fit.
    pub(super) fn begin_transfer(&mut self, index: u32, here: u64) {
        let message = &mut self.messages[index];
        let Some(receive) = some(message.receive).map(|receive| &self.receives[receive]) else {
            return self.free_message(index);
        };
        let source = message.label.source;
        let transfer = &mut message.transfer;
        (transfer.buffer, transfer.len) = (receive.buffer, receive.capacity.min(message.len));
        transfer.rdma &= receive.rdma;
        message.missing = transfer.len.saturating_sub(here);
        message.stage = Stage::Transfer;
        self.sessions[source].transfers += 1;
        let rest = Range { offset: here, len: message.missing };
        let rdma = transfer.rdma;
        if rest.len == 0 {
            self.finish_transfer(index);
        } else if let Some(end) = self.sessions[source].life.end() {
            self.fail_transfer(index, RequestError::PeerEnded(end));
        } else if rdma && self.can_get(source) {
            self.add_fresh(Owner::inbound(index), rest);
            self.engage(source);
        } else {
            self.ask(index, rest);
        }
    }

    pub(super) fn can_get(&self, session: u32) -> bool {
        self.sessions[session]
            .carriers()
            .any(|link| self.links[link].terms.methods.contains(Methods::GET))
    }

    /// Asks the sender for a range. A message has one Ask outstanding at a time (rule V1).
    pub(super) fn ask(&mut self, index: u32, range: Range) {
        let message = &mut self.messages[index];
        (message.asked, message.unannounced, message.unlanded) = (range, range.len, range.len);
        self.queue_reply(index);
    }

    fn queue_reply(&mut self, message: u32) {
        let session = self.messages[message].label.source;
        self.messages[message].reply = ReplyState::Queued;
        self.sessions[session].replies.push_back(&mut self.messages, message);
        self.wake(session);
        self.engage(session);
    }

    /// Takes a message's Ask or Done off whichever list has it.
    pub(super) fn forget_reply(&mut self, index: u32) {
        let message = &mut self.messages[index];
        let session = message.label.source;
        match core::mem::replace(&mut message.reply, ReplyState::None) {
            ReplyState::None => {}
            ReplyState::Queued => self.sessions[session].replies.remove(&mut self.messages, index),
            ReplyState::Logged { link, .. } => {
                self.links[link].replies.remove(&mut self.messages, index)
            }
        }
    }

    pub(super) fn pull_reply(&mut self, link: u32, header: &mut Header) -> Option<Post> {
        let index = self.sessions[self.links[link].session].replies.front()?;
        let asks = self.messages[index].stage == Stage::Transfer;
        let mut key = None;
        if asks && self.links[link].terms.methods.contains(Methods::PUT) {
            match self.expose(link, Owner::inbound(index)) {
                Exposure::Ready(_, exposed) => key = Some(exposed),
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }
        self.forget_reply(index);
        self.links[link].replies.push_back(&mut self.messages, index);
        let (inbound, message) = (self.messages.id(index), &mut self.messages[index]);
        message.reply = ReplyState::Logged { link, number: self.links[link].sent };
        let send = message.transfer.far;
        let body = if asks {
            Body::Ask { send, inbound, range: message.asked, key }
        } else {
            Body::Done { send }
        };
        let flags = if asks && message.transfer.rdma { Flags::RDMA } else { Flags::empty() };
        Some(self.frame(link, body, flags, header))
    }

    /// The send that the wire names, if it waits for this peer's Done.
    pub(super) fn awaiting_done(&self, session: u32, send: Id) -> Option<u32> {
        let found = self.sends.find(send)?;
        (found.transfer.session == session && found.progress.contains(Progress::AWAITS_DONE))
            .then_some(send.index)
    }

    /// The inbound message that the wire names, if bytes of it are to come from this peer.
    pub(super) fn in_transfer(&self, session: u32, inbound: Id) -> Option<u32> {
        let found = self.messages.find(inbound)?;
        (found.label.source == session && found.stage == Stage::Transfer).then_some(inbound.index)
    }

    pub(super) fn hear_ask(
        &mut self,
        link: u32,
        send: Id,
        inbound: Id,
        range: Range,
        rdma: bool,
        key: Option<RemoteKey>,
    ) -> Result<(), Malformed> {
        let index = self.awaiting_done(self.links[link].session, send).ok_or(Malformed)?;
        let transfer = &mut self.sends[index].transfer;
        ensure(transfer.fresh.len == 0 && range.end() <= transfer.len)?;
        transfer.far = inbound;
        transfer.rdma &= rdma;
        transfer.offer = key.map(|key| Offer { link, epoch: self.links[link].epoch, key });
        self.add_fresh(Owner::send(index), range);
        self.wake_regions(Owner::send(index));
        Ok(())
    }

    pub(super) fn hear_done(&mut self, session: u32, send: Id) -> Result<(), Malformed> {
        let index = self.awaiting_done(session, send).ok_or(Malformed)?;
        self.sends[index].progress.remove(Progress::AWAITS_DONE);
        self.wake_regions(Owner::send(index));
        self.release_send(index);
        Ok(())
    }

    /// Checks a chunk's header against the outstanding Ask, and says where its bytes go (rule V2).
    pub(super) fn announce_chunk(
        &mut self,
        link: u32,
        inbound: Id,
        range: Range,
        written: bool,
    ) -> Result<Span, Malformed> {
        let index = self.in_transfer(self.links[link].session, inbound).ok_or(Malformed)?;
        ensure(!written || self.region_on(link, Owner::inbound(index)).is_some())?;
        let message = &mut self.messages[index];
        ensure(
            message.reply != ReplyState::Queued
                && message.asked.contains(range)
                && range.len <= message.unannounced,
        )?;
        message.unannounced -= range.len;
        let to = message.transfer.span(range);
        // The chunk proves that the Ask arrived.
        self.forget_reply(index);
        Ok(to)
    }

    pub(super) fn landed(&mut self, link: u32) {
        let Some(landing) = self.links[link].landing.take() else { return };
        self.count_frame(link, true, landing.urgent);
        let message = &mut self.messages[landing.inbound];
        message.unlanded -= landing.len;
        let session = message.label.source;
        if message.unlanded == 0
            && !self.sessions[session].backlog[Side::Receiver as usize].is_empty()
        {
            self.wake(session);
        }
        self.fill(link, landing.inbound, landing.len);
    }

    /// More of a message is in its buffer.
    pub(super) fn fill(&mut self, link: u32, message: u32, len: u64) {
        self.observe(|engine| {
            let receive = ReceiveId(engine.receives.id(engine.messages[message].receive));
            Step::ChunkArrived(receive, engine.link_id(link), len)
        });
        let link = &mut self.links[link];
        link.counters.0.bytes_received += len;
        self.sessions[link.session].traffic = true;
        self.messages[message].missing -= len;
        if self.messages[message].missing == 0 {
            self.finish_transfer(message);
        }
    }

    fn finish_transfer(&mut self, index: u32) {
        let Inbound { label, len, data, receive, wants_done, .. } = self.messages[index];
        self.withdraw_all(Owner::inbound(index));
        self.complete_receive(receive, label, len, data);
        self.messages[index].stage = Stage::Received;
        if !wants_done || self.sessions[label.source].life.end().is_some() {
            return self.free_message(index);
        }
        // Rule V4: the send completes on Done and on the counts of all its frames.
        for link in self.links_of(label.source) {
            if self.links[link].count_due {
                self.owe(link, Owes::COUNT);
            }
        }
        self.queue_reply(index);
    }

    /// Ends a transfer that no link is working on.
    pub(super) fn fail_transfer(&mut self, index: u32, error: RequestError) {
        self.end_receive(self.messages[index].receive, Err(error));
        self.free_message(index);
    }

    pub(super) fn free_message(&mut self, index: u32) {
        self.forget_reply(index);
        let message = &self.messages[index];
        let source = message.label.source;
        let session = &mut self.sessions[source];
        session.transfers -= u32::from(matches!(message.stage, Stage::Transfer | Stage::Received));
        let stored = &mut session.granting[ENVELOPES].stored;
        *stored = stored.saturating_sub(1);
        self.messages.remove(index);
        self.refill(source);
    }
}
