//! The rings: what they cost, how they sleep, and what a peer can do to them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rerail_drivers::{Endpoint, LinkState, Message, Selector};

use crate::common::{PATIENCE, Pair, config, pattern};
use crate::{alone, connected, counter, open, segments};

#[test]
fn it_carries_while_tcp_stands_by_and_takes_3_bytes_of_a_card() {
    let _turn = alone();
    let both = || config(&["tcp:127.0.0.1", "shm"]);
    let mut pair = Pair::with(both(), both());
    assert_eq!(pair.a.card().to_bytes()[24..28], [0x20, 2, 0, 0x21]);
    pair.pass(0, 1);
    pair.until(|pair| {
        let states = pair.a.links(pair.to_b).map(|link| (pair.a.rail_name(link.local), link.state));
        states.eq([(Some("shm"), LinkState::Carrying), (Some("tcp:127.0.0.1"), LinkState::Standby)])
    });
}

#[test]
fn only_a_sleeper_is_rung_and_only_once() {
    let _turn = alone();
    let mut pair = connected();
    (1..1000).for_each(|tag| pair.pass(tag, 8));
    assert_eq!(counter(&pair.a, "doorbells") + counter(&pair.b, "doorbells"), 0);
    // A nested endpoint is armed after each turn.
    std::os::fd::AsFd::as_fd(&pair.b);
    pair.b.poll();
    for _ in 0..3 {
        pair.a.send_copy(Message::new(pair.to_b, 1), &[]).unwrap();
        pair.a.flush();
    }
    assert_eq!(counter(&pair.a, "doorbells"), 1);
}

#[test]
fn each_epoch_has_a_fresh_segment_of_1060_kib() {
    let _turn = alone();
    let mut pair = connected();
    let (before, rail) = (segments(), pair.a.rails().next().unwrap().0);
    pair.a.map_out(rail, None).unwrap();
    pair.a.map_in(rail, None).unwrap();
    pair.pass(1, 1);
    let after = segments();
    assert_eq!(after.iter().map(|segment| segment.0.len()).collect::<Vec<_>>(), [1060 << 10; 2]);
    assert!(after[0].1 == after[1].1 && after[0].1 != before[0].1);
    drop(pair);
    assert_eq!(segments(), []);
}

#[test]
fn beyond_8_links_a_segment_takes_292_kib() {
    let _turn = alone();
    // The lower identity dials.
    let mut lowest = config(&["shm"]);
    lowest.id = Some(0);
    let mut hub = Endpoint::open(lowest).unwrap();
    let mut spokes: Vec<_> = (0..10).map(|_| open()).collect();
    for spoke in &mut spokes {
        let peer = hub.add_peer(&spoke.card()).unwrap();
        hub.send_copy(Message::new(peer, 1), &[]).unwrap();
        let receive = spoke.receive(Selector::any_source(1), Vec::new()).unwrap();
        let began = std::time::Instant::now();
        while !spoke.is_complete(&receive) {
            assert!(began.elapsed() < PATIENCE);
            hub.poll();
            spoke.poll();
        }
    }
    let mapped = |kib: usize| segments().iter().filter(|it| it.0.len() == kib << 10).count();
    assert_eq!((mapped(1060), mapped(292)), (2 * 8, 2 * 2));
}

#[test]
fn idle_links_are_not_polled_and_still_deliver() {
    let _turn = alone();
    let mut hub = open();
    let mut spokes: Vec<_> = (0..64).map(|_| open()).collect();
    for tag in 0..2 {
        for spoke in &mut spokes {
            let peer = spoke.add_peer(&hub.card()).unwrap();
            spoke.send_copy(Message::new(peer, tag), &pattern(tag, 8)).unwrap();
            let receive = hub.receive(Selector::any_source(tag), vec![0; 8]).unwrap();
            let began = std::time::Instant::now();
            while !hub.is_complete(&receive) {
                assert!(began.elapsed() < PATIENCE);
                spoke.poll();
                hub.poll();
            }
            assert_eq!(hub.wait(receive).buffer, pattern(tag, 8));
        }
        let began = std::time::Instant::now();
        while counter(&hub, "links_polled") > 8 {
            assert!(began.elapsed() < PATIENCE);
            hub.sleep(Some(Duration::from_millis(10)));
        }
    }
    assert_eq!(counter(&hub, "segments"), 64);
    // Otherwise each spoke's drop would wait for a hub that nobody polls.
    let _ = hub.close(Duration::ZERO);
}

#[test]
fn a_peer_that_scribbles_causes_no_panic() {
    let _turn = alone();
    let mut state = 1_u64;
    let mut random = move || {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        state.rotate_left(32)
    };
    let mut restarts = 0;
    for round in 0..200 {
        let mut pair = connected();
        for step in 0..40 {
            let len = [8, 100, 5000, 100_000][step % 4];
            // A scribble can make a request fail, and later ones be refused.
            let _ = pair.b.receive(Selector::new(pair.to_a, 1), vec![0; len]);
            let _ = pair.a.send(Message::new(pair.to_b, 1), vec![1; len]);
            pair.a.flush();
            if let Some((range, _)) = segments().first() {
                let start = std::ptr::with_exposed_provenance::<AtomicU64>(range.start);
                // SAFETY: the segment stays mapped until the next poll, and only this thread uses it.
                let words = unsafe { std::slice::from_raw_parts(start, range.len() / 8) };
                // The head of each ring with its first slots, or the starts of the areas.
                for _ in 0..round % 50 * 4 {
                    let second_area = (range.len() + (36 << 10)) / 2;
                    let region = [0, 17_152, 36 << 10, second_area][random() as usize % 4];
                    let word = &words[region / 8 + random() as usize % 512];
                    let mask = [1 << (random() % 64), random() << 16, random()][round % 3];
                    word.fetch_xor(mask, Ordering::Relaxed);
                }
            }
            pair.b.poll();
            pair.a.poll();
        }
        restarts += pair.b.links(pair.to_a).map(|link| link.counters.restarts).sum::<u64>();
        // A drop would wait for acknowledgements from an end that nobody polls.
        let _ = pair.a.close(Duration::ZERO);
    }
    assert!(restarts > 50, "only {restarts} scribbles were noticed");
}
