//! An end's receives, and the frames that fill them.

use std::collections::{BTreeMap, HashMap, HashSet};

use rerail_core::trace::read::schema::{Item, MessageStage, Origin, Owner, Queue};
use rerail_core::trace::read::{Brief, Call, Header, Mention, Outcome};
use rerail_core::{
    Action, Arrival, Buffer, Claim, Connection, Event, PeerId, Post, RequestError, Selector,
};

use super::matching::{Arrived, Matching, Pattern};
use super::peers::{Peers, widen};
use super::request::Request;
use crate::trace::Step;
use crate::view::builder::{Known, Pen};
use crate::view::timeline::Kind;

#[derive(Debug, Default)]
struct Receive {
    request: Request,
    buffer: Buffer,
}

/// The order of one peer's messages.
#[derive(Debug, Default)]
struct Order {
    expected: u64,
    early: HashMap<u64, Arrived>,
}

/// Bytes that are on their way into a receive's buffer.
type Coming = (u64, Option<Known>);

/// What is coming on a connection that is up.
#[derive(Debug, Default)]
struct Inflow {
    landing: Option<Coming>,
    /// The RDMA reads, by their indices.
    reads: HashMap<u32, Coming>,
}

/// What the snapshot has said, for its later items to refer to by index.
#[derive(Debug, Default)]
struct Stored {
    connections: HashMap<u32, Connection>,
    patterns: HashMap<u32, Pattern>,
    sequences: HashMap<u32, u64>,
    messages: HashMap<u32, Arrived>,
}

#[derive(Debug, Default)]
pub(super) struct Incoming {
    receives: BTreeMap<u32, Receive>,
    buffers: HashMap<Buffer, u32>,
    matching: Matching,
    orders: HashMap<PeerId, Order>,
    claims: HashMap<Claim, Arrived>,
    /// The matched messages that wait for replies: by their senders' indices, and by ours.
    by_source: HashMap<(PeerId, u32), Known>,
    by_sink: HashMap<u32, Known>,
    inflows: HashMap<Connection, Inflow>,
    /// A peer that is both of these loses its unmatched messages when the timers next fire.
    removed: HashSet<PeerId>,
    ended: HashSet<PeerId>,
    stored: Stored,
}

fn pattern(Selector { source, context, tag, ignore, .. }: Selector) -> Pattern {
    Pattern::new(source, context, tag, ignore)
}

/// The snapshot.
impl Incoming {
    pub fn on_item(&mut self, item: &Item, peers: &mut Peers) -> Option<()> {
        let stored = &mut self.stored;
        match *item {
            Item::Session(_, ref session) => {
                self.orders.entry(session.peer.into()).or_default().expected =
                    session.order.expected;
            }
            Item::Link { id, ref member, .. } => {
                let epoch = member.link.epochs.epoch;
                stored.connections.insert(id.index, Connection { link: id.into(), epoch });
            }
            Item::Receive(id, ref receive, _) => {
                let wanted = &receive.pattern;
                let source = wanted.source.and_then(|session| peers.of_session(session));
                stored.patterns.insert(
                    id.index,
                    Pattern::new(source, wanted.context, wanted.tag, wanted.ignore),
                );
                self.insert(id.index, Request::default(), receive.buffer);
            }
            Item::Message(id, ref message) => {
                let (label, source) = (&message.label, peers.of_session(message.label.source)?);
                let sequence = stored.sequences.remove(&id.index);
                let known =
                    peers.incoming(Some(source), sequence, (label.context, label.tag, message.len));
                let send = if let Origin::Rendezvous { send, .. } = message.origin {
                    Some(send)
                } else {
                    None
                };
                let arrived = Arrived { source, known, send };
                stored.messages.insert(id.index, arrived);
                match message.stage {
                    MessageStage::Early => {
                        _ = self.orders.get_mut(&source)?.early.insert(sequence?, arrived)
                    }
                    MessageStage::Claimed => _ = self.claims.insert(id.into(), arrived),
                    MessageStage::Copying { receive: Some(receive) }
                    | MessageStage::Transfer { receive } => {
                        self.receives.get_mut(&receive)?.request = Request::under_way(Some(known));
                        self.by_source.extend(send.map(|send| ((source, send as u32), known)));
                        self.by_sink.insert(id.index, known);
                    }
                    _ => {}
                }
            }
            Item::Early { message, sequence, .. } => _ = stored.sequences.insert(message, sequence),
            Item::Queued { queue: Queue::PostedReceives, item } => {
                self.matching.post(item, stored.patterns.remove(&item)?);
            }
            Item::Queued { queue: Queue::UnmatchedMessages, item } => {
                self.matching.leave_unmatched(stored.messages.remove(&item)?);
            }
            Item::Landing { link, message, len } => {
                let inflow = self.inflows.entry(*stored.connections.get(&link)?).or_default();
                inflow.landing = Some((len, self.by_sink.get(&message).copied()));
            }
            Item::Chunk(id, ref chunk) => {
                let Owner::Sink(message) = chunk.owner else { return None };
                let inflow =
                    self.inflows.entry(*stored.connections.get(&chunk.reader?)?).or_default();
                inflow
                    .reads
                    .insert(id.index, (chunk.range.len, self.by_sink.get(&message).copied()));
            }
            _ => {}
        }
        Some(())
    }

    fn insert(&mut self, index: u32, request: Request, buffer: Buffer) {
        self.receives.insert(index, Receive { request, buffer });
        self.buffers.insert(buffer, index);
    }
}

/// The records.
impl Incoming {
    pub fn on_step(&mut self, step: &Step, peers: &mut Peers, pen: &mut Pen) -> Option<()> {
        let outcome = step.outcome?;
        match (step.call, outcome, outcome.brief()) {
            (Call::Receive { selector, buffer, capacity }, _, Some(Brief::Receive(index))) => {
                let wanted = peers.incoming(
                    selector.source,
                    None,
                    (selector.context, selector.tag, capacity),
                );
                self.insert(index, Request::start(Kind::ReceiveStart, Some(wanted), pen), buffer);
                match self.matching.take(pattern(selector)) {
                    Some(message) => self.on_match(index, message, pen),
                    None => self.matching.post(index, pattern(selector)),
                }
            }
            (Call::Claim { selector }, Outcome::Claimed(claim, _), _) => {
                self.claims.insert(claim, self.matching.take(pattern(selector))?);
            }
            (Call::ReceiveClaimed { claim, buffer, .. }, _, Some(Brief::Receive(index))) => {
                self.insert(index, Request::start(Kind::ReceiveStart, None, pen), buffer);
                let message = self.claims.remove(&claim)?;
                self.on_match(index, message, pen);
            }
            (Call::CancelReceive { id }, Outcome::Holds(true), _) => {
                self.matching.unpost(id.index() as u32)?
            }
            (.., Some(Brief::Received { request, .. })) => self.complete(request, None, pen),
            (_, Outcome::Action(Action::Received(done)), _) => {
                self.complete(done.request.index() as u32, done.result.err(), pen);
            }
            (Call::RemovePeer { peer, .. }, ..) => _ = self.removed.insert(peer),
            (_, Outcome::Action(Action::PeerEnded(peer, _)), _) => _ = self.ended.insert(peer),
            (Call::Tick {}, ..) => {
                for peer in self.removed.extract_if(|peer| self.ended.remove(peer)) {
                    self.matching.drop_unmatched(peer);
                    self.orders.remove(&peer);
                }
            }
            _ => self.on_traffic(step.call, outcome, peers, pen)?,
        }
        Some(())
    }

    fn on_traffic(
        &mut self,
        call: Call,
        outcome: Outcome,
        peers: &mut Peers,
        pen: &mut Pen,
    ) -> Option<()> {
        match (call, outcome) {
            (Call::Arrive { connection, .. }, Outcome::Arrival(Arrival::Dead))
            | (Call::Handle { event: Event::Failed(connection, _) }, _)
            | (_, Outcome::Action(Action::Restart(connection, _))) => {
                _ = self.inflows.remove(&connection)
            }
            (Call::Arrive { .. }, Outcome::Arrival(Arrival::Incomplete)) => {}
            (Call::Arrive { connection, header, len, .. }, _) => {
                match Header(header.0).mention()? {
                    Mention::Envelope { sequence, context, tag, rendezvous } => {
                        let (source, lead) =
                            (peers.at(connection)?, len.saturating_sub(header.0.len() as u64));
                        let sequence =
                            widen(sequence, self.orders.entry(source).or_default().expected);
                        let (send, len) = rendezvous.unzip();
                        let known = peers.incoming(
                            Some(source),
                            Some(sequence),
                            (context, tag, len.unwrap_or(lead)),
                        );
                        pen.on_link(Kind::EnvelopeIn, lead, Some(&known));
                        self.on_envelope(sequence, Arrived { source, known, send }, pen);
                    }
                    Mention::Chunk { inbound, len, .. } => {
                        let known = self.by_sink.get(&(inbound as u32)).copied();
                        match outcome {
                            Outcome::Arrival(Arrival::Land { .. }) => {
                                self.inflows.entry(connection).or_default().landing =
                                    Some((len, known));
                            }
                            _ => pen.on_link(Kind::ChunkIn, len, known.as_ref()),
                        }
                    }
                    Mention::Ask { .. } => {}
                }
            }
            (Call::Pull { connection }, Outcome::Post(Post::Read { read, to, .. }, _)) => {
                let receive = self.buffers.get(&to.buffer).and_then(|it| self.receives.get_mut(it));
                let mut request = receive.map(|receive| &mut receive.request);
                let again = request.as_mut().is_some_and(|request| request.moves_again(to));
                let known = request.and_then(|request| request.known().copied());
                pen.on_link(
                    if again { Kind::ReadAgain } else { Kind::Read },
                    to.len,
                    known.as_ref(),
                );
                self.inflows
                    .entry(connection)
                    .or_default()
                    .reads
                    .insert(read.index() as u32, (to.len, known));
            }
            (Call::Pull { connection }, Outcome::Post(_, header)) => {
                let Mention::Ask { send, inbound } = Header(header.0).mention()? else {
                    return None;
                };
                let known = self.by_source.get(&(peers.at(connection)?, send as u32))?;
                self.by_sink.insert(inbound as u32, *known);
            }
            (Call::Handle { event: Event::Landed(connection) }, _) => {
                let (len, known) = self.inflows.get_mut(&connection)?.landing.take()?;
                pen.on_link(Kind::ChunkIn, len, known.as_ref());
            }
            (Call::Handle { event: Event::Read(connection, read) }, _) => {
                let (len, known) =
                    self.inflows.get_mut(&connection)?.reads.remove(&(read.index() as u32))?;
                pen.on_link(Kind::ChunkIn, len, known.as_ref());
            }
            _ => {}
        }
        Some(())
    }

    /// Puts a message in its peer's order, and matches those whose turn has come.
    fn on_envelope(&mut self, sequence: u64, message: Arrived, pen: &mut Pen) {
        self.orders.entry(message.source).or_default().early.insert(sequence, message);
        while let Some(order) = self.orders.get_mut(&message.source)
            && let Some(next) = order.early.remove(&order.expected)
        {
            order.expected = order.expected.wrapping_add(1);
            self.on_turn(next, pen);
        }
    }

    pub fn on_loopback(&mut self, source: PeerId, known: Known, pen: &mut Pen) {
        self.on_turn(Arrived { source, known, send: None }, pen);
    }

    fn on_turn(&mut self, message: Arrived, pen: &mut Pen) {
        if let Some(receive) = self.matching.arrive(message) {
            self.on_match(receive, message, pen);
        }
    }

    fn on_match(&mut self, index: u32, Arrived { source, known, send }: Arrived, pen: &mut Pen) {
        self.receives.entry(index).or_default().request.settle(Some(known), pen);
        pen.on_end(Kind::Matched, 0, Some(&known));
        self.by_source.extend(send.map(|send| ((source, send as u32), known)));
    }

    fn complete(&mut self, index: u32, error: Option<RequestError>, pen: &mut Pen) {
        let Receive { request, buffer } = self.receives.remove(&index).unwrap_or_default();
        self.matching.unpost(index);
        self.buffers.remove(&buffer);
        request.complete(Kind::ReceiveDone, error, pen);
    }

    pub fn finish(self, pen: &mut Pen) {
        self.receives.into_values().for_each(|mut receive| receive.request.settle(None, pen));
    }
}
