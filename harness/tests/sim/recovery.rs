use rerail_core::SendFlags;
use rerail_harness::sim::{Frame, Step};

use super::*;

#[test]
fn w3_counters_wrap_unharmed_through_cuts() {
    const MESSAGES: u32 = 200_000;
    let mut scenario = pair(&[GIGABYTE; 2], Methods::empty());
    scenario.peers.iter_mut().for_each(|peer| peer.settings.max_requests = 2000);
    let message = Send { to: 1, len: 8, flags: SendFlags::COPIED, ..Send::default() };
    scenario.call(ms(0), 0, MESSAGES, Request::Send(message));
    scenario.call(ms(0), 1, MESSAGES, receive(0, 8));
    // Each cut strands the envelopes on both sides of a wrap of their sequence numbers.
    for (wrap, kind) in
        [(1, FaultKind::Reset), (2, FaultKind::Hole(Direction::Out)), (3, FaultKind::Down)]
    {
        let step = Step::Frame(Frame::Envelope);
        let trigger = Trigger::Step { step, skip: wrap << 16, delay: ms(0) };
        scenario.faults.push(Fault { trigger, ..fault(kind, Rails::Triggering, ms(0), ms(1)) });
    }
    let outcome = run(&scenario);
    assert!(outcome.received.len() >= MESSAGES as usize);
    assert!(outcome.links.iter().any(|(_, link)| link.frames_sent > 1 << 16));
    assert!(total(&outcome, &[0, 1], |link| link.restarts) >= 6);
    assert!(outcome.coverage.paths["envelope_returned"] > 0);
}

/// A stream of messages over two rails, one of which is cut after 5 ms.
fn cut_stream(methods: Methods, kind: FaultKind, rail: u8, lasts: Duration) -> Outcome {
    let mut scenario = pair(&[GIGABYTE; 2], methods);
    for tag in 0..160 {
        scenario.call(ms(0), 0, 1, send(tag, MIB / 4));
        scenario.call(ms(0), 1, 1, receive(tag, MIB / 4));
    }
    scenario.peers[0].settings.max_requests = 16;
    scenario.faults.push(fault(kind, Rails::One(rail.into()), ms(5), lasts));
    let outcome = run(&scenario);
    assert!(total(&outcome, &[rail], |link| link.restarts) > 0, "{kind:?} had no effect");
    outcome
}

/// The longest wait of a reader that needs the messages in the order of their tags.
fn longest_stall(outcome: &Outcome) -> Duration {
    let mut received = outcome.received[..160].to_vec();
    received.sort_by_key(|&(_, tag)| tag);
    let (mut reached, mut longest) = (ms(0), ms(0));
    for (at, _) in received {
        (reached, longest) = (reached.max(at), longest.max(at.saturating_sub(reached)));
    }
    longest
}

#[test]
fn h3_no_cut_stalls_a_stream_for_more_than_15_ms() {
    for (methods, kind) in METHODS.into_iter().flat_map(|methods| CUTS.map(|kind| (methods, kind)))
    {
        for rail in [0, 1] {
            let outcome = cut_stream(methods, kind, rail, ms(1000));
            let stall = longest_stall(&outcome);
            println!("{methods:?} {kind:?} on rail {rail}: {stall:?}");
            assert!(stall <= ms(15), "{methods:?} {kind:?} on rail {rail}: {stall:?}");
            assert_eq!(total(&outcome, &[1 - rail], |link| link.restarts), 0);
        }
    }
}

#[test]
fn h6_a_mended_rail_carries_data_within_2_s() {
    for kind in [FaultKind::Down, FaultKind::Hole(Direction::In), FaultKind::Stall(Direction::Both)]
    {
        for outage in [ms(1000), ms(3000), ms(3_600_000)] {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 1, 0);
            let mended = ms(5) + outage;
            scenario.faults.push(fault(kind, Rails::One(1), ms(5), outage));
            scenario.call(ms(0), 1, 1, receive(1, 8 * MIB));
            scenario.call(mended + ms(2000), 0, 1, send(1, 8 * MIB));
            scenario.call(ms(6), 0, 1, send(2, 0));
            let outcome = run(&scenario);
            let carried = total(&outcome, &[1], |link| link.bytes_received);
            assert!(carried > 3 * MIB, "{kind:?} for {outage:?}: {carried}");
            let back = outcome.restored.iter().map(|&(at, _)| at - mended).max().unwrap();
            println!("{kind:?} for {outage:?}: back after {back:?}");
            assert!(back < ms(2000));
        }
    }
}

#[test]
fn h6_a_flapping_rail_causes_no_storm() {
    let mut scenario = transfer(pair(&[GIGABYTE / 50; 2], Methods::empty()), 800, MIB / 16);
    scenario.peers[0].settings.max_requests = 8;
    let hole = fault(FaultKind::Hole(Direction::Both), Rails::One(1), ms(20), ms(20));
    scenario.faults.push(Fault { flaps: 100, ..hole });
    let outcome = run(&scenario);
    let alone = ms(800 * (MIB / 16) * 1000 / (GIGABYTE / 50));
    assert!(times(&outcome, 800)[799] < alone + alone / 20);
    assert!(total(&outcome, &[1], |link| link.dials) < 30);
}

#[test]
fn r5_bytes_sent_twice_do_not_grow_with_the_message() {
    for methods in METHODS {
        let resent = [32, 128].map(|mebibytes| {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], methods), 1, mebibytes * MIB);
            let hole = FaultKind::Hole(Direction::Both);
            scenario.faults.push(fault(hole, Rails::One(0), ms(mebibytes / 4), ms(1000)));
            total(&run(&scenario), &[0, 1], |link| link.bytes_resent)
        });
        assert!(resent.iter().all(|bytes| (1..5 * MIB).contains(bytes)), "{methods:?}: {resent:?}");
    }
}

#[test]
fn r7_a_transfer_outlasts_all_rails_down_whichever_end_sends() {
    for (from, to) in [(0, 1), (1, 0)] {
        for kind in [FaultKind::Down, FaultKind::Hole(Direction::Both)] {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 1, 0);
            scenario.faults.push(fault(kind, Rails::All, ms(5000), ms(10_000)));
            let (message, receive) = (Send { to, len: MIB, ..Send::default() }, Receive::default());
            scenario.call(ms(6000), from, 1, Request::Send(message));
            scenario.call(ms(1), to, 1, Request::Receive(Receive { capacity: MIB, ..receive }));
            let done = times(&run(&scenario), 2)[1];
            assert!((ms(15_000)..ms(17_000)).contains(&done), "{from} {kind:?}: {done:?}");
        }
    }
}

#[test]
fn h2_an_idle_end_that_does_not_listen_stays_within_reach() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.peers[1].settings.listens = false;
    scenario.call(ms(0), 1, 1, Request::Receive(Receive::default()));
    scenario.faults.push(fault(FaultKind::Reset, Rails::All, ms(10_000), ms(1)));
    scenario.call(ms(20_000), 0, 1, send(0, 0));
    assert!(times(&run(&scenario), 1)[0] < ms(20_001));
}

#[test]
fn h5_a_peer_that_computes_for_minutes_is_not_given_up() {
    for methods in METHODS {
        for sleeper in [0, 1] {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], methods), 16, MIB);
            let sleep = fault(FaultKind::Sleep, Rails::All, ms(2), ms(600_000));
            scenario.faults.push(Fault { peer: Some(sleeper), ..sleep });
            let outcome = run(&scenario);
            assert_eq!(outcome.ended, []);
            assert!(times(&outcome, 16)[15] < ms(602_000));
            // Where the transport reports that the path is alive, each end sees one restart a minute.
            let restarts = total(&outcome, &[0, 1], |link| link.restarts);
            assert!(!methods.is_empty() || restarts <= 20, "{restarts}");
        }
    }
}

#[test]
fn h6_probation_doubles_with_each_early_failure_up_to_a_cap() {
    let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 1, 0);
    scenario.call(ms(0), 1, 1, receive(1, 0));
    scenario.call(ms(130_000), 0, 1, send(1, 0));
    let reset = |round: u64| fault(FaultKind::Reset, Rails::One(1), ms(9000 * round), ms(0));
    scenario.faults = (1..=12).map(reset).collect();
    let outcome = run(&scenario);
    let waits: Vec<_> = outcome.restored.iter().map(|(at, _)| at.as_millis() % 9000).collect();
    let (first, last) = (waits[0], waits[waits.len() - 1]);
    assert!(waits.len() == 24 && first < 30 && (8000..8100).contains(&last), "{waits:?}");
}

#[test]
fn w2_a_completion_that_comes_after_its_slot_was_reused_is_ignored() {
    for methods in [Methods::PUT, Methods::GET] {
        let mut scenario = transfer(pair(&[GIGABYTE; 2], methods), 100, MIB);
        scenario.peers.iter_mut().for_each(|peer| peer.settings.max_requests = 4);
        let peer = Some(usize::from(methods == Methods::GET));
        let late = fault(FaultKind::LateCompletions, Rails::One(0), ms(2), ms(50));
        let down = fault(FaultKind::Down, Rails::One(0), ms(4), ms(100));
        scenario.faults = vec![Fault { peer, ..late }, Fault { peer, ..down }];
        let outcome = run(&scenario);
        // The slots went round several times before the completions came, and were in use then.
        let times = times(&outcome, 100);
        assert!(times[20] < ms(52) && times[99] > ms(52), "{methods:?}: {times:?}");
        let late = count(&outcome, "completion_for_old_epoch");
        assert!(late > 0 && count(&outcome, "stale_input") >= late, "{methods:?}");
    }
}
