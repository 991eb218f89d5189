//! The TCP driver. A rail is an address of this host, and a connection is a socket among [`Streams`].

mod interface;
mod listen;
mod pairing;
mod path;
mod rails;
mod socket;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rerail_core::{Cause, Connection, Event, InlineFrame, PeerId, RailId};
use socket2::Socket;

use self::interface::Interface;
use self::rails::TcpRail;
use crate::driver::{Driver, Host, Inlined, Interest, Routes, Streams};
use crate::private::Private;
use crate::shortage::warn_if_out_of_descriptors;
use crate::{Error, FoundRail, RailSpec};

/// This driver's number on a card.
const DRIVER: u8 = 1;

/// The token for the kernel's notices of changed addresses. Lower ones are listeners, and higher ones streams.
const ADDRESS_CHANGES: u64 = 1 << 16;

#[derive(Debug)]
pub(crate) struct Tcp {
    rails: Vec<TcpRail>,
    specs: Vec<RailSpec>,
    streams: Streams<Socket>,
    /// Until when the listeners rest.
    paused_until: Option<Duration>,
    address_changes: Option<Private<OwnedFd>>,
}

impl Tcp {
    /// Returns a driver with no rails yet.
    pub fn new() -> Self {
        let (rails, specs, streams) = (Vec::new(), Vec::new(), Streams::of_sockets());
        Self { rails, specs, streams, paused_until: None, address_changes: None }
    }

    fn dial(&self, host: &Host, peer: PeerId, local: RailId, remote: RailId) -> io::Result<Socket> {
        // Nobody listens on a rail that the peer no longer has.
        let to = host.address_of(peer, remote).and_then(socket::decode);
        let to = to.ok_or(io::ErrorKind::ConnectionRefused)?;
        let rail = self.rails.iter().find(|rail| rail.id == local);
        socket::dial(&rail.ok_or(io::ErrorKind::AddrNotAvailable)?.interface, to)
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
            ports: Vec::new(),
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
        let ip = |(rail, address)| Some((rail, socket::decode(address)?.ip()));
        let theirs: Vec<_> = host.rails_in(routes).filter_map(ip).collect();
        pairing::pair(&ours, &theirs, host.is_near(routes))
    }

    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    ) {
        let dialled = self.dial(host, peer, local, remote).inspect_err(|error| {
            tracing::debug!(%error, rail = host.rail_name(local), "cannot dial");
            warn_if_out_of_descriptors(error);
        });
        self.streams.dialled(host, connection, dialled);
    }

    fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        // At the end of a peer, our last frames may still be of use to it.
        if let Some(socket) = self.streams.get(connection).filter(|_| cause != Cause::PeerEnded) {
            socket::reset_on_close(socket);
        }
        self.streams.restart(host, connection, cause);
    }

    fn check(&mut self, host: &mut Host, connection: Connection) {
        if self.streams.get(connection).is_some_and(path::is_acknowledged) {
            host.report(Event::Reached(connection));
        }
    }

    fn pull(&mut self, host: &mut Host, connection: Connection) {
        self.streams.pull(host, connection);
    }

    fn send_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> Inlined {
        self.streams.send_inline(frame, payload)
    }

    fn flush(&mut self, host: &mut Host) {
        self.streams.flush(host);
    }

    fn ready(&mut self, host: &mut Host, token: u64, ready: Interest) {
        match token {
            ..ADDRESS_CHANGES => self.accept(host, token as usize),
            ADDRESS_CHANGES => self.follow_addresses(host),
            _ => self.streams.ready(host, token, ready),
        }
    }

    fn is_polled(&self) -> bool {
        self.streams.is_polled()
    }

    fn poll(&mut self, host: &mut Host) -> bool {
        self.streams.poll(host)
    }

    fn arm(&mut self, host: &mut Host) -> bool {
        self.streams.arm(host)
    }

    fn deadline(&self) -> Option<Duration> {
        self.streams.deadline().into_iter().chain(self.paused_until).min()
    }

    fn tick(&mut self, host: &mut Host) {
        self.streams.tick(host);
        if self.paused_until.take_if(|until| host.now() >= *until).is_some() {
            self.watch_listeners(host, Interest::READ);
        }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![("sockets_polled", self.streams.is_polled().into())]
    }
}
