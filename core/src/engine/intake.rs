//! Putting arrived envelopes in order, and to their receives (rules M1 to M3).

use super::{BYTES, ENVELOPES, Engine, apart};
use crate::action::{Arrival, Cause};
use crate::names::{PeerId, ReceiveId, Span, Stash};
use crate::observe::Step;
use crate::report::Path;
use crate::request::{Envelope, RequestError};
use crate::state::{Inbound, Label, Link, Offer, Pool, Session, Stage, Transfer};
use crate::storage::Storage;
use crate::table::hash;
use crate::wire::{EnvelopeHeader, Flags, ensure, widen};

/// Charges an envelope to its link and to its peer's credit. One that is not `in_turn` is counted when its turn comes.
#[inline(always)]
fn book(
    link: &mut Link,
    session: &mut Session,
    bytes: &Pool,
    flags: Flags,
    lead: usize,
    in_turn: bool,
) {
    link.counters.0.bytes_received += lead as u64;
    session.traffic = true;
    session.granting[BYTES].unused -= lead as u64;
    if flags.contains(Flags::SHORT) {
        session.granting[BYTES].raise_target(bytes);
    }
    if in_turn {
        session.expected_sequence += 1;
        session.granting[ENVELOPES].unused -= 1;
    }
}

#[inline(always)]
fn is_low(session: &Session) -> bool {
    session.granting[ENVELOPES].is_low() || session.granting[BYTES].is_low()
}

impl<S: Storage> Engine<S> {
    /// Takes in an envelope frame that has `lead` bytes of payload after its `header`.
    #[inline(always)]
    pub(super) fn take_envelope(
        &mut self,
        index: u32,
        envelope: &EnvelopeHeader,
        flags: Flags,
        header: usize,
        lead: usize,
    ) -> Result<Arrival, Cause> {
        let link = &mut self.links[index];
        let source = link.session;
        let session = &mut self.sessions[source];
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
        let found = if ahead == 0 { self.posted.find(&mut self.receives, label) } else { None };
        let Some(found) = found.filter(|_| envelope.reply.is_none()) else {
            let message = self.keep(index, *envelope, flags, sequence, lead as u32)?;
            let arrival = apart(self.place(message, found, ahead > 0, header)?);
            let (link, session) = (&mut self.links[index], &mut self.sessions[source]);
            book(link, session, &self.pools[BYTES], flags, lead, ahead == 0);
            self.follow_envelope(source, ahead == 0);
            return Ok(arrival);
        };

        let (len, mut receives) = (lead as u64, self.receives.borrow());
        self.posted.remove(&mut receives, found);
        let receive = &mut receives[found];
        match receive.pattern.source() {
            Some(_) => session.posted -= 1,
            None => self.posted_for_any -= 1,
        }
        let to = Span { buffer: receive.buffer, offset: 0, len: receive.capacity.min(len) };
        let (Label { context, tag, .. }, data) = (label, envelope.data);
        let whole = Envelope { source: PeerId(session.peer), context, tag, len, data };
        receive.result = Some(receive.outcome(whole));
        self.received.push_back(&mut receives, found);
        book(link, session, &self.pools[BYTES], flags, lead, true);
        if session.early > 0 || is_low(session) || self.observations.on {
            self.observe_delivery(index, found);
            self.follow_envelope(source, true);
        }
        Ok(Arrival::Deliver { header, to })
    }

    /// Observes the steps of a message that went straight to its receive.
    #[cold]
    fn observe_delivery(&mut self, link: u32, receive: u32) {
        if let Some(Ok(envelope) | Err(RequestError::Truncated(envelope))) =
            self.receives[receive].result
        {
            let receive = ReceiveId(self.receives.id(receive));
            self.observe(|engine| Step::Arrived(envelope, engine.link_id(link)));
            self.observe(|_| Step::Matched(receive, envelope));
            self.observe(|_| Step::ReceiveCompleted(receive));
        }
    }

    /// Lets in the envelopes that waited for this one, and grants credit if that has run low.
    fn follow_envelope(&mut self, source: u32, in_turn: bool) {
        if in_turn && self.sessions[source].early > 0 {
            self.catch_up(source);
        }
        if is_low(&self.sessions[source]) {
            self.refill(source);
        }
    }

    /// Makes the record of a message that cannot be finished on the spot.
    fn keep(
        &mut self,
        link: u32,
        envelope: EnvelopeHeader,
        flags: Flags,
        sequence: u64,
        lead: u32,
    ) -> Result<u32, Cause> {
        let label = Label {
            source: self.links[link].session,
            context: envelope.context,
            tag: envelope.tag,
        };
        let transfer = Transfer {
            session: label.source,
            far: envelope.reply.map(|reply| reply.send).unwrap_or_default(),
            rdma: flags.contains(Flags::RDMA),
            offer: envelope.key.map(|key| Offer { link, epoch: self.links[link].epoch, key }),
            ..Transfer::default()
        };
        let len = envelope.reply.map_or(lead.into(), |reply| reply.len);
        self.observe(|engine| {
            Step::Arrived(engine.envelope(label, len, envelope.data), engine.link_id(link))
        });
        let message = self.messages.insert_with(
            #[inline(always)]
            || Inbound {
                sequence,
                lead,
                wants_done: envelope.reply.is_some(),
                ..Inbound::new(transfer, label, len, envelope.data)
            },
        );
        Ok(message.ok_or(Cause::NoMemory)?.index)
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
}
