use super::*;

#[test]
fn p5_the_last_of_30000_sends_can_be_received_first() {
    let mut scenario = pair(&[GIGABYTE; 2], Methods::empty());
    scenario.call(ms(0), 0, 29_999, send(0, 4000));
    scenario.call(ms(0), 0, 1, send(1, 4000));
    scenario.call(ms(0), 1, 1, receive(1, 4000));
    // More than half of this pool is granted only to a peer that a receive waits for.
    scenario.peers[1].settings.unmatched_messages = 32_000;
    let outcome = run(&scenario);
    assert!(matches!(outcome.received[0], (at, 1) if at < ms(100)), "{:?}", outcome.received[0]);
    assert_eq!(outcome.coverage.paths["exhaustion_reported"], 0);
}

#[test]
fn p5_a_receive_that_the_pool_cannot_serve_is_reported() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.peers[1].settings.unmatched_messages = 100;
    scenario.call(ms(0), 0, 200, send(0, 8));
    scenario.call(ms(0), 0, 1, send(1, 8));
    scenario.call(ms(0), 1, 1, receive(1, 8));
    assert_eq!(run(&scenario).coverage.paths["exhaustion_reported"], 1);
}

#[test]
fn p3_a_flood_stays_within_the_limits_and_leaves_room_for_others() {
    let mut scenario = Scenario::new(4, &[Network::stream(GIGABYTE)], Rail::default());
    let settings = &mut scenario.peers[1].settings;
    (settings.unmatched_messages, settings.unmatched_bytes) = (1000, MIB);
    for flooder in [2, 3] {
        scenario.call(ms(0), flooder, 10_000, send(0, 2000));
    }
    scenario.call(ms(500), 0, 1, send(1, 2000));
    scenario.call(ms(500), 1, 1, receive(1, 2000));
    let outcome = run(&scenario);
    assert!(matches!(outcome.received[0], (at, 1) if at < ms(501)));
    assert!((500..=1000).contains(&outcome.most_messages), "{}", outcome.most_messages);
    assert!((MIB / 2..=MIB).contains(&outcome.most_stashed), "{}", outcome.most_stashed);
}

#[test]
fn l2_both_ends_can_run_out_of_the_smallest_window() {
    let mut capabilities = Rail::default();
    capabilities.window = 4;
    let mut scenario = Scenario::new(2, &[Network::verbs(GIGABYTE)], capabilities);
    for peer in [0, 1] {
        scenario.call(ms(0), peer, 2000, Request::Send(Send { to: 1 - peer, ..Send::default() }));
        scenario.call(ms(0), peer, 2000, Request::Receive(Receive::default()));
    }
    let outcome = run(&scenario);
    assert!(outcome.coverage.paths["no_link_credit"] > 1000);
    assert!(times(&outcome, 4000)[3999] < ms(20));
}

#[test]
fn s4_a_sleeping_peer_leaves_a_slot_for_the_chunks_of_another() {
    let mut scenario = Scenario::new(3, &[Network::stream(GIGABYTE)], Rail::default());
    scenario.peers[0].settings.max_requests = 3;
    scenario.call(ms(0), 0, 1, Request::Send(Send { to: 2, len: 8 * MIB, ..Send::default() }));
    scenario.call(ms(0), 2, 1, receive(0, 8 * MIB));
    let sleep = fault(FaultKind::Sleep, Rails::All, ms(2), ms(10_000));
    scenario.faults.push(Fault { peer: Some(2), ..sleep });
    scenario.call(ms(10), 0, 1, send(1, MIB));
    scenario.call(ms(10), 1, 1, receive(1, MIB));
    assert!(matches!(run(&scenario).received[0], (at, 1) if at < ms(20)));
}

#[test]
fn p6_credit_that_a_dead_peer_holds_comes_back() {
    let mut scenario = Scenario::new(3, &[Network::stream(GIGABYTE)], Rail::default());
    scenario.peers[1].settings.unmatched_messages = 2;
    // Peer 0 is granted more after each message, and dies before it can hand that back.
    scenario.call(ms(0), 0, 8, send(0, 0));
    scenario.call(ms(0), 1, 8, Request::Receive(Receive::default()));
    scenario.faults.push(fault(FaultKind::Kill, Rails::All, ms(100), ms(0)));
    scenario.call(ms(5000), 2, 8, send(1, 0));
    assert_eq!(run(&scenario).received.iter().filter(|&&(_, tag)| tag == 1).count(), 8);
}

#[test]
fn p4_both_ends_can_run_out_of_peer_credit_at_once() {
    let mut scenario = pair(&[GIGABYTE; 2], Methods::empty());
    for peer in [0, 1] {
        scenario.peers[peer].settings.unmatched_messages = 8;
        let message = Send { to: 1 - peer, len: 40_000, ..Send::default() };
        let receive = Receive { capacity: 40_000, ..Receive::default() };
        scenario.call(ms(0), peer, 200, Request::Send(message));
        scenario.call(ms(50), peer, 200, Request::Receive(receive));
    }
    let outcome = run(&scenario);
    assert!(count(&outcome, "no_envelope_credit") > 20);
    assert!(times(&outcome, 400)[399] < ms(100));
}

/// Peer 0 floods peer 1, which waits for a message from any source. Peer 2 sends that much later.
fn late_sender() -> Scenario {
    let mut scenario = Scenario::new(3, &[Network::stream(GIGABYTE)], Rail::default());
    scenario.peers[1].settings.unmatched_messages = 2000;
    scenario.call(ms(0), 0, 3000, send(0, 8));
    scenario.call(
        ms(0),
        1,
        1,
        Request::Receive(Receive { tag: 1, capacity: 8, ..Receive::default() }),
    );
    scenario.call(ms(1000), 2, 1, send(1, 8));
    scenario
}

#[test]
fn p7_a_flood_starves_no_peer_whether_that_is_known_or_not() {
    for adds_all in [false, true] {
        let mut scenario = late_sender();
        scenario.peers[1].adds_all = adds_all;
        let outcome = run(&scenario);
        assert!(
            matches!(outcome.received[0], (at, 1) if at < ms(1001)),
            "{:?}",
            outcome.received[0]
        );
        assert!((1800..2000).contains(&outcome.most_messages), "{}", outcome.most_messages);
    }
}

#[test]
fn p8_a_table_that_grows_takes_all_that_a_receive_waits_behind_and_no_send_waits_for_its_match() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    let settings = &mut scenario.peers[1].settings;
    (settings.unmatched_messages, settings.unmatched_bytes, settings.grow_unmatched) =
        (100, 100_000, true);
    scenario.call(ms(0), 0, 5000, send(0, 1025));
    scenario.call(ms(0), 0, 1, send(1, 8));
    let mut waited_for = scenario.clone();
    waited_for.call(ms(500), 1, 1, receive(1, 8));
    let outcome = run(&waited_for);
    assert!(matches!(outcome.received[0], (at, 1) if at < ms(600)), "{:?}", outcome.received[0]);
    assert_eq!((outcome.most_stashed, count(&outcome, "exhaustion_reported")), (5000 * 1025, 0));
    assert!(run(&scenario).most_stashed <= 100_000);
}

#[test]
fn p4_a_send_that_is_cancelled_while_it_waits_for_credit_exhausts_nothing() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.peers[1].settings.unmatched_messages = 2;
    scenario.call(ms(0), 0, 3, send(0, 8));
    scenario.call(ms(0), 1, 1, receive(1, 8));
    let mut cancelled = scenario.clone();
    cancelled.call(ms(100), 0, 1, Request::CancelSend(0));
    for (mut scenario, reports) in [(scenario, 1), (cancelled, 0)] {
        // This keeps the scenario's own work going for longer than a report takes.
        scenario.call(ms(10_000), 1, 1, Request::CancelReceive(0));
        assert_eq!(count(&run(&scenario), "exhaustion_reported"), reports);
    }
}

#[test]
fn p6_a_send_to_oneself_takes_credit_back_from_a_dead_peer() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.peers[1].settings.unmatched_messages = 2;
    // Peer 0 is granted an envelope again, and dies unheard before it can hand that back.
    scenario.call(ms(0), 0, 1, send(0, 0));
    scenario.call(ms(0), 1, 1, receive(0, 0));
    scenario.faults.push(fault(FaultKind::Hole(Direction::Out), Rails::All, ms(99), ms(2)));
    scenario.faults.push(fault(FaultKind::Kill, Rails::All, ms(100), ms(0)));
    scenario.call(ms(5000), 1, 1, send(1, 0));
    let outcome = run(&scenario);
    assert!(count(&outcome, "table_full") > 0 && outcome.received.iter().any(|&(_, tag)| tag == 1));
}
