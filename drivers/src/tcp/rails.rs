//! The driver's rails, which come and go with the host's addresses and with suspension.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rerail_core::{MAX_RAILS, Rail, RailId};
use rustix::event::epoll::EventFlags;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};
use socket2::Socket;

use super::{ADDRESS_NEWS, DRIVER, Interface, LISTENER, Tcp, socket};
use crate::card::Way;
use crate::host::Host;
use crate::private::Private;
use crate::{Error, RailTuning};

/// How many uncounted frames a link may have. The sockets' own flow control keeps their bytes in check.
const WINDOW: u16 = 4096;

#[derive(Debug)]
pub(super) struct TcpRail {
    name: String,
    pub interface: Interface,
    port: u16,
    /// The address and port, as a way in carries them.
    address: Vec<u8>,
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
    pub fn watch_addresses(&mut self, host: &Host) {
        if self.address_news.is_none() {
            let watched = subscribe().and_then(|socket| {
                host.poller.add(&socket, ADDRESS_NEWS, EventFlags::IN).map(|()| socket)
            });
            self.address_news = watched
                .inspect_err(|error| tracing::debug!(%error, "cannot follow addresses"))
                .ok()
                .map(Private::new);
        }
    }

    /// What has changed is not read from the news: the caller lists the addresses anew.
    pub(super) fn hear_address_news(&mut self) {
        self.addresses_changed = true;
        while self.address_news.as_ref().is_some_and(|socket| {
            rustix::net::recv(socket, &mut [0; 16], RecvFlags::empty()).is_ok()
        }) {}
    }

    /// Listens on each usable interface of `present` that is no rail yet.
    ///
    /// A rail whose address has gone is kept, so that it works at once if the address returns.
    /// It gives up its number to a new address of its device, which so inherits its links.
    pub fn add_rails(
        &mut self,
        host: &mut Host,
        present: &[Interface],
        tuning: &[RailTuning],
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
                        gone(rail) && (rail.listener.is_none() || self.rails.len() == MAX_RAILS)
                    })
                })
                .unwrap_or(self.rails.len());
            if place == MAX_RAILS {
                return Err(Error::RailCount(present.len().max(MAX_RAILS + 1)));
            }
            self.open_rail(
                host,
                place,
                interface,
                same.map_or(0, |place| self.rails[place].port),
                tuning,
            )?;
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
        tuning: &[RailTuning],
    ) -> Result<(), Error> {
        let name = interface.name();
        let listen = || -> io::Result<_> {
            let (listener, port) =
                socket::listen(interface, port).or_else(|_| socket::listen(interface, 0))?;
            host.poller.add(&listener, LISTENER + place as u64, EventFlags::IN)?;
            Ok((Private::new(listener), port))
        };
        let (listener, port) = listen().map_err(Error::system(format_args!("listen on {name}")))?;
        self.release_rail(host, place);
        let mut terms = Rail::default();
        terms.window = WINDOW;
        if let Some(tuning) = tuning
            .iter()
            .rfind(|tuning| interface.is_in(&tuning.rails.device) != tuning.rails.excludes)
        {
            (terms.class, terms.weight) = (tuning.class, tuning.weight);
        }
        host.engine.set_rail(RailId(place as u8), terms)?;
        let address = socket::encode(SocketAddr::new(interface.address.addr(), port));
        let rail =
            TcpRail { name, interface: interface.clone(), port, address, listener: Some(listener) };
        match self.rails.get_mut(place) {
            Some(former) => *former = rail,
            None => self.rails.push(rail),
        }
        Ok(())
    }

    fn release_rail(&mut self, host: &mut Host, place: usize) {
        if let Some(listener) = self.rails.get_mut(place).and_then(|rail| rail.listener.take()) {
            host.poller.remove(&listener);
            host.engine.remove_rail(RailId(place as u8));
        }
    }

    /// Closes every socket that the engine does not know of.
    pub fn release_rails(&mut self, host: &mut Host) {
        (0..self.rails.len()).for_each(|place| self.release_rail(host, place));
        while let Some(&caller) = self.callers.front() {
            self.remove(host, caller);
        }
        if let Some(socket) = self.address_news.take() {
            host.poller.remove(&socket);
        }
        self.addresses_changed = false;
    }

    /// The rails that are not released.
    pub(super) fn rails(&self) -> impl Iterator<Item = (RailId, &TcpRail)> {
        (0..).map(RailId).zip(&self.rails).filter(|(_, rail)| rail.listener.is_some())
    }

    pub fn rail_name(&self, rail: RailId) -> Option<&str> {
        self.rails.get(usize::from(rail.0)).map(|rail| &*rail.name)
    }

    /// One of each device comes first, as a card may have no room for the rest.
    pub fn ways(&self) -> impl Iterator<Item = Way<'_>> {
        let mut rails: Vec<_> = self.rails().collect();
        rails.sort_by_key(|&(id, rail)| {
            self.rails()
                .any(|(other, twin)| other < id && twin.interface.device == rail.interface.device)
        });
        rails.into_iter().map(|(id, rail)| Way { driver: DRIVER, rail: id, address: &rail.address })
    }
}
