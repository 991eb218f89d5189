//! Which peer an engine names as a host's sentry.

use rerail_core::{Buffer, Engine, Fixed, HostId, Identity, Message, Rail, RailId, Settings};

#[test]
fn n1_a_host_has_a_sentry_only_while_one_of_its_peers_is_needed() {
    let mut engine =
        Engine::<Fixed<4, 4, 4, 4>>::new(Identity::default(), Settings::default()).unwrap();
    engine.set_rail(RailId(0), Rail::default()).unwrap();
    let [_idle, needed] = [1, 2].map(|id| {
        let peer = engine.add_peer(Identity { id, incarnation: 0 }, true).unwrap();
        engine.set_host(peer, HostId(0)).unwrap();
        engine.add_link(peer, RailId(0), RailId(0)).unwrap();
        peer
    });
    engine.tick();
    assert_eq!(engine.sentry(HostId(0)), None);

    engine.send(Message::new(needed, 0), Buffer(0), 0).unwrap();
    engine.tick();
    assert_eq!(engine.sentry(HostId(0)), Some(needed));
    assert_eq!(engine.sentry(HostId(u16::MAX)), None, "no peer is on that host");
}
