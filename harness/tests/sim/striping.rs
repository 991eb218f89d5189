use super::*;

#[test]
fn s3_two_rails_reach_95_percent_of_their_sum() {
    for methods in METHODS {
        for bandwidths in [[GIGABYTE; 2], [GIGABYTE, GIGABYTE / 10], [GIGABYTE / 10, GIGABYTE]] {
            let outcome = run(&transfer(pair(&bandwidths, methods), 16, 8 * MIB));
            let rate = 128. * MIB as f64 / times(&outcome, 16)[15].as_secs_f64();
            let share = rate / bandwidths.iter().sum::<u64>() as f64;
            println!("{methods:?} {bandwidths:?}: {share:.3}");
            assert!((0.95..=1.).contains(&share), "{methods:?} {bandwidths:?}: {share}");
        }
    }
}

#[test]
fn s1_a_lower_class_carries_data_only_while_the_higher_is_down() {
    let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::GET), 1, 0);
    for peer in &mut scenario.peers {
        peer.ports[0].capabilities.class = 1;
        peer.ports[1].capabilities.methods = Methods::empty();
    }
    scenario.call(ms(10), 0, 1, send(1, 8 * MIB));
    scenario.call(ms(10), 1, 1, receive(1, 8 * MIB));
    assert_eq!(total(&run(&scenario), &[1], |link| link.bytes_received), 0);

    scenario.faults.push(fault(FaultKind::Down, Rails::One(0), ms(14), ms(1000)));
    let outcome = run(&scenario);
    assert!(times(&outcome, 2)[1] < ms(35));
    for rail in [0, 1] {
        assert!(total(&outcome, &[rail], |link| link.bytes_received) > 2 * MIB);
    }
}

#[test]
fn l4_a_driver_with_little_room_counts_between_its_reads() {
    let mut scenario = transfer(pair(&[GIGABYTE / 10; 2], Methods::GET), 1, 8 * MIB);
    scenario.rails.iter_mut().for_each(|rail| rail.room = 1);
    scenario.call(ms(10), 0, 1, send(1, 0));
    assert_eq!(run(&scenario).coverage.paths["link_stalled"], 0);
}

/// The first link leaves a chunk to the second, which is slow to expose memory. The acknowledgement
/// that makes the first the less loaded again comes on a small message.
#[test]
fn s3_a_link_takes_its_turn_back_when_its_inline_frame_is_acknowledged() {
    let file = br#"
        version = 1
        audit = true
        rail = [
            { kind = "tcp", inline_room = 30 },
            { kind = "tcp", completion_time = "200us", methods = "put" },
        ]
        peer = { id = 0, eager_limit = 1 }
        call = [
            { kind = "receive", from = 0, tag = 2, size = 2 },
            { kind = "send", at = "10.051ms", tag = 2, size = 2 },
            { kind = "send", peer = 1, at = "2ms", to = 0 },
            { kind = "send", at = "10.086ms", copied = true, size = 1 },
            { kind = "send", peer = 1, at = "10.194ms", to = 0, copied = true },
        ]
    "#;
    assert_eq!(count(&run(&Scenario::from_toml(file).unwrap()), "inline_sent"), 2);
}

/// One link leaves a chunk to another, which sends an inline frame while it waits to expose memory.
#[test]
fn s3_a_link_takes_its_turn_back_when_an_inline_frame_loads_another() {
    let file = br#"
        version = 1
        audit = true
        rail = [
            { kind = "tcp", class = 1 },
            { kind = "tcp", completion_time = "1ns", inline_room = 30, methods = "put", class = 1 },
        ]
        peer = [{ id = 0, rails = [1, 0], max_requests = 3 }, { id = 1, unmatched_bytes = 2 }]
        call = [
            { kind = "send", to = 0 },
            { kind = "send", count = 3, size = 2 },
            { kind = "send", copied = true, size = 1 },
        ]
    "#;
    assert_eq!(count(&run(&Scenario::from_toml(file).unwrap()), "inline_sent"), 1);
}
