//! An adapter made of channels, with put or get, and at most one flaw. It is as unhelpful as a driver
//! may be: it is silent about dead peers and broken connections, and its fences take time.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rerail_drivers::driver::{
    Cause, Connection, Driver, Event, Handshake, Host, Interest, MAX_HEADER, Methods, Next, Post,
    Rail, RegionId, RemoteKey, Role, Routes, Span,
};
use rerail_drivers::{Error, PeerId, RailId, RailSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    None,
    /// It changes the last byte of a frame that fills a page exactly.
    SpoilsFullPages,
    /// Its writes are a byte too long.
    Overruns,
    /// The far end can still use a key that was withdrawn.
    KeepsGrants,
    NeverFences,
    /// It lets the endpoint sleep while reads wait for a poll.
    SleepsOnWork,
    /// It leaves its descriptor readable.
    NeverQuiet,
    KeepsItsRail,
    LeaksAtRestart,
    Panics,
}

const FENCE_TIME: Duration = Duration::from_millis(2);

/// Where its calls go, and its bell.
type Listener = (Sender<Wire>, Arc<PipeWriter>);

static NUMBERS: AtomicU64 = AtomicU64::new(0);
static LISTENERS: Mutex<BTreeMap<Vec<u8>, Listener>> = Mutex::new(BTreeMap::new());
/// The keys that hold. It is locked while they are used.
static GRANTS: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

struct Wire {
    outgoing: Sender<Vec<u8>>,
    incoming: Receiver<Vec<u8>>,
    far_bell: Arc<PipeWriter>,
}

fn ring(mut bell: &PipeWriter) {
    let _ = bell.write(&[0]);
}

impl Wire {
    fn send(&self, message: Vec<u8>) {
        let _ = self.outgoing.send(message).map(|()| ring(&self.far_bell));
    }
}

struct Channel {
    wire: Wire,
    handshake: Option<Handshake>,
    connection: Option<Connection>,
}

pub struct Adapter {
    flaw: Flaw,
    methods: Methods,
    address: Vec<u8>,
    rail: Option<(RailId, Receiver<Wire>)>,
    bell: (PipeReader, Arc<PipeWriter>),
    channels: Vec<Channel>,
    reads: VecDeque<(Connection, Post)>,
    keys: HashMap<RegionId, u64>,
    fences: VecDeque<(Duration, Connection)>,
}

impl Adapter {
    pub fn new(methods: Methods, flaw: Flaw) -> Self {
        let (heard, rung) = std::io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&rung, true).unwrap();
        let address = NUMBERS.fetch_add(1, Ordering::Relaxed).to_le_bytes().into();
        let (rail, channels, reads, keys, fences) = Default::default();
        Self {
            flaw,
            methods,
            address,
            rail,
            bell: (heard, rung.into()),
            channels,
            reads,
            keys,
            fences,
        }
    }

    fn greet(&mut self, wire: Wire, role: Role, connection: Option<Connection>) {
        let handshake = Handshake::new(role).unwrap();
        wire.send(handshake.challenge().into());
        self.channels.push(Channel { wire, handshake: Some(handshake), connection });
    }

    /// Copies between a span and the same offset of a far buffer, and says whether the key held.
    fn transfer(&self, host: &mut Host, span: Span, remote: RemoteKey, reads: bool) -> bool {
        let grants = GRANTS.lock().unwrap();
        let near = host.locate(span, reads).unwrap().as_ptr();
        let far = ptr::with_exposed_provenance_mut((remote.address + span.offset) as usize);
        let (from, to) = if reads { (far, near) } else { (near, far) };
        let holds = grants.contains(&remote.key);
        if holds {
            // SAFETY: both buffers are exposed. The flaws that break this run only in cases whose
            // buffers have guard bytes, and outlive the endpoints.
            unsafe {
                ptr::copy_nonoverlapping(from, to, span.len as usize);
                if self.flaw == Flaw::Overruns {
                    to.add(span.len as usize).write(0);
                }
            }
        }
        holds
    }

    fn revoke(&self, key: u64) {
        if self.flaw != Flaw::KeepsGrants {
            GRANTS.lock().unwrap().remove(&key);
        }
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        LISTENERS.lock().unwrap().remove(&self.address);
        self.keys.values().for_each(|&key| self.revoke(key));
    }
}

impl Driver for Adapter {
    fn name(&self) -> &'static str {
        "x-channels"
    }

    fn number(&self) -> u8 {
        200
    }

    fn open(&mut self, host: &mut Host, _: &[RailSpec]) -> Result<(), Error> {
        let (mut terms, (callers, calls)) = (Rail::default(), channel());
        terms.methods = self.methods;
        LISTENERS.lock().unwrap().insert(self.address.clone(), (callers, self.bell.1.clone()));
        host.watch(&self.bell.0, 0, Interest::READ).unwrap();
        self.rail = Some((host.offer_rail("0", &self.address, terms)?, calls));
        Ok(())
    }

    fn release(&mut self, host: &mut Host) {
        self.channels.clear();
        if let Some((rail, _)) = self.rail.take().filter(|_| self.flaw != Flaw::KeepsItsRail) {
            host.retract_rail(rail);
        }
    }

    fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        self.rail
            .iter()
            .zip(host.rails_in(routes))
            .map(|(ours, theirs)| (ours.0, theirs.0))
            .collect()
    }

    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        _: RailId,
        remote: RailId,
    ) {
        assert!(self.flaw != Flaw::Panics, "the adapter is on fire");
        let listener =
            host.address_of(peer, remote).and_then(|to| LISTENERS.lock().unwrap().get(to).cloned());
        let Some((callers, far_bell)) = listener else { return };
        let ((outgoing, theirs), (back, incoming)) = (channel(), channel());
        let _ =
            callers.send(Wire { outgoing: back, incoming: theirs, far_bell: self.bell.1.clone() });
        self.greet(
            Wire { outgoing, incoming, far_bell },
            Role::Dialler(connection),
            Some(connection),
        );
    }

    fn restart(&mut self, host: &mut Host, connection: Connection, _: Cause) {
        self.channels.retain(|channel| channel.connection != Some(connection));
        self.reads.retain(|read| read.0 != connection);
        if self.flaw != Flaw::NeverFences {
            self.fences.push_back((host.now() + FENCE_TIME, connection));
        }
        if self.flaw == Flaw::LeaksAtRestart {
            std::mem::forget(self.bell.0.try_clone());
        }
    }

    fn withdraw(&mut self, _: &mut Host, region: RegionId) {
        self.keys.remove(&region).inspect(|&key| self.revoke(key));
    }

    fn pull(&mut self, host: &mut Host, connection: Connection) {
        let Some(place) =
            self.channels.iter().position(|channel| channel.connection == Some(connection))
        else {
            return;
        };
        let mut header = [0; MAX_HEADER];
        while let Some(post) = host.pull(connection, &mut header) {
            let (number, len, payload) = match post {
                Post::Send { number, header, payload } => (number, header, payload),
                Post::Write { number, header, from, remote, .. } => {
                    if !self.transfer(host, from, remote, false) {
                        return drop(self.channels.remove(place));
                    }
                    (number, header, Span::default())
                }
                Post::Expose { region, span, .. } => {
                    let key = NUMBERS.fetch_add(1, Ordering::Relaxed);
                    let address = host
                        .locate(span, false)
                        .map(|start| start.as_ptr().expose_provenance() as u64);
                    GRANTS.lock().unwrap().insert(key);
                    self.keys.insert(region, key);
                    host.report(Event::Exposed(
                        region,
                        address.map(|address| RemoteKey { address, key }),
                    ));
                    continue;
                }
                read => {
                    self.reads.push_back((connection, read));
                    continue;
                }
            };
            let mut frame = [&header[..len], &vec![0; payload.len as usize]].concat();
            host.gather(payload, &mut frame[len..]);
            if self.flaw == Flaw::SpoilsFullPages && frame.len() == 4096 {
                frame[4095] ^= 1;
            }
            self.channels[place].wire.send(frame);
            host.report(Event::Sent(connection, number));
        }
    }

    fn ready(&mut self, _: &mut Host, _: u64, _: Interest) {
        if self.flaw != Flaw::NeverQuiet {
            assert!(self.bell.0.read(&mut [0; 4096]).unwrap() > 0);
        }
    }

    fn poll(&mut self, host: &mut Host) -> bool {
        let mut any = false;
        while let Some((connection, Post::Read { read, to, remote, .. })) = self.reads.pop_front() {
            if self.transfer(host, to, remote, true) {
                host.report(Event::Read(connection, read));
            }
        }
        while let Some((rail, wire)) =
            self.rail.as_ref().and_then(|rail| Some((rail.0, rail.1.try_recv().ok()?)))
        {
            self.greet(wire, Role::Acceptor(rail), None);
        }
        self.channels.retain_mut(|Channel { wire, handshake, connection }| {
            wire.incoming.try_iter().all(|message| {
                any = true;
                let Some(greeting) = handshake else {
                    return host.take(connection.unwrap(), &message);
                };
                let (reply, step) = greeting.hear(host, &message);
                reply.into_iter().for_each(|reply| wire.send(reply));
                if let Next::Up(up) = step {
                    (*handshake, *connection) = (None, Some(up));
                }
                step != Next::Close
            })
        });
        any
    }

    fn arm(&mut self, _: &mut Host) -> bool {
        self.reads.is_empty() || self.flaw == Flaw::SleepsOnWork
    }

    fn deadline(&self) -> Option<Duration> {
        self.fences.front().map(|fence| fence.0)
    }

    fn tick(&mut self, host: &mut Host) {
        while let Some(&(_, connection)) = self.fences.front().filter(|fence| fence.0 <= host.now())
        {
            self.fences.pop_front();
            host.report(Event::Fenced(connection));
        }
    }
}
