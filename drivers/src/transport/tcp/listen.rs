//! The listeners of all rails. They share one port where they can, as that makes room on a short card.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use slab::Slab;
use socket2::Socket;

use super::interface::Interface;
use super::network::is_scoped;
use super::socket;
use crate::driver::{Host, Interest};
use crate::private::Private;

/// How long the listeners rest when there is no room for another caller.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Listener {
    pub socket: Private<Socket>,
    /// The place of its rail.
    pub rail: usize,
    pub address: SocketAddr,
    /// The index of its rail's device.
    index: u32,
    /// It takes *strays*: calls to its address that arrive on another device than its rail's.
    pub takes_strays: bool,
}

/// A listener's place is its token.
#[derive(Debug)]
pub(super) struct Listeners {
    all: Slab<Listener>,
    allowed: Option<RangeInclusive<u16>>,
    /// The port to try before any other. It is taken until a command hands it over, and any other will do until then.
    preferred: Option<u16>,
    /// The port that the first listener had. It outlives them, so that an old card holds after a resume.
    port: Option<u16>,
    paused_until: Option<Duration>,
}

impl Listeners {
    pub fn new(allowed: Option<RangeInclusive<u16>>, preferred: Option<u16>) -> Self {
        let preferred =
            preferred.filter(|port| allowed.as_ref().is_none_or(|it| it.contains(port)));
        Self { all: Slab::new(), allowed, preferred, port: None, paused_until: None }
    }

    pub fn get(&self, token: usize) -> Option<&Listener> {
        self.all.get(token)
    }

    /// Makes a rail listen on just the addresses of `interface`, and returns those for which that has worked.
    ///
    /// # Errors
    /// If it has worked for none.
    pub fn serve(
        &mut self,
        host: &Host,
        rail: usize,
        interface: &Interface,
    ) -> io::Result<Vec<SocketAddr>> {
        let ips = || interface.addresses.iter().map(|net| net.addr());
        let stays =
            |it: &Listener| it.index == interface.index && ips().any(|ip| ip == it.address.ip());
        self.close(host, |listener| listener.rail == rail && !stays(listener));
        let (mut addresses, mut failure) = (Vec::new(), None);
        for ip in ips() {
            let open = self.all.iter().find(|(_, it)| (it.rail, it.address.ip()) == (rail, ip));
            match open
                .map(|(_, it)| it.address)
                .map_or_else(|| self.open(host, rail, interface, ip), Ok)
            {
                Ok(address) => addresses.push(address),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.filter(|_| addresses.is_empty()).map_or(Ok(addresses), Err)
    }

    fn open(
        &mut self,
        host: &Host,
        rail: usize,
        interface: &Interface,
        ip: IpAddr,
    ) -> io::Result<SocketAddr> {
        let (socket, port) = self.listen(ip, interface.is_bound.then_some(interface.index))?;
        let (address, index) = (SocketAddr::new(ip, port), interface.index);
        self.port.get_or_insert(port);
        // Without this one a stray is refused, which costs only the hint that it gives.
        let beside =
            (interface.is_bound && !is_scoped(ip)).then(|| socket::listen_beside(&socket, address));
        for (socket, takes_strays) in [(Some(socket), false), (beside.and_then(Result::ok), true)] {
            if let Some(socket) = socket.map(Private::new) {
                host.watch(&socket, self.all.vacant_key() as u64, Interest::READ)?;
                self.all.insert(Listener { socket, rail, address, index, takes_strays });
            }
        }
        Ok(address)
    }

    /// Listens on the common port, or else on the first that is allowed and free.
    fn listen(&self, ip: IpAddr, device: Option<u32>) -> io::Result<(Socket, u16)> {
        let allowed = self.allowed.clone().unwrap_or(0..=0);
        let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
        let mut tries = self
            .preferred
            .into_iter()
            .chain(self.port)
            .chain(allowed.clone())
            .chain(self.preferred.map(|_| 0))
            .map(|port| socket::listen((ip, port).into(), device));
        tries.find(|listening| !listening.as_ref().is_err_and(is_taken)).unwrap_or_else(|| {
            let text = match self.allowed {
                Some(_) => format!(
                    "all of `tcp_ports`, {} to {}, are in use",
                    allowed.start(),
                    allowed.end()
                ),
                None => "all ports are in use".into(),
            };
            Err(io::Error::new(io::ErrorKind::AddrInUse, text))
        })
    }

    pub fn close(&mut self, host: &Host, is_meant: impl Fn(&Listener) -> bool) {
        self.all.retain(|_, listener| {
            is_meant(listener).then(|| host.unwatch(&listener.socket)).is_none()
        });
    }

    /// Leaves callers in the kernel's queue for a moment.
    pub fn pause(&mut self, host: &Host) {
        self.paused_until = Some(host.now() + PAUSE);
        self.watch(host, Interest::NONE);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.paused_until
    }

    #[inline]
    pub fn tick(&mut self, host: &Host) {
        if self.paused_until.take_if(|until| host.now() >= *until).is_some() {
            self.watch(host, Interest::READ);
        }
    }

    fn watch(&self, host: &Host, interest: Interest) {
        for (token, listener) in &self.all {
            // Changing a source that is watched does not fail.
            let _ = host.watch(&listener.socket, token as u64, interest);
        }
    }
}
