//! A receive, from its start through its match to its completion (rules M2 to M5).

use super::{BYTES, Engine};
use crate::action::Action;
use crate::names::{Buffer, PeerId, ReceiveId, Span, Stash};
use crate::observe::Step;
use crate::request::{CallError, Envelope, PeerEnd, RequestError, Selector};
use crate::state::{Inbound, Label, Pattern, PeerNotices, Receive, Stage};
use crate::storage::Storage;
use crate::table::{NONE, some};

impl<S: Storage> Engine<S> {
    /// Starts to receive a message into the first `capacity` bytes of `buffer`,
    /// which must be left alone until [`Action::Received`].
    ///
    /// # Errors
    /// If the context is unknown, the source is unknown or gone with no fitting message left, or there is no room for the request.
    #[inline(always)]
    pub fn receive(
        &mut self,
        selector: Selector,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        let pattern = self.pattern(selector)?;
        let found = self.oldest_unmatched(&pattern)?;
        let receive = self.start_receive(pattern, buffer, capacity, selector.rdma)?;
        match found {
            Some(message) => self.take_unmatched(message, receive.0.index),
            None => self.post(receive, pattern.source()),
        }
        Ok(receive)
    }

    fn take_unmatched(&mut self, message: u32, receive: u32) {
        self.unmatched.remove(&mut self.messages, message);
        self.copy_out(message, receive);
    }

    /// What a selector accepts.
    #[inline(always)]
    pub(super) fn pattern(&mut self, selector: Selector) -> Result<Pattern, CallError> {
        self.check_context(selector.context)?;
        let source = match selector.source {
            None => None,
            Some(peer) => Some(match self.open_session(peer, PeerNotices::FIRST_USE) {
                Ok(session) => session,
                Err(error) => self.ended_source(peer, error)?,
            }),
        };
        Ok(Pattern::new(source, selector.context, selector.tag, selector.ignore))
    }

    /// The oldest unmatched message that fits. It is an error if there is none and none can come.
    #[inline(always)]
    pub(super) fn oldest_unmatched(&mut self, pattern: &Pattern) -> Result<Option<u32>, CallError> {
        let found = self.unmatched.find(&self.messages, pattern);
        let end = match pattern.source() {
            Some(session) => self.sessions[session].life.end(),
            None => self.is_over().then_some(PeerEnd::ClosedHere),
        };
        match (found, end) {
            (None, Some(end)) => Err(CallError::PeerEnded(end)),
            _ => Ok(found),
        }
    }

    /// The session of a source that takes no new sends, as it may have left messages.
    #[cold]
    fn ended_source(&self, peer: PeerId, error: CallError) -> Result<u32, CallError> {
        match error {
            CallError::PeerEnded(_) => some(self.peers[peer.0.index].session).ok_or(error),
            _ => Err(error),
        }
    }

    #[inline(always)]
    pub(super) fn start_receive(
        &mut self,
        pattern: Pattern,
        buffer: Buffer,
        capacity: u64,
        rdma: bool,
    ) -> Result<ReceiveId, CallError> {
        let receive = self.receives.insert_with(
            #[inline(always)]
            || Receive { pattern, buffer, capacity, rdma, posted: false, rank: 0, result: None },
        );
        let receive = ReceiveId(receive.ok_or(CallError::Full)?);
        self.observe(|_| Step::ReceiveStarted(receive));
        Ok(receive)
    }

    #[inline(always)]
    fn post(&mut self, receive: ReceiveId, source: Option<u32>) {
        self.posted.push(&mut self.receives.borrow(), receive.0.index);
        self.observe(|_| Step::ReceivePosted(receive));
        let waiting = match source {
            Some(session) => &mut self.sessions[session].posted,
            None => &mut self.posted_for_any,
        };
        *waiting += 1;
        if *waiting == 1 {
            if !self.starved.is_empty() {
                self.press(source);
            }
            if let Some(session) = source {
                self.engage(session);
            }
        }
    }

    pub(super) fn unpost(&mut self, index: u32) {
        self.posted.remove(&mut self.receives.borrow(), index);
        match self.receives[index].pattern.source() {
            Some(session) => self.sessions[session].posted -= 1,
            None => self.posted_for_any -= 1,
        }
    }

    /// Gives a kept message to a receive, or with [`NONE`] drops it.
    pub(super) fn copy_out(&mut self, index: u32, receive: u32) {
        self.give(index, receive);
        let message = &mut self.messages[index];
        let session = &mut self.sessions[message.label.source];
        if message.lead == 0 && !session.own {
            self.begin_transfer(index, 0);
        } else {
            session.transfers += 1;
            self.copies.push_back(&mut self.messages, index);
        }
    }

    pub(super) fn give(&mut self, index: u32, receive: u32) {
        let message = &mut self.messages[index];
        (message.stage, message.receive) = (Stage::Copying, receive);
        if receive != NONE {
            self.observe(|engine| {
                Step::Matched(ReceiveId(engine.receives.id(receive)), engine.envelope_of(index))
            });
        }
    }

    /// Where the payload that came with a message's envelope goes.
    pub(super) fn lead_span(&self, message: u32) -> Span {
        let message = &self.messages[message];
        some(message.receive).map_or(Span::default(), |receive| {
            let Receive { buffer, capacity, .. } = self.receives[receive];
            Span { buffer, offset: 0, len: capacity.min(message.lead.into()) }
        })
    }

    pub(super) fn unstash(&mut self, message: u32) -> Action {
        let copy = Action::Copy { from: Stash(message), to: self.lead_span(message) };
        let Inbound { label: Label { source, .. }, lead, wants_done, .. } = self.messages[message];
        let session = &mut self.sessions[source];
        session.granting[BYTES].stored -= u64::from(lead);
        session.transfers -= 1;
        self.begin_transfer(message, lead.into());
        if wants_done {
            self.refill(source);
        }
        copy
    }

    #[inline(always)]
    pub(super) fn envelope(&self, label: Label, len: u64, data: Option<u64>) -> Envelope {
        Envelope {
            source: self.peer_id(label.source),
            context: label.context,
            tag: label.tag,
            len,
            data,
        }
    }

    pub(super) fn envelope_of(&self, message: u32) -> Envelope {
        let Inbound { label, len, data, .. } = self.messages[message];
        self.envelope(label, len, data)
    }

    #[inline(always)]
    pub(super) fn complete_receive(
        &mut self,
        receive: u32,
        label: Label,
        len: u64,
        data: Option<u64>,
    ) {
        let envelope = self.envelope(label, len, data);
        self.end_receive(receive, self.receives[receive].outcome(envelope));
    }

    #[inline(always)]
    pub(super) fn end_receive(&mut self, receive: u32, result: Result<Envelope, RequestError>) {
        self.receives[receive].result = Some(result);
        self.received.push_back(&mut self.receives, receive);
        self.observe(|engine| Step::ReceiveCompleted(ReceiveId(engine.receives.id(receive))));
    }
}
