//! The driver's rails, which come and go with the host's addresses and with suspension.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rerail_core::{Rail, RailId};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};
use socket2::Socket;

use super::{ADDRESS_CHANGES, Interface, Tcp, interface, socket};
use crate::Error;
use crate::driver::{Host, Interest, RailOffer};
use crate::private::Private;

/// How many unacknowledged frames a link may have. The sockets' own flow control keeps their bytes in check.
const WINDOW: u16 = 4096;

#[derive(Debug)]
pub(super) struct TcpRail {
    pub id: RailId,
    pub interface: Interface,
    port: u16,

    /// `None` while the rail is released.
    pub listener: Option<Private<Socket>>,
}

/// A socket on which the kernel tells of changes to interfaces and addresses.
fn subscribe() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups as u32))?;
    Ok(socket)
}

impl Tcp {
    /// Makes sure that we hear of changes to the host's addresses, if the system lets us.
    pub(super) fn watch_addresses(&mut self, host: &Host) {
        if self.address_changes.is_none() {
            let watched = subscribe().and_then(|socket| {
                host.watch(&socket, ADDRESS_CHANGES, Interest::READ).map(|()| socket)
            });
            self.address_changes = watched
                .inspect_err(|error| tracing::debug!(%error, "cannot follow addresses"))
                .ok()
                .map(Private::new);
        }
    }

    /// What has changed is not read from the notices: the addresses are listed anew.
    #[cold]
    pub(super) fn follow_addresses(&mut self, host: &mut Host) {
        while self.address_changes.as_ref().is_some_and(|socket| {
            rustix::net::recv(socket, &mut [0; 16], RecvFlags::empty()).is_ok()
        }) {}
        let present = interface::find(&self.specs, false);
        if let Err(error) = present.and_then(|present| self.add_rails(host, &present)) {
            tracing::warn!("cannot follow a change of addresses: {error}");
        }
    }

    /// Listens on each usable interface of `present` that is no rail yet.
    ///
    /// A rail whose address has gone is kept, so that it works at once if the address returns.
    /// It gives up its number to a new address of its device, which so inherits its links.
    pub(super) fn add_rails(
        &mut self,
        host: &mut Host,
        present: &[Interface],
    ) -> Result<(), Error> {
        let is_at = |rail: &TcpRail, interface: &Interface| {
            (rail.interface.address, &rail.interface.device)
                == (interface.address, &interface.device)
        };
        for interface in present.iter().filter(|interface| interface.problem.is_none()) {
            let same = self.rails.iter().position(|rail| is_at(rail, interface));
            if same.is_some_and(|place| self.rails[place].listener.is_some()) {
                continue;
            }
            let gone = |rail: &TcpRail| !present.iter().any(|interface| is_at(rail, interface));
            let twin = |rail: &TcpRail| {
                rail.interface.device == interface.device
                    && rail.interface.is_ipv4() == interface.is_ipv4()
            };
            let place = same
                .or_else(|| self.rails.iter().position(|rail| gone(rail) && twin(rail)))
                .or_else(|| {
                    self.rails.iter().position(|rail| {
                        gone(rail) && (rail.listener.is_none() || !host.has_room_for_rail())
                    })
                })
                .unwrap_or(self.rails.len());

            self.open_rail(host, place, interface, same.map_or(0, |place| self.rails[place].port))?;
        }
        Ok(())
    }

    /// With its former `port`, if that is free, a rail can still be reached from an old card.
    fn open_rail(
        &mut self,
        host: &mut Host,
        place: usize,
        interface: &Interface,
        port: u16,
    ) -> Result<(), Error> {
        let name = interface.name();
        let listen = || -> io::Result<_> {
            let (listener, port) =
                socket::listen(interface, port).or_else(|_| socket::listen(interface, 0))?;
            host.watch(&listener, place as u64, Interest::READ)?;
            Ok((Private::new(listener), port))
        };
        let (listener, port) = listen().map_err(Error::system(format_args!("listen on {name}")))?;
        self.release_rail(host, place);
        let mut capabilities = Rail::default();
        capabilities.window = WINDOW;
        let address = socket::encode(SocketAddr::new(interface.address.addr(), port));
        let offer = RailOffer::new(&name, &interface.device, &address, capabilities);
        let former = self.rails.get(place).map(|rail| rail.id);
        let placed = host.place_rail(former, offer, |spec| interface.is_in(&spec.device));
        let id = placed.inspect_err(|_| host.unwatch(&listener))?;
        let rail = TcpRail { id, interface: interface.clone(), port, listener: Some(listener) };
        match self.rails.get_mut(place) {
            Some(former) => *former = rail,
            None => self.rails.push(rail),
        }
        Ok(())
    }

    fn release_rail(&mut self, host: &mut Host, place: usize) {
        if let Some(listener) = self.rails.get_mut(place).and_then(|rail| rail.listener.take()) {
            host.unwatch(&listener);
            host.retract_rail(self.rails[place].id);
        }
    }

    /// Closes every socket that the engine does not know of.
    pub(super) fn release_rails(&mut self, host: &mut Host) {
        (0..self.rails.len()).for_each(|place| self.release_rail(host, place));
        self.streams.release(host);
        if let Some(socket) = self.address_changes.take() {
            host.unwatch(&socket);
        }
    }
}
