//! The TCP driver. A rail is an address of this host, and a connection is a socket on which each
//! frame follows its length in 4 little-endian bytes.
//!
//! The kernel touches payload only inside our own system calls, so closing a socket fences it at once.

mod greeting;
mod inbox;
mod interface;
mod listen;
mod outbox;
mod pairing;
mod rails;
mod socket;
mod stream;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rerail_core::{Cause, Connection, Event, Fault, PeerId, RailId, Settings, Span};
use rustix::event::epoll::EventFlags;
use slab::Slab;
use socket2::Socket;

use self::greeting::Greeting;
pub(crate) use self::interface::{Interface, find};
use self::rails::TcpRail;
use self::stream::Stream;

use crate::card::Routes;
use crate::handshake::{Role, Step};
use crate::host::Host;
use crate::private::Private;

/// This driver's number in a way in.
const DRIVER: u8 = 1;

/// The size of the length before each frame.
const LENGTH: usize = 4;

/// The poller's token for the first listener. Lower ones are sockets.
const LISTENER: u64 = 1 << 32;

/// Its token for the kernel's news of addresses.
const ADDRESS_NEWS: u64 = 1 << 33;

const NO_SOCKET: usize = usize::MAX;

/// What is left of a span after its first `len` bytes.
fn after(span: Span, len: usize) -> Span {
    Span { offset: span.offset + len as u64, len: span.len - len as u64, ..span }
}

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
    /// By [`RailId`].
    rails: Vec<TcpRail>,
    eager_limit: usize,
    /// How long a caller has to prove itself. It may be a peer that seldom polls.
    patience: Duration,
    sockets: Slab<Entry>,
    /// Where to look for a connection's socket: see [`Tcp::place`].
    by_link: Vec<usize>,
    /// Accepted sockets that have not finished their handshake, oldest first.
    callers: VecDeque<usize>,
    paused_until: Option<Duration>,
    unflushed: Vec<usize>,
    address_news: Option<Private<OwnedFd>>,
    /// There has been such news. The endpoint clears this.
    pub addresses_changed: bool,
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

    fn addresses(routes: &Routes) -> impl Iterator<Item = (RailId, std::net::SocketAddr)> {
        routes
            .ways()
            .filter(|way| way.driver == DRIVER)
            .filter_map(|way| Some((way.rail, socket::decode(way.address)?)))
    }

    /// The names of the rails in `routes`.
    pub fn names(routes: &Routes) -> Vec<String> {
        Self::addresses(routes).map(|(_, address)| format!("tcp:{}", address.ip())).collect()
    }

    /// The pairs of our rails and a peer's that should have a link.
    pub fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        let ours: Vec<_> = self.rails().map(|(id, rail)| (id, &rail.interface)).collect();
        let theirs: Vec<_> =
            Self::addresses(routes).map(|(rail, address)| (rail, address.ip())).collect();
        pairing::pair(&ours, &theirs, routes.same_host(&host.directory.own))
    }

    /// A link has two places in `by_link`, as a knock (epoch 1) can overlap another connection.
    #[inline]
    fn place(connection: Connection) -> usize {
        2 * connection.link.index() + usize::from(connection.epoch == 1)
    }

    fn enter(&mut self, connection: Connection, index: usize) {
        let place = Self::place(connection);
        self.by_link.resize(self.by_link.len().max(place + 1), NO_SOCKET);
        self.by_link[place] = index;
    }

    #[inline]
    fn find(&self, connection: Connection) -> Option<usize> {
        let index = *self.by_link.get(Self::place(connection))?;
        (self.sockets.get(index)?.connection() == Some(connection)).then_some(index)
    }

    /// Starts the handshake on a socket as soon as it is writable.
    fn greet(&mut self, host: &Host, socket: Socket, role: Role) -> io::Result<usize> {
        let stage = Stage::Greeting(Greeting::new(role, host.now)?);
        host.poller.add(&socket, self.sockets.vacant_key() as u64, EventFlags::OUT)?;
        Ok(self.sockets.insert(Entry { socket: Private::new(socket), stage }))
    }

    fn remove(&mut self, host: &Host, index: usize) {
        host.poller.remove(&self.sockets.remove(index).socket);
        self.callers.retain(|&caller| caller != index);
    }

    pub fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    ) {
        let dial = || {
            let routes = host.directory.of(peer).ok_or(io::ErrorKind::AddrNotAvailable)?;
            // Nobody listens on a rail that the peer no longer has.
            let (_, to) = Self::addresses(routes)
                .find(|&(rail, _)| rail == remote)
                .ok_or(io::ErrorKind::ConnectionRefused)?;
            let rail =
                self.rails.get(usize::from(local.0)).ok_or(io::ErrorKind::AddrNotAvailable)?;
            socket::dial(&rail.interface, to)
        };
        match dial().and_then(|socket| self.greet(host, socket, Role::Dialler(connection))) {
            Ok(index) => self.enter(connection, index),
            Err(error) => {
                tracing::debug!(%error, rail = self.rail_name(local), "cannot dial");
                host.engine.handle(Event::Failed(connection, greeting::fault_of(&error)));
            }
        }
    }

    pub fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        if let Some(index) = self.find(connection) {
            // At the end of a peer, our last frames may still be of use to it.
            if cause != Cause::PeerEnded {
                socket::reset_on_close(&self.sockets[index].socket);
            }
            self.remove(host, index);
        }
        host.engine.handle(Event::Fenced(connection));
    }

    pub fn check(&self, host: &mut Host, connection: Connection) {
        if self
            .find(connection)
            .is_some_and(|index| socket::is_acknowledged(&self.sockets[index].socket))
        {
            host.engine.handle(Event::Reached(connection));
        }
    }

    /// Takes what the engine has for a connection. It leaves at the next [`flush`](Self::flush).
    #[inline]
    pub fn pull(&mut self, host: &mut Host, connection: Connection) {
        if let Some(index) = self.find(connection)
            && let Stage::Up(stream) = &mut self.sockets[index].stage
            && stream.pull(host)
        {
            self.unflushed.push(index);
        }
    }

    #[inline]
    pub fn flush(&mut self, host: &mut Host) {
        for place in 0..self.unflushed.len() {
            self.serve(host, self.unflushed[place], EventFlags::OUT);
        }
        self.unflushed.clear();
    }

    /// Serves a source that the poller has found ready.
    #[inline]
    pub fn ready(&mut self, host: &mut Host, token: u64, flags: EventFlags) {
        match token {
            ADDRESS_NEWS => self.hear_address_news(),
            LISTENER.. => self.accept(host, (token - LISTENER) as usize),
            _ => self.serve(host, token as usize, flags),
        }
    }

    /// The socket may be gone, or another may have its index. Then this only wastes a system call.
    #[inline]
    fn serve(&mut self, host: &mut Host, index: usize, flags: EventFlags) {
        let Some(Entry { socket, stage }) = self.sockets.get_mut(index) else { return };
        match stage {
            Stage::Greeting(greeting) => match greeting.advance(host, socket, index as u64) {
                Step::Continue => {}
                Step::Close => self.remove(host, index),
                Step::Up(connection) => {
                    *stage = Stage::Up(Stream::new(connection, self.eager_limit));
                    self.enter(connection, index);
                    self.callers.retain(|&caller| caller != index);
                }
            },
            Stage::Up(stream) => {
                let mut result = Ok(());
                if flags != EventFlags::OUT {
                    result = stream.inbox.read(host, stream.connection, socket).map(drop);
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
                }
            }
        }
    }
}
