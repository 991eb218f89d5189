//! The shared-memory driver. It has one rail. A connection is a Unix socket, and a segment
//! of its own with a ring for each direction.
//!
//! Only our own calls write our memory, so dropping the segment fences a connection at once.

mod attach;
mod costs;
mod greeting;
mod link;
mod listen;
#[cfg(all(test, loom))]
mod model;
mod ring;
mod segment;
mod socket;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use rerail_core::{
    Cause, Connection, Event, InlineFrame, LinkId, MAX_HEADER, Methods, PeerId, Rail, RailId,
    Settings, Transit,
};
use slab::Slab;

use self::greeting::Greeting;
use self::link::{Common, Link};
use self::segment::{ROOMY_AREA, Segment};
use self::socket::Socket;
use crate::card::Routes;
use crate::driver::Role;
use crate::driver::{Driver, Host, Inlined, Interest, RailOffer, Reach};
use crate::membarrier::Scope;
use crate::{Error, FoundRail, RailSpec};

/// This driver's number in a rail's address, and its name.
const DRIVER: u8 = 2;
const NAME: &str = "shm";

const CLASS: u8 = 2;
const WINDOW: u16 = 512;

/// Chunks are cut to about this, unless the eager limit is higher.
const CHUNK: usize = 32 << 10;

/// The poller's tokens for the first greeting and for the listener. Lower ones are links.
const GREETING: u64 = 1 << 32;
const LISTENER: u64 = 1 << 33;

/// While more links than this are polled, those that are unused for a `SWEEP` are left to their doorbells.
/// And only so many get roomy areas.
const FEW_LINKS: usize = 8;
const SWEEP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Shm {
    rail: Option<RailId>,
    listener: Option<Socket>,
    paused: bool,
    /// How long a caller has to prove itself.
    patience: Duration,
    greetings: Slab<Greeting>,
    review_at: Option<Duration>,
    /// By [`LinkId::index`], as a link has one connection that is up.
    links: Vec<Option<Box<Link>>>,
    /// The places of the links that are polled. All others are armed.
    listed: Vec<usize>,
    sweep_at: Duration,
    /// The places of the links with inline frames whose reader may need its doorbell.
    unflushed: Vec<usize>,
    /// By [`LinkId::index`], so that it does not grow as peers come and go: the links on which
    /// cross-memory attach has failed.
    unattached: HashMap<usize, LinkId>,
    common: Common,
}

impl Shm {
    pub fn new(settings: &Settings) -> Self {
        // A limit beyond this is refused before the driver is opened.
        let max_frame = (settings.eager_limit as usize).clamp(CHUNK, 1 << 20) + MAX_HEADER;
        Self {
            rail: None,
            listener: None,
            paused: false,
            patience: settings.patience,
            greetings: Slab::new(),
            review_at: None,
            links: Vec::new(),
            listed: Vec::new(),
            sweep_at: Duration::ZERO,
            unflushed: Vec::new(),
            unattached: HashMap::new(),
            common: Common {
                scratch: vec![0; max_frame].into(),
                awake_until: Duration::ZERO,
                has_barrier: false,
                doorbells: 0,
                bytes_attached: 0,
            },
        }
    }

    /// Why this process cannot share memory, if it cannot.
    fn problem(&self) -> Option<io::Error> {
        Segment::create(self.areas()[1]).err()
    }

    /// The size of area that a new connection should have, and the least that will do.
    fn areas(&self) -> [usize; 2] {
        let least = 2 * self.common.scratch.len();
        let few = self.links.iter().flatten().count() + self.greetings.len() <= FEW_LINKS;
        [if few { least.max(ROOMY_AREA) } else { least }, least]
    }

    fn list(&mut self, place: usize) {
        if let Some(Some(link)) = self.links.get_mut(place)
            && !std::mem::replace(&mut link.listed, true)
        {
            self.listed.push(place);
        }
    }

    #[cold]
    fn sweep(&mut self, now: Duration) {
        self.sweep_at = now + SWEEP;
        self.listed.retain(|&place| {
            self.links[place].as_mut().is_some_and(|link| {
                link.listed = std::mem::take(&mut link.used) || !link.is_idle() || !link.arm();
                link.listed
            })
        });
    }

    fn dial(
        &mut self,
        host: &Host,
        connection: Connection,
        peer: PeerId,
        remote: RailId,
    ) -> io::Result<()> {
        // Nobody listens on a rail that the peer no longer has.
        let far = host.public_name_of(peer).zip(host.address_of(peer, remote));
        let (owner, address) = far.ok_or(io::ErrorKind::ConnectionRefused)?;
        self.greet(host, Socket::dial(owner, address)?, Role::Dialler(connection))
    }
}

/// The rest of [`Driver::send_inline`]. These are not inlined, so that its fast path saves no registers.
impl Shm {
    #[inline(never)]
    fn send_long(&mut self, frame: &InlineFrame, payload: &[u8]) -> Inlined {
        let Some(link) = &mut self.links[frame.connection.link.index()] else {
            return Inlined::Refused;
        };
        match link.send_inline(frame, payload) {
            true if link.listed && self.common.has_barrier && link.is_reader_spinning() => {
                Inlined::Sent
            }
            true => self.queue(frame.connection),
            false => Inlined::Refused,
        }
    }

    /// Has the next flush wake the reader of a link.
    #[inline(never)]
    fn queue(&mut self, connection: Connection) -> Inlined {
        let place = connection.link.index();
        if self.links[place]
            .as_mut()
            .is_some_and(|link| !std::mem::replace(&mut link.unflushed, true))
        {
            self.unflushed.push(place);
        }
        Inlined::Queued
    }
}

impl Driver for Shm {
    fn name(&self) -> &'static str {
        NAME
    }

    fn number(&self) -> u8 {
        DRIVER
    }

    fn find(&self, _specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
        let problem = self.problem().map(|error| format!("cannot share memory: {error}"));
        let (device, address) = ("memory".into(), "this host".into());
        Ok(vec![FoundRail {
            name: NAME.into(),
            device,
            address,
            problem,
            ports: Vec::new(),
            aliases: Vec::new(),
            note: None,
        }])
    }

    fn open(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        let listen = || {
            self.problem().map_or(Ok(()), Err)?;
            let (listener, address) = Socket::listen(host.public_name())?;
            host.watch(&listener, LISTENER, Interest::READ).map(|()| (listener, address))
        };
        let (listener, address) = match listen() {
            Err(error) if specs.is_empty() => {
                tracing::debug!(%error, "cannot share memory");
                return Ok(());
            }
            listening => listening.map_err(Error::system("share memory"))?,
        };
        let mut capabilities = Rail::default();
        (capabilities.class, capabilities.window, capabilities.methods) =
            (CLASS, WINDOW, Methods::GET);
        capabilities.max_frame = self.common.scratch.len() as u32;
        let mut offer = RailOffer::new(NAME, "memory", &address, capabilities);
        offer.reach = Reach::Host;
        let placed = host.place_rail(self.rail, offer, |_| true);
        let id = placed.inspect_err(|_| host.unwatch(&listener))?;
        (self.rail, self.listener, self.paused) = (Some(id), Some(listener), false);
        self.common.has_barrier = Scope::Host.is_available();
        Ok(())
    }

    fn release(&mut self, host: &mut Host) {
        self.drop_greetings(host, |_| true);
        if let Some((id, listener)) = self.rail.zip(self.listener.take()) {
            host.unwatch(&listener);
            host.retract_rail(id);
        }
    }

    fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        let ours = self.rail.filter(|_| self.listener.is_some() && host.is_near(routes));
        let theirs = host.rails_in(routes).next().map(|(rail, _)| rail);
        ours.zip(theirs).into_iter().collect()
    }

    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        _local: RailId,
        remote: RailId,
    ) {
        match self.dial(host, connection, peer, remote) {
            Ok(()) => host.report(Event::Reached(connection)),
            Err(error) => {
                host.explain(connection, &error);
                host.note_shortage(&error);
                host.report(Event::Failed(connection, greeting::fault_of(&error)));
            }
        }
    }

    fn restart(&mut self, host: &mut Host, connection: Connection, _cause: Cause) {
        self.drop_greetings(host, |greeting| greeting.is_dial_of(connection));
        let place = connection.link.index();
        let is_meant = |link: &mut Box<Link>| link.connection == connection;
        if let Some(link) = self.links.get_mut(place).and_then(|link| link.take_if(is_meant)) {
            link.hand_back(host, &mut self.common);
            host.unwatch(&link.socket);
            self.listed.retain(|&other| other != place);
            if link.attachment.failed {
                self.unattached.insert(place, connection.link);
            }
        }
        host.report(Event::Fenced(connection));
    }

    /// Nothing can come between two processes of one host.
    fn check(&mut self, host: &mut Host, connection: Connection) {
        host.report(Event::Checked(connection, Transit::Delivered));
    }

    #[inline]
    fn pull(&mut self, host: &mut Host, connection: Connection) {
        let place = connection.link.index();
        if let Some(Some(link)) = self.links.get_mut(place) {
            link.pull(host, &mut self.common);
            if !link.listed {
                self.list(place);
            }
        }
    }

    fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> Inlined {
        let place = frame.connection.link.index();
        let Some(Some(link)) = self.links.get_mut(place) else { return Inlined::Refused };
        if !(link.listed && self.common.has_barrier && link.send_short(frame, payload)) {
            return self.send_long(frame, payload);
        }
        if link.is_reader_spinning() { Inlined::Sent } else { self.queue(frame.connection) }
    }

    fn flush(&mut self, host: &mut Host) {
        while let Some(place) = self.unflushed.pop() {
            if let Some(link) = &mut self.links[place] {
                link.unflushed = false;
                link.wake_reader(host, &mut self.common);
                // Its acknowledgement is expected soon.
                self.list(place);
            }
        }
    }

    fn ready(&mut self, host: &mut Host, token: u64, _ready: Interest) {
        match token {
            LISTENER => self.accept(host),
            GREETING.. => self.advance(host, (token - GREETING) as usize),
            _ => match self.links.get_mut(token as usize) {
                Some(Some(link)) if !link.socket.drain_doorbell() => {
                    link.hang_up(host, &mut self.common)
                }
                _ => self.list(token as usize),
            },
        }
    }

    #[inline]
    fn is_polled(&self) -> bool {
        !self.listed.is_empty()
    }

    #[inline]
    fn poll(&mut self, host: &mut Host) -> bool {
        let mut any = false;
        for &place in &self.listed {
            any |= self.links[place].as_mut().is_some_and(|link| link.poll(host, &mut self.common));
        }
        any
    }

    fn arm(&mut self, host: &mut Host) -> bool {
        if host.now() < self.common.awake_until {
            return false;
        }
        // One barrier serves all links.
        let stop = |any, &place: &usize| {
            any | self.links[place].as_mut().is_some_and(|link| link.stop_spinning())
        };
        if self.listed.iter().fold(false, stop) {
            Scope::Host.fence();
        }
        self.listed.iter().all(|&place| self.links[place].as_mut().is_none_or(|link| link.arm()))
    }

    fn deadline(&self) -> Option<Duration> {
        self.review_at
    }

    #[inline]
    fn tick(&mut self, host: &mut Host) {
        if self.review_at.is_some_and(|due| host.now() >= due) {
            self.review(host);
        }
        if self.listed.len() > FEW_LINKS && host.now() >= self.sweep_at {
            self.sweep(host.now());
        }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("segments", self.links.iter().flatten().count() as u64),
            ("links_polled", self.listed.len() as u64),
            ("doorbells", self.common.doorbells),
            ("bytes_attached", self.common.bytes_attached),
        ]
    }
}
