//! Saying why requests wait, one at a time or all together.

use core::fmt;

use super::{ENVELOPES, Engine};
use crate::names::{PeerId, ReceiveId, SendId};
use crate::observe::Waiting;
use crate::state::{Inbound, Label, Progress, Receive, Rest, Stage};
use crate::storage::Storage;

/// A dump lists at most this many of each kind of request and message.
const MOST_LISTED: usize = 1000;

impl<S: Storage> Engine<S> {
    /// Why a send is not complete, or `None` if its completion has been polled.
    pub fn explain_send(&self, id: SendId) -> Option<Waiting> {
        let send = self.sends.find(id.0)?;
        if send.progress.contains(Progress::COMPLETE) {
            return Some(Waiting::Poll);
        }
        let session = &self.sessions[send.transfer.session];
        let awaits_done = send.progress.contains(Progress::AWAITS_DONE);
        let own = if session.own || (awaits_done && send.holds == 1) {
            Waiting::Receive
        } else if !send.progress.contains(Progress::SEQUENCED)
            && session.spending[ENVELOPES].available == 0
        {
            Waiting::PeerCredit
        } else if !send.progress.contains(Progress::SEQUENCED) || send.transfer.fresh.len > 0 {
            Waiting::Turn
        } else {
            Waiting::Count
        };
        Some(self.obstacle(send.transfer.session).unwrap_or(own))
    }

    /// Why a receive is not complete, or `None` if its completion has been polled.
    pub fn explain_receive(&self, id: ReceiveId) -> Option<Waiting> {
        let receive = self.receives.find(id.0)?;
        if receive.posted {
            let source = receive.pattern.source();
            let blocks = |session: u32| {
                source.is_none_or(|source| source == session)
                    && self.sessions[session].exhaustion_reported
            };
            let own = if self.starved.iter(&self.sessions).any(blocks) {
                Waiting::Exhausted
            } else {
                Waiting::Message
            };
            return Some(source.and_then(|session| self.obstacle(session)).unwrap_or(own));
        }
        let fills =
            |message: &Inbound| message.stage == Stage::Transfer && message.receive == id.0.index;
        Some(self.messages.position(0, fills).map_or(Waiting::Poll, |message| {
            let message = &self.messages[message];
            self.obstacle(message.label.source).unwrap_or(Waiting::Bytes(message.missing))
        }))
    }

    #[cfg(feature = "alloc")]
    pub(crate) fn waiting_messages(&self) -> impl Iterator<Item = (crate::Envelope, Option<u64>)> {
        self.messages.indices().filter_map(|index| match self.messages[index] {
            Inbound { stage: Stage::Early, sequence, .. } => {
                Some((self.envelope_of(index), Some(sequence)))
            }
            Inbound { stage: Stage::Unmatched, .. } => Some((self.envelope_of(index), None)),
            _ => None,
        })
    }

    /// What holds up everything to do with a peer.
    fn obstacle(&self, session: u32) -> Option<Waiting> {
        let session = &self.sessions[session];
        let links = || session.links.iter().map(|&link| &self.links[link]);
        if session.own || links().any(|link| link.is_responsive() && link.carrier) {
            None
        } else if session.life.end().is_some() {
            Some(Waiting::Fence)
        } else if session.rest != Rest::Awake {
            Some(Waiting::Resume)
        } else {
            Some(if links().any(|link| link.is_up()) { Waiting::Answer } else { Waiting::Link })
        }
    }

    /// The peers in use with their links, and the first 1,000 sends, receives and waiting messages,
    /// with what each waits for. The text is for people, and may change.
    pub fn dump(&self) -> impl fmt::Display {
        Dump(self)
    }
}

struct Dump<'a, S: Storage>(&'a Engine<S>);

impl<S: Storage> Dump<'_, S> {
    fn name(&self, session: u32) -> u64 {
        self.0.peers[self.0.sessions[session].peer.index].identity.id
    }

    fn peer(&self, f: &mut fmt::Formatter, id: PeerId) -> fmt::Result {
        let Some(peer) = self.0.peer(id) else { return Ok(()) };
        write!(
            f,
            "peer {}: {} messages sent, {} received; ",
            peer.identity.id, peer.messages_sent, peer.messages_received
        )?;
        write!(
            f,
            "credit for {} envelopes and {} bytes; ",
            peer.credit.envelopes, peer.credit.bytes
        )?;
        write!(f, "{} of its messages are here", peer.stored.envelopes)?;
        if peer.suspended {
            write!(f, "; suspended")?;
        }
        match peer.end {
            Some(end) => writeln!(f, "; gone: {end}")?,
            None => writeln!(f)?,
        }
        self.0.links(id).try_for_each(|link| {
            write!(
                f,
                "  link from rail {} to rail {}: {:?} in epoch {}, ",
                link.local.0, link.remote.0, link.state, link.epoch
            )?;
            write!(
                f,
                "{} frames and {} bytes in flight, ",
                link.frames_sent - link.frames_counted,
                link.bytes_in_flight
            )?;
            writeln!(f, "{} restarts, {} dials", link.counters.restarts, link.counters.dials)
        })
    }

    fn send(&self, f: &mut fmt::Formatter, index: u32) -> fmt::Result {
        let send = &self.0.sends[index];
        let waiting = self.0.explain_send(SendId(self.0.sends.id(index))).unwrap_or(Waiting::Poll);
        write!(f, "send {index} of {} bytes", send.transfer.len)?;
        if waiting != Waiting::Poll {
            write!(f, " to peer {}", self.name(send.transfer.session))?;
        }
        writeln!(f, ", context {}, tag {:#x}: {waiting}", send.context, send.tag)
    }

    fn receive(&self, f: &mut fmt::Formatter, index: u32) -> fmt::Result {
        let Receive { pattern, capacity, result, .. } = &self.0.receives[index];
        write!(f, "receive {index} of up to {capacity} bytes")?;
        match pattern.source() {
            _ if result.is_some() => {}
            Some(session) => write!(f, " from peer {}", self.name(session))?,
            None => write!(f, " from any peer")?,
        }
        let waiting =
            self.0.explain_receive(ReceiveId(self.0.receives.id(index))).unwrap_or(Waiting::Poll);
        writeln!(f, ", {pattern}: {waiting}")
    }

    fn message(&self, f: &mut fmt::Formatter, index: u32) -> fmt::Result {
        let Inbound { label: Label { source, context, tag }, len, stage, .. } =
            self.0.messages[index];
        let waiting = match stage {
            Stage::Early => "an earlier message that is still on its way",
            Stage::Claimed => "its claimer",
            _ if self.0.has_context(context) => "a receive that fits",
            _ => "its context to be added",
        };
        writeln!(
            f,
            "message of {len} bytes from peer {}, context {context}, tag {tag:#x}: waits for {waiting}",
            self.name(source)
        )
    }
}

impl<S: Storage> fmt::Display for Dump<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (engine, usage) = (self.0, self.0.usage());
        write!(
            f,
            "end {}: {} sends, {} receives, ",
            engine.identity.id, usage.sends, usage.receives
        )?;
        writeln!(
            f,
            "{} arrived messages, {} chunks, {} regions",
            usage.messages, usage.chunks, usage.regions
        )?;
        engine.sessions.indices().try_for_each(|session| self.peer(f, engine.peer_id(session)))?;
        engine.sends.indices().take(MOST_LISTED).try_for_each(|send| self.send(f, send))?;
        engine
            .receives
            .indices()
            .take(MOST_LISTED)
            .try_for_each(|receive| self.receive(f, receive))?;
        let waits = |&message: &u32| {
            matches!(
                engine.messages[message].stage,
                Stage::Early | Stage::Unmatched | Stage::Claimed
            )
        };
        engine
            .messages
            .indices()
            .filter(waits)
            .take(MOST_LISTED)
            .try_for_each(|message| self.message(f, message))
    }
}
