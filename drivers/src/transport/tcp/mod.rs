//! The TCP driver. A rail is a network device of this host, and a connection is a socket among [`Streams`].

// What the host has.
mod interface;
mod netlink;
mod network;

// Where to dial.
mod address;
mod meeting;
mod pairing;
mod ways;

// Sockets.
mod accept;
mod keepalive;
mod listen;
mod path;
mod socket;

// Rails.
mod rail;
mod rails;
mod strays;

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rerail_core::{Cause, Connection, Event, InlineFrame, PeerId, RailId, Transit};
use socket2::Socket;

use self::address::TcpAddress;
use self::interface::Interface;
use self::keepalive::Keepalives;
use self::listen::Listeners;
use self::network::Network;
use self::pairing::{Pairing, Peer};
use self::path::Trouble;
use self::rail::TcpRail;
use crate::driver::{Driver, Host, Inlined, Interest, Routes, Streams};
use crate::private::Private;
use crate::{Config, Error, FoundRail, RailSpec};

/// This driver's number on a card.
const DRIVER: u8 = 1;

/// The token for the kernel's notices of changed devices. Lower ones are listeners, and higher ones streams.
const CHANGES: u64 = 1 << 16;

#[derive(Debug)]
pub(crate) struct Tcp {
    specs: Vec<RailSpec>,
    wanted_address: Option<IpAddr>,
    network: Network,
    changes: Option<Private<OwnedFd>>,
    rails: Vec<TcpRail>,
    listeners: Listeners,
    streams: Streams<Socket>,
    keepalives: Keepalives,
}

impl Tcp {
    /// Returns a driver with no rails yet.
    pub fn new(config: &Config) -> Self {
        Self {
            specs: Vec::new(),
            wanted_address: config.tcp_address.map(|address| address.ip()),
            network: Network::default(),
            changes: None,
            rails: Vec::new(),
            listeners: Listeners::new(
                config.tcp_ports.clone(),
                config.tcp_address.map(|it| it.port()),
            ),
            streams: Streams::of_sockets(socket::medium),
            keepalives: Keepalives::default(),
        }
    }

    fn pairing(&self, host: &Host, routes: &Routes) -> Pairing<'_> {
        let mut rails = Vec::<(RailId, Vec<TcpAddress>)>::new();
        for (id, address) in host.rails_in(routes) {
            match rails.iter_mut().find(|rail| rail.0 == id) {
                Some(rail) => rail.1.extend(TcpAddress::decode(address)),
                None => rails.push((id, Vec::from_iter(TcpAddress::decode(address)))),
            }
        }
        let ours = self.rails.iter().filter(|rail| !rail.is_released());
        Pairing {
            network: &self.network,
            ours: ours.map(|rail| (rail.id(), rail.interface())).collect(),
            peer: Peer { rails, seems_near: host.is_near(routes), is_partial: routes.is_partial() },
        }
    }

    /// Dials the next of a link's ways.
    fn dial(
        &self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        pair: (RailId, RailId),
    ) -> io::Result<Socket> {
        let routes = host.routes_of(peer).filter(|_| host.address_of(peer, pair.1).is_some());
        let routes = routes.ok_or_else(|| {
            io::Error::new(io::ErrorKind::ConnectionRefused, "the peer no longer has that rail")
        })?;
        let ways = self.pairing(host, routes).ways(pair);
        let turn = (host.unanswered_dials(connection) as usize).checked_rem(ways.len());
        let rail = self.rails.iter().find(|rail| rail.id() == pair.0);
        let (turn, rail) =
            turn.zip(rail).ok_or_else(|| io::Error::other("our device has no route there"))?;
        host.note_address(connection, format_args!("tcp:{}", ways[turn].to));
        socket::dial(&ways[turn], rail.interface().index)
    }

    /// Tells the host why a connection is stuck or has failed, if the kernel knows.
    fn diagnose(&mut self, host: &mut Host, connection: Connection) {
        let local = host.rail_of(connection);
        let Some(rail) = self.rails.iter_mut().find(|rail| Some(rail.id()) == local) else {
            return;
        };
        if let Some(trouble) = rail.trouble(&self.network) {
            return host.explain(connection, trouble);
        }
        let Some(socket) = self.streams.get(connection) else { return };
        match (path::trouble(socket), socket::local_ip(socket)) {
            (Some(Trouble::NoAnswer), Some(ip)) => {
                // The answer may have gone to another of our devices.
                rail.announce(&self.network, host, ip);
                // An ICMP error does not always end a dial.
                if let Ok(Some(error)) = socket.take_error() {
                    host.explain(connection, error);
                } else if let Some(subnet) = rail.interface().deaf_to().filter(|_| ip.is_ipv4()) {
                    let text =
                        "no answer, and strict rp_filter drops what arrives on our device from";
                    host.explain(connection, format_args!("{text} {subnet}"));
                }
            }
            (Some(Trouble::LargePacketsLost), _) => {
                let mtu = socket::mtu(socket).unwrap_or(0);
                let text = "get no answer, although small ones do: the path's MTU may be smaller";
                host.explain(connection, format_args!("packets of {mtu} bytes {text}"));
            }
            _ => {}
        }
    }
}

fn describe(rail: Interface) -> FoundRail {
    let has_scoped = rail.addresses.iter().any(|net| network::is_scoped(net.addr()));
    let is_direct = |subnet: &ipnet::IpNet| rail.addresses.iter().any(|net| net.trunc() == *subnet);
    let note = match rail.deaf_to().filter(|subnet| !(has_scoped && is_direct(subnet))) {
        Some(subnet) => Some(format!("strict rp_filter drops what arrives on it from {subnet}")),
        None if rail.problem.is_some() || rail.is_loopback() => None,
        None if rail.leads_nowhere => Some("it seems to lead to no other host".into()),
        None if !rail.is_bound => Some("the routing table picks its device".into()),
        None => rail.state.trouble().map(|trouble| format!("its device {trouble}")),
    };
    FoundRail {
        name: rail.name(),
        address: rail.addresses[0].to_string(),
        aliases: rail.addresses[1..].iter().map(ToString::to_string).collect(),
        problem: rail.problem,
        note,
        ports: rail.ports,
        device: rail.device,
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
        let network = rails::read_network()?;
        let exists =
            |spec| !interface::select(&network, std::slice::from_ref(spec), None).is_empty();
        match specs.iter().find(|&spec| !spec.excludes && !spec.is_bare() && !exists(spec)) {
            Some(spec) => Err(Error::NoSuchRail { name: spec.to_string(), existing: Vec::new() }),
            None => {
                Ok(interface::select(&network, specs, None).into_iter().map(describe).collect())
            }
        }
    }

    fn open(&mut self, host: &mut Host, specs: &[RailSpec]) -> Result<(), Error> {
        self.specs = specs.to_vec();
        self.open_rails(host)
    }

    fn release(&mut self, host: &mut Host) {
        self.release_rails(host);
    }

    fn describe(&self, address: &[u8]) -> Option<String> {
        TcpAddress::decode(address).map(|address| format!("tcp:{}", address.socket))
    }

    fn share_device(&self, one: &[u8], other: &[u8]) -> bool {
        let ip = |address| TcpAddress::decode(address).map(|address| address.socket.ip());
        ip(one) == ip(other)
    }

    fn pair(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        let [wanted, _] = self.pairing(host, routes).pairs();
        wanted
    }

    fn spare_pairs(&self, host: &Host, routes: &Routes) -> Vec<(RailId, RailId)> {
        let [_, spare] = self.pairing(host, routes).pairs();
        spare
    }

    fn connect(
        &mut self,
        host: &mut Host,
        connection: Connection,
        peer: PeerId,
        local: RailId,
        remote: RailId,
    ) {
        let dialled = self.dial(host, connection, peer, (local, remote));
        if let Ok(socket) = &dialled {
            self.keepalives.on_dial(host, (connection, peer), socket);
        }
        self.streams.dialled(host, connection, dialled);
    }

    fn restart(&mut self, host: &mut Host, connection: Connection, cause: Cause) {
        if !matches!(cause, Cause::PeerEnded | Cause::MappedOut | Cause::Suspended | Cause::Spare) {
            self.diagnose(host, connection);
        }
        // At the end of a peer, our last frames may still be of use to it.
        if let Some(socket) = self.streams.get(connection).filter(|_| cause != Cause::PeerEnded) {
            socket::reset_on_close(socket);
        }
        self.keepalives.on_restart(connection);
        self.streams.restart(host, connection, cause);
    }

    fn check(&mut self, host: &mut Host, connection: Connection) {
        let Some(socket) = self.streams.get(connection) else { return };
        let transit = path::transit(socket, host.settings().stall_timeout / 5);
        if transit == Transit::Stuck {
            self.diagnose(host, connection);
        }
        host.report(Event::Checked(connection, transit));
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
            ..CHANGES => self.accept(host, token as usize),
            CHANGES => self.follow_changes(host),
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
        self.streams.deadline().into_iter().chain(self.listeners.deadline()).min()
    }

    fn tick(&mut self, host: &mut Host) {
        self.streams.tick(host);
        self.listeners.tick(host);
        self.keepalives.review(host, &self.streams);
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![("sockets_polled", self.streams.is_polled().into())]
    }
}
