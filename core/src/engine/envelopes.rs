//! Sends, and the frames that carry their envelopes.

use super::pull::Header;
use super::regions::Exposure;
use super::{BYTES, ENVELOPES, Engine, apart};
use crate::action::Post;
use crate::names::{Buffer, RemoteKey, SendId};
use crate::observe::Step;
use crate::report::Path;
use crate::request::{CallError, MAX_MESSAGE, Message, SendFlags};
use crate::settings::Methods;
use crate::state::{Link, Outbound, Owner, PeerNotices, Progress, Session, Timed, Transfer};
use crate::storage::Storage;
use crate::table::{List, Slots};
use crate::time::Nanos;
use crate::wire::{EnvelopeHeader, Flags, Kind, Range, Reply, Writer};

/// A message up to this long never waits for a link's budget.
const SMALL: u64 = 1024;

/// Gives a send its place in the order, and pays for its envelope with `lead` bytes (rule M1).
#[inline(always)]
fn spend(session: &mut Session, send: &mut Outbound, lead: u32) {
    let sequence = session.next_sequence;
    session.next_sequence = sequence + 1;
    session.spending[ENVELOPES].available -= 1;
    session.spending[BYTES].available -= u64::from(lead);
    send.progress.insert(Progress::SEQUENCED);
    (send.lead, send.sequence) = (lead, sequence as u16);
}

/// Moves a session's oldest envelope to a link's log, and writes its header.
#[inline(always)]
fn post_envelope(
    link: &mut Link,
    session: &mut Session,
    (mut sends, oldest): (Slots<Outbound>, u32),
    reply: Option<Reply>,
    key: Option<RemoteKey>,
    now: Nanos,
    header: &mut Header,
) -> Post {
    let send = &mut sends[oldest];
    let Outbound { sequence, context, tag, data, .. } = *send;
    let (number, lead) = (link.sent, u64::from(send.lead));
    let envelope = EnvelopeHeader { sequence, context, tag, data, reply, key };
    let mut flags = envelope.flags();
    // Rule L4: somebody waits for this count.
    let awaited = reply.is_none() && !send.flags.contains(SendFlags::COPIED);
    flags.set(Flags::URGENT, link.pace.post(lead, Timed::Frame(number), now) | awaited);
    if reply.is_some() {
        flags.set(Flags::RDMA, send.transfer.rdma);
        flags.set(Flags::SHORT, send.progress.contains(Progress::SHORT));
    }
    let prefix = link.stamp(Kind::Envelope, flags);
    link.vital = link.sent;
    link.counters.0.bytes_sent += lead;
    send.number = number;
    let payload = send.transfer.span(Range { offset: 0, len: lead });
    session.traffic = true;
    session.envelopes.pop_front(&mut sends);
    link.envelopes.push_back(&mut sends, oldest);
    let mut out = Writer::new(header);
    out.put(prefix);
    envelope.write(&mut out);
    Post::Send { number, header: out.len(), payload }
}

/// Lists a send that has no region for its completion.
#[inline(always)]
pub(super) fn list_complete(
    sends: &mut Slots<Outbound>,
    index: u32,
    session: &mut Session,
    sent: &mut List,
) {
    sends[index].progress.insert(Progress::COMPLETE);
    session.sends -= 1;
    sent.push_back(sends, index);
}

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
        let send = self.sends.insert_with(
            #[inline(always)]
            || Outbound {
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
            },
        );
        let send = send.ok_or(CallError::Full)?;

        if session.own {
            return self.send_own(send).map(|()| SendId(send));
        }
        session.sends += 1;
        let first = session.envelopes.is_empty();
        session.envelopes.push_back(&mut self.sends, send.index);
        self.observe(|_| Step::SendStarted(SendId(send), message.peer, len));
        if first {
            self.wake(index);
            self.engage(index);
        }
        Ok(SendId(send))
    }

    #[inline(always)]
    pub(super) fn pull_envelope(&mut self, index: u32, header: &mut Header) -> Option<Post> {
        let link = &mut self.links[index];
        let source = link.session;
        let session = &mut self.sessions[source];
        let oldest = session.envelopes.front().filter(|_| link.carrier)?;
        let mut sends = self.sends.borrow();
        let send = &mut sends[oldest];
        let len = send.transfer.len;
        // Nothing can hold back a small message that has its credit, and it needs no reply.
        let plain = len <= SMALL
            && send.progress.is_empty()
            && !send.flags.contains(SendFlags::SYNCHRONOUS)
            && len <= session.eager_limit.unwrap_or(0).into()
            && len <= session.spending[BYTES].available
            && session.spending[ENVELOPES].available > 0;
        if !plain {
            return apart(self.pull_any_envelope(index, oldest, header));
        }
        spend(session, send, len as u32);
        let post = post_envelope(link, session, (sends, oldest), None, None, self.now, header);
        if !session.hot || self.observations.on {
            self.note_envelope(index, oldest);
        }
        Some(post)
    }

    #[inline(never)]
    fn pull_any_envelope(&mut self, index: u32, oldest: u32, header: &mut Header) -> Option<Post> {
        let (link, send) = (&self.links[index], &self.sends[oldest]);
        let (session, methods, len) = (link.session, link.terms.methods, send.transfer.len);
        // One envelope can always be in flight, so that chunks cannot starve them.
        if len > SMALL && !link.envelopes.is_empty() && link.pace.is_full() {
            return None;
        }
        if !send.progress.contains(Progress::SEQUENCED) && !self.sequence(session, oldest) {
            return None;
        }
        let (lead, mut key) = (u64::from(self.sends[oldest].lead), None);
        if lead < len && methods.contains(Methods::GET) {
            match self.expose(index, Owner::send(oldest)) {
                Exposure::Ready(_, exposed) => key = Some(exposed),
                Exposure::NotYet(post) => return post,
                Exposure::Refused => {}
            }
        }
        let replies = self.sends[oldest].progress.contains(Progress::REPLY);
        let reply = replies.then_some(Reply { send: self.sends.id(oldest), len });
        let (link, sends) = (&mut self.links[index], self.sends.borrow());
        let post = post_envelope(
            link,
            &mut self.sessions[session],
            (sends, oldest),
            reply,
            key,
            self.now,
            header,
        );
        // Other links may have waited behind this envelope, for their budget or for a key.
        if len > SMALL.min(lead) && !self.sessions[session].envelopes.is_empty() {
            self.wake(session);
        }
        self.note_envelope(index, oldest);
        Some(post)
    }

    fn note_envelope(&mut self, link: u32, send: u32) {
        self.heat(self.links[link].session);
        self.observe(|engine| {
            Step::EnvelopePosted(SendId(engine.sends.id(send)), engine.link_id(link))
        });
    }

    /// Chooses a send's protocol and gives it its peer credit, once (rule P2).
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
        spend(session, send, lead);
        true
    }

    /// One of the things that a send must outlast has ended (rule M6).
    pub(super) fn release_send(&mut self, index: u32) {
        let send = &mut self.sends[index];
        send.holds -= 1;
        if send.holds == 0 {
            self.complete_send(index);
        }
    }

    #[inline]
    pub(super) fn complete_send(&mut self, index: u32) {
        self.withdraw_all(Owner::send(index));
        let session = &mut self.sessions[self.sends[index].transfer.session];
        list_complete(&mut self.sends.borrow(), index, session, &mut self.sent);
        self.observe(|engine| Step::SendCompleted(SendId(engine.sends.id(index))));
    }
}
