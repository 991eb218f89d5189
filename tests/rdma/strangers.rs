//! What a caller gets that lacks the card or the key, or speaks another version.

use std::sync::atomic::Ordering::Relaxed;

use rerail_drivers::{Card, Endpoint, JobKey, Message};

use crate::canary::Canary;
use crate::fabric::End;
use crate::guest::{self, Kind};
use crate::hooks;
use crate::log::Log;
use crate::process::wait_until;

/// Returns a card with the right addresses and identity and the wrong secret, as someone could make
/// who has read a log.
fn with_another_secret(card: Card) -> Card {
    let mut bytes = card.to_bytes();
    bytes[9] ^= 1;
    let other = Card::from_bytes(&bytes).unwrap();
    assert!(other != card && other.identity() == card.identity());
    other
}

/// Dials `called` from `b0` until `done`, which is told how many dials have begun.
fn dial(
    kind: Kind,
    called: &mut Endpoint,
    card: Card,
    key: Option<JobKey>,
    done: impl Fn(u64) -> bool,
) {
    let mut config = kind.on("b0");
    config.key = key;
    let mut caller = Endpoint::open(config).unwrap();
    let peer = caller.add_peer(&card).unwrap();
    let _send = caller.send(Message::new(peer, 0), vec![0; 100_000]).unwrap();
    wait_until("the dials have been made", || {
        caller.poll();
        called.poll();
        done(caller.links(peer).map(|link| link.counters.dials).sum())
    });
}

pub fn a_stranger_reaches_no_memory_where_access_flags_are_ignored(kind: Kind) {
    hooks::IGNORES_ACCESS_FLAGS.store(true, Relaxed);
    let mut config = kind.on("a0");
    config.id = Some(7);
    let mut called = Endpoint::open(config).unwrap();
    let (card, canary, log) = (called.card(), Canary::new(End::named("a0")), Log::capture());
    let packets = || ["rcvd_pkts", "sent_pkts"].map(|name| guest::counter("a0", name));

    let (before, is_enough) = (packets(), |dials| dials > 3 || canary.is_hit());
    dial(kind, &mut called, with_another_secret(card), None, is_enough);
    assert!(!canary.is_hit());
    if kind == Kind::Verbs {
        let [received, sent] = packets();
        assert!(received > before[0] && sent == before[1], "a stranger has had an answer");
    } else {
        assert!(log.has(&["the process at that address is not the one whose card we have"]));
    }
    dial(kind, &mut called, card, Some(JobKey::new(b"another")), is_enough);
    assert!(!canary.is_hit());
    assert!(log.has(&["the far end has another job key"]));
    assert!(called.driver_counters().any(|(_, name, count)| (name, count) == ("queues", 0)));

    // Any caller that gets a connection does reach the canary, and before its handshake.
    dial(kind, &mut called, card, None, |_| canary.is_hit());
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn long_datagrams_of_another_version_are_reported_once() {
    let (_guest, log) = (guest::enter(), Log::capture());
    hooks::DATAGRAM_VERSION.store(9, Relaxed);
    let mut called = Endpoint::open(Kind::Verbs.on("a0")).unwrap();
    let card = called.card();
    dial(Kind::Verbs, &mut called, card, None, |dials| dials > 2);
    let warning = "speaks version 9 of rerail's RDMA protocol, and this end version 2";
    assert_eq!(log.lines(&["WARN", warning, "verbs:rxe_a0:1"]).len(), 1);
}
