//! Events in words. They are for people and may change; the JSON has every field.

use std::fmt::{self, Display, Formatter, Result};

use rerail_core::trace::Note;
use rerail_core::trace::read::{Brief, Call, Header, Outcome};
use rerail_core::{
    Action, Arrival, Connection, Envelope, Event, Instant, Message, PeerId, Post, Selector, Span,
};

use super::names::Names;
use super::replay::{Happening, Step};

/// Says something with the names of its end. Text from the trace comes out escaped.
#[derive(Debug)]
pub struct Words<'a, T>(pub &'a Names, pub T);

impl<'a, T> Words<'a, T> {
    fn of<U>(&self, other: U) -> Words<'a, U> {
        Words(self.0, other)
    }
}

impl Display for Words<'_, Instant> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let nanos = self.1.as_nanos();
        write!(out, "{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000)
    }
}

impl Display for Words<'_, PeerId> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self.0.peer(self.1) {
            Some(id) => write!(out, "peer {id}"),
            None => write!(out, "the peer in slot {}", self.1.index()),
        }
    }
}

impl Display for Words<'_, Connection> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "link {} epoch {}", self.1.link.index(), self.1.epoch)
    }
}

impl Display for Words<'_, Span> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let Span { buffer, offset, len } = self.1;
        write!(out, "{len} bytes at {offset} of buffer {}", buffer.0)
    }
}

impl Display for Words<'_, Selector> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let Selector { source, context, tag, ignore, .. } = self.1;
        match source {
            Some(peer) => write!(out, "from {}", self.of(peer))?,
            None => write!(out, "from any peer")?,
        }
        write!(out, ", context {context}, tag {tag:#x}")?;
        if ignore == 0 { Ok(()) } else { write!(out, " ignoring {ignore:#x}") }
    }
}

impl Display for Words<'_, Envelope> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let Envelope { source, context, tag, len, .. } = self.1;
        write!(out, "{len} bytes from {}, context {context}, tag {tag:#x}", self.of(source))
    }
}

impl Display for Words<'_, Event> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self.1 {
            Event::Sent(on, number) => write!(out, "{} has sent frame #{number}", self.of(on)),
            Event::Landed(on) => write!(out, "{}: the chunk has landed", self.of(on)),
            Event::Moved(on) => write!(out, "{}: more of a frame came", self.of(on)),
            Event::Read(on, read) => write!(out, "{}: read {} is done", self.of(on), read.index()),
            Event::Exposed(region, Some(_)) => write!(out, "region {} is exposed", region.index()),
            Event::Exposed(region, None) => write!(out, "region {} is refused", region.index()),
            Event::Reached(on) => write!(out, "{} reaches the far host", self.of(on)),
            Event::Failed(on, fault) => write!(out, "{} failed: {fault:?}", self.of(on)),
            Event::Fenced(on) => write!(out, "{} is fenced", self.of(on)),
            other => write!(out, "{other:?}"),
        }
    }
}

impl Display for Words<'_, Call<'_>> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let whom = |peer: Option<PeerId>| {
            peer.map_or("all peers".to_owned(), |peer| self.of(peer).to_string())
        };
        match self.1 {
            Call::Send { message: Message { peer, context, tag, .. }, len, .. } => {
                write!(
                    out,
                    "send {len} bytes to {}, context {context}, tag {tag:#x}",
                    self.of(peer)
                )
            }
            Call::SendInline { message: Message { peer, context, tag, .. }, len } => {
                write!(out, "send_inline {len} bytes to {}, ", self.of(peer))?;
                write!(out, "context {context}, tag {tag:#x}")
            }
            Call::Resend { connection, header, len, .. } => {
                write!(
                    out,
                    "resend from {}: {}, {len} bytes",
                    self.of(connection),
                    Header(header.0)
                )
            }
            Call::Receive { selector, capacity, .. } => {
                write!(out, "receive up to {capacity} bytes {}", self.of(selector))
            }
            Call::Pull { connection } => write!(out, "pull {}", self.of(connection)),
            Call::Arrive { connection, header, came, len } => {
                write!(out, "arrive {}: {}, ", self.of(connection), Header(header.0))?;
                if came < len {
                    write!(out, "{came} of ")?;
                }
                write!(out, "{len} bytes")
            }
            Call::Poll {} => write!(out, "poll"),
            Call::PollReady {} => write!(out, "poll_ready"),
            Call::PollObservation {} => write!(out, "poll_observation"),
            Call::Tick {} => write!(out, "tick"),
            Call::Accept { rail, .. } => write!(out, "accept a hello on rail {}", rail.0),
            Call::Answered { connection, .. } => write!(out, "answered {}", self.of(connection)),
            Call::Handle { event } => write!(out, "handle {}", self.of(event)),
            Call::SetRail { id, rail } => write!(out, "set_rail {} to {rail:?}", id.0),
            Call::RemoveRail { id } => write!(out, "remove_rail {}", id.0),
            Call::MapOut { rail, peer } => write!(out, "map_out {} for {}", rail.0, whom(peer)),
            Call::MapIn { rail, peer } => write!(out, "map_in {} for {}", rail.0, whom(peer)),
            Call::AddPeer { identity, .. } => {
                write!(out, "add_peer {}, incarnation {}", identity.id, identity.incarnation)
            }
            Call::AddLink { peer, local, remote } => {
                write!(
                    out,
                    "add_link from rail {} to rail {} of {}",
                    local.0,
                    remote.0,
                    self.of(peer)
                )
            }
            Call::RemovePeer { peer, timeout } => {
                write!(out, "remove_peer {} within {timeout:?}", self.of(peer))
            }
            Call::Close { peer, timeout } => {
                write!(out, "close {} within {timeout:?}", self.of(peer))
            }
            Call::CloseAll { timeout } => write!(out, "close_all within {timeout:?}"),
            Call::AddContext { context } => write!(out, "add_context {context}"),
            Call::RemoveContext { context } => write!(out, "remove_context {context}"),
            Call::Probe { selector } => write!(out, "probe {}", self.of(selector)),
            Call::Claim { selector } => write!(out, "claim {}", self.of(selector)),
            Call::ReceiveClaimed { claim, capacity, .. } => {
                write!(out, "receive_claimed {}, up to {capacity} bytes", claim.index())
            }
            Call::CancelSend { .. } => write!(out, "cancel_send"),
            Call::CancelReceive { .. } => write!(out, "cancel_receive"),
            Call::Suspend { timeout } => write!(out, "suspend within {timeout:?}"),
            Call::Resume {} => write!(out, "resume"),
            Call::Announce {} => write!(out, "announce"),
            other => write!(out, "{other:?}"),
        }
    }
}

impl Display for Words<'_, Action> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self.1 {
            Action::Copy { from, to } => {
                write!(out, "copy stash {} to {}", from.index(), self.of(to))
            }
            Action::Move { from, to } => write!(out, "move {} to {}", self.of(from), self.of(to)),
            Action::Withdraw(region) => write!(out, "withdraw region {}", region.index()),
            Action::Connect { connection, .. } => write!(out, "connect {}", self.of(connection)),
            Action::Restart(on, cause) => write!(out, "restart {}, as {cause}", self.of(on)),
            Action::Check(on) => write!(out, "check {}", self.of(on)),
            Action::Restored(on) => write!(out, "{} is restored", self.of(on)),
            Action::SetAside(on) => write!(out, "{} is set aside", self.of(on)),
            Action::Unreachable(peer) => write!(out, "{} is unreachable", self.of(peer)),
            Action::Resend { connection, acked } => {
                write!(out, "hand back the inline frames of {} from #{acked}", self.of(connection))
            }
            Action::Sent(done) => match done.result {
                Ok(()) => write!(out, "sent"),
                Err(error) => write!(out, "the send failed: {error}"),
            },
            Action::Received(done) => match done.result {
                Ok(envelope) => write!(out, "received {}", self.of(envelope)),
                Err(error) => write!(out, "the receive failed: {error}"),
            },
            Action::FirstUse(peer) => write!(out, "first use of {}", self.of(peer)),
            Action::Exhausted(peer) => write!(out, "no credit is left for {}", self.of(peer)),
            Action::PeerEnded(peer, end) => write!(out, "{} is gone: {end}", self.of(peer)),
            other => write!(out, "{other:?}"),
        }
    }
}

impl Display for Words<'_, Outcome<'_>> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self.1 {
            Outcome::Done | Outcome::Peer(_) => write!(out, "done"),
            Outcome::Nothing => write!(out, "nothing"),
            Outcome::Holds(holds) => write!(out, "{}", if holds { "yes" } else { "no" }),
            Outcome::Refused(error) => write!(out, "refused: {error}"),
            Outcome::Link(link) => write!(out, "link {}", link.index()),
            Outcome::Send(_) | Outcome::Receive(_) => write!(out, "started"),
            Outcome::Probed(envelope) => write!(out, "{}", self.of(envelope)),
            Outcome::Claimed(claim, it) => write!(out, "claim {}: {}", claim.index(), self.of(it)),
            Outcome::Action(action) => write!(out, "{}", self.of(action)),
            Outcome::Inline(connection) => write!(out, "sent on {}", self.of(connection)),
            Outcome::Ready(connection) => write!(out, "{}", self.of(connection)),
            Outcome::Post(Post::Send { payload: Span { len: 0, .. }, .. }, header) => {
                write!(out, "{}", Header(header.0))
            }
            Outcome::Post(Post::Send { payload, .. }, header) => {
                write!(out, "{} with {}", Header(header.0), self.of(payload))
            }
            Outcome::Post(Post::Write { from, .. }, header) => {
                write!(out, "write {}, then {}", self.of(from), Header(header.0))
            }
            Outcome::Post(Post::Read { to, .. }, _) => write!(out, "read {}", self.of(to)),
            Outcome::Post(Post::Expose { region, span, .. }, _) => {
                write!(out, "expose {} as region {}", self.of(span), region.index())
            }
            Outcome::Arrival(Arrival::Taken) => write!(out, "taken"),
            Outcome::Arrival(Arrival::Deliver { to, .. }) => write!(out, "deliver {}", self.of(to)),
            Outcome::Arrival(Arrival::Stash { stash, .. }) => {
                write!(out, "stash {}", stash.index())
            }
            Outcome::Arrival(Arrival::Land { to, .. }) => write!(out, "land {}", self.of(to)),
            Outcome::Arrival(Arrival::Incomplete) => write!(out, "incomplete"),
            Outcome::Arrival(Arrival::Dead) => write!(out, "the connection is dead"),
            Outcome::Accepted(accepted, _) => match accepted.connection {
                Some(connection) => write!(out, "{} is up", self.of(connection)),
                None => write!(out, "turned down"),
            },
            Outcome::Observation(seen) => write!(out, "{:?}", seen.step),
            Outcome::Deadline(due) => write!(out, "next at {}", self.of(due)),
            Outcome::Brief(Brief::Send(_) | Brief::Receive(_)) => write!(out, "started"),
            Outcome::Brief(Brief::Envelope { buffer, len }) => {
                write!(out, "Envelope with {len} bytes of buffer {}", buffer.0)
            }
            Outcome::Brief(Brief::Deliver(buffer)) => write!(out, "deliver to buffer {}", buffer.0),
            Outcome::Brief(Brief::Stash(stash)) => write!(out, "stash {stash}"),
            Outcome::Brief(Brief::Sent(_)) => write!(out, "sent"),
            Outcome::Brief(Brief::Received { len, .. }) => write!(out, "received {len} bytes"),
            other => write!(out, "{other:?}"),
        }
    }
}

impl Display for Words<'_, Note<'_>> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self.1 {
            Note::Name(name) => write!(out, "this end is {name:?}"),
            Note::Rail(rail, name) => write!(out, "rail {} is {name:?}", rail.0),
            Note::Origin(nanos) => {
                write!(out, "time 0 is {} s after 1970", self.of(Instant::from_nanos(nanos)))
            }
            Note::Fault { from, until, rail, text } => {
                let rails = rail.map_or("all rails".to_owned(), |rail| format!("rail {}", rail.0));
                write!(out, "FAULT {text:?} on {rails}, {} to {}", self.of(from), self.of(until))
            }
            Note::Remark(_, text) => write!(out, "{text:?}"),
            other => write!(out, "{other:?}"),
        }
    }
}

impl Display for Words<'_, Happening<'_>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.1 {
            Happening::Start(head) => {
                let (id, incarnation) = (head.identity.id, head.identity.incarnation);
                write!(out, "snapshot of peer {id}, incarnation {incarnation}")
            }
            Happening::Link(name) => {
                let (link, local, remote) = (name.link.index(), name.local.0, name.remote.0);
                write!(
                    out,
                    "link {link} is from rail {local} to rail {remote} of {}",
                    self.of(name.peer)
                )
            }
            Happening::Snapshot(_) => write!(out, "the state at the snapshot"),
            Happening::LinkState(link, state) => write!(out, "link {} is {state:?}", link.index()),
            Happening::Note(note) => write!(out, "{}", self.of(note)),
            Happening::Step(Step { call, outcome, .. }) => match outcome {
                Some(Outcome::Done) => write!(out, "{}", self.of(call)),
                Some(outcome) => write!(out, "{} -> {}", self.of(call), self.of(outcome)),
                None => write!(out, "{} -> PANIC", self.of(call)),
            },
        }
    }
}
