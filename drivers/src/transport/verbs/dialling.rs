//! Connecting two reliable queue pairs, by datagrams on the rail itself.
//!
//! The dialler repeats a *request* until it has a *reply*. Either end says *bye* once, when it
//! stops. A random number names the dial, so only someone on the path can end it. Who the far
//! end is, is proved afterwards, on the connection.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::address::{self, Address};
use super::datagrams::{self, Datagrams};
use super::devices::Source;
use super::paths::{Path, Paths};
use super::queue_pair::{Far, QueuePair};
use crate::transport::rdma::adapter::{Key, MAX_PRIVATE, News};

const VERSION: u8 = 1;
const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const BYE: u8 = 3;

/// The pause between requests doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Note {
    version: u8,
    kind: u8,
    /// The name of the dial. Its lowest bit is 1 from the dialler and 0 to it, as a port may dial itself.
    dial: U64,
    /// Its sender's reliable queue pair, MTU and most reads. A reply has the lesser of both ends'.
    number: U32,
    mtu: u8,
    reads: u8,
    address_len: u8,
    address: [u8; address::LONGEST],
    private: [u8; MAX_PRIVATE],
}

const _: () = assert!(size_of::<Note>() <= datagrams::LONGEST);

/// A request that has not been answered.
pub(crate) struct Caller {
    note: Note,
    from: Address,
    path: Path,
}

/// One end of a dial, and then of its connection.
struct Call {
    key: Key,
    pair: Arc<QueuePair>,
    /// Our request or reply.
    note: Note,
    to: Address,
    path: Option<Path>,
    /// Until there is a reply: when to request next, and the pause after that.
    retry: Option<(Duration, Duration)>,
}

pub(super) struct Dialling {
    /// By the name that our notes carry.
    calls: BTreeMap<u64, Call>,
    pub datagrams: Datagrams,
    pub paths: Paths,
    /// What the port sends from, or did last.
    pub source: Option<Source>,
    most_reads: u8,
    /// When the next request is due.
    pub due: Option<Duration>,
}

fn far(note: &Note, ours: &Note, path: &Path) -> Far {
    Far {
        path: path.attributes,
        number: note.number.get(),
        mtu: note.mtu.min(ours.mtu),
        // A packet of an earlier connection between the same numbers is unlikely to fit this one.
        sequence: (note.dial.get() >> 40) as u32,
        reads: note.reads.min(ours.reads),
    }
}

impl Dialling {
    pub fn new(datagrams: Datagrams, paths: Paths, source: Option<Source>, most_reads: u8) -> Self {
        Self { calls: BTreeMap::new(), datagrams, paths, source, most_reads, due: None }
    }

    pub fn address(&self) -> Vec<u8> {
        let number = self.datagrams.pair.number;
        self.source.map_or(Vec::new(), |source| Address { route: source.route, number }.encode())
    }

    fn note(&self, kind: u8, dial: u64, number: u32, private: &[u8]) -> Note {
        let (mut note, address) = (Note::new_zeroed(), self.address());
        (note.version, note.kind, note.dial, note.number) =
            (VERSION, kind, dial.into(), number.into());
        (note.mtu, note.reads) = (self.source.map_or(1, |source| source.mtu), self.most_reads);
        note.address_len = address.len() as u8;
        note.address[..address.len()].copy_from_slice(&address);
        note.private[..private.len()].copy_from_slice(private);
        note
    }

    /// Returns the name of our end.
    pub fn dial(
        &mut self,
        now: Duration,
        key: Key,
        pair: &Arc<QueuePair>,
        to: Address,
        private: &[u8],
    ) -> io::Result<u64> {
        let name = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))? | 1;
        let note = self.note(REQUEST, name, pair.number, private);
        self.calls.insert(
            name,
            Call { key, pair: pair.clone(), note, to, path: None, retry: Some((now, PAUSES[0])) },
        );
        self.request(now);
        Ok(name)
    }

    /// Sends the requests that are due.
    pub fn request(&mut self, now: Duration) {
        for call in self.calls.values_mut() {
            let Some((due, pause)) = call.retry.as_mut().filter(|(due, _)| now >= *due) else {
                continue;
            };
            // One that finds no room does not back off, and so comes before those that did.
            if !self.datagrams.has_room() {
                *due = now + PAUSES[0];
                continue;
            }
            (*due, *pause) = (now + *pause, (2 * *pause).min(PAUSES[1]));
            if let Some(path) =
                self.source.and_then(|source| self.paths.find(now, source, call.to.route))
            {
                self.datagrams.send(
                    &call.path.insert(path).handle,
                    call.to.number,
                    call.note.as_bytes(),
                );
            }
        }
        self.due = self.calls.values().filter_map(|call| Some(call.retry?.0)).min();
    }

    /// Returns the name of our end.
    pub fn accept(
        &mut self,
        key: Key,
        pair: &Arc<QueuePair>,
        caller: Caller,
        private: &[u8],
    ) -> io::Result<u64> {
        let name = caller.note.dial.get() ^ 1;
        let mut note = self.note(REPLY, name, pair.number, private);
        let far = far(&caller.note, &note, &caller.path);
        if let Err(error) = pair.connect(far) {
            self.reject(caller);
            return Err(error);
        }
        (note.mtu, note.reads) = (far.mtu, far.reads);
        self.datagrams.send(&caller.path.handle, caller.from.number, note.as_bytes());
        self.calls.insert(
            name,
            Call {
                key,
                pair: pair.clone(),
                note,
                to: caller.from,
                path: Some(caller.path),
                retry: None,
            },
        );
        Ok(name)
    }

    pub fn reject(&mut self, caller: Caller) {
        let note = self.note(BYE, caller.note.dial.get() ^ 1, 0, &[]);
        self.datagrams.send(&caller.path.handle, caller.from.number, note.as_bytes());
    }

    /// How many reads a connection has agreed on.
    pub fn reads(&self, name: u64) -> u32 {
        self.calls.get(&name).map_or(0, |call| call.note.reads.into())
    }

    pub fn hang_up(&mut self, name: u64) {
        if let Some(Call { note, to, path: Some(path), .. }) = self.calls.remove(&name) {
            self.datagrams.send(&path.handle, to.number, Note { kind: BYE, ..note }.as_bytes());
        }
    }

    /// Takes the notes that have come. After an error the adapter is of no more use.
    pub fn hear(&mut self, now: Duration, news: &mut Vec<News<Caller>>) -> io::Result<()> {
        let come = self.datagrams.receive()?;
        let notes = come
            .iter()
            .filter_map(|bytes| Note::read_from_prefix(bytes).ok())
            .map(|(note, _)| note);
        let notes: Vec<_> = notes.filter(|note| note.version == VERSION).collect();
        // An end that seldom polls finds repeats, and dials that are over.
        for (place, note) in notes.iter().enumerate() {
            let superseded = notes[place + 1..].iter().any(|later| later.dial == note.dial);
            if !superseded || note.kind == BYE {
                news.extend(self.take(now, note));
            }
        }
        Ok(())
    }

    fn take(&mut self, now: Duration, note: &Note) -> Option<News<Caller>> {
        let name = note.dial.get() ^ 1;
        match (note.kind, self.calls.get_mut(&name)) {
            (BYE, Some(_)) => Some(News::Broken(self.calls.remove(&name)?.key)),
            (REPLY, Some(call)) => {
                let path = call.path.as_ref().filter(|_| call.retry.is_some())?;
                let far = far(note, &call.note, path);
                (call.retry, call.note.reads) = (None, far.reads);
                Some(match call.pair.connect(far) {
                    Ok(()) => News::Connected(call.key, note.private.to_vec()),
                    Err(_) => News::Broken(call.key),
                })
            }
            (REQUEST, Some(call)) if call.note.kind == REPLY => {
                self.datagrams.send(
                    &call.path.as_ref()?.handle,
                    call.to.number,
                    call.note.as_bytes(),
                );
                None
            }
            (REQUEST | REPLY, None) => {
                let from = Address::decode(note.address.get(..note.address_len.into())?)?;
                let source = self
                    .source
                    .filter(|source| source.route.nearness(None, from.route, false).is_some())?;
                let caller =
                    Caller { note: *note, from, path: self.paths.find(now, source, from.route)? };
                if note.kind == REQUEST {
                    return Some(News::Caller(caller, note.private.to_vec()));
                }
                self.reject(caller);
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
        for (kind, code) in [(REQUEST, 1), (REPLY, 2), (BYE, 3)] {
            let note = Note {
                version: VERSION,
                kind,
                dial: 0x11.into(),
                number: 0x12.into(),
                mtu: 0x13,
                reads: 0x14,
                address_len: 0x15,
                address: [0x16; _],
                private: [0x17; _],
            };
            let fixed = b"\x11\0\0\0\0\0\0\0\x12\0\0\0\x13\x14\x15";
            assert_eq!(note.as_bytes(), [&[1, code][..], fixed, &[0x16; 22], &[0x17; 16]].concat());
        }
    }
}
