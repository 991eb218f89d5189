//! The checker compares every match, probe and byte with its lists. These runs lead it to the edges.

use super::*;

const ANY_TAG: Receive =
    Receive { from: None, context: 0, tag: 0, ignore: u64::MAX, no_rdma: false, capacity: MIB };

fn tags(outcome: &Outcome, messages: usize) -> Vec<u64> {
    outcome.received[..messages].iter().map(|&(_, tag)| tag).collect()
}

#[test]
fn m1_rails_of_very_different_speed_keep_the_send_order() {
    let mut scenario = pair(&[GIGABYTE; 2], Methods::empty());
    scenario.rails[0].latency = ms(1);
    // The slow rail is the preferred one, and fills first. The first message brings both links up.
    scenario.peers[0].ports[0].capabilities.window = 8;
    (0..20_000).for_each(|tag| scenario.call(ms(20 * tag.min(1)), 0, 1, send(tag, 8)));
    scenario.call(ms(0), 1, 20_000, Request::Receive(ANY_TAG));
    let outcome = run(&scenario);
    let early = count(&outcome, "envelope_reordered");
    assert!(early > 5000, "{early}");
    assert!(tags(&outcome, 20_000).into_iter().eq(0..20_000));
}

#[test]
fn m4_every_length_around_each_threshold_is_delivered() {
    for methods in METHODS {
        let mut scenario = pair(&[GIGABYTE; 2], methods);
        let thresholds = [1, 1024, 4096, 32 << 10, (32 << 10) + 4096, 64 << 10, MIB, MIB + 4096];
        for len in thresholds.into_iter().flat_map(|threshold| threshold - 1..=threshold + 1) {
            scenario = transfer(scenario, 1, len);
        }
        assert!(times(&run(&scenario), 24)[23] < ms(20));
    }
}

#[test]
fn m5_a_short_buffer_truncates_its_message_and_not_the_next() {
    for methods in METHODS {
        for (len, capacity) in [(100, 0), (100, 99), (MIB, 10), (MIB, MIB - 1)] {
            let mut scenario = pair(&[GIGABYTE; 2], methods);
            scenario.call(ms(0), 0, 2, send(0, len));
            scenario.call(ms(0), 1, 1, receive(0, capacity));
            scenario.call(ms(0), 1, 1, receive(0, len));
            assert_eq!(count(&run(&scenario), "truncation"), 1);
        }
    }
}

#[test]
fn m7_a_claimed_message_goes_to_its_claimer_alone_through_a_cut() {
    for (methods, len) in METHODS.into_iter().flat_map(|methods| [(methods, 8), (methods, MIB)]) {
        let mut scenario = pair(&[GIGABYTE; 2], methods);
        (1..=2).for_each(|tag| scenario.call(ms(0), 0, 1, send(tag, len)));
        scenario.call(ms(5), 1, 1, Request::Probe(ANY_TAG));
        scenario.call(ms(5), 1, 1, Request::Claim(ANY_TAG, ms(100)));
        scenario.call(ms(6), 1, 2, Request::Receive(ANY_TAG));
        scenario.call(ms(200), 0, 1, send(3, len));
        scenario.faults.push(fault(FaultKind::Reset, Rails::All, ms(50), ms(1)));
        assert_eq!(tags(&run(&scenario), 3), [2, 1, 3]);
    }
}

#[test]
fn m8_a_cancel_either_wins_or_loses_its_race() {
    let races = [
        (0, Request::CancelSend(0), "send_cancelled"),
        (1, Request::CancelReceive(0), "receive_cancelled"),
    ];
    for (peer, cancel, name) in races {
        for len in [8, MIB] {
            // From before the link is up until after the match.
            let won = Vec::from_iter((0..400).step_by(5).map(|delay| {
                let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 1, len);
                scenario.call(us(delay), peer, 1, cancel);
                count(&run(&scenario), name) == 1
            }));
            assert!(won[0] && !won[won.len() - 1] && won.is_sorted_by(|a, b| a >= b), "{won:?}");
        }
    }
}

#[test]
fn m9_messages_wait_in_order_for_their_context() {
    let mut scenario = pair(&[GIGABYTE; 2], Methods::empty());
    for tag in 0..4 {
        scenario.call(
            ms(0),
            0,
            1,
            Request::Send(Send { to: 1, context: 7, tag, ..Send::default() }),
        );
        scenario.call(ms(10 + 10 * tag), 1, 1, Request::Receive(Receive { context: 7, ..ANY_TAG }));
        scenario.call(ms(15 + 10 * tag), 1, 1, Request::RemoveContext(7));
    }
    let outcome = run(&scenario);
    assert_eq!(
        (tags(&outcome, 4), count(&outcome, "message_before_context")),
        (vec![0, 1, 2, 3], 4)
    );
}

#[test]
fn m10_a_message_to_oneself_needs_no_rail() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario
        .faults
        .push(Fault { peer: Some(1), ..fault(FaultKind::Down, Rails::All, ms(0), ms(1000)) });
    scenario.call(ms(1), 1, 2, send(0, MIB));
    scenario.call(ms(0), 1, 1, Request::Receive(ANY_TAG));
    scenario.call(ms(2), 1, 1, Request::Receive(ANY_TAG));
    let outcome = run(&scenario);
    assert!(count(&outcome, "sent_to_self") == 2 && times(&outcome, 2)[1] < ms(3));
}
