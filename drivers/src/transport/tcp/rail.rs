//! One TCP rail.

use std::net::{IpAddr, SocketAddr};

use rerail_core::{Rail, RailId};

use super::address::{Mark, TcpAddress};
use super::interface::Interface;
use super::network::{Device, Network};
use super::socket;
use super::strays::Strays;
use crate::driver::{Host, RailOffer};

/// How many unacknowledged frames a link may have. The sockets' own flow control keeps their bytes in check.
const WINDOW: u16 = 4096;

/// Returns the offer of a rail that listens on these addresses, of which there is at least one.
pub(super) fn offer(interface: &Interface, addresses: &[SocketAddr]) -> RailOffer {
    let mark = interface.leads_nowhere.then_some(Mark::Inner);
    let mut aliases: Vec<_> =
        addresses.iter().map(|&socket| TcpAddress { socket, mark }.encode()).collect();
    let mut capabilities = Rail::default();
    capabilities.window = WINDOW;
    let mut offer =
        RailOffer::new(&interface.name(), &interface.device, &aliases.remove(0), capabilities);
    let selectors = interface.selectors.iter().map(|it| it.net.addr().to_string());
    offer.synonyms =
        selectors.chain([interface.device.clone()]).map(|it| format!("tcp:{it}")).collect();
    (offer.aliases, offer.reach) = (aliases, interface.reach());
    if !interface.ports.is_empty() {
        offer.ports = interface.ports.clone();
    }
    offer
}

#[derive(Debug)]
pub(super) struct TcpRail {
    id: RailId,
    /// What it was made of when it last worked. It keeps that while its device is down or gone,
    /// so that it works at once if that returns.
    interface: Interface,
    is_released: bool,
    strays: Strays,
}

impl TcpRail {
    pub fn new(id: RailId, interface: Interface) -> Self {
        Self { id, interface, is_released: false, strays: Strays::default() }
    }

    pub fn id(&self) -> RailId {
        self.id
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    pub fn is_released(&self) -> bool {
        self.is_released
    }

    pub fn renew(&mut self, interface: Interface) {
        (self.interface, self.is_released) = (interface, false);
    }

    pub fn release(&mut self, host: &mut Host) {
        self.is_released = true;
        host.retract_rail(self.id);
    }

    /// Says what is wrong with its device, if the kernel knows of anything.
    pub fn trouble(&self, network: &Network) -> Option<String> {
        let trouble = match network.device(self.interface.index) {
            None => "is gone",
            Some(device) => device.state.trouble().or_else(|| {
                let has =
                    |it: &ipnet::IpNet| device.addresses.iter().any(|own| own.net.contains(it));
                (!self.interface.addresses.iter().any(has)).then_some("has lost its address")
            })?,
        };
        Some(format!("{} {trouble}", self.interface.device))
    }

    /// Says whether to take a call to `address`.
    pub fn admit(
        &mut self,
        network: &Network,
        host: &Host,
        (address, caller): (IpAddr, Option<IpAddr>),
        is_stray: bool,
    ) -> bool {
        if !is_stray {
            // Linux says that a call from this host has arrived on the device of its address.
            if !caller.is_some_and(|caller| network.has(caller)) {
                self.strays.on_proper_call();
            }
            return true;
        }
        let is_in = |caller| self.interface.addresses.iter().any(|net| net.contains(&caller));
        let admitted = self.strays.admit(caller.is_some_and(is_in), host.now());
        if !admitted {
            self.announce(network, host, address);
        } else if self.strays.take_warning() {
            let (rail, device) = (self.interface.name(), &self.interface.device);
            let address = caller.map(tracing::field::display);
            tracing::warn!(
                rail,
                device,
                address,
                "calls to this rail arrive on another device, so its links fail with that one"
            );
        }
        admitted
    }

    /// Tells its neighbours which device has `address`, unless it has just done so or there is no other.
    pub fn announce(&mut self, network: &Network, host: &Host, address: IpAddr) {
        let is_other = |it: &Device| it.index != self.interface.index && !it.has_no_way_out();
        if let IpAddr::V4(address) = address
            && (self.interface.is_bound && network.devices().iter().any(is_other))
            && self.strays.take_announcement(host.now())
            && let Err(error) = socket::announce(address, self.interface.index)
        {
            tracing::debug!(%error, device = self.interface.device, "cannot announce an address");
        }
    }
}
