//! The TCP driver. A rail is an address of this host, and a connection is a socket on which each
//! frame follows its length in 4 little-endian bytes.
//!
//! The kernel touches payload only inside our own system calls, so closing a socket fences it at once.

mod greeting;
mod hot;
mod inbox;
mod interface;
mod listen;
mod outbox;
mod pairing;
mod rails;
mod socket;
mod stream;
mod vouching;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rerail_core::{Cause, Connection, Event, Fault, PeerId, RailId, Settings};
use rustix::event::epoll::EventFlags;
use slab::Slab;
use socket2::Socket;

use self::greeting::Greeting;
use self::hot::Hot;
use self::interface::Interface;
use self::rails::TcpRail;
use self::stream::Stream;

use crate::card::Routes;
use crate::driver::callers::Callers;
use crate::driver::handshake::{Next, Role};
use crate::driver::{ByConnection, Driver, Host, Interest, after};
use crate::private::Private;
use crate::shortage::warn_if_out_of_descriptors;
use crate::{Error, FoundRail, RailSpec};

/// This driver's number in a way in.
const DRIVER: u8 = 1;

/// The size of the length before each frame.
const LENGTH: usize = 4;

/// The poller's token for the first listener. Lower ones are sockets.
const LISTENER: u64 = 1 << 32;

/// Its token for the kernel's news of addresses.
const ADDRESS_NEWS: u64 = 1 << 33;

#[derive(Debug)]
enum Stage {
    Greeting(Greeting),
    Up(Stream),
}

#[derive(Debug)]
struct Entry {
    socket: Private<Socket>,
    stage: Stage,
}

impl Entry {
    fn connection(&self) -> Option<Connection> {
        match &self.stage {
            Stage::Up(stream) => Some(stream.connection),
            Stage::Greeting(greeting) => match greeting.handshake.role {
                Role::Dialler(connection) => Some(connection),
                Role::Acceptor(_) => None,
            },
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tcp {
    rails: Vec<TcpRail>,
    specs: Vec<RailSpec>,
    eager_limit: usize,
    /// How long a caller has to prove itself. It may be a peer that seldom polls.
    patience: Duration,
    sockets: Slab<Entry>,
    by_connection: ByConnection<usize>,
    callers: Callers<usize>,
    paused_until: Option<Duration>,
    unflushed: Vec<usize>,
    hot: Hot,
    address_news: Option<Private<OwnedFd>>,
}

impl Tcp {
    /// A driver with no rails yet.
    pub fn new(settings: &Settings) -> Self {
        Self {
            eager_limit: settings.eager_limit as usize,
            patience: settings.patience,
            ..Self::default()
        }
    }

    /// Starts the handshake on a socket as soon as it is writable.
    fn greet(&mut self, host: &Host, socket: Socket, role: Role) -> io::Result<usize> {
        let stage = Stage::Greeting(Greeting::new(role)?);
        host.poller.add(&socket, self.sockets.vacant_key() as u64, EventFlags::OUT)?;
        Ok(self.sockets.insert(Entry { socket: Private::new(socket), stage }))
    }

    fn remove(&mut self, host: &Host, index: usize) {
        self.hot.forget(index);
        let entry = self.sockets.remove(index);
        host.poller.remove(&entry.socket);
        entry.connection().and_then(|connection| self.by_connection.remove(connection));
        self.callers.remove(index);
    }

    /// The socket may be gone, or another may have its index. Then this only wastes a system call.
    /// Says whether a stream gave anything, or failed.
    #[inline]
    fn serve(&mut self, host: &mut Host, index: usize, flags: EventFlags) -> bool {
        let Some(Entry { socket, stage }) = self.sockets.get_mut(index) else { return false };
        let mut any = false;
        match stage {
            Stage::Greeting(greeting) => match greeting.advance(host, socket, index as u64) {
                Next::Continue => {}
                Next::Close => self.remove(host, index),
                Next::Up(connection) => {
                    *stage = Stage::Up(Stream::new(connection, self.eager_limit));
                    self.by_connection.insert(connection, index);
                    self.callers.remove(index);
                }
            },
            Stage::Up(stream) => {
                let mut result = Ok(());
                if flags != EventFlags::OUT {
                    result =
                        stream.inbox.read(host, stream.connection, socket).map(|read| any = read);
                }
                if flags.contains(EventFlags::OUT) {
                    result = result.and_then(|()| stream.flush(host, socket, index as u64));
                }
                if let Err(error) = result {
                    tracing::debug!(%error, connection = ?stream.connection, "a socket failed");
                    // Frames that came before a failed write still count.
                    while flags == EventFlags::OUT
                        && stream.inbox.read(host, stream.connection, socket).unwrap_or(false)
                    {
                    }
                    host.engine.handle(Event::Failed(stream.connection, Fault::Broken));
                    any = true;
                }
            }
        }
        any
    }
}

impl Driver for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn number(&self) -> u8 {
        DRIVER
    }

    fn find(&self, specs: &[RailSpec]) -> Result<Vec<FoundRail>, Error> {
        let describe = |rail: Interface| FoundRail {
            name: rail.name(),
            address: rail.address.to_string(),
            problem: rail.problem.map(String::from),
            device: rail.device,
        };
        Ok(interface::find(specs, true)?.into_iter().map(describe).collect())
    }

    fn open(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        self.specs = specs.to_vec();
        self.watch_addresses(host);
        self.add_rails(host, &interface::find(specs, true)?)
    }

    fn release(&mut self, host: &mut Host) {
        self.release_rails(host);
    }

    fn describe(&self, address: &[u8]) -> Option<String> {
        socket::decode(address).map(|address| format!("tcp:{}", address.ip()))
    }

    fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        let listening = self.rails.iter().filter(|rail| rail.listener.is_some());
        let ours: Vec<_> = listening.map(|rail| (rail.id, &rail.interface)).collect();
        let ways = routes.ways().filter(|way| way.driver == DRIVER);
        let theirs: Vec<_> =
            ways.filter_map(|way| Some((way.rail, socket::decode(way.address)?.ip()))).collect();
        pairing::pair(&ours, &theirs, routes.same_host(&host.directory.own))
    }

    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    ) {
        let dial = || {
            // Nobody listens on a rail that the peer no longer has.
            let to = host
                .directory
                .address(peer, DRIVER, remote)
                .and_then(socket::decode)
                .ok_or(io::ErrorKind::ConnectionRefused)?;
            let rail = self
                .rails
                .iter()
                .find(|rail| rail.id == local)
                .ok_or(io::ErrorKind::AddrNotAvailable)?;
            socket::dial(&rail.interface, to)
        };
        match dial().and_then(|socket| self.greet(host, socket, Role::Dialler(connection))) {
            Ok(index) => self.by_connection.insert(connection, index),
            Err(error) => {
                tracing::debug!(%error, rail = host.rails.name(local), "cannot dial");
                warn_if_out_of_descriptors(&error);
                host.engine.handle(Event::Failed(connection, greeting::fault_of(&error)));
            }
        }
    }

    fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        if let Some(index) = self.by_connection.get(connection) {
            // At the end of a peer, our last frames may still be of use to it.
            if cause != Cause::PeerEnded {
                socket::reset_on_close(&self.sockets[index].socket);
            }
            self.remove(host, index);
        }
        host.engine.handle(Event::Fenced(connection));
    }

    fn check(&mut self, host: &mut Host, connection: Connection) {
        if self
            .by_connection
            .get(connection)
            .is_some_and(|index| vouching::is_acknowledged(&self.sockets[index].socket))
        {
            host.engine.handle(Event::Reached(connection));
        }
    }

    #[inline]
    fn pull(&mut self, host: &mut Host, connection: Connection) {
        if let Some(index) = self.by_connection.get(connection)
            && let Stage::Up(stream) = &mut self.sockets[index].stage
            && stream.pull(host)
        {
            self.unflushed.push(index);
        }
    }

    #[inline]
    fn flush(&mut self, host: &mut Host) {
        for place in 0..self.unflushed.len() {
            self.serve(host, self.unflushed[place], EventFlags::OUT);
        }
        self.unflushed.clear();
    }

    #[inline]
    fn ready(&mut self, host: &mut Host, token: u64, ready: Interest) {
        match token {
            ADDRESS_NEWS => self.follow_addresses(host),
            LISTENER.. => self.accept(host, (token - LISTENER) as usize),
            _ => {
                if self.serve(host, token as usize, ready.0) {
                    self.note_input(host, token as usize);
                }
            }
        }
    }

    #[inline]
    fn is_polled(&self) -> bool {
        self.hot.socket().is_some()
    }

    #[inline]
    fn poll(&mut self, host: &mut Host) -> bool {
        self.poll_hot(host)
    }

    fn arm(&mut self, host: &mut Host) -> bool {
        self.cool(host);
        true
    }

    fn deadline(&self) -> Option<Duration> {
        self.callers_deadline()
    }

    #[inline]
    fn tick(&mut self, host: &mut Host) {
        self.tend_callers(host);
        self.tend_hot(host);
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![("sockets_polled", self.hot.socket().iter().count() as u64)]
    }
}
