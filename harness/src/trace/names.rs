//! Lasting names for the peers, links and requests of one end, and which of them a step concerns.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use rerail_core::trace::read::{Brief, Call, LinkName, Outcome};
use rerail_core::{Action, Connection, Event, LinkId, PeerId, Step as Seen};

use super::replay::{Happening, Step};

/// A request, by its place among the sends or the receives in its end's trace, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// Written `s7`.
    Send(u64),
    /// Written `r7`.
    Receive(u64),
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Send(number) => write!(out, "s{number}"),
            Self::Receive(number) => write!(out, "r{number}"),
        }
    }
}

impl FromStr for Request {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |letter| text.strip_prefix(letter)?.parse().ok();
        let request = number('s').map(Self::Send).or(number('r').map(Self::Receive));
        request.ok_or("expected a send such as s7, or a receive such as r7")
    }
}

impl serde::Serialize for Request {
    fn serialize<To: serde::Serializer>(&self, to: To) -> Result<To::Ok, To::Error> {
        to.collect_str(self)
    }
}

/// What a step is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Concerns {
    /// The identity of a peer.
    pub peer: Option<u64>,
    /// The index of a link.
    pub link: Option<usize>,
    /// The requests that it starts, ends or cancels. With observations, also those that it moves on.
    pub requests: Vec<Request>,
}

/// The sends or the receives of an end, by the indices that the engine reuses.
#[derive(Debug, Default)]
struct Slots {
    count: u64,
    /// The number of each, and its peer.
    named: HashMap<usize, (u64, Option<u64>)>,
}

impl Slots {
    fn start(&mut self, index: usize, peer: Option<u64>) {
        self.count += 1;
        self.named.insert(index, (self.count, peer));
    }

    /// One that began before the snapshot is numbered when it is first seen.
    fn get(&mut self, index: usize) -> (u64, Option<u64>) {
        if !self.named.contains_key(&index) {
            self.start(index, None);
        }
        self.named[&index]
    }
}

/// What one end's trace has named so far.
#[derive(Debug, Default)]
pub struct Names {
    peers: HashMap<usize, u64>,
    links: HashMap<usize, LinkName>,
    sends: Slots,
    receives: Slots,
}

/// The connection that a step is about.
pub(crate) fn connection_of(step: &Step) -> Option<Connection> {
    match (step.call, step.outcome) {
        (Call::Pull { connection } | Call::Arrive { connection, .. }, _)
        | (Call::Answered { connection, .. } | Call::Resend { connection, .. }, _)
        | (_, Some(Outcome::Ready(connection) | Outcome::Inline(connection))) => Some(connection),
        (Call::Handle { event }, _) => match event {
            Event::Sent(on, _) | Event::Read(on, _) | Event::Failed(on, _) => Some(on),
            Event::Landed(on) | Event::Moved(on) | Event::Reached(on) | Event::Fenced(on) => {
                Some(on)
            }
            _ => None,
        },
        (_, Some(Outcome::Accepted(accepted, _))) => accepted.connection,
        (_, Some(Outcome::Action(action))) => match action {
            Action::Connect { connection: on, .. } | Action::Restart(on, _) => Some(on),
            Action::Check(on) | Action::Restored(on) | Action::SetAside(on) => Some(on),
            Action::Resend { connection, .. } => Some(connection),
            _ => None,
        },
        _ => None,
    }
}

fn peer_of(step: &Step) -> Option<PeerId> {
    match (step.call, step.outcome) {
        (Call::Send { message, .. } | Call::SendInline { message, .. }, _) => Some(message.peer),
        (
            Call::Receive { selector, .. } | Call::Probe { selector } | Call::Claim { selector },
            _,
        ) => selector.source,
        (Call::MapOut { peer, .. } | Call::MapIn { peer, .. }, _) => peer,
        (Call::AddLink { peer, .. } | Call::RemovePeer { peer, .. }, _)
        | (Call::Close { peer, .. }, _)
        | (_, Some(Outcome::Peer(peer))) => Some(peer),
        (_, Some(Outcome::Accepted(accepted, _))) => accepted.peer,
        (_, Some(Outcome::Action(action))) => match action {
            Action::FirstUse(peer) | Action::Exhausted(peer) | Action::PeerEnded(peer, _) => {
                Some(peer)
            }
            Action::Connect { peer, .. } | Action::Unreachable(peer) => Some(peer),
            Action::Received(done) => done.result.ok().map(|envelope| envelope.source),
            _ => None,
        },
        _ => None,
    }
}

impl Names {
    /// The identity of a peer.
    pub fn peer(&self, peer: PeerId) -> Option<u64> {
        self.peers.get(&peer.index()).copied()
    }

    /// What a link connects.
    pub fn link(&self, link: LinkId) -> Option<&LinkName> {
        self.links.get(&link.index())
    }

    /// Learns from what has happened at this end, and says what it concerns.
    pub fn learn(&mut self, what: &Happening) -> Concerns {
        match what {
            Happening::Link(name) => {
                self.peers.insert(name.peer.index(), name.identity.id);
                self.links.insert(name.link.index(), *name);
                let (peer, link) = (Some(name.identity.id), Some(name.link.index()));
                Concerns { peer, link, requests: Vec::new() }
            }
            Happening::Step(step) => self.learn_step(step),
            Happening::LinkState(link, _) => {
                let peer = self.link(*link).map(|name| name.identity.id);
                Concerns { peer, link: Some(link.index()), requests: Vec::new() }
            }
            Happening::Start(_) | Happening::Snapshot(_) | Happening::Note(_) => {
                Concerns::default()
            }
        }
    }

    fn learn_step(&mut self, step: &Step) -> Concerns {
        let mut link = connection_of(step).map(|connection| connection.link);
        match (step.call, step.outcome) {
            (Call::AddPeer { identity, .. }, Some(Outcome::Peer(peer))) => {
                self.peers.insert(peer.index(), identity.id);
            }
            (_, Some(Outcome::Link(added))) => link = Some(added),
            _ => {}
        }
        let far = peer_of(step).or_else(|| Some(self.link(link?)?.peer));
        let peer = far.and_then(|peer| self.peer(peer));
        let mut concerns = Concerns { peer, link: link.map(LinkId::index), requests: Vec::new() };

        let (mut send, mut receive) = (None, None);
        match (step.call, step.outcome, step.outcome.and_then(|outcome| outcome.brief())) {
            (.., Some(Brief::Send(index))) => self.sends.start(*send.insert(index as usize), peer),
            (.., Some(Brief::Receive(index))) => {
                self.receives.start(*receive.insert(index as usize), peer);
            }
            (.., Some(Brief::Sent(index))) => send = Some(index as usize),
            (.., Some(Brief::Received { request, .. })) => receive = Some(request as usize),
            (_, Some(Outcome::Action(Action::Sent(done))), _) => send = Some(done.request.index()),
            (_, Some(Outcome::Action(Action::Received(done))), _) => {
                receive = Some(done.request.index());
            }
            (Call::CancelSend { id }, ..) => send = Some(id.index()),
            (Call::CancelReceive { id }, ..) => receive = Some(id.index()),
            _ => {}
        }
        let observed = step.observations.iter().map(|observation| match observation.step {
            Seen::EnvelopePosted(id, _) | Seen::ChunkPosted(id, ..) | Seen::SendCompleted(id) => {
                (Some(id.index()), None)
            }
            Seen::Matched(id, _) | Seen::ChunkArrived(id, ..) | Seen::ReceiveCompleted(id) => {
                (None, Some(id.index()))
            }
            _ => (None, None),
        });
        for indices in [(send, receive)].into_iter().chain(observed) {
            let (request, (number, peer)): (fn(_) -> _, _) = match indices {
                (Some(send), _) => (Request::Send, self.sends.get(send)),
                (_, Some(receive)) => (Request::Receive, self.receives.get(receive)),
                _ => continue,
            };
            concerns.peer = concerns.peer.or(peer);
            if concerns.requests.last() != Some(&request(number)) {
                concerns.requests.push(request(number));
            }
        }
        concerns
    }
}
