//! The caller's sends, receives and probes.

use super::Services;
use super::matching::{Inbound, Label, Origin, Pattern, Receive};
use super::sender::Outbound;
use crate::action::InlineFrame;
use crate::delivery::Delivery;
use crate::limit::Limit;
use crate::names::{Buffer, Claim, Connection, PeerId, ReceiveId, SendId};
use crate::observe::Step;
use crate::request::{CallError, Envelope, Message, Selector, SendFlags};
use crate::storage::Storage;
use crate::table::{InboundIndex, SessionIndex};
use crate::wire::Eager;

impl<S: Storage> Services<S> {
    #[inline]
    pub fn send_inline(
        &mut self,
        delivery: &mut Delivery<S>,
        message: &Message,
        len: u64,
        write: impl FnOnce(&InlineFrame) -> bool,
    ) -> bool {
        let Some(session) = delivery.peers().open_session(message.peer) else { return false };
        let sent = !message.flags.intersects(SendFlags::SYNCHRONOUS | SendFlags::IN_PLACE)
            && self.contexts.check(message.context).is_ok()
            && self.sender.allows_inline(delivery, session)
            && self
                .credits
                .spend_if(session, len, || delivery.send_inline(session, message, len, write));
        // The frame adds to its link's load, and other links may have left their turn to that one.
        if sent && self.has_bulk_work(|| session) {
            delivery.wake(session);
        }
        sent
    }

    pub fn resend(
        &mut self,
        delivery: &mut Delivery<S>,
        connection: Connection,
        header: &[u8],
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        let link = delivery.find_link(connection.link).ok_or(CallError::UnknownPeer)?;
        let session = delivery.session_of(link);
        if let Some(end) = delivery.end(session) {
            return Err(CallError::PeerEnded(end));
        }
        let (header, _) = Eager::parse(header).ok_or(CallError::UnknownFrame)?;
        let lead = u32::try_from(len).ok().filter(|&len| len <= delivery.eager_limit(session));
        let payload = (buffer, lead.ok_or(CallError::TooLong)?);
        let (sender, _, mut lower) = self.split(delivery);
        let id = sender
            .restart(&mut lower, session, &header, payload)
            .ok_or(CallError::Full(Limit::Sends))?;
        delivery.count_resent(link, len);
        Ok(id)
    }

    #[inline]
    pub fn send(
        &mut self,
        delivery: &mut Delivery<S>,
        message: &Message,
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        self.contexts.check(message.context)?;
        let send = Outbound::new(delivery.use_peer(message.peer, self)?, message, buffer, len);
        self.sender.admit(delivery, &send).inspect_err(|_| _ = delivery.hurry())?;
        if delivery.is_loopback(send.session) {
            return self
                .send_loopback(delivery, send)
                .ok_or(CallError::Full(Limit::MessagesToSelf));
        }
        let (sender, _, mut lower) = self.split(delivery);
        sender.start(&mut lower, send).ok_or(CallError::Full(Limit::Sends))
    }

    /// Starts a send to this end itself. It uses no link, and its bytes stay in its buffer until a
    /// receive matches it (rule M10).
    #[inline(never)]
    fn send_loopback(&mut self, delivery: &mut Delivery<S>, send: Outbound) -> Option<SendId> {
        let (sender, receiver, mut lower) = self.split(delivery);
        let Outbound { session, len, context, tag, data, .. } = send;
        let id = sender.start_loopback(&mut lower, send)?;
        let (label, origin) =
            (Label { source: session, context, tag }, Origin::Loopback { send: id.0 });
        let inbound = Inbound { label, data, len, origin, ..Inbound::default() };
        let Some(message) = receiver.insert_loopback(&mut lower, inbound) else {
            sender.abandon_loopback(id);
            lower.credits.on_loopback_refused(lower.delivery);
            return None;
        };
        let order = lower.delivery.order_mut(session);
        order.assign();
        order.advance();
        lower.delivery.observe(|it| Step::SendStarted(id, it.peer_id(session), len));
        receiver.match_kept(&mut lower, message);
        Some(id)
    }

    pub fn cancel_send(&mut self, delivery: &mut Delivery<S>, id: SendId) -> bool {
        let (sender, _, mut lower) = self.split(delivery);
        sender.cancel(&mut lower, id)
    }

    /// Returns what a selector accepts.
    fn pattern(
        &mut self,
        delivery: &mut Delivery<S>,
        selector: &Selector,
    ) -> Result<Pattern, CallError> {
        self.contexts.check(selector.context)?;
        let source = match selector.source {
            None => None,
            Some(peer) => Some(match delivery.use_peer(peer, self) {
                Ok(session) => session,
                Err(error) => Self::ended_source(delivery, peer, error)?,
            }),
        };
        Ok(Pattern::new(source, selector.context, selector.tag, selector.ignore))
    }

    /// Returns the session of a source that takes no new sends, as it may have left messages.
    #[cold]
    fn ended_source(
        delivery: &Delivery<S>,
        peer: PeerId,
        error: CallError,
    ) -> Result<SessionIndex, CallError> {
        delivery.peers().find(peer).and_then(|peer| peer.session).ok_or(error)
    }

    #[inline]
    pub fn receive(
        &mut self,
        delivery: &mut Delivery<S>,
        selector: &Selector,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        match self.post_plainly(delivery, selector, buffer, capacity) {
            Some(id) => Ok(id),
            None => self.receive_any(delivery, (*selector, buffer, capacity)),
        }
    }

    /// Posts a receive for which nothing is in the way. This is the fast path.
    #[inline]
    fn post_plainly(
        &mut self,
        delivery: &mut Delivery<S>,
        selector: &Selector,
        buffer: Buffer,
        capacity: u64,
    ) -> Option<ReceiveId> {
        self.contexts.check(selector.context).ok()?;
        let source = match selector.source {
            Some(peer) => Some(delivery.peers().open_session(peer)?),
            None if delivery.peers().is_closed() => return None,
            None => None,
        };
        let pattern = Pattern::new(source, selector.context, selector.tag, selector.ignore);
        self.receiver.post_plainly(
            delivery,
            &mut self.credits,
            Receive { pattern, buffer, capacity, rdma: selector.rdma },
        )
    }

    #[inline(never)]
    fn receive_any(
        &mut self,
        delivery: &mut Delivery<S>,
        (selector, buffer, capacity): (Selector, Buffer, u64),
    ) -> Result<ReceiveId, CallError> {
        let pattern = self.pattern(delivery, &selector)?;
        let receive = Receive { pattern, buffer, capacity, rdma: selector.rdma };
        let id = match self.receiver.find_unmatched(delivery, &pattern)? {
            None => self.receiver.post(delivery, &mut self.credits, receive),
            Some(message) => {
                let (_, receiver, mut lower) = self.split(delivery);
                receiver.take(&mut lower, receive, message)
            }
        };
        id.ok_or(CallError::Full(Limit::Receives))
    }

    fn look_for(
        &mut self,
        delivery: &mut Delivery<S>,
        selector: &Selector,
    ) -> Result<Option<(InboundIndex, Envelope)>, CallError> {
        let pattern = self.pattern(delivery, selector)?;
        let found = self.receiver.find_unmatched(delivery, &pattern)?;
        if found.is_none() {
            self.credits.on_probe(delivery, pattern.source());
        }
        Ok(found.map(|message| (message, self.receiver.envelope(delivery, message))))
    }

    pub fn probe(
        &mut self,
        delivery: &mut Delivery<S>,
        selector: &Selector,
    ) -> Result<Option<Envelope>, CallError> {
        Ok(self.look_for(delivery, selector)?.map(|(_, envelope)| envelope))
    }

    pub fn claim(
        &mut self,
        delivery: &mut Delivery<S>,
        selector: &Selector,
    ) -> Result<Option<(Claim, Envelope)>, CallError> {
        let Some((message, envelope)) = self.look_for(delivery, selector)? else { return Ok(None) };
        Ok(Some((self.receiver.claim(delivery, message, selector.rdma), envelope)))
    }

    pub fn receive_claimed(
        &mut self,
        delivery: &mut Delivery<S>,
        claim: Claim,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        let (_, receiver, mut lower) = self.split(delivery);
        receiver.take_claimed(&mut lower, claim, buffer, capacity)
    }

    pub fn cancel_receive(&mut self, delivery: &mut Delivery<S>, id: ReceiveId) -> bool {
        let (_, receiver, mut lower) = self.split(delivery);
        receiver.cancel(&mut lower, id)
    }
}
