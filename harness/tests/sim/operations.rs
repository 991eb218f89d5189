use rerail_core::PeerEnd;

use super::*;

const SUSPEND: FaultKind = FaultKind::Suspend(Duration::from_millis(100));

#[test]
fn o1_a_rail_is_drained_with_no_loss_and_carries_data_again() {
    for kind in [FaultKind::MapOut(None), FaultKind::MapOut(Some(1)), FaultKind::RemoveRail] {
        for methods in METHODS {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], methods), 16, MIB);
            scenario.faults.push(fault(kind, Rails::One(0), ms(1), ms(1000)));
            let outcome = run(&scenario);
            let before = total(&outcome, &[0], |link| link.bytes_received);
            assert!(times(&outcome, 16)[15] < ms(25) && before < 2 * MIB, "{kind:?} {methods:?}");

            scenario.call(ms(1100), 0, 1, send(1, 16 * MIB));
            scenario.call(ms(1100), 1, 1, receive(1, 16 * MIB));
            let after = total(&run(&scenario), &[0], |link| link.bytes_received);
            assert!(after > before + 6 * MIB, "{kind:?} {methods:?}: {after}");
        }
    }
}

#[test]
fn o1_a_rail_can_be_mapped_out_for_a_peer_that_is_closing() {
    let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 16, MIB);
    scenario.call(ms(1), 0, 1, Request::Close(Some(1), ms(1000)));
    scenario.faults.push(fault(FaultKind::MapOut(Some(1)), Rails::One(0), ms(2), ms(1000)));
    let outcome = run(&scenario);
    assert!(outcome.ended.contains(&(0, PeerEnd::ClosedHere)));
    assert!(total(&outcome, &[0], |link| link.bytes_received) < 4 * MIB);
}

#[test]
fn o4_a_transfer_outlasts_an_hour_of_suspension_at_either_end_or_both() {
    for methods in METHODS {
        for peers in [&[0][..], &[1], &[0, 1]] {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], methods), 16, MIB);
            let suspend = fault(SUSPEND, Rails::All, ms(2), ms(3_600_000));
            scenario.faults =
                peers.iter().map(|&peer| Fault { peer: Some(peer), ..suspend }).collect();
            let outcome = run(&scenario);
            assert_eq!(
                (&outcome.ended[..], count(&outcome, "suspended")),
                (&[][..], peers.len() as u64)
            );
            assert!(peers.len() == 2 || count(&outcome, "dial_refused") > 1000);
            assert!((ms(3_600_000)..ms(3_600_100)).contains(&times(&outcome, 16)[15]));
        }
    }
}

#[test]
fn o4_a_hello_from_before_a_suspend_does_not_undo_it() {
    let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 1, 0);
    scenario.call(ms(0), 1, 1, receive(1, 0));
    scenario.faults.push(fault(FaultKind::DelayHellos, Rails::One(1), ms(0), ms(10)));
    scenario.faults.push(fault(SUSPEND, Rails::All, ms(5), ms(100_000)));
    let outcome = run(&scenario);
    assert!(count(&outcome, "hello_late") > 0 && count(&outcome, "suspended_past_refusal") > 0);
    assert_eq!(outcome.ended, []);
}

#[test]
fn o1_a_rail_is_mapped_out_for_a_peer_that_comes_back_under_its_old_name() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.call(ms(0), 0, 1, Request::Close(Some(1), ms(1000)));
    scenario.call(ms(5000), 0, 1, Request::Remove(1, ms(1000)));
    scenario.call(ms(5003), 0, 1, send(0, 0));
    scenario.faults.push(fault(FaultKind::MapOut(Some(1)), Rails::One(0), ms(5000), ms(1000)));
    assert!(times(&run(&scenario), 1)[0] > ms(6000));
}
