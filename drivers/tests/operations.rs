//! What an operator does to a running endpoint: map rails out, suspend it, remove peers, look inside.

mod common;

use std::net::TcpStream;
use std::sync::mpsc;
use std::time::Duration;

use common::{PATIENCE, Pair, TWO_RAILS, config, pattern};
use rerail_drivers::{
    CallError, Endpoint, Error, LinkState, Message, PeerEnd, RailId, RailTuning, RequestError,
    Selector, Step, Waiting,
};

const LARGE: usize = 48 << 20;

/// Passes a large message from `a` to `b`, and calls `meanwhile` when a part has arrived.
fn interrupt(pair: &mut Pair, meanwhile: impl FnOnce(&mut Pair)) {
    let before: u64 = received(pair).iter().sum();
    let receive = pair.b.receive(Selector::new(pair.to_a, 1), vec![0; LARGE]).unwrap();
    let send = pair.a.send(Message::new(pair.to_b, 1), pattern(1, LARGE)).unwrap();
    pair.until(|pair| received(pair).iter().sum::<u64>() > before + (1 << 20));
    assert!(!pair.b.is_complete(&receive));
    meanwhile(pair);
    assert!(pair.finish_b(receive).buffer == pair.finish_a(send).buffer);
}

fn received(pair: &Pair) -> Vec<u64> {
    pair.b.links(pair.to_a).map(|link| link.counters.bytes_received).collect()
}

fn with_ids(a: u64, b: u64) -> Pair {
    let [a, b] = [a, b].map(|id| {
        let mut config = config(TWO_RAILS);
        (config.id, config.settings.refusal_timeout) = (Some(id), Duration::from_millis(50));
        config
    });
    let mut pair = Pair::with(a, b);
    pair.pass(0, 1);
    pair.until_all_links_carry();
    pair
}

/// Suspends `b` while `a` polls.
fn suspend_b(pair: &mut Pair) {
    std::thread::scope(|scope| {
        let suspending = scope.spawn(|| pair.b.suspend(PATIENCE));
        while !suspending.is_finished() {
            pair.a.poll();
        }
    });
}

#[test]
fn o1_a_rail_is_drained_and_put_back_with_no_loss() {
    for (mut pair, for_all) in [(with_ids(1, 2), true), (with_ids(2, 1), false)] {
        let (peer, mut at_mapping) = ((!for_all).then_some(pair.to_a), 0);
        interrupt(&mut pair, |pair| {
            pair.b.map_out(RailId(0), peer).unwrap();
            at_mapping = received(pair)[0];
        });
        assert_eq!(
            (received(&pair)[0], pair.b.links(pair.to_a).next().unwrap().state),
            (at_mapping, LinkState::MappedOut)
        );
        pair.b.map_in(RailId(0), peer).unwrap();
        pair.until_all_links_carry();
        pair.pass(2, 8 << 20);
        assert!(received(&pair)[0] > at_mapping);
        assert_eq!(pair.b.map_out(RailId(2), peer), Err(CallError::UnknownRail));
    }
}

#[test]
fn o3_a_suspended_endpoint_resumes_on_other_rails_with_everything_kept() {
    for mut pair in [with_ids(1, 2), with_ids(2, 1)] {
        pair.a.send_copy(Message::new(pair.to_b, 5), b"unmatched").unwrap();
        interrupt(&mut pair, |pair| {
            let port = common::first_port(&pair.b);
            suspend_b(pair);
            assert!(TcpStream::connect(port).is_err() && pair.b.rails().count() == 0);
            pair.b.send_copy(Message::new(pair.to_a, 6), b"meanwhile").unwrap();
            // Many times as long as `a` bears with a peer that refuses it.
            let dials = |pair: &Pair| {
                pair.a.links(pair.to_b).map(|link| link.counters.dials).min().unwrap()
            };
            pair.until(|pair| dials(pair) >= 9);
            assert!(
                pair.a.peer(pair.to_b).is_some_and(|peer| peer.suspended && peer.end.is_none())
            );
            assert!(matches!(
                pair.b.resume(Some(&["tcp:nothing".parse().unwrap()])),
                Err(Error::NoSuchRail { .. })
            ));
            pair.b.resume(Some(&["tcp:127.0.0.9".parse().unwrap()])).unwrap();
        });
        assert!(
            matches!(pair.b.resume(None), Err(Error::NotSuspended))
                && !pair.a.peer(pair.to_b).unwrap().suspended
        );
        let kept = pair.b.receive(Selector::any_source(5), vec![0; 9]).unwrap();
        let waited = pair.a.receive(Selector::any_source(6), vec![0; 9]).unwrap();
        assert_eq!(
            (pair.finish_b(kept).bytes(), pair.finish_a(waited).bytes()),
            (&b"unmatched"[..], &b"meanwhile"[..])
        );
    }
}

#[test]
fn o4_refusals_from_a_suspension_do_not_count_after_it() {
    let mut pair = with_ids(1, 2);
    let receive = pair.a.receive(Selector::new(pair.to_b, 1), Vec::new()).unwrap();
    suspend_b(&mut pair);
    pair.until(|pair| pair.a.links(pair.to_b).all(|link| link.counters.dials >= 9));
    pair.b.resume(Some(&["tcp:127.0.0.9".parse().unwrap()])).unwrap();
    pair.until(|pair| {
        // The turn that hears of the resume comes more than a refusal timeout after the last.
        std::thread::sleep(Duration::from_millis(60));
        !pair.a.peer(pair.to_b).unwrap().suspended
    });
    pair.b.send_copy(Message::new(pair.to_a, 1), &[]).unwrap();
    assert_eq!(pair.finish_a(receive).result.map(drop), Ok(()));
}

#[test]
fn o5_both_ends_can_be_suspended_at_once() {
    let mut pair = with_ids(1, 2);
    interrupt(&mut pair, |pair| {
        let card = pair.b.card();
        suspend_b(pair);
        pair.a.suspend(PATIENCE);
        pair.b.resume(None).and_then(|()| pair.a.resume(None)).unwrap();
        assert_eq!(pair.b.card(), card);
    });
}

#[test]
fn e6_a_removed_peer_is_freed_and_can_be_added_again() {
    for mut pair in [with_ids(1, 2), with_ids(2, 1)] {
        for _ in 0..3 {
            pair.b.send_copy(Message::new(pair.to_a, 1), b"never received").unwrap();
            pair.until(|pair| pair.a.usage().messages == 1);
            let waiting = pair.b.receive(Selector::new(pair.to_a, 1), Vec::new()).unwrap();
            pair.a.remove_peer(pair.to_b, PATIENCE).unwrap();
            assert_eq!(
                pair.finish_b(waiting).result,
                Err(RequestError::PeerEnded(PeerEnd::Closed))
            );
            pair.b.remove_peer(pair.to_a, PATIENCE).unwrap();
            pair.until(|pair| pair.a.links(pair.to_b).chain(pair.b.links(pair.to_a)).count() == 0);
            assert_eq!((pair.a.usage().messages, pair.a.usage().reserved.envelopes), (0, 0));
            let old = pair.to_b;
            (pair.to_b, pair.to_a) = (
                pair.a.add_peer(&pair.b.card()).unwrap(),
                pair.b.add_peer(&pair.a.card()).unwrap(),
            );
            pair.pass(1, 100_000);
            assert_eq!(
                (pair.a.send_copy(Message::new(old, 1), &[]), pair.a.peers().count()),
                (Err(CallError::UnknownPeer), 1)
            );
        }
    }
}

#[test]
fn s1_a_lower_class_stands_by_and_s3_weights_share_the_chunks() {
    let tuned = |class, weight| {
        let mut config = config(TWO_RAILS);
        config.tuning = vec![RailTuning::new("tcp:127.0.0.2".parse().unwrap(), class, weight)];
        config
    };
    let shares = |class, weight| {
        let mut pair = Pair::with(tuned(class, weight), tuned(class, weight));
        pair.pass(0, 0);
        pair.until(|pair| {
            pair.a
                .links(pair.to_b)
                .all(|link| matches!(link.state, LinkState::Carrying | LinkState::Standby))
        });
        let before = received(&pair);
        (0..400).for_each(|_| pair.pass(1, 40_000));
        let after = received(&pair);
        [after[0] - before[0], after[1] - before[1]].map(|bytes| bytes as f64 / 16e6)
    };
    assert_eq!(shares(1, 1), [0.0, 1.0]);
    // The first rail also has the envelopes, with a tenth of the bytes.
    let [_, heavy] = shares(0, 4);
    assert!((0.6..0.8).contains(&heavy), "{heavy}");
    assert!(Endpoint::open(tuned(0, 0)).unwrap_err().to_string().contains("`weight`"));
}

#[test]
fn a_stuck_request_says_why() {
    let mut pair = Pair::new();
    pair.a.add_context(9).unwrap();
    let send = pair.a.send(Message::new(pair.to_b, 0x2a).context(9), vec![0; 1 << 20]).unwrap();
    assert_eq!(pair.a.explain(&send), Some(Waiting::Link));
    pair.until(|pair| pair.a.explain(&send) == Some(Waiting::Receive));
    let receive = pair.b.receive(Selector::any_source(0x2a), Vec::new()).unwrap();
    assert_eq!(pair.b.explain(&receive), Some(Waiting::Message));
    let dump = pair.b.dump();
    assert!(
        dump.contains("from any peer, context 0, tag 0x2a: waits for a message that fits"),
        "{dump}"
    );
    assert!(dump.contains("context 9, tag 0x2a: waits for its context to be added"), "{dump}");
    assert!(
        dump.contains("rail 1: tcp:127.0.0.2") && dump.contains("link from rail 1 to rail 1"),
        "{dump}"
    );
    while pair.a.explain(&send) != Some(Waiting::Answer) {
        pair.a.sleep(None);
    }
}

#[test]
fn an_observer_sees_each_step_in_order() {
    let mut pair = Pair::connected();
    pair.until(|pair| pair.a.usage().sends == 0);
    let [sender, receiver] = [&mut pair.a, &mut pair.b].map(|endpoint| {
        let (steps, seen) = mpsc::channel();
        endpoint.set_observer(Some(Box::new(move |observation| _ = steps.send(observation.step))));
        seen
    });
    pair.pass(1, 1 << 20);
    pair.a.map_out(RailId(1), None).unwrap();
    let story = |steps: &mpsc::Receiver<Step>| {
        let of_requests = steps
            .try_iter()
            .filter(|step| !matches!(step, Step::Link(_, state) if *state != LinkState::Fencing));
        let mut names: Vec<_> = of_requests
            .map(|step| format!("{step:?}").split('(').next().unwrap().to_owned())
            .collect();
        names.dedup();
        names.join(" ")
    };
    assert_eq!(story(&sender), "SendStarted EnvelopePosted ChunkPosted SendCompleted Link");
    assert_eq!(
        story(&receiver),
        "ReceiveStarted ReceivePosted Arrived Matched ChunkArrived ReceiveCompleted"
    );
    pair.b.set_observer(None);
    pair.pass(1, 1);
    assert_eq!(story(&receiver), "");
}

#[test]
fn closing_a_suspended_endpoint_tells_its_peer() {
    let mut pair = with_ids(2, 1);
    let receive = pair.a.receive(Selector::new(pair.to_b, 1), Vec::new()).unwrap();
    suspend_b(&mut pair);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(pair.b.close(PATIENCE), Ok(())));
        let ended = pair.a.wait_timeout(receive, PATIENCE).unwrap();
        assert_eq!(ended.result, Err(RequestError::PeerEnded(PeerEnd::Closed)));
    });
}
