//! Ends that cannot be dialled, and peers that cannot be reached.

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Returns two peers on two rails like TCP, with each way in which one of them can be undialable
/// on `rails`. The number is that peer's.
fn firewalls(rails: Rails) -> impl Iterator<Item = (usize, Scenario)> {
    let kinds = [FaultKind::DropDials, FaultKind::Refuse].into_iter();
    kinds.flat_map(|kind| [(kind, 0), (kind, 1)]).map(move |(kind, hidden)| {
        let mut scenario = pair(&[GIGABYTE; 2], Methods::empty());
        scenario.rails.iter_mut().for_each(|rail| rail.keepalive_time = Some(ms(10_000)));
        scenario.faults.push(Fault { peer: Some(hidden), ..fault(kind, rails, ms(0), HOUR) });
        (hidden, scenario)
    })
}

/// Adds a message whose receive names no peer, and so gives its end no reason to dial.
fn message(scenario: &mut Scenario, at: Duration, from: usize, len: u64) {
    scenario.call(at, from, 1, Request::Send(Send { to: 1 - from, len, ..Send::default() }));
    let receive = Receive { capacity: len, ..Receive::default() };
    scenario.call(ms(0), 1 - from, 1, Request::Receive(receive));
}

#[test]
fn r10_first_contact_through_a_firewall_takes_milliseconds() {
    for (hidden, mut scenario) in firewalls(Rails::All) {
        message(&mut scenario, ms(0), hidden, 8);
        for both_have_work in [false, true] {
            if both_have_work {
                message(&mut scenario, ms(0), 1 - hidden, 8);
            }
            let outcome = run(&scenario);
            let done = *times(&outcome, 1 + u32::from(both_have_work)).last().unwrap();
            assert!(done < ms(5), "{:?}: {done:?}", scenario.faults);
            assert_eq!(total(&outcome, &[0, 1], |link| link.restarts), 0);
        }
    }
}

#[test]
fn r7_a_rail_that_only_one_end_can_dial_carries_data_beside_another() {
    for (rail, from) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        for (_, mut scenario) in firewalls(Rails::One(rail)) {
            message(&mut scenario, ms(0), from, 8);
            message(&mut scenario, ms(70), from, 16 * MIB);
            let carried = total(&run(&scenario), &[rail as u8], |link| link.bytes_received);
            assert!(carried > 7 * MIB, "from {from}, {:?}: {carried}", scenario.faults);
        }
    }
}

#[test]
fn r11_links_return_after_a_reset_whichever_end_has_the_work() {
    for (reset_at, from) in [(100, 0), (100, 1), (60_000, 0), (60_000, 1)] {
        for (hidden, mut scenario) in firewalls(Rails::All) {
            message(&mut scenario, ms(0), hidden, 8);
            scenario.faults.push(fault(FaultKind::Reset, Rails::All, ms(reset_at), ms(0)));
            message(&mut scenario, ms(reset_at), from, 8);
            let took = times(&run(&scenario), 2)[1] - ms(reset_at);
            assert!(took < ms(70), "from {from}, {:?}: {took:?}", scenario.faults);
        }
    }
}

#[test]
fn r11_an_idle_end_learns_from_its_transport_of_links_that_were_dropped_unheard() {
    for (hidden, mut scenario) in firewalls(Rails::All) {
        message(&mut scenario, ms(0), hidden, 8);
        let down = fault(FaultKind::Down, Rails::All, ms(60_000), ms(100));
        scenario.faults.push(Fault { peer: Some(1 - hidden), ..down });
        message(&mut scenario, ms(61_000), 1 - hidden, 8);
        let done = times(&run(&scenario), 2)[1];
        assert!((ms(70_000)..ms(70_100)).contains(&done), "{:?}: {done:?}", scenario.faults);
    }
}

#[test]
fn r11_an_idle_end_dials_a_dead_peer_seldom_and_does_not_give_it_up() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.peers[0].settings.refusal_timeout = ms(100);
    message(&mut scenario, ms(0), 0, 8);
    scenario
        .faults
        .push(Fault { peer: Some(1), ..fault(FaultKind::Kill, Rails::All, ms(9000), HOUR) });
    let outcome = run(&scenario);
    assert!((350..380).contains(&count(&outcome, "dialled_while_idle")), "{:?}", outcome.coverage);
    assert_eq!((outcome.ended, outcome.unreachable), (vec![], vec![]));
}

#[test]
fn r10_a_tidy_network_has_no_dial_in_earnest_from_the_end_that_knocks() {
    for (methods, latency) in METHODS.into_iter().flat_map(|it| [(it, us(2)), (it, ms(20))]) {
        for senders in [&[0][..], &[1], &[0, 1]] {
            let mut scenario = pair(&[GIGABYTE; 2], methods);
            scenario.rails.iter_mut().for_each(|rail| rail.latency = latency);
            senders.iter().for_each(|&from| message(&mut scenario, ms(0), from, 8));
            let outcome = run(&scenario);
            let epochs: Vec<_> = outcome.links.iter().map(|(_, link)| link.epoch).collect();
            assert_eq!(epochs, [2; 4], "{methods:?} {latency:?} {senders:?}");
        }
    }
}

#[test]
fn h8_an_unreachable_peer_is_reported_soon_and_then_at_doubling_intervals() {
    use FaultKind::{Down, DropLarge, Hole, Refuse};
    let (cuts, outage) = ([Down, Hole(Direction::Both)], ms(40_000));
    let from_the_start =
        cuts.into_iter().chain([Refuse, DropLarge(1500)]).map(|kind| (kind, ms(0)));
    let later = cuts.into_iter().flat_map(|kind| [10, 130, 251].map(|at| (kind, ms(at))));
    for (kind, at) in from_the_start.chain(later) {
        let mut scenario = pair(&[GIGABYTE; 2], Methods::empty());
        scenario.call(
            ms(0),
            0,
            1,
            Request::Receive(Receive { from: Some(1), ..Receive::default() }),
        );
        scenario.faults.push(Fault { peer: Some(1), ..fault(kind, Rails::All, at, outage) });
        let reports: Vec<_> = run(&scenario).unreachable.iter().map(|&time| time - at).collect();
        assert!(reports.len() == 6 && reports[0] < ms(1500), "{kind:?} at {at:?}: {reports:?}");
        let doubles = |three: &[Duration]| three[2] - three[1] > (three[1] - three[0]) * 3 / 2;
        assert!(reports.windows(3).all(doubles), "{kind:?} at {at:?}: {reports:?}");
    }
}

#[test]
fn h8_a_peer_that_is_busy_or_suspended_is_not_unreachable() {
    for (kind, at) in
        [(FaultKind::Sleep, 0), (FaultKind::Sleep, 2), (FaultKind::Suspend(ms(100)), 2)]
    {
        for peer in [0, 1] {
            let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 16, MIB);
            scenario
                .faults
                .push(Fault { peer: Some(peer), ..fault(kind, Rails::All, ms(at), ms(600_000)) });
            let outcome = run(&scenario);
            assert!(times(&outcome, 16)[15] > ms(600_000));
            assert_eq!(outcome.unreachable, [], "{kind:?} at peer {peer}, from {at} ms");
        }
    }
}
