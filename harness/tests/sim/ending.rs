use rerail_core::PeerEnd;

use super::*;

fn closing(timeout: Duration) -> Scenario {
    let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 16, MIB);
    scenario.call(ms(2), 0, 1, Request::Close(None, timeout));
    scenario
}

#[test]
fn e1_close_delivers_what_is_in_flight_through_a_cut() {
    for kind in CUTS {
        let mut scenario = closing(ms(1000));
        scenario.faults.push(fault(kind, Rails::One(0), ms(1), ms(5000)));
        let mut outcome = run(&scenario);
        outcome.ended.sort_by_key(|&(peer, _)| peer);
        assert_eq!(outcome.received.len(), 16);
        assert_eq!(outcome.ended, [(0, PeerEnd::ClosedHere), (1, PeerEnd::Closed)]);
    }
}

#[test]
fn e2_a_close_that_runs_out_of_time_says_so_at_both_ends() {
    let mut scenario = closing(ms(200));
    scenario.rails.iter_mut().for_each(|rail| rail.bandwidth /= 50);
    let outcome = run(&scenario);
    assert!(outcome.received.len() < 16);
    assert!(outcome.ended.contains(&(0, PeerEnd::CloseTimedOut)));
    assert!(outcome.ended.contains(&(1, PeerEnd::Closed)));
}

#[test]
fn e4_a_killed_peer_is_given_up_and_a_restarted_one_replaced() {
    for methods in METHODS {
        for (kind, end) in
            [(FaultKind::Kill, PeerEnd::Refused), (FaultKind::Restart, PeerEnd::Replaced)]
        {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], methods), 16, MIB);
            scenario.faults.push(fault(kind, Rails::All, ms(2), ms(100)));
            assert_eq!(run(&scenario).ended, [(1, end)]);
        }
    }
}

#[test]
fn e4_a_rail_that_refuses_does_not_end_a_peer_that_may_be_alive_on_another() {
    let long = |kind, rails| Fault { peer: Some(1), ..fault(kind, rails, ms(2), ms(600_000)) };
    let silences =
        [long(FaultKind::Sleep, Rails::All), long(FaultKind::Hole(Direction::Both), Rails::One(1))];
    for silence in silences {
        let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 16, MIB);
        let reset = fault(FaultKind::Reset, Rails::One(0), ms(2), ms(1));
        scenario.faults.extend([silence, reset, long(FaultKind::Refuse, Rails::One(0))]);
        assert_eq!(run(&scenario).ended, []);
    }
}

#[test]
fn e5_a_receive_fails_only_when_no_write_can_land_any_more() {
    let mut scenario = transfer(pair(&[GIGABYTE / 10], Methods::PUT), 1, 8 * MIB);
    scenario.rails[0].fence_time = ms(20);
    // The writes are held on the wire while the receiver gives up, and land during its fence.
    scenario.faults.push(fault(FaultKind::Stall(Direction::Out), Rails::All, ms(5), ms(10)));
    scenario.call(ms(6), 1, 1, Request::Close(Some(0), ms(0)));
    let outcome = run(&scenario);
    assert!(count(&outcome, "rdma_during_fence") > 0);
    assert_eq!(outcome.received, []);
}

#[test]
fn e2_a_close_with_all_rails_down_keeps_its_deadline_and_the_peer_learns_of_it_later() {
    let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 16, MIB);
    scenario.faults.push(fault(FaultKind::Down, Rails::All, ms(1), ms(1000)));
    scenario.call(ms(2), 0, 1, Request::Close(Some(1), ms(100)));
    assert_eq!(run(&scenario).ended, [(0, PeerEnd::CloseTimedOut), (1, PeerEnd::Closed)]);
}

#[test]
fn e1_a_close_to_all_ends_the_receives_for_any_source() {
    let mut scenario = closing(ms(1000));
    scenario.call(ms(0), 0, 3, Request::Receive(Receive::default()));
    assert_eq!(count(&run(&scenario), "close_ended_wildcard"), 3);
}

#[test]
fn e3_links_do_not_fail_when_a_dial_learns_of_the_close_before_they_do() {
    let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 1, 8);
    scenario.call(ms(1), 0, 1, Request::Receive(Receive { from: Some(1), ..Receive::default() }));
    scenario.call(ms(100), 1, 1, Request::Close(Some(0), ms(10)));
    let down = fault(FaultKind::Down, Rails::One(1), ms(0), ms(120));
    let stall = fault(FaultKind::Stall(Direction::Out), Rails::One(0), ms(99), ms(900));
    scenario.faults.extend([down, Fault { peer: Some(1), ..stall }]);
    let outcome = run(&scenario);
    assert!(outcome.ended.contains(&(0, PeerEnd::Closed)));
    assert_eq!(count(&outcome, "restart_on_peer_fence"), 0);
}
