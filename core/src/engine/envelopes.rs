//! Sends, and the frames that carry their envelopes.

use super::pull::Header;
use super::regions::Exposure;
use super::{BYTES, ENVELOPES, Engine};
use crate::action::Post;
use crate::names::{Buffer, SendId};
use crate::observe::Step;
use crate::report::Path;
use crate::request::{CallError, MAX_MESSAGE, Message, SendFlags};
use crate::settings::Methods;
use crate::state::{Outbound, Owner, PeerNotices, Progress, Timed, Transfer};
use crate::storage::Storage;
use crate::wire::{EnvelopeHeader, Flags, Kind, Range, Reply, Writer};

/// A message up to this long never waits for a link's budget.
const SMALL: u64 = 1024;

impl<S: Storage> Engine<S> {
    /// Starts to send the first `len` bytes of `buffer`, which must stay unchanged
    /// until [`Action::Sent`](crate::Action::Sent).
    ///
    /// # Errors
    /// If the peer or the context is unknown or gone, the message is too long, or there is no room for the request.
    #[inline(always)]
    pub fn send(
        &mut self,
        message: Message,
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        self.check_context(message.context)?;
        let index = self.open_session(message.peer, PeerNotices::FIRST_USE)?;
        let session = &mut self.sessions[index];
        // A peer that takes nothing leaves at least as many slots as it holds.
        if session.sends >= self.sends.room() && self.peers.len() > 1 {
            return Err(CallError::Full);
        }
        if len > MAX_MESSAGE {
            return Err(CallError::TooLong);
        }
        let rdma = !message.flags.contains(SendFlags::NO_RDMA);
        let send = Outbound {
            transfer: Transfer { session: index, buffer, len, rdma, ..Transfer::default() },
            context: message.context,
            tag: message.tag,
            data: message.data,
            flags: message.flags,
            progress: Progress::empty(),
            sequence: 0,
            lead: 0,
            number: 0,
            holds: 1,
            failure: None,
        };
        let send = self.sends.insert(send).ok_or(CallError::Full)?;
        let started = |_: &Self| Step::SendStarted(SendId(send), message.peer, len);
        if session.own {
            let (inbound, found) = self.admit_own(send)?;
            self.observe(started);
            self.match_kept(inbound, found);
            return Ok(SendId(send));
        }
        session.sends += 1;
        let first = session.envelopes.is_empty();
        session.envelopes.push_back(&mut self.sends, send.index);
        self.observe(started);
        if first {
            self.wake(index);
            self.engage(index);
        }
        Ok(SendId(send))
    }

    #[inline(always)]
    pub(super) fn pull_envelope(&mut self, index: u32, header: &mut Header) -> Option<Post> {
        let link = &mut self.links[index];
        let (session, methods) = (link.session, link.terms.methods);
        let oldest = self.sessions[session].envelopes.front().filter(|_| link.carrier)?;
        let send = &self.sends[oldest];
        // One envelope can always be in flight, so that chunks cannot starve them.
        if send.transfer.len > SMALL && !link.envelopes.is_empty() && link.pace.is_full() {
            return None;
        }
        if !send.progress.contains(Progress::SEQUENCED) && !self.sequence(session, oldest) {
            return None;
        }
        let send = &self.sends[oldest];
        let mut key = None;
        if u64::from(send.lead) < send.transfer.len && methods.contains(Methods::GET) {
            match self.expose(index, Owner::send(oldest)) {
                Exposure::Ready(_, exposed) => key = Some(exposed),
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }

        self.sessions[session].envelopes.pop_front(&mut self.sends);
        let link = &mut self.links[index];
        link.envelopes.push_back(&mut self.sends, oldest);
        let (id, send) = (self.sends.id(oldest), &mut self.sends[oldest]);
        let (number, lead) = (link.sent, u64::from(send.lead));
        send.number = number;
        let reply = send
            .progress
            .contains(Progress::REPLY)
            .then_some(Reply { send: id, len: send.transfer.len });
        let envelope = EnvelopeHeader {
            sequence: send.sequence,
            context: send.context,
            tag: send.tag,
            data: send.data,
            reply,
            key,
        };
        let mut flags = envelope.flags();
        // Rule L4: somebody waits for this count.
        let awaited = reply.is_none() && !send.flags.contains(SendFlags::COPIED);
        flags.set(Flags::URGENT, link.pace.post(lead, Timed::Frame(number), self.now) | awaited);
        if reply.is_some() {
            flags.set(Flags::RDMA, send.transfer.rdma);
            flags.set(Flags::SHORT, send.progress.contains(Progress::SHORT));
        }
        let mut out = Writer::new(header);
        out.put(link.stamp(Kind::Envelope, flags));
        envelope.write(&mut out);
        link.vital = link.sent;
        link.counters.0.bytes_sent += lead;
        let payload = send.transfer.span(Range { offset: 0, len: lead });
        // Other links may have waited behind this envelope, for their budget or for a key.
        if send.transfer.len > SMALL.min(lead) && !self.sessions[session].envelopes.is_empty() {
            self.wake(session);
        }
        self.note_traffic(session);
        self.observe(|engine| Step::EnvelopePosted(SendId(id), engine.link_id(index)));
        Some(Post::Send { number, header: out.len(), payload })
    }

    /// Gives a send its place in the order, its protocol and its peer credit, once (rules M1 and P2).
    #[inline(always)]
    fn sequence(&mut self, index: u32, send: u32) -> bool {
        let (session, send) = (&mut self.sessions[index], &mut self.sends[send]);
        if session.spending[ENVELOPES].available == 0 {
            self.starve(index);
            return false;
        }
        let eager_limit = session.eager_limit.unwrap_or(0);
        let len = send.transfer.len;
        let mut lead = if len <= eager_limit.into() {
            len as u32
        } else {
            self.settings.leading_bytes.min(eager_limit)
        };
        if u64::from(lead) > session.spending[BYTES].available {
            lead = 0;
            send.progress.insert(Progress::SHORT);
            self.paths.0[Path::NoPayloadCredit as usize] += 1;
        }
        if u64::from(lead) < len || send.flags.contains(SendFlags::SYNCHRONOUS) {
            send.progress.insert(Progress::REPLY | Progress::AWAITS_DONE);
            send.holds += 1;
        }
        session.spending[ENVELOPES].available -= 1;
        session.spending[BYTES].available -= u64::from(lead);
        send.progress.insert(Progress::SEQUENCED);
        (send.lead, send.sequence) = (lead, session.next_sequence as u16);
        session.next_sequence += 1;
        true
    }

    /// One of the things that a send must outlast has ended (rule M6).
    #[inline(always)]
    pub(super) fn release_send(&mut self, index: u32) {
        let send = &mut self.sends[index];
        send.holds -= 1;
        if send.holds == 0 {
            self.complete_send(index);
        }
    }

    #[inline(always)]
    pub(super) fn complete_send(&mut self, index: u32) {
        let send = &mut self.sends[index];
        send.progress.insert(Progress::COMPLETE);
        self.sessions[send.transfer.session].sends -= 1;
        if !send.transfer.regions.is_empty() {
            self.withdraw_all(Owner::send(index));
        }
        self.sent.push_back(&mut self.sends, index);
        self.observe(|engine| Step::SendCompleted(SendId(engine.sends.id(index))));
    }
}
