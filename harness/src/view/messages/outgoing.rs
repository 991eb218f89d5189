//! An end's sends, and the frames that carry them.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rerail_core::trace::read::schema::{Item, Queue, SendStage};
use rerail_core::trace::read::{Brief, Call, Header, Mention, Outcome};
use rerail_core::{Action, Buffer, Message, PeerId, Post, RequestError, Span};

use super::peers::{Label, Peers, widen};
use super::request::Request;
use crate::trace::Step;
use crate::view::builder::{Known, Pen};
use crate::view::timeline::Kind;

#[derive(Debug)]
struct Send {
    request: Request,
    peer: PeerId,
    buffer: Buffer,
    label: Label,
    /// Its sequence number, once its envelope has left.
    sequence: Option<u64>,
    /// It is an inline frame that came back. Its sender has long seen it complete.
    handed_back: bool,
    /// The peer's name for it, once the peer has asked for its bytes.
    sink: Option<u64>,
}

/// The sends to one peer, by their indices.
#[derive(Debug, Default)]
struct Outbox {
    next_sequence: u64,
    unsent: VecDeque<u32>,
    sent: BTreeMap<u64, u32>,
    by_sink: HashMap<u64, u32>,
}

#[derive(Debug, Default)]
pub(super) struct Outgoing {
    sends: BTreeMap<u32, Send>,
    outboxes: HashMap<PeerId, Outbox>,
    /// The low bits of the sequence number of the last envelope that was pulled.
    last_pulled: u16,
}

impl Outgoing {
    pub fn on_item(&mut self, item: &Item, peers: &mut Peers) -> Option<()> {
        match item {
            Item::Session(_, session) => {
                self.outboxes.entry(session.peer.into()).or_default().next_sequence =
                    session.order.next;
            }
            Item::Send(id, send, stage) => {
                let peer = peers.of_session(send.session)?;
                let low = match stage {
                    SendStage::Sequenced(sequenced) => Some(sequenced.sequence),
                    SendStage::Announced { sequence } => Some(*sequence),
                    _ => None,
                };
                let label = (send.context, send.tag, send.len);
                self.insert(id.index, (peer, send.buffer, label), low, peers);
            }
            Item::Queued { queue: Queue::Envelopes, item } => {
                let send = self.sends.get(item).filter(|send| send.sequence.is_none())?;
                self.outboxes.get_mut(&send.peer)?.unsent.push_back(*item);
            }
            Item::Source(send, source) => self.on_ask(*send, source.common.transfer.far)?,
            _ => {}
        }
        Some(())
    }

    /// Adds a send whose start is not drawn. `low` is part of its sequence number, if it has one.
    fn insert(
        &mut self,
        index: u32,
        (peer, buffer, label): (PeerId, Buffer, Label),
        low: Option<u16>,
        peers: &mut Peers,
    ) -> &mut Send {
        let outbox = self.outboxes.entry(peer).or_default();
        let sequence = low.map(|low| widen(low, outbox.next_sequence));
        outbox.sent.extend(sequence.map(|sequence| (sequence, index)));
        let request = Request::under_way(Some(peers.outgoing(peer, sequence, label)));
        let send = Send { request, peer, buffer, label, sequence, handed_back: false, sink: None };
        self.sends.insert(index, send);
        self.sends.get_mut(&index).expect("it was just inserted")
    }

    /// Follows a step. If that starts a send to this end itself, this returns the message.
    pub fn on_step(
        &mut self,
        step: &Step,
        peers: &mut Peers,
        pen: &mut Pen,
    ) -> Option<(PeerId, Known)> {
        let outcome = step.outcome?;
        match (step.call, outcome, outcome.brief()) {
            (Call::Send { message, buffer, len }, _, Some(Brief::Send(index))) => {
                let Message { peer, context, tag, .. } = message;
                let send = self.insert(index, (peer, buffer, (context, tag, len)), None, peers);
                let known = *send.request.known()?;
                send.request = Request::start(Kind::SendStart, Some(known), pen);
                if peers.is_own(peer) {
                    return Some((peer, known));
                }
                self.outboxes.get_mut(&peer)?.unsent.push_back(index);
            }
            (Call::SendInline { message, len }, Outcome::Inline(_), _) => {
                let next = &mut self.outboxes.entry(message.peer).or_default().next_sequence;
                let known =
                    peers.outgoing(message.peer, Some(*next), (message.context, message.tag, len));
                *next = next.wrapping_add(1);
                pen.on_end(Kind::SendStart, 0, Some(&known));
                pen.on_link(Kind::EnvelopeOut, len, Some(&known));
                pen.on_end(Kind::SendDone, 0, Some(&known));
            }
            (Call::Resend { connection, header, buffer, len }, _, Some(Brief::Send(index))) => {
                let Mention::Envelope { sequence, context, tag, .. } =
                    Header(header.0).mention()?
                else {
                    return None;
                };
                let send = (peers.at(connection)?, buffer, (context, tag, len));
                self.insert(index, send, Some(sequence), peers).handed_back = true;
            }
            (Call::Pull { connection }, _, Some(Brief::Envelope { buffer, len })) => {
                let sequence = match outcome {
                    Outcome::Post(_, header) => match Header(header.0).mention()? {
                        Mention::Envelope { sequence, .. } => Some(sequence),
                        _ => None,
                    },
                    _ => None,
                };
                self.on_envelope(peers.at(connection)?, (sequence, buffer, len), peers, pen);
            }
            (
                Call::Pull { connection },
                Outcome::Post(
                    Post::Send { payload: span, .. } | Post::Write { from: span, .. },
                    header,
                ),
                _,
            ) => {
                let Mention::Chunk { inbound, .. } = Header(header.0).mention()? else {
                    return None;
                };
                self.on_chunk(peers.at(connection), inbound, span, pen);
            }
            (Call::Arrive { header, .. }, ..) => {
                let Mention::Ask { send, inbound } = Header(header.0).mention()? else {
                    return None;
                };
                self.on_ask(send as u32, inbound);
            }
            (Call::CancelSend { id }, Outcome::Holds(true), _) => {
                let index = id.index() as u32;
                let unsent = &mut self.outboxes.get_mut(&self.sends.get(&index)?.peer)?.unsent;
                unsent.remove(unsent.iter().position(|&other| other == index)?);
            }
            (.., Some(Brief::Sent(index))) => self.complete(index, None, pen),
            (_, Outcome::Action(Action::Sent(done)), _) => {
                self.complete(done.request.index() as u32, done.result.err(), pen);
            }
            _ => {}
        }
        None
    }

    /// Draws an envelope that was pulled. A short record lacks its sequence number.
    fn on_envelope(
        &mut self,
        peer: PeerId,
        (low, buffer, len): (Option<u16>, Buffer, u64),
        peers: &mut Peers,
        pen: &mut Pen,
    ) {
        let (outbox, sends) = (self.outboxes.entry(peer).or_default(), &mut self.sends);
        let has_buffer = |index: &&u32| sends.get(index).is_some_and(|send| send.buffer == buffer);
        let sequence = widen(low.unwrap_or(self.last_pulled.wrapping_add(1)), outbox.next_sequence);
        // In format 1, a short record need not follow the last, and only the buffer tells its send.
        let is_new = outbox.unsent.front().filter(has_buffer).is_some();
        let repeated = outbox.sent.get(&sequence).filter(has_buffer);
        let repeated =
            repeated.or_else(|| outbox.sent.values().filter(|_| !is_new).find(has_buffer)).copied();
        let index = repeated.or_else(|| outbox.unsent.pop_front());
        let Some((index, send)) = index.and_then(|index| Some((index, sends.get_mut(&index)?)))
        else {
            return pen.on_link(Kind::EnvelopeOut, len, None);
        };
        let sequence = *send.sequence.get_or_insert_with(|| {
            let sequence = low.map_or(outbox.next_sequence, |_| sequence);
            outbox.next_sequence = sequence.wrapping_add(1);
            outbox.sent.insert(sequence, index);
            sequence
        });
        self.last_pulled = sequence as u16;
        send.request.settle(Some(peers.outgoing(peer, Some(sequence), send.label)), pen);
        let kind = if repeated.is_some() { Kind::EnvelopeAgain } else { Kind::EnvelopeOut };
        pen.on_link(kind, len, send.request.known());
    }

    fn on_ask(&mut self, index: u32, sink: u64) -> Option<()> {
        let send = self.sends.get_mut(&index)?;
        send.sink = Some(sink);
        self.outboxes.get_mut(&send.peer)?.by_sink.insert(sink, index);
        Some(())
    }

    fn on_chunk(&mut self, peer: Option<PeerId>, sink: u64, span: Span, pen: &mut Pen) {
        let index = peer.and_then(|peer| self.outboxes.get(&peer)?.by_sink.get(&sink));
        let mut request = index.and_then(|index| Some(&mut self.sends.get_mut(index)?.request));
        let again = request.as_mut().is_some_and(|request| request.moves_again(span));
        let kind = if again { Kind::ChunkAgain } else { Kind::ChunkOut };
        pen.on_link(kind, span.len, request.and_then(|request| request.known()));
    }

    fn complete(&mut self, index: u32, error: Option<RequestError>, pen: &mut Pen) {
        let Some(send) = self.sends.remove(&index) else {
            return Request::default().complete(Kind::SendDone, error, pen);
        };
        if let Some(outbox) = self.outboxes.get_mut(&send.peer) {
            send.sequence.and_then(|sequence| outbox.sent.remove(&sequence));
            send.sink.and_then(|sink| outbox.by_sink.remove(&sink));
        }
        if !send.handed_back {
            send.request.complete(Kind::SendDone, error, pen);
        }
    }

    pub fn finish(self, pen: &mut Pen) {
        self.sends.into_values().for_each(|mut send| send.request.settle(None, pen));
    }
}
