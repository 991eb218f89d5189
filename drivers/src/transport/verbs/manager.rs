//! The connection manager, which connects two reliable queue pairs by datagrams on the rail itself.
//!
//! The dialler repeats a *request* until it has a *reply*. Either end sends one *disconnect* when it
//! stops. The connection's id is random, so only someone on the path can end it. The remote end
//! proves who it is afterwards, on the connection.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::address::{self, Address};
use super::datagrams::{self, Datagrams};
use super::paths::{Path, Paths};
use super::port_state::Source;
use super::queue_pair::{ConnectionParameters, QueuePair};
use crate::transport::rdma::adapter::{Key, MAX_PRIVATE, PortEvent};

const VERSION: u8 = 1;
const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const DISCONNECT: u8 = 3;

/// The pause between two requests doubles from the first of these up to the second.
const MIN_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    version: u8,
    kind: u8,
    /// The connection's id. Its lowest bit is 1 from the dialler and 0 to it, as a port may dial itself.
    id: U64,
    /// The number of the sender's reliable queue pair.
    queue_pair: U32,
    /// A request has its sender's limits, and a reply has the lesser of both ends' limits.
    mtu: u8,
    max_reads: u8,
    address_len: u8,
    address: [u8; address::MAX_LEN],
    private: [u8; MAX_PRIVATE],
}

const _: () = assert!(size_of::<Message>() <= datagrams::MAX_LEN);

impl Message {
    /// Returns the id that the receiver of this message has for the connection.
    fn receivers_id(&self) -> u64 {
        self.id.get() ^ 1
    }
}

/// A request that has been neither accepted nor rejected.
pub(crate) struct ConnectionRequest {
    message: Message,
    from: Address,
    path: Path,
}

/// One end of a connection, from its request on.
struct Connection {
    key: Key,
    pair: Arc<QueuePair>,
    /// This is the request or the reply that this end sends.
    message: Message,
    to: Address,
    path: Option<Path>,
    /// Until the reply comes, this holds the time of the next request and the backoff after it.
    retry: Option<(Duration, Duration)>,
}

/// Its methods take the port's current `source`, which is `None` if the port has never had an address.
pub(super) struct ConnectionManager {
    /// The keys are the ids in the messages that this end sends.
    connections: BTreeMap<u64, Connection>,
    datagrams: Datagrams,
    paths: Paths,
    max_reads: u8,
    next_request: Option<Duration>,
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
    pub fn new(datagrams: Datagrams, paths: Paths, max_reads: u8) -> Self {
        Self { connections: BTreeMap::new(), datagrams, paths, max_reads, next_request: None }
    }

    /// Returns the encoded address at which this port is dialled.
    pub fn address(&self, source: Option<Source>) -> Vec<u8> {
        let number = self.datagrams.number();
        source.map_or(Vec::new(), |source| Address { route: source.route, number }.encode())
    }

    /// Returns when [`send_requests`](Self::send_requests) next has something to send.
    pub fn deadline(&self) -> Option<Duration> {
        self.next_request
    }

    /// Drops the cached paths, which a change of the port's address makes invalid.
    pub fn forget_paths(&mut self) {
        self.paths.clear();
    }

    fn message(
        &self,
        source: Option<Source>,
        kind: u8,
        id: u64,
        queue_pair: u32,
        private: &[u8],
    ) -> Message {
        let address = self.address(source);
        let mut message = Message {
            version: VERSION,
            kind,
            id: id.into(),
            queue_pair: queue_pair.into(),
            mtu: source.map_or(1, |source| source.mtu),
            max_reads: self.max_reads,
            address_len: address.len() as u8,
            ..Message::new_zeroed()
        };
        message.address[..address.len()].copy_from_slice(&address);
        message.private[..private.len()].copy_from_slice(private);
        message
    }

    /// Starts to connect, and returns this end's id for the connection.
    pub fn dial(
        &mut self,
        now: Duration,
        source: Option<Source>,
        key: Key,
        pair: &Arc<QueuePair>,
        to: Address,
        private: &[u8],
    ) -> io::Result<u64> {
        let id = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))? | 1;
        let message = self.message(source, REQUEST, id, pair.number(), private);
        let (pair, retry) = (pair.clone(), Some((now, MIN_BACKOFF)));
        self.connections.insert(id, Connection { key, pair, message, to, path: None, retry });
        self.send_requests(now, source);
        Ok(id)
    }

    /// Sends the requests that are due.
    pub fn send_requests(&mut self, now: Duration, source: Option<Source>) {
        for Connection { message, to, path, retry, .. } in self.connections.values_mut() {
            let Some((due, backoff)) = retry.as_mut().filter(|(due, _)| now >= *due) else {
                continue;
            };
            // A request that finds no room does not back off, and so goes before those that were sent.
            if !self.datagrams.has_room() {
                *due = now + MIN_BACKOFF;
                continue;
            }
            (*due, *backoff) = (now + *backoff, (2 * *backoff).min(MAX_BACKOFF));
            if let Some(found) = source.and_then(|source| self.paths.find(now, source, to.route)) {
                self.datagrams.send(&path.insert(found).handle, to.number, message.as_bytes());
            }
        }
        self.next_request = self.connections.values().filter_map(|it| Some(it.retry?.0)).min();
    }

    /// Connects the queue pair and replies. Returns this end's id for the connection.
    pub fn accept(
        &mut self,
        source: Option<Source>,
        key: Key,
        pair: &Arc<QueuePair>,
        request: ConnectionRequest,
        private: &[u8],
    ) -> io::Result<u64> {
        let id = request.message.receivers_id();
        let mut message = self.message(source, REPLY, id, pair.number(), private);
        let agreed = negotiate(&request.message, &message, &request.path);
        if let Err(error) = pair.connect(agreed) {
            self.reject(source, request);
            return Err(error);
        }
        (message.mtu, message.max_reads) = (agreed.mtu, agreed.max_reads);
        self.datagrams.send(&request.path.handle, request.from.number, message.as_bytes());
        let (pair, to, path) = (pair.clone(), request.from, Some(request.path));
        self.connections.insert(id, Connection { key, pair, message, to, path, retry: None });
        Ok(id)
    }

    pub fn reject(&mut self, source: Option<Source>, request: ConnectionRequest) {
        let message = self.message(source, DISCONNECT, request.message.receivers_id(), 0, &[]);
        self.datagrams.send(&request.path.handle, request.from.number, message.as_bytes());
    }

    /// Returns how many RDMA reads may be outstanding on a connection.
    pub fn agreed_reads(&self, id: u64) -> u32 {
        self.connections.get(&id).map_or(0, |connection| connection.message.max_reads.into())
    }

    pub fn disconnect(&mut self, id: u64) {
        if let Some(Connection { message, to, path: Some(path), .. }) = self.connections.remove(&id)
        {
            let message = Message { kind: DISCONNECT, ..message };
            self.datagrams.send(&path.handle, to.number, message.as_bytes());
        }
    }

    /// Handles the messages that have arrived. After an error the adapter is unusable.
    pub fn receive(
        &mut self,
        now: Duration,
        source: Option<Source>,
        events: &mut Vec<PortEvent<ConnectionRequest>>,
    ) -> io::Result<()> {
        let datagrams = self.datagrams.receive()?;
        let parsed =
            datagrams.iter().filter_map(|bytes| Some(Message::read_from_prefix(bytes).ok()?.0));
        let messages: Vec<_> = parsed.filter(|message| message.version == VERSION).collect();
        // An end that seldom polls finds repeated requests, and requests that have been withdrawn.
        for (index, message) in messages.iter().enumerate() {
            let superseded = messages[index + 1..].iter().any(|later| later.id == message.id);
            if !superseded || message.kind == DISCONNECT {
                events.extend(self.on_message(now, source, message));
            }
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        now: Duration,
        source: Option<Source>,
        message: &Message,
    ) -> Option<PortEvent<ConnectionRequest>> {
        let id = message.receivers_id();
        match (message.kind, self.connections.get_mut(&id)) {
            (DISCONNECT, Some(_)) => Some(PortEvent::Broken(self.connections.remove(&id)?.key)),
            (REPLY, Some(connection)) => {
                let path = connection.path.as_ref().filter(|_| connection.retry.is_some())?;
                let agreed = negotiate(message, &connection.message, path);
                (connection.retry, connection.message.max_reads) = (None, agreed.max_reads);
                Some(match connection.pair.connect(agreed) {
                    Ok(()) => PortEvent::Connected(connection.key, message.private.to_vec()),
                    Err(_) => PortEvent::Broken(connection.key),
                })
            }
            (REQUEST, Some(Connection { message: reply, to, path, .. })) if reply.kind == REPLY => {
                self.datagrams.send(&path.as_ref()?.handle, to.number, reply.as_bytes());
                None
            }
            (REQUEST | REPLY, None) => {
                let from = Address::decode(message.address.get(..message.address_len.into())?)?;
                let own =
                    source.filter(|own| own.route.distance(None, from.route, false).is_some())?;
                let path = self.paths.find(now, own, from.route)?;
                let request = ConnectionRequest { message: *message, from, path };
                if message.kind == REQUEST {
                    return Some(PortEvent::Caller(request, message.private.to_vec()));
                }
                self.reject(source, request);
                None
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_bytes() {
        for (kind, code) in [(REQUEST, 1), (REPLY, 2), (DISCONNECT, 3)] {
            let message = Message {
                version: VERSION,
                kind,
                id: 0x11.into(),
                queue_pair: 0x12.into(),
                mtu: 0x13,
                max_reads: 0x14,
                address_len: 0x15,
                address: [0x16; _],
                private: [0x17; _],
            };
            let fixed = b"\x11\0\0\0\0\0\0\0\x12\0\0\0\x13\x14\x15";
            assert_eq!(
                message.as_bytes(),
                [&[1, code][..], fixed, &[0x16; 22], &[0x17; 16]].concat()
            );
        }
    }
}
