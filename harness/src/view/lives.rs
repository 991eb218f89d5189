//! Following each message through one end, by what its replayed engine observes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rerail_core::trace::read::{Call, Header, Outcome, waiting};
use rerail_core::{
    Action, Buffer, Claim, Envelope, Identity, PeerId, PeerReport, Post, ReceiveId, RequestError,
    SendId, Span, Step as Seen,
};

use super::sheet::{Key, Known, Sheet, Tracks};
use super::timeline::Kind;
use crate::trace::{Event, Step, connection_of};

/// A request that has not completed.
#[derive(Debug, Default)]
struct Open {
    /// Its start waits here until it is known which message it is about.
    start: Option<(i64, Kind)>,
    known: Option<Known>,
    posted: bool,
    /// The bytes that have been sent or read in chunks.
    moved: Vec<Range<u64>>,
}

impl Open {
    fn settle(&mut self, tracks: &Tracks, sheet: &mut Sheet) {
        if let Some((time, kind)) = self.start.take() {
            sheet.add(time, tracks.own, kind, 0, self.known.as_ref());
        }
    }

    /// Whether some of these bytes have moved before.
    fn moves_again(&mut self, span: Span) -> bool {
        let new = span.offset..span.offset.saturating_add(span.len);
        let again = self.moved.iter().any(|old| old.start < new.end && new.start < old.end);
        match self.moved.iter_mut().find(|old| old.start <= new.end && new.start <= old.end) {
            Some(old) => *old = old.start.min(new.start)..old.end.max(new.end),
            None => self.moved.push(new),
        }
        again
    }
}

/// Orders the messages of one source, context and tag, which are matched in that order.
type Place = (PeerId, u32, u64, (bool, u64));

#[derive(Debug)]
pub(super) struct Lives {
    end: u32,
    identity: Option<Identity>,
    serial: u64,
    sends: BTreeMap<SendId, Open>,
    receives: BTreeMap<ReceiveId, Open>,
    buffers: HashMap<Buffer, ReceiveId>,
    arrived: BTreeMap<Place, Known>,
    claims: HashMap<Claim, Known>,
}

fn peer(event: &mut Event, peer: PeerId) -> Option<PeerReport> {
    event.inspect(event.end, |engine| engine.peer(peer)).flatten()
}

/// The number with these low bits that is nearest to `near`.
fn widen(low: u16, near: u64) -> u64 {
    near.wrapping_add_signed((low.wrapping_sub(near as u16) as i16).into())
}

impl Lives {
    pub fn new(end: usize, identity: Identity, start: &mut Event) -> Self {
        let (sends, receives, buffers, arrived, claims) = Default::default();
        let (end, identity) = (end as u32, Some(identity));
        let mut lives =
            Self { end, identity, serial: 0, sends, receives, buffers, arrived, claims };
        for (envelope, sequence) in start.inspect(start.end, waiting).unwrap_or_default() {
            lives.arrive(envelope, peer(start, envelope.source), sequence);
        }
        lives
    }

    fn local(&mut self) -> Key {
        self.serial += 1;
        Key::Local { end: self.end, serial: self.serial }
    }

    fn arrive(
        &mut self,
        envelope: Envelope,
        far: Option<PeerReport>,
        sequence: Option<u64>,
    ) -> Known {
        let Envelope { source, context, tag, len, .. } = envelope;
        let meeting = far.map_or(0, |far| far.meeting);
        let key = sequence.map_or_else(|| self.local(), |sequence| Key::Wire { meeting, sequence });
        let route = [far.map(|far| far.identity), self.identity];
        let known = Known { route, key, context, tag, len };
        let order = (sequence.is_some(), sequence.unwrap_or(self.serial));
        self.arrived.insert((source, context, tag, order), known);
        known
    }

    fn take(&mut self, Envelope { source, context, tag, .. }: Envelope) -> Option<Known> {
        let place = |order| (source, context, tag, order);
        let (&oldest, _) =
            self.arrived.range(place((false, 0))..=place((true, u64::MAX))).next()?;
        self.arrived.remove(&oldest)
    }

    /// Notes a request that the step has started or a message that it has claimed.
    fn begin(&mut self, step: &Step, time: i64, event: &mut Event) {
        match (step.call, step.outcome) {
            (Call::Send { message, len, .. }, Some(Outcome::Send(send))) => {
                let (context, tag) = (message.context, message.tag);
                let route = [self.identity, peer(event, message.peer).map(|far| far.identity)];
                let known = Known { route, key: self.local(), context, tag, len };
                if route[0] == route[1] {
                    self.arrived.insert((message.peer, context, tag, (true, self.serial)), known);
                }
                let (start, known) = (Some((time, Kind::SendStart)), Some(known));
                self.sends.insert(send, Open { start, known, ..Open::default() });
            }
            (call, Some(Outcome::Receive(receive))) => {
                let mut open = Open { start: Some((time, Kind::ReceiveStart)), ..Open::default() };
                if let Call::Receive { selector, capacity: len, .. } = call {
                    let far = selector.source.and_then(|source| peer(event, source));
                    let route = [far.map(|far| far.identity), self.identity];
                    let (key, context, tag) = (self.local(), selector.context, selector.tag);
                    open.known = Some(Known { route, key, context, tag, len });
                }
                if let Call::Receive { buffer, .. } | Call::ReceiveClaimed { buffer, .. } = call {
                    self.buffers.insert(buffer, receive);
                }
                self.receives.insert(receive, open);
            }
            (_, Some(Outcome::Claimed(claim, envelope))) => {
                let claimed = self.take(envelope);
                self.claims.extend(claimed.map(|known| (claim, known)));
            }
            _ => {}
        }
    }

    pub fn follow(
        &mut self,
        step: &Step,
        time: i64,
        event: &mut Event,
        tracks: &Tracks,
        sheet: &mut Sheet,
    ) {
        self.begin(step, time, event);
        let link = connection_of(step).map(|connection| connection.link);
        let track = *link.and_then(|link| tracks.links.get(&link)).unwrap_or(&tracks.own);
        let (header, span) = match (step.call, step.outcome) {
            (_, Some(Outcome::Post(Post::Send { payload, .. }, header))) => (header.0, payload),
            (_, Some(Outcome::Post(Post::Write { from, .. }, header))) => (header.0, from),
            (Call::Arrive { header, len, .. }, _) => {
                let len = len.saturating_sub(header.0.len() as u64);
                (header.0, Span { len, ..Span::default() })
            }
            _ => (&[][..], Span::default()),
        };
        for observation in step.observations {
            match (observation.step, Header(header).envelope()) {
                (Seen::EnvelopePosted(send, link), Some((low, context, tag, whole))) => {
                    let far = event.inspect(event.end, |it| it.peer(it.link(link)?.peer)).flatten();
                    let open = self.sends.entry(send).or_default();
                    open.known = far.map(|far| {
                        let (meeting, sequence) = (far.meeting, widen(low, far.messages_sent));
                        let (route, len) =
                            ([self.identity, Some(far.identity)], whole.unwrap_or(span.len));
                        Known { route, key: Key::Wire { meeting, sequence }, context, tag, len }
                    });
                    open.settle(tracks, sheet);
                    let again = std::mem::replace(&mut open.posted, true);
                    let kind = if again { Kind::EnvelopeAgain } else { Kind::EnvelopeOut };
                    sheet.add(time, track, kind, span.len, open.known.as_ref());
                }
                (Seen::ChunkPosted(send, _, len), _) => {
                    let open = self.sends.entry(send).or_default();
                    let kind =
                        if open.moves_again(span) { Kind::ChunkAgain } else { Kind::ChunkOut };
                    sheet.add(time, track, kind, len, open.known.as_ref());
                }
                (Seen::Arrived(envelope, _), Some((low, ..))) => {
                    let far = peer(event, envelope.source);
                    let known = self.arrive(
                        envelope,
                        far,
                        far.map(|far| widen(low, far.messages_received)),
                    );
                    sheet.add(time, track, Kind::EnvelopeIn, span.len, Some(&known));
                }
                (Seen::Matched(receive, envelope), _) => {
                    let known = match step.call {
                        Call::ReceiveClaimed { claim, .. } => self.claims.remove(&claim),
                        _ => self.take(envelope),
                    };
                    let open = self.receives.entry(receive).or_default();
                    open.known = known.or(open.known);
                    open.settle(tracks, sheet);
                    sheet.add(time, tracks.own, Kind::Matched, 0, open.known.as_ref());
                }
                (Seen::ChunkArrived(receive, _, len), _) => {
                    let known = self.receives.get(&receive).and_then(|open| open.known.as_ref());
                    sheet.add(time, track, Kind::ChunkIn, len, known);
                }
                _ => {}
            }
        }
        let mut end = |open: Option<Open>, kind, error: Option<RequestError>| {
            let mut open = open.unwrap_or_default();
            open.settle(tracks, sheet);
            let text = error.map_or(0, |error| sheet.text(error));
            sheet.add(time, tracks.own, kind, text, open.known.as_ref());
        };
        match step.outcome {
            Some(Outcome::Action(Action::Sent(done))) => {
                end(self.sends.remove(&done.request), Kind::SendDone, done.result.err());
            }
            Some(Outcome::Action(Action::Received(done))) => {
                self.buffers.remove(&done.buffer);
                end(self.receives.remove(&done.request), Kind::ReceiveDone, done.result.err());
            }
            Some(Outcome::Post(Post::Read { to, .. }, _)) => {
                let mut open =
                    self.buffers.get(&to.buffer).and_then(|id| self.receives.get_mut(id));
                let again = open.as_mut().is_some_and(|open| open.moves_again(to));
                let kind = if again { Kind::ReadAgain } else { Kind::Read };
                sheet.add(time, track, kind, to.len, open.and_then(|open| open.known.as_ref()));
            }
            _ => {}
        }
    }

    /// Shows the requests that never got as far as a message.
    pub fn finish(self, tracks: &Tracks, sheet: &mut Sheet) {
        for mut open in self.sends.into_values().chain(self.receives.into_values()) {
            open.settle(tracks, sheet);
        }
    }
}
