//! The line for a peer that no link reaches.

use rerail_core::{LinkReport, LinkState, PeerId};

use super::names::{Names, far_address, line};
use crate::endpoint::{Drivers, Host};

/// Returns each address that a link has tried, and what that has come to.
pub(super) fn answers(host: &Host, drivers: &Drivers, link: &LinkReport) -> Vec<String> {
    let current = host.attempts.current(link.link);
    let failures = host.attempts.failures(link.link);
    let mut answers = failures.map(|failures| failures.answers.clone()).unwrap_or_default();
    // A dial that is under way counts if it is the first, or if its driver knows why it is stuck.
    if answers.is_empty() || current.is_some_and(|current| current.reason.is_some()) {
        let outcome = match (link.state, current) {
            (LinkState::MappedOut, _) => "our rail is out of use",
            (LinkState::Dialling, Some(current)) => current.outcome(),
            (_, current) => current.and_then(|it| it.reason.as_deref()).unwrap_or("no answer"),
        };
        let address = current.and_then(|current| current.address.clone());
        let address = address.unwrap_or_else(|| far_address(host, drivers, link.peer, link.remote));
        answers.retain(|answer| answer.0 != address);
        answers.push((address, outcome.into()));
    }
    answers.into_iter().map(|(address, outcome)| format!("{address}: {outcome}")).collect()
}

pub(in crate::endpoint) fn unreachable(host: &Host, drivers: &Drivers, peer: PeerId) {
    let Some(routes) = host.directory.of(peer) else { return };
    let mut parts = Vec::new();
    for link in host.engine.links(peer) {
        let device = host.rails.offer(link.local).map_or("", |offer| &offer.device);
        let answers = answers(host, drivers, &link);
        parts.extend(answers.iter().map(|answer| format!("from {device} to {answer}")));
    }
    if parts.is_empty() {
        let [ours, theirs] = [host.directory.own(), routes].map(|it| drivers.names(it).join(", "));
        parts.push(format!("none of ours ({ours}) fits one of its ({theirs})"));
    }
    if routes.is_partial() {
        parts.push(
            "it has more rails than its card of 64 bytes had room for, \
             so leave out those that do not work with RERAIL_RAILS"
                .into(),
        );
    }
    let names = Names::of_peer(host, drivers, peer);
    line!(warn, names, "no rail reaches the peer, so its messages wait: {}", parts.join("; "));
}
