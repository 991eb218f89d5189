//! The connection manager, which connects two reliable queue pairs by datagrams on the rail itself.
//!
//! The dialler repeats a *request* until it has a *reply* or a *reject*. Either end sends one
//! *disconnect* when it stops. The connection's id cannot be guessed, so only someone who has seen it
//! can end the connection. A queue pair is connected, and a request is answered, only when the driver
//! has checked the far end's private data.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::address::{Address, Place};
use super::datagrams::Datagrams;
use super::message::{DISCONNECT, Message, REJECT, REPLY, REQUEST, VERSION};
use super::paths::{Path, Paths};
use super::port_state::Source;
use super::queue_pair::{ConnectionParameters, QueuePair};
use crate::transport::rdma::adapter::{FAR_END_CLOSED, Key, PortEvent};

/// The pause between two requests doubles from the first of these up to the second.
const MIN_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(100);

/// A request that has been neither accepted nor rejected.
pub(crate) struct ConnectionRequest {
    message: Message,
    from: Address,
}

enum Stage {
    /// The request is sent again at `due`, and then after `backoff`.
    Dialling {
        due: Duration,
        backoff: Duration,
    },
    /// The driver has yet to check the reply.
    Replied(Message),
    Connected,
}

/// One end of a connection, from its request on.
struct Connection {
    key: Key,
    pair: Arc<QueuePair>,
    /// This is the request or the reply that this end sends.
    message: Message,
    to: Address,
    path: Option<Path>,
    stage: Stage,
}

pub(super) struct ConnectionManager {
    /// The keys are the ids in the messages that this end sends.
    connections: BTreeMap<u64, Connection>,
    datagrams: Datagrams,
    paths: Paths,
    source: Source,
    place: Place,
    max_reads: u8,
    next_request: Option<Duration>,
    /// Half of a dial's id is a hash of the other half under this key. So a late reply to a dial
    /// that is long forgotten can be told from a stranger's.
    id_key: RandomState,
}

fn negotiate(theirs: &Message, ours: &Message, path: &Path) -> ConnectionParameters {
    ConnectionParameters {
        path: path.attributes,
        remote_number: theirs.queue_pair.get(),
        mtu: theirs.mtu.min(ours.mtu),
        // A random start makes it unlikely that a packet of an earlier connection fits this one.
        first_sequence: (theirs.id.get() >> 40) as u32,
        max_reads: theirs.max_reads.min(ours.max_reads),
    }
}

impl ConnectionManager {
    pub fn new(
        datagrams: Datagrams,
        paths: Paths,
        source: Source,
        place: Place,
        max_reads: u8,
    ) -> Self {
        let (connections, next_request, id_key) = Default::default();
        Self { connections, datagrams, paths, source, place, max_reads, next_request, id_key }
    }

    /// Returns the address at which this port is dialled.
    pub fn address(&self) -> Address {
        Address { route: self.source.route, place: self.place, number: self.datagrams.number() }
    }

    /// Returns when [`send_requests`](Self::send_requests) next has something to send.
    pub fn deadline(&self) -> Option<Duration> {
        self.next_request
    }

    /// Follows a port that has come back or moved. After an error the adapter is unusable.
    pub fn set_source(&mut self, source: Source) -> io::Result<()> {
        self.source = source;
        self.paths.clear();
        self.datagrams.set_partition(source.pkey_index())
    }

    fn dial_id(&self, random: u32) -> u64 {
        u64::from(random) << 32 | self.id_key.hash_one(random) >> 32 | 1
    }

    fn message(&self, kind: u8, id: u64, pair: &QueuePair, private: &[u8]) -> Message {
        let mut message = Message::new(kind, id, private);
        message.set_sender(self.address(), pair.number());
        (message.mtu, message.max_reads) = (self.source.mtu, self.max_reads);
        message
    }

    /// Starts to connect, and returns this end's id for the connection.
    pub fn dial(
        &mut self,
        now: Duration,
        key: Key,
        pair: &Arc<QueuePair>,
        to: Address,
        private: &[u8],
    ) -> io::Result<u64> {
        let id =
            self.dial_id(getrandom::u32().map_err(|error| io::Error::other(error.to_string()))?);
        if self.connections.contains_key(&id) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let message = self.message(REQUEST, id, pair, private);
        let (pair, stage) = (pair.clone(), Stage::Dialling { due: now, backoff: MIN_BACKOFF });
        self.connections.insert(id, Connection { key, pair, message, to, path: None, stage });
        self.send_requests(now);
        Ok(id)
    }

    /// Sends the requests that are due.
    pub fn send_requests(&mut self, now: Duration) {
        self.next_request = None;
        for Connection { message, to, path, stage, .. } in self.connections.values_mut() {
            let Stage::Dialling { due, backoff } = stage else { continue };
            if now >= *due && !self.datagrams.has_room() {
                // A request that finds no room does not back off, and so goes before those that were sent.
                *due = now + MIN_BACKOFF;
            } else if now >= *due {
                (*due, *backoff) = (now + *backoff, (2 * *backoff).min(MAX_BACKOFF));
                if let Some(found) = self.paths.find(now, self.source, to.route) {
                    self.datagrams.send(&path.insert(found).handle, to.number, message.as_bytes());
                }
            }
            self.next_request = Some(self.next_request.map_or(*due, |next| next.min(*due)));
        }
    }

    /// Says how far a dial has got.
    pub fn why_unanswered(&self, id: u64) -> Option<String> {
        let Connection { to: Address { route, .. }, path, .. } = self.connections.get(&id)?;
        if path.is_none() {
            return Some(format!("there is no path to {route}: {}", self.paths.why_none(*route)));
        }
        let partition =
            self.source.partition.map(|partition| format!(", and this port is {partition}"));
        Some(format!(
            "no answer to the datagrams sent to {route}; the path is cut, or the peer is busy or gone{}",
            partition.unwrap_or_default()
        ))
    }

    /// Connects the queue pair of a dial that has had its reply.
    pub fn establish(&mut self, id: u64) -> io::Result<()> {
        let Some(Connection { pair, message, path: Some(path), stage, .. }) =
            self.connections.get_mut(&id)
        else {
            return Err(io::Error::other(FAR_END_CLOSED));
        };
        let Stage::Replied(reply) = std::mem::replace(stage, Stage::Connected) else {
            return Err(io::ErrorKind::NotConnected.into());
        };
        let agreed = negotiate(&reply, message, path);
        message.max_reads = agreed.max_reads;
        pair.connect(agreed)
    }

    /// Returns the path to a caller, or begins to look for it.
    pub fn path_to(&mut self, now: Duration, request: &ConnectionRequest) -> Option<Path> {
        self.paths.find(now, self.source, request.from.route)
    }

    /// Connects the queue pair and replies. Returns this end's id for the connection.
    pub fn accept(
        &mut self,
        now: Duration,
        key: Key,
        pair: &Arc<QueuePair>,
        request: ConnectionRequest,
        private: &[u8],
    ) -> io::Result<u64> {
        let path = self.path_to(now, &request).ok_or(io::ErrorKind::HostUnreachable)?;
        let id = request.message.receivers_id();
        let mut message = self.message(REPLY, id, pair, private);
        let agreed = negotiate(&request.message, &message, &path);
        if let Err(error) = pair.connect(agreed) {
            self.answer(now, &request, DISCONNECT, &[]);
            return Err(error);
        }
        (message.mtu, message.max_reads) = (agreed.mtu, agreed.max_reads);
        self.datagrams.send(&path.handle, request.from.number, message.as_bytes());
        let (pair, to, path, stage) = (pair.clone(), request.from, Some(path), Stage::Connected);
        self.connections.insert(id, Connection { key, pair, message, to, path, stage });
        Ok(id)
    }

    pub fn reject(&mut self, now: Duration, request: ConnectionRequest, private: &[u8]) {
        self.answer(now, &request, REJECT, private);
    }

    /// Answers a message that belongs to no connection, if the path to its sender is known.
    fn answer(&mut self, now: Duration, request: &ConnectionRequest, kind: u8, private: &[u8]) {
        if let Some(path) = self.path_to(now, request) {
            let message = Message::new(kind, request.message.receivers_id(), private);
            self.datagrams.send(&path.handle, request.from.number, message.as_bytes());
        }
    }

    /// Returns how many RDMA reads may be outstanding on a connection.
    pub fn agreed_reads(&self, id: u64) -> u32 {
        self.connections.get(&id).map_or(0, |connection| connection.message.max_reads.into())
    }

    pub fn disconnect(&mut self, id: u64) {
        if let Some(Connection { to, path: Some(path), .. }) = self.connections.remove(&id) {
            self.datagrams.send(
                &path.handle,
                to.number,
                Message::new(DISCONNECT, id, &[]).as_bytes(),
            );
        }
    }

    /// Handles the messages that have arrived. After an error the adapter is unusable.
    pub fn receive(
        &mut self,
        now: Duration,
        events: &mut Vec<PortEvent<ConnectionRequest>>,
    ) -> io::Result<()> {
        let mut messages = Vec::new();
        for datagram in self.datagrams.receive()? {
            match Message::parse(&datagram) {
                Ok(message) => messages.push(message),
                Err(Some(theirs)) => events.push(PortEvent::OtherVersion { theirs, ours: VERSION }),
                Err(None) => {}
            }
        }
        // An end that seldom polls finds repeated requests, and requests that have been withdrawn.
        for (index, message) in messages.iter().enumerate() {
            let superseded = messages[index + 1..].iter().any(|later| later.id == message.id);
            if !superseded || message.kind == DISCONNECT {
                events.extend(self.on_message(now, message));
            }
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        now: Duration,
        message: &Message,
    ) -> Option<PortEvent<ConnectionRequest>> {
        let id = message.receivers_id();
        let Some(connection) = self.connections.get_mut(&id) else {
            return self.on_unknown_id(now, message);
        };
        let (key, is_dialling) =
            (connection.key, matches!(connection.stage, Stage::Dialling { .. }));
        match message.kind {
            REQUEST if connection.message.kind == REPLY => {
                let Connection { message: reply, to, path, .. } = connection;
                self.datagrams.send(&path.as_ref()?.handle, to.number, reply.as_bytes());
                None
            }
            REPLY if is_dialling => {
                connection.stage = Stage::Replied(*message);
                Some(PortEvent::Accepted(key, message.introduction()))
            }
            REJECT if is_dialling => Some(PortEvent::Rejected(key, message.introduction().private)),
            DISCONNECT => {
                self.connections.remove(&id).map(|_| PortEvent::Broken(key, FAR_END_CLOSED))
            }
            _ => None,
        }
    }

    fn on_unknown_id(
        &mut self,
        now: Duration,
        message: &Message,
    ) -> Option<PortEvent<ConnectionRequest>> {
        let (id, from) = (message.receivers_id(), message.sender()?);
        self.source.route.distance(None, from.route, false)?;
        let request = ConnectionRequest { message: *message, from };
        match message.kind {
            REQUEST => return Some(PortEvent::Caller(request, message.introduction())),
            REPLY if id == self.dial_id((id >> 32) as u32) => {
                self.answer(now, &request, DISCONNECT, &[])
            }
            _ => {}
        }
        None
    }
}
