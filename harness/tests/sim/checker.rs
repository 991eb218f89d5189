//! The checker can fail: each lie of a driver turns a sound run into a violation.

use rerail_core::SendFlags;
use rerail_harness::sim::{Lie, Part, Rule};

use super::*;

#[track_caller]
fn assert_caught(mut scenario: Scenario, lie: Lie, rule: Rule) {
    run(&scenario);
    scenario.lie = Some(lie);
    assert_eq!(scenario.run().map(drop).map_err(|violation| violation.rule), Err(rule));
}

fn large(methods: Methods) -> Scenario {
    transfer(pair(&[GIGABYTE; 2], methods), 8, MIB)
}

fn cut_with_a_slow_fence() -> Scenario {
    let mut scenario = large(Methods::PUT);
    scenario.rails[0].fence_time = ms(100);
    scenario.faults.push(fault(FaultKind::Stall(Direction::Out), Rails::One(0), ms(1), ms(50)));
    scenario
}

#[test]
fn a_fence_that_is_reported_early_lets_memory_be_touched() {
    assert_caught(cut_with_a_slow_fence(), Lie::EarlyFence, Rule::Memory);
}

#[test]
fn a_fence_that_never_ends_stops_progress() {
    assert_caught(cut_with_a_slow_fence(), Lie::EndlessFence, Rule::Progress);
}

#[test]
fn a_chunk_that_lands_in_part_spoils_its_message() {
    assert_caught(large(Methods::empty()), Lie::ShortLanding, Rule::Intact);
}

#[test]
fn damaged_payload_that_is_passed_on_spoils_its_message() {
    for len in [100, MIB] {
        let mut scenario = transfer(pair(&[GIGABYTE; 2], Methods::empty()), 8, len);
        let damage = FaultKind::Damage(Part::Payload, Some(if len == MIB { 500 } else { 2 }));
        scenario.faults.push(fault(damage, Rails::All, ms(0), ms(100)));
        assert_caught(scenario, Lie::UncheckedPayload, Rule::Intact);
    }
}

#[test]
fn a_changed_tag_gives_a_receive_the_wrong_message() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    for (tag, len) in [(0, 1), (1 << 63, 2)] {
        scenario.call(ms(0), 0, 1, send(tag, len));
        scenario.call(ms(0), 1, 1, receive(tag, 2));
    }
    assert_caught(scenario, Lie::WrongTag, Rule::Order);
}

#[test]
fn a_region_that_stays_exposed_outlives_its_request() {
    assert_caught(large(Methods::GET), Lie::KeptRegion, Rule::Memory);
}

#[test]
fn stashes_that_are_kept_leak_and_then_pass_their_limit() {
    for (rounds, rule) in [(1, Rule::NoLeak), (20, Rule::Bounded)] {
        let mut scenario = pair(&[GIGABYTE], Methods::empty());
        scenario.peers[1].settings.unmatched_bytes = 100_000;
        for round in 0..rounds {
            scenario.call(ms(10 * round), 0, 10, send(0, 1000));
            scenario.call(ms(10 * round + 5), 1, 10, receive(0, 1000));
        }
        assert_caught(scenario, Lie::KeptStash, rule);
    }
}

#[test]
fn a_missed_pull_is_a_lost_wake_up() {
    let mut scenario = large(Methods::empty());
    scenario.audit = true;
    assert_caught(scenario, Lie::MissedPull, Rule::WakeUp);
}

#[test]
fn a_restart_with_no_fault_has_no_cause() {
    assert_caught(large(Methods::empty()), Lie::FalseAlarm, Rule::Cause);
}

#[test]
fn a_message_to_oneself_that_is_not_moved_is_spoilt() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.call(ms(0), 1, 1, send(0, 100));
    assert_caught(scenario, Lie::SkippedMove, Rule::Intact);
}

#[test]
fn a_claim_that_leaves_its_message_in_the_queue_is_seen_through() {
    let mut scenario = pair(&[GIGABYTE], Methods::empty());
    scenario.call(ms(0), 0, 1, send(0, 0));
    scenario.call(ms(5), 1, 2, Request::Claim(Receive::default(), ms(1)));
    assert_caught(scenario, Lie::LooseClaim, Rule::Order);
}

#[test]
fn a_send_that_is_called_cancelled_must_not_arrive() {
    let mut scenario = large(Methods::empty());
    scenario.call(ms(1), 0, 1, Request::CancelSend(7));
    assert_caught(scenario, Lie::FalseCancel, Rule::Cancel);
}

#[test]
fn a_link_on_a_rail_that_is_mapped_out_breaks_the_orders() {
    let mut scenario = large(Methods::empty());
    scenario.faults.push(fault(FaultKind::MapOut(None), Rails::One(0), ms(1), ms(10)));
    assert_caught(scenario, Lie::IgnoredOrder, Rule::Orders);
}

#[test]
fn chunks_for_a_receive_that_was_never_matched_are_out_of_order() {
    let mut scenario = large(Methods::empty());
    scenario.observe = true;
    assert_caught(scenario, Lie::UnseenMatch, Rule::Account);
}

#[test]
fn an_inline_frame_that_is_not_handed_back_is_missed() {
    let mut scenario = transfer(pair(&[GIGABYTE], Methods::empty()), 1, 0);
    scenario.rails[0].inline_room = 1000;
    let copied = Send { to: 1, len: 8, flags: SendFlags::COPIED, ..Send::default() };
    scenario.call(ms(6), 0, 1, Request::Send(copied));
    scenario.faults.push(fault(FaultKind::Hole(Direction::Out), Rails::All, ms(5), ms(2)));
    assert_caught(scenario, Lie::DroppedInline, Rule::Progress);
}

#[test]
fn a_lack_of_progress_comes_with_the_dumps() {
    let mut scenario = cut_with_a_slow_fence();
    scenario.lie = Some(Lie::EndlessFence);
    let dump = scenario.run().unwrap_err().dump;
    assert!(dump.contains("Fencing") && dump.contains("send "), "{dump}");
}
