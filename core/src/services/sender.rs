//! Sends, from their start through their envelopes to their completions (rules M1, M6 and P2).

use super::bulk::{Exposure, Transfer};
use super::lower::Lower;
use crate::action::Post;
use crate::delivery::{Delivery, Entry, Header};
use crate::limit::Limit;
use crate::names::{Buffer, SendId, Span};
use crate::observe::{Step, Waiting};
use crate::report::Detour;
use crate::request::{
    CallError, Completion, MAX_MESSAGE, Message, PeerEnd, RequestError, SendFlags,
};
use crate::settings::Methods;
use crate::snapshot::{
    Item, Out, Queue, Stored, Table, restore_table, save_queue, save_table, stored,
};
use crate::storage::Storage;
use crate::table::{
    Column, Id, Key, LinkIndex, List, RequestSlab, SendIndex, SessionColumn, SessionIndex, Slab,
};
use crate::wire::{Body, Eager, EnvelopeHeader, Flags, Name, Reply};

/// What the caller asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Outbound {
    pub session: SessionIndex,
    pub buffer: Buffer,
    pub len: u64,
    pub context: u32,
    pub tag: u64,
    pub data: Option<u64>,
    pub flags: SendFlags,
}

impl Outbound {
    #[inline]
    pub fn new(session: SessionIndex, message: &Message, buffer: Buffer, len: u64) -> Self {
        let Message { context, tag, data, flags, .. } = *message;
        Self { session, buffer, len, context, tag, data, flags }
    }
}

/// What is settled when an envelope first leaves, and stays so if it must leave again (rule P2).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Sequenced {
    sequence: u16,
    /// The payload that goes with the envelope.
    lead: u32,
    /// That payload is less than it would be with more credit.
    short: bool,
    /// The send is a source of the bulk service, and waits for the peer's Done.
    rendezvous: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Stage {
    /// Its envelope has never left.
    #[default]
    New,
    /// Its envelope is in a link's log, or has come back from one.
    Sequenced(Sequenced),
    /// The peer has the envelope of a rendezvous.
    Announced {
        sequence: u16,
    },
    /// It is to this end itself, and waits to be copied.
    Loopback,
    // These wait to be polled.
    Succeeded,
    Cancelled,
    Failed(PeerEnd),
}

impl Stage {
    fn is_complete(self) -> bool {
        matches!(self, Self::Succeeded | Self::Cancelled | Self::Failed(_))
    }

    #[inline]
    fn is_rendezvous(self) -> bool {
        matches!(self, Self::Announced { .. } | Self::Sequenced(Sequenced { rendezvous: true, .. }))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Record {
    send: Outbound,
    stage: Stage,
}

/// The sends to one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Outbox {
    /// The sends whose envelopes wait for a link.
    queue: List<SendIndex>,
    incomplete: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sender<S: Storage> {
    records: RequestSlab<S, SendIndex, Record>,
    outboxes: SessionColumn<S, Outbox>,
    completed: List<SendIndex>,
}

/// Starting sends.
impl<S: Storage> Sender<S> {
    pub const EMPTY: Self =
        Self { records: Slab::EMPTY, outboxes: Column::EMPTY, completed: List::EMPTY };

    pub fn set_limit(&mut self, limit: u32) {
        self.records.set_limit(limit);
    }

    #[must_use]
    pub fn open_session(&mut self, session: SessionIndex) -> bool {
        self.outboxes.reset(session)
    }

    /// Whether a message to this peer may skip the queue and be sent inline. Each inline frame keeps
    /// a slot of the table free, in case it comes back, and together they keep at most half.
    #[inline]
    pub fn allows_inline(&self, delivery: &Delivery<S>, session: SessionIndex) -> bool {
        (self.records.len() == 0 || !self.has_queued(session))
            && delivery.inline().frames < self.records.room() / 2
    }

    /// Checks that the table has room for a send.
    #[inline]
    pub fn admit(&self, delivery: &Delivery<S>, send: &Outbound) -> Result<(), CallError> {
        let room = self.records.room().saturating_sub(delivery.inline().frames);
        if send.len > MAX_MESSAGE {
            Err(CallError::TooLong)
        } else if room == 0 {
            Err(CallError::Full(Limit::Sends))
        } else if self.incomplete(send.session) >= room && delivery.peers().len() > 1 {
            // A peer that takes nothing must leave the others as many slots as it holds.
            Err(CallError::Full(Limit::SendsToPeer))
        } else {
            Ok(())
        }
    }

    /// Makes sure that the parts below have room for whatever a send comes to need.
    #[inline]
    fn reserve(lower: &mut Lower<S>, send: SendIndex) -> bool {
        lower.delivery.reserve(Entry::Envelope(send)) && lower.bulk.reserve_source(send)
    }

    #[inline]
    fn insert(&mut self, lower: &mut Lower<S>, send: Outbound, stage: Stage) -> Option<SendId> {
        let id = self.records.insert(Record { send, stage })?;
        if !Self::reserve(lower, id.index) {
            self.records.remove(id.index);
            return None;
        }
        self.outboxes[send.session].incomplete += 1;
        Some(SendId(id))
    }

    /// Queues the envelope of a send that has been [admitted](Self::admit).
    #[inline]
    pub fn start(&mut self, lower: &mut Lower<S>, send: Outbound) -> Option<SendId> {
        let id = self.insert(lower, send, Stage::New)?;
        let (delivery, queue) = (&mut *lower.delivery, &mut self.outboxes[send.session].queue);
        let first = queue.is_empty();
        queue.push_back(&mut self.records, id.0.index);
        delivery.observe(|it| Step::SendStarted(id, it.peer_id(send.session), send.len));
        if first {
            delivery.wake(send.session);
            delivery.on_new_work(send.session);
        }
        Some(id)
    }

    /// Makes a send of an inline frame that was lost. It has its place and its credit already.
    pub fn restart(
        &mut self,
        lower: &mut Lower<S>,
        session: SessionIndex,
        header: &Eager,
        (buffer, lead): (Buffer, u32),
    ) -> Option<SendId> {
        let Eager { sequence, context, tag, data, .. } = *header;
        let flags = SendFlags::COPIED;
        let send = Outbound { session, buffer, len: lead.into(), context, tag, data, flags };
        let stage = Stage::Sequenced(Sequenced { sequence, lead, ..Sequenced::default() });
        let id = self.insert(lower, send, stage)?;
        lower.delivery.observe(|it| Step::SendStarted(id, it.peer_id(session), send.len));
        self.on_envelope_lost(lower.delivery, id.0.index);
        lower.delivery.wake(session);
        lower.delivery.on_new_work(session);
        Some(id)
    }

    /// Adds a send to this end itself, which has no envelope to queue.
    pub fn start_loopback(&mut self, lower: &mut Lower<S>, send: Outbound) -> Option<SendId> {
        self.insert(lower, send, Stage::Loopback)
    }

    /// Undoes [`Self::start_loopback`].
    pub fn abandon_loopback(&mut self, id: SendId) {
        let (_, record) = self.records.take(id.0.index);
        self.outboxes[record.send.session].incomplete -= 1;
    }

    /// Completes a send to this end itself and returns its buffer, unless a close has ended it.
    pub fn finish_loopback(&mut self, lower: &mut Lower<S>, id: Id<SendIndex>) -> Option<Buffer> {
        let record = self.records.find(id).filter(|record| record.stage == Stage::Loopback)?;
        let buffer = record.send.buffer;
        self.complete(lower, id.index, Stage::Succeeded);
        Some(buffer)
    }
}

/// Envelopes.
impl<S: Storage> Sender<S> {
    #[inline]
    pub fn has_queued(&self, session: SessionIndex) -> bool {
        !self.outboxes[session].queue.is_empty()
    }

    /// Posts the oldest envelope that waits for one of a link's peer's carriers.
    #[inline]
    pub fn pull(
        &mut self,
        lower: &mut Lower<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let session = lower.delivery.session_of(link);
        let oldest = self.outboxes[session].queue.front()?;
        let Record { send, stage } = self.records[oldest];
        if !(lower.delivery.is_carrier(link) && lower.delivery.takes_envelope(link, send.len)) {
            return None;
        }
        let Sequenced { sequence, lead, short, rendezvous } = match stage {
            Stage::Sequenced(sequenced) => sequenced,
            _ => self.sequence(lower, oldest)?,
        };
        let (id, lead) = (self.records.id(oldest), u64::from(lead));
        let Outbound { buffer, len, context, tag, data, .. } = send;
        let mut envelope = EnvelopeHeader { sequence, context, tag, data, reply: None, key: None };
        let mut flags = Flags::empty();
        if rendezvous {
            if lead < len && lower.delivery.capabilities(link).methods.contains(Methods::GET) {
                match lower.bulk.expose_source(lower.delivery, link, oldest) {
                    Exposure::Ready(_, key) => envelope.key = Some(key),
                    Exposure::NotYet(post) => return post,
                    Exposure::Refused => {}
                }
            }
            envelope.reply = Some(Reply { send: Name::of(id), len });
            flags.set(Flags::RDMA, lower.bulk.may_expose(oldest));
            flags.set(Flags::SHORT, short);
        } else if !send.flags.contains(SendFlags::COPIED) {
            // The caller waits for this frame's acknowledgement (rule L4).
            flags = Flags::URGENT;
        }
        self.outboxes[session].queue.pop_front(&mut self.records);
        let (delivery, entry) = (&mut *lower.delivery, (Entry::Envelope(oldest), lead));
        let (number, header) = delivery.post(link, entry, Body::Envelope(envelope), flags, header);
        // Other links may have waited behind this envelope, for their budgets or for a key.
        if (lead < len || Delivery::<S>::is_paced(len)) && self.has_queued(session) {
            delivery.wake(session);
        }
        delivery.observe(|it| Step::EnvelopePosted(SendId(id), it.link_id(link)));
        Some(Post::Send { number, header, payload: Span { buffer, offset: 0, len: lead } })
    }

    /// Chooses a send's protocol, and gives it its place in the order and its peer credit.
    #[inline]
    fn sequence(&mut self, lower: &mut Lower<S>, index: SendIndex) -> Option<Sequenced> {
        let Outbound { session, buffer, len, flags, .. } = self.records[index].send;
        let Lower { delivery, credits, bulk } = lower;
        let eager_limit = delivery.eager_limit(session);
        let wanted = match u32::try_from(len) {
            Ok(len) if len <= eager_limit => len,
            _ => delivery.settings().leading_bytes.min(eager_limit),
        };
        let short = u64::from(wanted) > credits.available(session).bytes;
        // A short envelope would make its send wait for the match, which a table that grows spares it.
        let short = short && !(u64::from(wanted) == len && credits.is_elastic(session));
        let lead = if short { 0 } else { wanted };
        if !credits.spend_if(session, lead.into(), || true) {
            credits.request(delivery, session, lead.into());
            return None;
        }
        if short {
            delivery.took(Detour::NoPayloadCredit);
        }
        let rendezvous = u64::from(lead) < len || flags.contains(SendFlags::SYNCHRONOUS);
        if rendezvous {
            let (name, rdma) =
                (Name::of(self.records.id(index)), !flags.contains(SendFlags::NO_RDMA));
            bulk.open_source(
                index,
                Transfer { session, name, buffer, len, rdma, ..Transfer::default() },
            );
        }
        let sequenced =
            Sequenced { sequence: delivery.order_mut(session).assign(), lead, short, rendezvous };
        self.records[index].stage = Stage::Sequenced(sequenced);
        Some(sequenced)
    }

    #[inline]
    pub fn on_envelope_delivered(&mut self, lower: &mut Lower<S>, send: SendIndex) {
        if let Stage::Sequenced(Sequenced { sequence, rendezvous: true, .. }) =
            self.records[send].stage
        {
            self.records[send].stage = Stage::Announced { sequence };
            self.complete_if_done(lower, send);
        } else {
            self.complete(lower, send, Stage::Succeeded);
        }
    }

    pub fn on_envelope_lost(&mut self, delivery: &mut Delivery<S>, send: SendIndex) {
        self.outboxes[self.records[send].send.session].queue.push_front(&mut self.records, send);
        delivery.took(Detour::EnvelopeReturned);
    }
}

/// Completing sends.
impl<S: Storage> Sender<S> {
    /// Completes a rendezvous once the peer has all of it, and nothing can read its buffer (rule M6).
    pub fn complete_if_done(&mut self, lower: &mut Lower<S>, send: SendIndex) {
        if matches!(self.records[send].stage, Stage::Announced { .. })
            && lower.bulk.source_waiting(lower.delivery, send).is_none()
        {
            self.complete(lower, send, Stage::Succeeded);
        }
    }

    #[inline]
    fn complete(&mut self, lower: &mut Lower<S>, send: SendIndex, outcome: Stage) {
        let record = &mut self.records[send];
        self.outboxes[record.send.session].incomplete -= 1;
        if core::mem::replace(&mut record.stage, outcome).is_rendezvous() {
            lower.bulk.close_source(lower.delivery, send);
        }
        self.completed.push_back(&mut self.records, send);
        lower.delivery.observe(|_| Step::SendCompleted(SendId(self.records.id(send))));
    }

    /// Cancels a send whose envelope has never left, and says whether it did (rule M8).
    pub fn cancel(&mut self, lower: &mut Lower<S>, id: SendId) -> bool {
        let Some(Record { send, stage: Stage::New }) = self.records.find(id.0) else {
            return false;
        };
        let session = send.session;
        self.outboxes[session].queue.remove(&mut self.records, id.0.index);
        self.complete(lower, id.0.index, Stage::Cancelled);
        lower.credits.retract(lower.delivery, session);
        lower.delivery.wake(session);
        true
    }

    /// Ends the sends to a peer that is gone. One that has had its Done has succeeded.
    pub fn on_ended(&mut self, lower: &mut Lower<S>, session: SessionIndex, end: PeerEnd) {
        self.outboxes[session].queue = List::default();
        let is_open =
            |record: &Record| record.send.session == session && !record.stage.is_complete();
        let mut previous = None;
        while self.incomplete(session) > 0
            && let Some(send) = self.records.next_where(previous, is_open)
        {
            let done = self.records[send].stage.is_rendezvous() && !lower.bulk.awaits_done(send);
            self.complete(lower, send, if done { Stage::Succeeded } else { Stage::Failed(end) });
            previous = Some(send);
        }
    }

    #[inline]
    pub fn has_completed(&self) -> bool {
        !self.completed.is_empty()
    }

    #[inline]
    pub fn poll_completed(&mut self) -> Option<Completion<SendId, ()>> {
        let index = self.completed.pop_front(&mut self.records)?;
        let (id, Record { send, stage }) = self.records.take(index);
        let result = match *stage {
            Stage::Failed(end) => Err(RequestError::PeerEnded(end)),
            Stage::Cancelled => Err(RequestError::Cancelled),
            _ => Ok(()),
        };
        Some(Completion { request: SendId(id), buffer: send.buffer, result })
    }
}

/// Reports.
impl<S: Storage> Sender<S> {
    #[inline]
    pub fn len(&self) -> u32 {
        self.records.len()
    }

    #[inline]
    pub fn incomplete(&self, session: SessionIndex) -> u32 {
        self.outboxes[session].incomplete
    }

    pub fn sends(&self) -> impl Iterator<Item = (SendId, &Outbound)> {
        self.records.indices().map(|send| (SendId(self.records.id(send)), &self.records[send].send))
    }

    /// Returns why a send is not complete. `source` says that of a rendezvous, and `has_credit`
    /// whether a peer may be sent an envelope.
    pub fn explain(
        &self,
        delivery: &Delivery<S>,
        id: SendId,
        source: impl Fn(SendIndex) -> Option<Waiting>,
        has_credit: impl Fn(SessionIndex) -> bool,
    ) -> Option<Waiting> {
        let Record { send, stage } = self.records.find(id.0)?;
        let waiting = match *stage {
            Stage::Succeeded | Stage::Cancelled | Stage::Failed(_) => return Some(Waiting::Poll),
            Stage::Loopback => Waiting::Receive,
            Stage::New if has_credit(send.session) => Waiting::Turn,
            Stage::New => Waiting::PeerCredit,
            Stage::Announced { .. } => source(id.0.index).unwrap_or(Waiting::Count),
            Stage::Sequenced(_) => Waiting::Count,
        };
        Some(delivery.obstacle(send.session).unwrap_or(waiting))
    }
}

stored!(struct Outbound as Outbound { session, buffer, len, context, tag, data, flags });
stored!(struct Sequenced as Sequenced { sequence, lead, short, rendezvous });
stored!(enum Stage as SendStage {
    New, Sequenced(sequenced), Announced { sequence }, Loopback, Succeeded, Cancelled, Failed(end)
});

/// Snapshots.
impl<S: Storage> Sender<S> {
    pub fn save(&self, out: Out) {
        save_table(Table::Sends, &self.records, out, |id, it| {
            Item::Send(id, it.send.save(), it.stage.save())
        });
        for (_, outbox) in self.outboxes.iter() {
            save_queue(Queue::Envelopes, outbox.queue.iter(&self.records), out);
        }
        save_queue(Queue::CompletedSends, self.completed.iter(&self.records), out);
    }

    pub fn restore(&mut self, lower: &mut Lower<S>, item: &Item) -> Option<()> {
        match *item {
            Item::Send(ref id, ref send, ref stage) => {
                let (send, stage) = (Outbound::load(send), Stage::load(stage));
                let index = self.records.restore(Id::load(id), Record { send, stage })?;
                Self::reserve(lower, index).then_some(())?;
                if !stage.is_complete() {
                    self.outboxes[send.session].incomplete += 1;
                }
            }
            Item::Queued { queue: Queue::Envelopes, item } => {
                let session = self.records[Key::new(item)].send.session;
                self.outboxes[session].queue.push_back(&mut self.records, Key::new(item));
            }
            Item::Queued { queue: Queue::CompletedSends, item } => {
                self.completed.push_back(&mut self.records, Key::new(item));
            }
            _ => restore_table(Table::Sends, &mut self.records, item)?,
        }
        Some(())
    }
}
