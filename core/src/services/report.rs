//! Saying why requests wait, one at a time or all together.

use core::fmt;

use super::Services;
use super::matching::{Inbound, Label, Receive, Stage};
use crate::delivery::Delivery;
use crate::names::{PeerId, ReceiveId, SendId};
use crate::observe::Waiting;
use crate::report::{PeerReport, Usage};
use crate::storage::Storage;
use crate::table::{Key, SessionIndex};
use crate::time::Nanos;

/// A dump lists at most this many of each kind of request and message.
const MOST_LISTED: usize = 1000;

impl<S: Storage> Services<S> {
    pub fn usage(&self, delivery: &Delivery<S>) -> Usage {
        let (chunks, regions) = self.bulk.usage();
        Usage {
            sends: self.sender.len(),
            inline_frames: delivery.inline().frames,
            inline_bytes: delivery.inline().bytes,
            receives: self.receiver.receives().len(),
            messages: self.receiver.messages().table().len(),
            chunks,
            regions,
            observations_lost: delivery.journal().lost(),
            reserved: self.credits.reserved(),
        }
    }

    pub fn peer_report(&self, delivery: &Delivery<S>, peer: PeerId) -> Option<PeerReport> {
        let mut report = delivery.peer_report(peer, self)?;
        if let Some(session) = delivery.peers().find(peer)?.session {
            self.credits.describe(session, &mut report);
        }
        Some(report)
    }

    pub fn awaits_any_source(&self, now: Nanos) -> bool {
        self.credits.awaits_any_source(now)
    }

    pub fn is_exhausted(&self, session: SessionIndex) -> bool {
        self.credits.is_exhausted(session)
    }

    pub fn explain_send(&self, delivery: &Delivery<S>, id: SendId) -> Option<Waiting> {
        let has_credit = |session| {
            self.credits.available(session).envelopes > 0 && !self.credits.is_wishing(session)
        };
        self.sender.explain(
            delivery,
            id,
            |send| self.bulk.source_waiting(delivery, send),
            has_credit,
        )
    }

    pub fn explain_receive(&self, delivery: &Delivery<S>, id: ReceiveId) -> Option<Waiting> {
        let (receives, messages) = (self.receiver.receives(), self.receiver.messages());
        let receive = receives.find(id)?;
        if receives.is_posted(receive) {
            let source = receives[receive].pattern.source();
            let own =
                if self.credits.blocks(source) { Waiting::Exhausted } else { Waiting::Message };
            return Some(source.and_then(|session| delivery.obstacle(session)).unwrap_or(own));
        }
        let filling =
            messages.table().next_where(None, |it| it.stage == Stage::Transfer { receive });
        Some(filling.map_or(Waiting::Poll, |message| {
            let own = Waiting::Bytes(self.bulk.missing(message));
            delivery.obstacle(messages[message].label.source).unwrap_or(own)
        }))
    }

    /// Writes a line for each request and each message that waits, up to a limit.
    pub fn dump(&self, delivery: &Delivery<S>, f: &mut fmt::Formatter) -> fmt::Result {
        let name = |session| delivery.peers()[delivery.peer_id(session).0.index].identity.id;
        for (id, send) in self.sender.sends().take(MOST_LISTED) {
            let waiting = self.explain_send(delivery, id).unwrap_or(Waiting::Poll);
            write!(f, "send {} of {} bytes", id.index(), send.len)?;
            // The peer of a complete request may have been freed.
            if waiting != Waiting::Poll {
                write!(f, " to peer {}", name(send.session))?;
            }
            writeln!(f, ", context {}, tag {:#x}: {waiting}", send.context, send.tag)?;
        }
        let receives = self.receiver.receives();
        for receive in receives.indices().take(MOST_LISTED) {
            let Receive { pattern, capacity, .. } = receives[receive];
            write!(f, "receive {} of up to {capacity} bytes", receive.get())?;
            match pattern.source() {
                _ if receives.is_complete(receive) => {}
                Some(session) => write!(f, " from peer {}", name(session))?,
                None => write!(f, " from any peer")?,
            }
            let waiting = self.explain_receive(delivery, receives.id(receive));
            writeln!(f, ", {pattern}: {}", waiting.unwrap_or(Waiting::Poll))?;
        }
        let messages = self.receiver.messages();
        let waiting = messages.table().indices().filter_map(|message| {
            let reason = match messages[message].stage {
                Stage::Early => "an earlier message that is still on its way",
                Stage::Claimed => "its claimer",
                Stage::Unmatched { .. } => {
                    match self.contexts.check(messages[message].label.context) {
                        Ok(()) => "a receive that fits",
                        Err(_) => "its context to be added",
                    }
                }
                _ => return None,
            };
            Some((messages[message], reason))
        });
        for (Inbound { label: Label { source, context, tag }, len, .. }, reason) in
            waiting.take(MOST_LISTED)
        {
            write!(f, "message of {len} bytes from peer {}, ", name(source))?;
            writeln!(f, "context {context}, tag {tag:#x}: waits for {reason}")?;
        }
        Ok(())
    }
}
