use rerail_core::PeerEnd;

use super::*;

/// Each of two peers sends the other a message at `at`.
fn swap(scenario: &mut Scenario, at: Duration, tag: u64) {
    for peer in [0, 1] {
        scenario.call(at, peer, 1, Request::Send(Send { to: 1 - peer, tag, ..Send::default() }));
        scenario.call(at, peer, 1, Request::Receive(Receive { tag, ..Receive::default() }));
    }
}

#[test]
fn r6_both_ends_dial_at_once_and_get_one_link_even_if_hellos_are_late() {
    for late in [ms(0), ms(100), ms(3000)] {
        let mut scenario = pair(&[GIGABYTE], Methods::empty());
        scenario.faults.push(fault(FaultKind::DelayHellos, Rails::All, ms(0), late));
        swap(&mut scenario, ms(0), 0);
        let outcome = run(&scenario);
        assert!(count(&outcome, "knocked") > 0 && times(&outcome, 2)[1] < late + ms(600));
        let [(_, one), (_, other)] = outcome.links[..] else { panic!("{:?}", outcome.links) };
        assert_eq!((one.epoch, count(&outcome, "hello_late") > 0), (other.epoch, late > ms(0)));
    }
}

#[test]
fn c4_ends_with_other_rails_use_the_pair_that_works_without_delay() {
    let mut scenario = transfer(pair(&[GIGABYTE; 3], Methods::empty()), 1, MIB);
    scenario.peers[1].ports.reverse();
    scenario.peers[1].ports.remove(1);
    scenario.faults.push(fault(FaultKind::Hole(Direction::Both), Rails::One(0), ms(0), ms(5000)));
    assert!(times(&run(&scenario), 1)[0] < ms(3));
}

#[test]
fn e6_a_peer_that_is_removed_with_data_in_flight_starts_afresh() {
    for methods in METHODS {
        for added_at in [us(2001), ms(100)] {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], methods), 16, MIB);
            scenario.call(ms(0), 1, 1, Request::Send(Send { tag: 1, len: 8, ..Send::default() }));
            scenario.call(ms(2), 0, 1, Request::Remove(1, ms(2)));
            scenario.call(added_at, 0, 1, Request::Add(1));
            swap(&mut scenario, ms(5000), 1);
            let outcome = run(&scenario);
            assert_eq!(outcome.ended, [(0, PeerEnd::CloseTimedOut), (1, PeerEnd::Closed)]);
            assert_eq!(count(&outcome, "removal_dropped_message"), 1);
            assert_eq!(
                outcome.received.iter().filter(|&&(at, tag)| tag == 1 && at > ms(5000)).count(),
                2
            );
        }
    }
}
