//! What an engine says of a peer that it never reaches.

use std::time::Duration;

use rerail_core::{
    Action, Buffer, Engine, Event, Fault, Fixed, Identity, Instant, Message, PeerEnd, Rail, RailId,
    Settings,
};

const HOUR: Duration = Duration::from_secs(3600);

/// Sends to a peer for an hour. Each dial connects, and a moment later fails with `fault`. With
/// `None`, the peer has no link. Returns when it was called unreachable, and how it ended.
fn try_for_an_hour(settings: Settings, fault: Option<Fault>) -> (Vec<Duration>, Option<PeerEnd>) {
    let mut engine = Engine::<Fixed<2, 2, 4, 4>>::new(Identity::default(), settings).unwrap();
    let peer = engine.add_peer(Identity { id: 1, incarnation: 0 }, true).unwrap();
    engine.set_rail(RailId(0), Rail::default()).unwrap();
    if fault.is_some() {
        engine.add_link(peer, RailId(0), RailId(0)).unwrap();
    }
    engine.send(Message::new(peer, 0), Buffer(0), 0).unwrap();
    let (mut now, mut reports, mut dial) = (Duration::ZERO, Vec::new(), None);
    while now < HOUR {
        engine.set_time(Instant::ZERO + now);
        // The timers are judged while the dial is still connected.
        engine.tick();
        if let Some((connection, fault)) = dial.take().zip(fault) {
            engine.handle(Event::Failed(connection, fault));
        }
        while let Some(action) = engine.poll() {
            match action {
                Action::Connect { connection, .. } => {
                    engine.handle(Event::Reached(*dial.insert(connection)));
                }
                Action::Restart(connection, _) => engine.handle(Event::Fenced(connection)),
                Action::Unreachable(_) => reports.push(now),
                Action::PeerEnded(_, end) => return (reports, Some(end)),
                _ => {}
            }
        }
        now += Duration::from_millis(10);
    }
    assert!(engine.links(peer).all(|link| !link.has_been_up));
    (reports, None)
}

#[test]
fn h8_a_peer_with_no_link_or_with_only_refusals_is_reported_until_it_is_given_up() {
    for (fault, end) in [
        (None, None),
        (Some(Fault::Refused), Some(PeerEnd::Refused)),
        (Some(Fault::WrongKey), Some(PeerEnd::WrongKey)),
    ] {
        let (reports, ended) = try_for_an_hour(Settings::default(), fault);
        assert!(reports[0] <= Duration::from_millis(1500), "{fault:?}: {reports:?}");
        assert_eq!((reports.len(), ended), (if end.is_some() { 6 } else { 16 }, end), "{fault:?}");
    }
}

#[test]
fn e4_the_longest_refusal_timeout_means_never() {
    let mut settings = Settings::default();
    settings.refusal_timeout = Duration::MAX;
    assert_eq!(try_for_an_hour(settings, Some(Fault::Refused)).1, None);
}

#[test]
fn w4_a_dial_that_is_damaged_is_not_refused() {
    assert_eq!(try_for_an_hour(Settings::default(), Some(Fault::Damaged)).1, None);
}
