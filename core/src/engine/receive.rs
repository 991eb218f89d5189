//! Receives, and putting arrived envelopes in order and to their receives (rules M1 to M5).

use super::{BYTES, ENVELOPES, Engine};
use crate::action::{Action, Arrival, Cause};
use crate::names::{Buffer, ReceiveId, Span, Stash};
use crate::observe::Step;
use crate::report::Path;
use crate::request::{CallError, Envelope, PeerEnd, RequestError, Selector};
use crate::state::{Inbound, Label, Offer, Pattern, PeerNotices, Receive, Stage, Transfer};
use crate::storage::Storage;
use crate::table::{NONE, hash, some};
use crate::wire::{EnvelopeHeader, Flags, ensure, widen};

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
        let (pattern, found) = self.select(selector)?;
        let receive = self.start_receive(pattern, buffer, capacity, selector.rdma)?;
        match found {
            Some(message) => {
                self.unmatched.remove(&mut self.messages, message);
                self.copy_out(message, receive.0.index);
            }
            None => self.post(receive, pattern.source()),
        }
        Ok(receive)
    }

    /// What a selector accepts, and the oldest unmatched message that fits.
    #[inline(always)]
    pub(super) fn select(
        &mut self,
        selector: Selector,
    ) -> Result<(Pattern, Option<u32>), CallError> {
        self.check_context(selector.context)?;
        let mut end = None;
        let source = match selector.source {
            None => {
                end = self.is_over().then_some(PeerEnd::ClosedHere);
                None
            }
            Some(peer) => Some(match self.open_session(peer, PeerNotices::FIRST_USE) {
                Err(gone @ CallError::PeerEnded(_)) => {
                    let session = some(self.peers[peer.0.index].session).ok_or(gone)?;
                    end = self.sessions[session].life.end();
                    session
                }
                session => session?,
            }),
        };
        let pattern = Pattern::new(source, selector.context, selector.tag, selector.ignore);
        match (self.unmatched.find(&self.messages, &pattern), end) {
            (None, Some(end)) => Err(CallError::PeerEnded(end)),
            (found, _) => Ok((pattern, found)),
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
        let receive =
            Receive { pattern, buffer, capacity, rdma, posted: false, rank: 0, result: None };
        let receive = ReceiveId(self.receives.insert(receive).ok_or(CallError::Full)?);
        self.observe(|_| Step::ReceiveStarted(receive));
        Ok(receive)
    }

    #[inline(always)]
    fn post(&mut self, receive: ReceiveId, source: Option<u32>) {
        self.receives[receive.0.index].posted = true;
        self.posted.push(&mut self.receives, receive.0.index);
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

    #[inline(always)]
    pub(super) fn unpost(&mut self, index: u32) {
        self.posted.remove(&mut self.receives, index);
        let receive = &mut self.receives[index];
        receive.posted = false;
        match receive.pattern.source() {
            Some(session) => self.sessions[session].posted -= 1,
            None => self.posted_for_any -= 1,
        }
    }

    /// Takes in an envelope frame that has `lead` bytes of payload after its `header`.
    #[inline(always)]
    pub(super) fn take_envelope(
        &mut self,
        link: u32,
        envelope: &EnvelopeHeader,
        flags: Flags,
        header: usize,
        lead: usize,
    ) -> Result<Arrival, Cause> {
        let source = self.links[link].session;
        let session = &self.sessions[source];
        let sequence = widen(envelope.sequence, session.expected_sequence);
        let ahead = sequence - session.expected_sequence;
        // Rule P1: nothing comes without credit.
        ensure(
            ahead < session.granting[ENVELOPES].unused
                && lead as u64 <= session.granting[BYTES].unused,
        )?;
        ensure(
            lead <= self.settings.eager_limit as usize
                && envelope.reply.is_none_or(|reply| reply.len >= lead as u64),
        )?;
        let label = Label { source, context: envelope.context, tag: envelope.tag };
        let len = envelope.reply.map_or(lead as u64, |reply| reply.len);
        self.observe(|engine| {
            Step::Arrived(engine.envelope(label, len, envelope.data), engine.link_id(link))
        });
        let found = if ahead == 0 { self.posted.find(&mut self.receives, label) } else { None };

        let arrival = match found {
            Some(receive) if envelope.reply.is_none() => {
                self.unpost(receive);
                let Receive { buffer, capacity, .. } = self.receives[receive];
                self.observe(|engine| {
                    Step::Matched(
                        ReceiveId(engine.receives.id(receive)),
                        engine.envelope(label, len, envelope.data),
                    )
                });
                self.complete_receive(receive, label, len, envelope.data);
                Arrival::Deliver {
                    header,
                    to: Span { buffer, offset: 0, len: capacity.min(lead as u64) },
                }
            }
            _ => {
                let message = self.keep(link, envelope, flags, label, sequence, lead as u32)?;
                self.place(message, found, ahead > 0, header)?
            }
        };
        self.links[link].counters.0.bytes_received += lead as u64;
        let session = &mut self.sessions[source];
        session.granting[BYTES].unused -= lead as u64;
        if flags.contains(Flags::SHORT) {
            session.granting[BYTES].raise_target(&self.pools[BYTES]);
        }
        if ahead == 0 {
            session.expected_sequence += 1;
            session.granting[ENVELOPES].unused -= 1;
            if session.early > 0 {
                self.catch_up(source);
            }
        }
        let session = &mut self.sessions[source];
        session.traffic = true;
        if session.granting[ENVELOPES].is_low() | session.granting[BYTES].is_low() {
            self.refill(source);
        }
        Ok(arrival)
    }

    /// Makes the record of a message that cannot be finished on the spot.
    fn keep(
        &mut self,
        link: u32,
        envelope: &EnvelopeHeader,
        flags: Flags,
        label: Label,
        sequence: u64,
        lead: u32,
    ) -> Result<u32, Cause> {
        let transfer = Transfer {
            session: label.source,
            far: envelope.reply.map(|reply| reply.send).unwrap_or_default(),
            rdma: flags.contains(Flags::RDMA),
            offer: envelope.key.map(|key| Offer { link, epoch: self.links[link].epoch, key }),
            ..Transfer::default()
        };
        let len = envelope.reply.map_or(lead.into(), |reply| reply.len);
        let message = Inbound {
            sequence,
            lead,
            wants_done: envelope.reply.is_some(),
            ..Inbound::new(transfer, label, len, envelope.data)
        };
        Ok(self.messages.insert(message).ok_or(Cause::NoMemory)?.index)
    }

    /// Sends a new record to its receive, to the unmatched queue, or to wait for its turn.
    fn place(
        &mut self,
        message: u32,
        found: Option<u32>,
        early: bool,
        header: usize,
    ) -> Result<Arrival, Cause> {
        let Inbound { label: Label { source, .. }, sequence, lead, .. } = self.messages[message];
        if early {
            let repeated = self.find_early(source, sequence).is_some();
            if repeated || !self.early.insert(message, hash(sequence, source.into(), 0), |_| false)
            {
                self.messages.remove(message);
                return Err(if repeated { Cause::Malformed } else { Cause::NoMemory });
            }
            self.sessions[source].early += 1;
            self.took(Path::Reordered);
        } else {
            self.sessions[source].granting[ENVELOPES].stored += 1;
            if let Some(receive) = found {
                self.unpost(receive);
                self.give(message, receive);
                let to = self.lead_span(message);
                self.begin_transfer(message, lead.into());
                return Ok(Arrival::Deliver { header, to });
            }
            self.leave_unmatched(message);
        }
        self.sessions[source].granting[BYTES].stored += u64::from(lead);
        Ok(if lead == 0 {
            Arrival::Taken
        } else {
            Arrival::Stash { header, stash: Stash(message) }
        })
    }

    fn leave_unmatched(&mut self, message: u32) {
        self.messages[message].stage = Stage::Unmatched;
        self.unmatched.push(&mut self.messages, message);
        self.observe(|engine| Step::Unmatched(engine.envelope_of(message)));
    }

    fn find_early(&self, session: u32, sequence: u64) -> Option<u32> {
        let has_key = |message: u32| {
            let message = &self.messages[message];
            (message.label.source, message.sequence) == (session, sequence)
        };
        self.early.first(hash(sequence, session.into(), 0), has_key)
    }

    /// Matches the early envelopes whose turn has come.
    fn catch_up(&mut self, source: u32) {
        while self.sessions[source].granting[ENVELOPES].unused > 0
            && let Some(message) = self.find_early(source, self.sessions[source].expected_sequence)
        {
            self.take_early(message);
            let session = &mut self.sessions[source];
            session.expected_sequence += 1;
            let found = self.posted.find(&mut self.receives, self.messages[message].label);
            self.match_kept(message, found);
        }
    }

    /// A kept message's turn has come, and `found` is the posted receive that fits it.
    #[inline]
    pub(super) fn match_kept(&mut self, message: u32, found: Option<u32>) {
        match found {
            Some(receive) => {
                self.unpost(receive);
                self.copy_out(message, receive);
            }
            None => self.leave_unmatched(message),
        }
    }

    /// Takes a message off the early index. From now on it counts as stored.
    pub(super) fn take_early(&mut self, message: u32) {
        self.early.remove(message);
        let session = &mut self.sessions[self.messages[message].label.source];
        session.early -= 1;
        let account = &mut session.granting[ENVELOPES];
        if account.unused > 0 {
            account.unused -= 1;
            account.stored += 1;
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

    fn give(&mut self, index: u32, receive: u32) {
        let message = &mut self.messages[index];
        (message.stage, message.receive) = (Stage::Copying, receive);
        if receive != NONE {
            self.observe(|engine| {
                Step::Matched(ReceiveId(engine.receives.id(receive)), engine.envelope_of(index))
            });
        }
    }

    /// Where the payload that came with a message's envelope goes.
    fn lead_span(&self, message: u32) -> Span {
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
    fn envelope(&self, label: Label, len: u64, data: Option<u64>) -> Envelope {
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
        let fits = len <= self.receives[receive].capacity;
        self.end_receive(
            receive,
            if fits { Ok(envelope) } else { Err(RequestError::Truncated(envelope)) },
        );
    }

    #[inline(always)]
    pub(super) fn end_receive(&mut self, receive: u32, result: Result<Envelope, RequestError>) {
        self.receives[receive].result = Some(result);
        self.received.push_back(&mut self.receives, receive);
        self.observe(|engine| Step::ReceiveCompleted(ReceiveId(engine.receives.id(receive))));
    }
}
