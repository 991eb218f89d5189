//! A bad first rail beside a good one: small messages and bulk both go as on the good one alone.

use rerail_core::SendFlags;

use super::*;

/// Returns two rails like TCP, of which the first is bad in each of these ways. The last has only
/// the good rail.
fn set_ups() -> Vec<(&'static str, Scenario)> {
    let with = |bandwidth, latency, loss: Option<u32>| {
        let mut scenario = pair(&[bandwidth, GIGABYTE], Methods::empty());
        scenario.rails[0].latency = latency;
        let lossy = |one_in| fault(FaultKind::Loss(one_in), Rails::One(0), ms(0), ms(60_000));
        scenario.faults.extend(loss.map(lossy));
        scenario
    };
    vec![
        ("1 Mbit/s", with(125_000, us(25), None)),
        ("20 Mbit/s", with(2_500_000, us(25), None)),
        ("1 ms", with(GIGABYTE, ms(1), None)),
        ("20 ms", with(GIGABYTE, ms(20), None)),
        ("2% lost", with(GIGABYTE, us(25), Some(50))),
        ("alone", pair(&[GIGABYTE], Methods::empty())),
    ]
}

/// Sends a message at each of the times. Returns how long each took to be received.
fn delays(mut scenario: Scenario, from: usize, send: Send, times: &[Duration]) -> Vec<Duration> {
    let receive = Receive { from: Some(from), capacity: send.len, ..Receive::default() };
    for (tag, &at) in (0..).zip(times) {
        scenario.call(ms(0), 1 - from, 1, Request::Receive(Receive { tag, ..receive }));
        scenario.call(at, from, 1, Request::Send(Send { to: 1 - from, tag, ..send }));
    }
    let mut received = run(&scenario).received[..times.len()].to_vec();
    received.sort_by_key(|&(_, tag)| tag);
    received.iter().zip(times).map(|(&(at, _), &sent)| at - sent).collect()
}

fn mean(times: &[Duration]) -> f64 {
    times.iter().sum::<Duration>().as_secs_f64() / times.len() as f64
}

#[test]
fn h9_small_messages_take_at_most_a_fifth_longer_than_on_the_good_rail() {
    let times: Vec<_> = (0..4000).map(|step| us(500 * step)).collect();
    for (from, flags) in
        [0, 1].into_iter().flat_map(|from| [(from, SendFlags::COPIED), (from, SendFlags::empty())])
    {
        let latencies = set_ups().into_iter().map(|(name, mut scenario)| {
            scenario.rails.iter_mut().for_each(|rail| rail.inline_room = MIB);
            let send = Send { len: 8, flags, ..Send::default() };
            // The first half second is for finding out.
            (name, mean(&delays(scenario, from, send, &times)[1000..]))
        });
        let latencies: Vec<_> = latencies.collect();
        for (name, latency) in &latencies {
            let ratio = latency / latencies[latencies.len() - 1].1;
            println!("{name}, from {from}, {flags:?}: {ratio:.3} times the latency");
            assert!(ratio <= 1.2, "{name}, from {from}, {flags:?}: {ratio}");
        }
    }
}

#[test]
fn h10_bulk_has_95_percent_of_the_good_rails_bandwidth() {
    // With few receives posted, each message waits for the slowest chunk of an earlier one.
    for (from, len, requests) in [(0, MIB, 2), (1, MIB, 2), (0, 8 * MIB, 16), (1, MIB / 4, 4)] {
        let messages = (4096 * MIB / len) as u32;
        let finishes = set_ups().into_iter().map(|(name, mut scenario)| {
            scenario.peers[1 - from].settings.max_requests = requests;
            let receive = Receive { from: Some(from), capacity: len, ..Receive::default() };
            scenario.call(ms(0), 1 - from, messages, Request::Receive(receive));
            scenario.call(
                ms(0),
                from,
                messages,
                Request::Send(Send { to: 1 - from, len, ..Send::default() }),
            );
            (name, *times(&run(&scenario), messages).last().unwrap())
        });
        let finishes: Vec<_> = finishes.collect();
        for (name, finish) in &finishes {
            let share = finishes[finishes.len() - 1].1.div_duration_f64(*finish);
            println!("{name}, from {from}, {len} bytes: {share:.3} of the bandwidth");
            assert!(share >= 0.95, "{name}, from {from}, {len} bytes: {share}");
        }
    }
}

#[test]
fn h10_a_rail_of_a_tenth_of_the_speed_is_not_set_aside() {
    for bandwidths in [[250_000_000, 25_000_000], [25_000_000, 250_000_000]] {
        for (len, requests) in [(MIB, 2), (MIB, 64), (16 * MIB, 2)] {
            let mut scenario =
                transfer(pair(&bandwidths, Methods::empty()), (256 * MIB / len) as u32, len);
            scenario.peers[1].settings.max_requests = requests;
            let outcome = run(&scenario);
            assert_eq!(count(&outcome, "link_set_aside"), 0, "{bandwidths:?} {len} {requests}");
            assert_eq!(total(&outcome, &[0, 1], |link| link.restarts), 0);
        }
    }
}

#[test]
fn h10_an_end_that_is_often_off_the_processor_has_no_link_set_aside() {
    for (methods, len) in
        METHODS.into_iter().flat_map(|it| [(it, 30_000), (it, 100_000), (it, 4 * MIB)])
    {
        for (peer, pause) in [0, 1].into_iter().flat_map(|peer| [3, 11, 150].map(|it| (peer, it))) {
            // Naps of one length, with anything from a moment to several milliseconds between them.
            let mut scenario =
                transfer(pair(&[GIGABYTE; 2], methods), (64 * MIB / len) as u32, len);
            scenario.peers[usize::from(methods != Methods::GET)].settings.max_requests = 4;
            let mut at = ms(1);
            for awake in [20, 70, 3000, 150, 20, 20, 900, 400].into_iter().cycle().take(200) {
                let nap = fault(FaultKind::Sleep, Rails::All, at, ms(pause));
                scenario.faults.push(Fault { peer: Some(peer), ..nap });
                at += ms(pause) + us(awake);
            }
            let outcome = run(&scenario);
            let verdicts = ["link_set_aside", "restart_on_slowness"].map(|it| count(&outcome, it));
            assert_eq!(verdicts, [0; 2], "{methods:?}, {len} bytes, peer {peer}, {pause} ms");
        }
    }
}

#[test]
fn s5_both_ends_keep_to_the_link_that_took_over() {
    for (kind, peer) in CUTS.into_iter().flat_map(|kind| [(kind, 0), (kind, 1)]) {
        let mut scenario = transfer(pair(&[GIGABYTE; 3], Methods::empty()), 1, 0);
        scenario.call(ms(6), 0, 1, send(1, 0));
        scenario.call(ms(6), 1, 1, Request::Send(Send { to: 0, tag: 1, ..Send::default() }));
        scenario
            .faults
            .push(Fault { peer: Some(peer), ..fault(kind, Rails::One(0), ms(5), ms(50)) });
        for from in [0, 1] {
            let send = Send { to: 1 - from, tag: 2, len: 100, ..Send::default() };
            scenario.call(ms(1500), from, 1, Request::Send(send));
        }
        let outcome = run(&scenario);
        assert!(outcome.restored[0].0 < ms(1500), "{kind:?} at peer {peer}");
        let carried = [0, 1, 2].map(|rail| total(&outcome, &[rail], |link| link.bytes_received));
        assert_eq!(carried, [0, 200, 0], "{kind:?} at peer {peer}");
    }
}

#[test]
fn s5_a_stall_that_ends_by_itself_leaves_both_ends_on_the_link_that_took_over() {
    for (sleeper, at) in [0, 1].into_iter().flat_map(|peer| [(peer, 1400), (peer, 1500)]) {
        let mut scenario = transfer(pair(&[GIGABYTE; 3], Methods::empty()), 1, 0);
        scenario.faults.push(fault(FaultKind::Reset, Rails::One(0), ms(5), ms(50)));
        let nap = fault(FaultKind::Sleep, Rails::All, ms(at), ms(20));
        scenario.faults.push(Fault { peer: Some(sleeper), ..nap });
        let send = |to, len| Request::Send(Send { to, tag: 1, len, ..Send::default() });
        scenario.call(ms(at + 1), 1 - sleeper, 1, send(sleeper, 0));
        for from in [0, 1] {
            scenario.call(ms(at + 25), from, 1, send(1 - from, 100));
        }
        let outcome = run(&scenario);
        assert!(count(&outcome, "stall_ended") > 0, "peer {sleeper} at {at} ms");
        let carried = [0, 1, 2].map(|rail| total(&outcome, &[rail], |link| link.bytes_received));
        assert_eq!(carried, [0, 200, 0], "peer {sleeper} at {at} ms");
    }
}
