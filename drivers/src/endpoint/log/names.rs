//! What a line of the log calls a peer and a link.

use rerail_core::{LinkReport, PeerId, RailId};

use crate::endpoint::{Drivers, Host};

/// Logs a line whose fields are some [`Names`].
macro_rules! line {
    ($level:ident, $names:expr, $($message:tt)+) => {{
        let names: &Names = &$names;
        tracing::$level!(
            rail = names.rail,
            device = names.device,
            host = names.host,
            label = names.label,
            address = names.address,
            peer = names.peer,
            peers = names.peers,
            $($message)+
        )
    }};
}
pub(super) use line;

/// A line leaves out those that are not known.
#[derive(Debug, Default)]
pub(super) struct Names {
    pub rail: Option<String>,
    pub device: Option<String>,
    pub host: Option<String>,
    pub label: Option<String>,
    /// The address of the peer's rail.
    pub address: Option<String>,
    pub peer: Option<u64>,
    /// How many peers on that host the line stands for, if it may be several.
    pub peers: Option<u32>,
}

impl Names {
    pub fn of_peer(host: &Host, drivers: &Drivers, peer: PeerId) -> Self {
        let routes = host.directory.of(peer);
        Self {
            host: routes.and_then(|routes| routes.host_name()),
            label: routes.and_then(|routes| routes.label()),
            // A short card may name no host, and then an address must.
            address: routes.filter(|routes| routes.host_name().is_none()).and_then(|routes| {
                routes
                    .addresses()
                    .filter(|it| !it.address.is_empty())
                    .find_map(|it| drivers.describe(it))
            }),
            peer: host.identity_of(peer).map(|identity| identity.id),
            ..Self::default()
        }
    }

    pub fn of_link(host: &Host, drivers: &Drivers, link: &LinkReport) -> Self {
        let offer = host.rails.offer(link.local);
        Self {
            rail: offer.map(|offer| offer.name.clone()),
            device: offer.map(|offer| offer.device.clone()),
            address: Some(far_address(host, drivers, link.peer, link.remote)),
            ..Self::of_peer(host, drivers, link.peer)
        }
    }
}

/// Returns the first address of a peer's rail, as its driver writes that.
pub(in crate::endpoint) fn far_address(
    host: &Host,
    drivers: &Drivers,
    peer: PeerId,
    rail: RailId,
) -> String {
    let mut addresses = host.directory.of(peer).into_iter().flat_map(|routes| routes.addresses());
    let described = addresses.find(|it| it.rail == rail).and_then(|it| drivers.describe(it));
    described.unwrap_or_else(|| format!("its rail {}", rail.0))
}
