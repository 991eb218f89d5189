//! What an endpoint logs of its links and peers. Each line is for an admin: it names our device,
//! the far host, its label and address, and the cause.

mod failures;
mod names;
mod paths;
mod redundancy;
mod repeats;
mod slowness;
mod unreachable;

use rerail_core::{LinkReport, LinkState, PeerEnd, PeerId};

pub(super) use self::failures::FailureLog;
pub(super) use self::names::far_address;
use self::names::{Names, line};
pub use self::paths::{Path, PathLog};
pub(super) use self::redundancy::RedundancyLog;
pub(super) use self::repeats::Repeats;
pub(super) use self::slowness::SlownessLog;
pub(super) use self::unreachable::unreachable;
use super::{Drivers, Host};

/// Whether a link has a connection on which the peer answers.
pub(super) fn works(link: &LinkReport) -> bool {
    matches!(link.state, LinkState::Carrying | LinkState::Standby | LinkState::Probation)
}

/// Returns a link's path, if its peer shares that with others.
pub(super) fn path_of(host: &Host, link: &LinkReport) -> Option<Path> {
    Some(Path { host: host.engine.peer(link.peer)?.host?, rails: (link.local, link.remote) })
}

pub(super) fn set_aside(host: &Host, drivers: &Drivers, link: &LinkReport) {
    let names = Names::of_link(host, drivers, link);
    line!(
        warn,
        names,
        "link set aside: it is so much slower than another that it only delays messages"
    );
}

pub(super) fn exhausted(host: &Host, drivers: &Drivers, peer: PeerId) {
    let names = Names::of_peer(host, drivers, peer);
    line!(error, names, "a receive waits, but unmatched messages fill `unmatched_messages`");
}

/// Logs the end of a peer, and says whether that is a failure.
pub(super) fn peer_ended(host: &Host, drivers: &Drivers, peer: PeerId, end: PeerEnd) -> bool {
    let failed = !matches!(end, PeerEnd::Closed | PeerEnd::ClosedHere);
    match failed {
        true => line!(warn, Names::of_peer(host, drivers, peer), "peer given up: {end}"),
        false => line!(debug, Names::of_peer(host, drivers, peer), "{end}"),
    }
    failed
}
