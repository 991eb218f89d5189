//! Receives, and the messages that they are matched with (rules M2 to M5, M7 and M8).

use super::bulk::{Offer, Progress, Transfer};
use super::credit::{Bill, Credits};
use super::lower::Lower;
use super::matching::{Inbound, Label, Messages, Origin, Pattern, Receive, Receives, Stage};
use crate::action::{Arrival, Cause};
use crate::delivery::Delivery;
use crate::limit::Limit;
use crate::names::{Buffer, Claim, ReceiveId, Span, Stash};
use crate::observe::Step;
use crate::request::{CallError, Completion, Envelope, PeerEnd, RequestError};
use crate::snapshot::{Item, Out, Stored};
use crate::storage::Storage;
use crate::table::{Column, InboundIndex, LinkIndex, ReceiveIndex, SessionColumn, SessionIndex};
use crate::wire::{Eager, EnvelopeHeader, Flags, Name, ensure};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Receiver<S: Storage> {
    receives: Receives<S>,
    messages: Messages<S>,
    /// For each peer, how many of its messages are matched and not finished.
    transfers: SessionColumn<S, u32>,
}

/// Starting receives.
impl<S: Storage> Receiver<S> {
    pub const EMPTY: Self =
        Self { receives: Receives::EMPTY, messages: Messages::EMPTY, transfers: Column::EMPTY };

    pub fn set_limits(&mut self, receives: u32, messages: u32) {
        self.receives.set_limit(receives);
        self.messages.set_limit(messages);
    }

    #[must_use]
    pub fn open_session(&mut self, session: SessionIndex) -> bool {
        self.transfers.reset(session)
    }

    #[inline]
    pub fn receives(&self) -> &Receives<S> {
        &self.receives
    }

    #[inline]
    pub fn messages(&self) -> &Messages<S> {
        &self.messages
    }

    pub fn transfers(&self, session: SessionIndex) -> u32 {
        self.transfers[session]
    }

    /// Returns the oldest unmatched message that fits. It is an error if there is none and none can come.
    pub fn find_unmatched(
        &mut self,
        delivery: &Delivery<S>,
        pattern: &Pattern,
    ) -> Result<Option<InboundIndex>, CallError> {
        if let Some(message) = self.messages.accepted_by(pattern) {
            return Ok(Some(message));
        }
        let end = match pattern.source() {
            Some(session) => delivery.end(session),
            None => delivery.is_over().then_some(PeerEnd::ClosedHere),
        };
        end.map_or(Ok(None), |end| Err(CallError::PeerEnded(end)))
    }

    /// Posts a receive, if no message is unmatched and its table need not grow. This is the fast path.
    #[inline]
    pub fn post_plainly(
        &mut self,
        delivery: &mut Delivery<S>,
        credits: &mut Credits<S>,
        receive: Receive,
    ) -> Option<ReceiveId> {
        if self.messages.has_unmatched() || delivery.journal().is_observing() {
            return None;
        }
        let id = self.receives.post_in_free_slot(receive)?;
        credits.on_posted(delivery, receive.pattern.source());
        Some(id)
    }

    /// Posts a receive that no unmatched message fits.
    pub fn post(
        &mut self,
        delivery: &mut Delivery<S>,
        credits: &mut Credits<S>,
        receive: Receive,
    ) -> Option<ReceiveId> {
        let id = self.receives.post(receive)?;
        delivery.observe(|_| Step::ReceiveStarted(id));
        delivery.observe(|_| Step::ReceivePosted(id));
        credits.on_posted(delivery, receive.pattern.source());
        Some(id)
    }

    /// Starts a receive for a message that is unmatched or claimed.
    pub fn take(
        &mut self,
        lower: &mut Lower<S>,
        receive: Receive,
        message: InboundIndex,
    ) -> Option<ReceiveId> {
        let id = self.receives.insert_matched(receive)?;
        lower.delivery.observe(|_| Step::ReceiveStarted(id));
        if self.messages[message].stage != Stage::Claimed {
            self.messages.take_unmatched(message);
        }
        self.copy_out(lower, message, Some(id.0.index));
        Some(id)
    }

    /// Takes a message out of the unmatched queue, for one receive that is yet to start (rule M7).
    pub fn claim(
        &mut self,
        delivery: &mut Delivery<S>,
        message: InboundIndex,
        rdma: bool,
    ) -> Claim {
        self.messages.take_unmatched(message);
        self.messages[message].stage = Stage::Claimed;
        if let Origin::Rendezvous { rdma: allowed, .. } = &mut self.messages[message].origin {
            *allowed &= rdma;
        }
        delivery.observe(|it| Step::Claimed(self.envelope(it, message)));
        Claim(self.messages.table().id(message))
    }

    pub fn take_claimed(
        &mut self,
        lower: &mut Lower<S>,
        claim: Claim,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        let message = self.messages.table().find(claim.0).filter(|it| it.stage == Stage::Claimed);
        let Label { source, context, tag } = message.ok_or(CallError::UnknownClaim)?.label;
        let pattern = Pattern::new(Some(source), context, tag, 0);
        let receive = Receive { pattern, buffer, capacity, rdma: true };
        self.take(lower, receive, claim.0.index).ok_or(CallError::Full(Limit::Receives))
    }

    fn unpost(&mut self, credits: &mut Credits<S>, receive: ReceiveIndex) {
        credits.on_unposted(self.receives[receive].pattern.source());
        self.receives.unpost(receive);
    }

    pub fn envelope(&self, delivery: &Delivery<S>, message: InboundIndex) -> Envelope {
        let Inbound { label: Label { source, context, tag }, len, data, .. } =
            self.messages[message];
        Envelope { source: delivery.peer_id(source), context, tag, len, data }
    }
}

/// Envelopes that arrive.
impl<S: Storage> Receiver<S> {
    /// Gives an eager message of `len` bytes to the oldest posted receive, and returns its completion.
    /// This is the fast path. It changes nothing unless the message is in its turn, fits that
    /// receive, and makes neither an acknowledgement, nor credit, nor an early message due.
    #[inline]
    pub fn deliver(
        &mut self,
        Lower { delivery, credits, .. }: Lower<S>,
        link: LinkIndex,
        (header, len): (&Eager, u64),
    ) -> Option<(Completion<ReceiveId, Envelope>, Span)> {
        let Eager { context, tag, data, urgent, .. } = *header;
        let arriving = delivery.in_turn(link, header, len).filter(|it| !it.has_sequel(urgent))?;
        let bill = Some(credits.bill(arriving.session(), len)).filter(Bill::leaves_plenty)?;
        let taken =
            self.receives.take_oldest(Label { source: arriving.session(), context, tag }, len)?;
        bill.charge(taken.source.is_some());
        let envelope = Envelope { source: arriving.commit(len), context, tag, len, data };
        Some((
            Completion { request: taken.id, buffer: taken.to.buffer, result: Ok(envelope) },
            taken.to,
        ))
    }

    /// Gives an eager message to any posted receive, and returns where its payload goes. It changes
    /// nothing, and leaves the frame to [`Self::on_envelope`], unless the message is in its turn, has
    /// its credit, and finds a receive.
    #[inline]
    pub fn on_eager(
        &mut self,
        mut lower: Lower<S>,
        link: LinkIndex,
        (header, len): (&Eager, u64),
    ) -> Option<Span> {
        let Eager { context, tag, data, urgent, .. } = *header;
        let arriving = lower.delivery.in_turn(link, header, len)?;
        let (source, envelope) =
            (arriving.session(), Envelope { source: arriving.peer(), context, tag, len, data });
        let bill = Some(lower.credits.bill(source, len)).filter(Bill::is_covered)?;
        let has_sequel = arriving.has_sequel(urgent) || !bill.leaves_plenty();
        let taken = self.receives.fill_accepting(Label { source, context, tag }, envelope)?;
        bill.charge(taken.source.is_some());
        arriving.commit(len);
        if lower.delivery.journal().is_observing() {
            lower.delivery.observe(|it| Step::Arrived(envelope, it.link_id(link)));
            lower.delivery.observe(|_| Step::Matched(taken.id, envelope));
            lower.delivery.observe(|_| Step::ReceiveCompleted(taken.id));
        }
        if has_sequel {
            self.after_turn(&mut lower, source);
            lower.delivery.schedule_ack(link, true, urgent);
        }
        Some(taken.to)
    }

    /// Takes any envelope. Its frame has `lead` bytes of payload after `header` bytes of header.
    pub fn on_envelope(
        &mut self,
        lower: &mut Lower<S>,
        link: LinkIndex,
        (envelope, flags): (&EnvelopeHeader, Flags),
        (header, lead): (usize, u64),
    ) -> Result<Arrival, Cause> {
        let source = lower.delivery.session_of(link);
        let ahead = lower.delivery.order(source).ahead(envelope.sequence);
        let len = envelope.reply.map_or(lead, |reply| reply.len);
        ensure(lower.credits.allows(source, ahead, lead))?;
        ensure(lead <= lower.delivery.settings().eager_limit.into() && lead <= len)?;
        let connection = lower.delivery.connection(link);
        let origin = envelope.reply.map_or(Origin::Eager, |reply| Origin::Rendezvous {
            send: reply.send,
            rdma: flags.contains(Flags::RDMA),
            offer: envelope.key.map(|key| Offer { connection, key }),
        });
        let label = Label { source, context: envelope.context, tag: envelope.tag };
        let inbound = Inbound {
            label,
            data: envelope.data,
            len,
            lead: lead as u32,
            origin,
            stage: Stage::Early,
        };
        let message = self.insert(lower, inbound, ahead)?;
        lower.delivery.observe(|it| Step::Arrived(self.envelope(it, message), it.link_id(link)));

        let mut to = None;
        if ahead == 0 {
            lower.credits.store(source, 1, 0);
            to = self.match_arriving(lower, message);
            lower.delivery.order_mut(source).advance();
        }
        // An early envelope is charged when its turn comes.
        lower.credits.charge(source, (ahead == 0).into(), lead);
        lower.credits.store(source, 0, if to.is_some() { 0 } else { lead });
        if flags.contains(Flags::SHORT) {
            lower.credits.on_short_envelope(source);
        }
        lower.delivery.on_payload_received(link, lead);
        self.after_turn(lower, source);
        Ok(match to {
            Some(to) => Arrival::Deliver { header, to },
            None if lead == 0 => Arrival::Taken,
            None => Arrival::Stash { header, stash: Stash(message) },
        })
    }

    /// Makes the record of a message that comes `ahead` places before its turn.
    fn insert(
        &mut self,
        Lower { delivery, bulk, .. }: &mut Lower<S>,
        inbound: Inbound,
        ahead: u64,
    ) -> Result<InboundIndex, Cause> {
        let message = self.messages.insert(inbound).ok_or(Cause::NoMemory)?;
        let held = if inbound.origin != Origin::Eager && !bulk.reserve_sink(delivery, message) {
            Err(Cause::NoMemory)
        } else if ahead > 0 {
            delivery.hold_early(inbound.label.source, message, ahead)
        } else {
            Ok(())
        };
        held.map(|()| message).inspect_err(|_| self.messages.remove(message))
    }

    /// Matches a message whose frame is still at hand. If a receive takes it, this returns where
    /// the frame's payload goes.
    fn match_arriving(&mut self, lower: &mut Lower<S>, message: InboundIndex) -> Option<Span> {
        let Some(receive) = self.receives.accepting(self.messages[message].label) else {
            self.leave_unmatched(lower.delivery, message);
            return None;
        };
        self.unpost(lower.credits, receive);
        self.assign(lower.delivery, message, Some(receive));
        let lead = self.messages[message].lead.into();
        self.begin_transfer(lower, message, lead);
        Some(self.receives[receive].span(lead))
    }

    /// Matches a message whose payload is kept, when its turn has come.
    pub fn match_kept(&mut self, lower: &mut Lower<S>, message: InboundIndex) {
        match self.receives.accepting(self.messages[message].label) {
            Some(receive) => {
                self.unpost(lower.credits, receive);
                self.copy_out(lower, message, Some(receive));
            }
            None => self.leave_unmatched(lower.delivery, message),
        }
    }

    fn leave_unmatched(&mut self, delivery: &mut Delivery<S>, message: InboundIndex) {
        self.messages.push_unmatched(message);
        delivery.observe(|it| Step::Unmatched(self.envelope(it, message)));
    }

    /// Matches the early envelopes whose turn has come, and grants credit if that has run low.
    #[inline(never)]
    fn after_turn(&mut self, lower: &mut Lower<S>, source: SessionIndex) {
        while lower.delivery.order(source).early() > 0
            && lower.credits.allows(source, 0, 0)
            && let Some(message) = lower.delivery.next_early(source)
        {
            Self::release_early(lower, source, message);
            lower.delivery.order_mut(source).advance();
            self.match_kept(lower, message);
        }
        if lower.credits.is_low(source) {
            lower.credits.refill(lower.delivery, source);
        }
    }

    /// Stops holding a message back. From now on it counts as stored.
    fn release_early(lower: &mut Lower<S>, source: SessionIndex, message: InboundIndex) {
        lower.delivery.release_early(source, message);
        if lower.credits.allows(source, 0, 0) {
            lower.credits.charge(source, 1, 0);
            lower.credits.store(source, 1, 0);
        }
    }

    /// Adds a message from this end itself, if there is room for it (rule M10).
    /// It must be [matched](Self::match_kept) next.
    pub fn insert_loopback(
        &mut self,
        Lower { delivery, credits, .. }: &mut Lower<S>,
        inbound: Inbound,
    ) -> Option<InboundIndex> {
        let (session, receive) = (inbound.label.source, self.receives.accepting(inbound.label));
        if !credits.allows_loopback(delivery, session, receive.is_some()) {
            return None;
        }
        self.messages.insert(inbound).inspect(|_| credits.store_loopback(session))
    }
}

/// From the match to the completion.
impl<S: Storage> Receiver<S> {
    /// Gives a message to a receive, or with `None` to nobody.
    fn assign(
        &mut self,
        delivery: &mut Delivery<S>,
        message: InboundIndex,
        receive: Option<ReceiveIndex>,
    ) {
        self.messages[message].stage = Stage::Copying { receive };
        self.transfers[self.messages[message].label.source] += 1;
        if let Some(receive) = receive {
            delivery
                .observe(|it| Step::Matched(self.receives.id(receive), self.envelope(it, message)));
        }
    }

    /// Gives a kept message to a receive, or with `None` drops it.
    fn copy_out(
        &mut self,
        lower: &mut Lower<S>,
        message: InboundIndex,
        receive: Option<ReceiveIndex>,
    ) {
        self.assign(lower.delivery, message, receive);
        match self.messages[message] {
            Inbound { lead: 0, origin: Origin::Eager | Origin::Rendezvous { .. }, .. } => {
                self.begin_transfer(lower, message, 0);
            }
            _ => self.messages.queue_copy(message),
        }
    }

    /// Returns a message whose bytes the embedder must copy. [`Self::begin_transfer`] must follow.
    pub fn poll_copy(&mut self) -> Option<InboundIndex> {
        self.messages.poll_copy()
    }

    /// Returns where the first `len` bytes of a message that is being copied go.
    pub fn destination(&self, message: InboundIndex, len: u64) -> Span {
        match self.messages[message].stage {
            Stage::Copying { receive: Some(receive) } => self.receives[receive].span(len),
            _ => Span::default(),
        }
    }

    /// Goes on with a message whose first `here` bytes are in its receive's buffer, as far as they fit.
    pub fn begin_transfer(&mut self, lower: &mut Lower<S>, message: InboundIndex, here: u64) {
        let Inbound { label: Label { source: session, .. }, len, origin, stage, .. } =
            self.messages[message];
        let Stage::Copying { receive: Some(receive) } = stage else {
            return self.free(lower, message);
        };
        let Span { buffer, len, .. } = self.receives[receive].span(len);
        match (origin, lower.delivery.end(session)) {
            (Origin::Rendezvous { send: far, rdma, offer }, None) => {
                let name = Name::of(self.messages.table().id(message));
                let rdma = rdma && self.receives[receive].rdma;
                let transfer = Transfer { session, name, far, buffer, len, rdma, offer };
                self.messages[message].stage = Stage::Transfer { receive };
                lower.bulk.open_sink(lower.delivery, message, transfer, here);
                if here >= len {
                    self.complete(lower.delivery, message, receive);
                }
            }
            (_, Some(end)) if here < len => {
                self.fail(lower.delivery, receive, RequestError::PeerEnded(end));
                self.free(lower, message);
            }
            _ => {
                self.complete(lower.delivery, message, receive);
                self.free(lower, message);
            }
        }
    }

    pub fn on_progress(&mut self, delivery: &mut Delivery<S>, progress: Progress) {
        let Progress { message, link, len, complete } = progress;
        let Stage::Transfer { receive } = self.messages[message].stage else { return };
        delivery.observe(|it| Step::ChunkArrived(self.receives.id(receive), it.link_id(link), len));
        if complete {
            self.complete(delivery, message, receive);
        }
    }

    /// Frees a message if the reply that has arrived was its Done.
    pub fn on_reply_delivered(&mut self, lower: &mut Lower<S>, message: InboundIndex) {
        if self.messages[message].stage == Stage::Received {
            self.free(lower, message);
        }
    }

    fn complete(
        &mut self,
        delivery: &mut Delivery<S>,
        message: InboundIndex,
        receive: ReceiveIndex,
    ) {
        self.messages[message].stage = Stage::Received;
        self.receives.fill(receive, self.envelope(delivery, message));
        delivery.observe(|_| Step::ReceiveCompleted(self.receives.id(receive)));
    }

    fn fail(&mut self, delivery: &mut Delivery<S>, receive: ReceiveIndex, error: RequestError) {
        self.receives.fail(receive, error);
        delivery.observe(|_| Step::ReceiveCompleted(self.receives.id(receive)));
    }

    /// Frees a message that has been [assigned](Self::assign), and gives its credit back.
    fn free(&mut self, Lower { delivery, credits, bulk }: &mut Lower<S>, message: InboundIndex) {
        let Inbound { label: Label { source, .. }, origin, .. } = self.messages[message];
        if matches!(origin, Origin::Rendezvous { .. }) {
            bulk.close_sink(delivery, message);
        }
        self.transfers[source] -= 1;
        self.messages.remove(message);
        credits.release(source, 1, 0);
        credits.refill(delivery, source);
    }

    #[inline]
    pub fn poll_completed(&mut self) -> Option<Completion<ReceiveId, Envelope>> {
        self.receives.poll_completed()
    }
}

/// Ending receives without a message.
impl<S: Storage> Receiver<S> {
    fn end_posted(&mut self, lower: &mut Lower<S>, receive: ReceiveIndex, error: RequestError) {
        self.unpost(lower.credits, receive);
        self.fail(lower.delivery, receive, error);
    }

    /// Cancels a receive that has no message yet, and says whether it did (rule M8).
    pub fn cancel(&mut self, lower: &mut Lower<S>, id: ReceiveId) -> bool {
        let posted = self.receives.find(id).filter(|&receive| self.receives.is_posted(receive));
        posted.map(|receive| self.end_posted(lower, receive, RequestError::Cancelled)).is_some()
    }

    /// Ends what waits for bytes from a peer that is gone. Its unmatched messages stay.
    pub fn on_ended(&mut self, lower: &mut Lower<S>, session: SessionIndex, end: PeerEnd) {
        let (error, mut previous) = (RequestError::PeerEnded(end), None);
        while (self.transfers[session] > 0 || lower.delivery.order(session).early() > 0)
            && let Some(message) =
                self.messages.table().next_where(previous, |it| it.label.source == session)
        {
            match self.messages[message].stage {
                Stage::Early => {
                    Self::release_early(lower, session, message);
                    self.copy_out(lower, message, None);
                }
                Stage::Transfer { receive } => {
                    self.fail(lower.delivery, receive, error);
                    self.free(lower, message);
                }
                Stage::Received => self.free(lower, message),
                Stage::Unmatched { .. } | Stage::Claimed | Stage::Copying { .. } => {}
            }
            previous = Some(message);
        }
        let mut previous = None;
        while lower.credits.posted(session) > 0
            && let Some(receive) =
                self.receives.next_posted(previous, |it| it.source() == Some(session))
        {
            self.end_posted(lower, receive, error);
            previous = Some(receive);
        }
    }

    /// Ends the receives for any source, as this end has closed and no peer is left.
    pub fn end_all(&mut self, lower: &mut Lower<S>) {
        while let Some(receive) = self.receives.oldest_posted() {
            self.end_posted(lower, receive, RequestError::PeerEnded(PeerEnd::ClosedHere));
        }
    }

    /// Drops the unmatched messages of a peer that has been removed (rule E6).
    /// Says whether nothing of the peer's is left.
    pub fn drop_unmatched(&mut self, lower: &mut Lower<S>, session: SessionIndex) -> bool {
        let is_left = |it: &Inbound| {
            it.label.source == session && matches!(it.stage, Stage::Unmatched { .. })
        };
        let mut previous = None;
        while lower.credits.stores_any(session)
            && let Some(message) = self.messages.table().next_where(previous, is_left)
        {
            self.messages.take_unmatched(message);
            self.copy_out(lower, message, None);
            previous = Some(message);
        }
        !lower.credits.stores_any(session) && self.transfers[session] == 0
    }
}

/// Snapshots.
impl<S: Storage> Receiver<S> {
    pub fn save(&self, out: Out) {
        self.receives.save(out);
        self.messages.save(out);
    }

    pub fn restore(&mut self, lower: &mut Lower<S>, item: &Item) -> Option<()> {
        if let Item::Message(id, message) = item {
            let Inbound { label, origin, stage, .. } = Inbound::load(message);
            if matches!(stage, Stage::Copying { .. } | Stage::Transfer { .. } | Stage::Received) {
                self.transfers[label.source] += 1;
            }
            if matches!(origin, Origin::Rendezvous { .. }) {
                lower.bulk.reserve_sink(lower.delivery, Stored::load(&id.index)).then_some(())?;
            }
        }
        self.receives.restore(item)?;
        self.messages.restore(item)
    }
}
