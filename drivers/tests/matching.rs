//! Probes, claims, cancels, contexts and sends to oneself, through `Endpoint`.

mod common;

use common::{PATIENCE, Pair, TWO_RAILS, config, pattern};
use rerail_drivers::{
    CallError, Endpoint, Message, PeerEnd, RequestError, Selector, SendFlags, Strided, Waiting,
};

#[test]
fn m7_a_claimed_message_goes_to_its_claimer_alone() {
    let mut pair = Pair::connected();
    let any = Selector::any_source(0).ignore(u64::MAX);
    assert_eq!(pair.b.probe(any), Ok(None));
    let sends = [1 << 20, 5, 1 << 20, 7]
        .map(|len| pair.a.send(Message::new(pair.to_b, len), pattern(len, len as usize)).unwrap());
    pair.until(|pair| pair.b.usage().messages == 4);
    assert_eq!(
        pair.b.wait_probe(any, Some(PATIENCE)).unwrap().map(|envelope| envelope.len),
        Some(1 << 20)
    );
    let (claim, _) = pair.b.claim(any).unwrap().unwrap();
    let other = pair.b.receive(any, vec![0; 9]).unwrap();
    assert_eq!(pair.finish_b(other).bytes(), pattern(5, 5));
    let claimed = pair.b.receive_claimed(claim, vec![0; 1 << 20]).unwrap();
    assert_eq!(pair.b.receive_claimed(claim, vec![1]).unwrap_err().error, CallError::UnknownClaim);
    assert!(pair.finish_b(claimed).buffer == pattern(1 << 20, 1 << 20));
    let (unwanted, _) = pair.b.claim(any).unwrap().unwrap();
    drop(pair.b.receive_claimed(unwanted, Vec::new()).unwrap());
    let ((last, _), mut bytes) = (pair.b.claim(any).unwrap().unwrap(), [0; 7]);
    // SAFETY: the bytes are left alone until the request is complete.
    let raw = unsafe { pair.b.receive_claimed_raw(last, bytes.as_mut_ptr(), 7) }.unwrap();
    assert!(pair.finish_b(raw).result.is_ok() && bytes[..] == pattern(7, 7));
    assert!(sends.into_iter().all(|send| pair.finish_a(send).result.is_ok()));
}

#[test]
fn m8_a_receive_is_either_cancelled_and_untouched_or_delivered() {
    let mut pair = Pair::connected();
    let mut outcomes = [0, 0];
    for (turns, len) in (0..6).flat_map(|turns| [(turns, 8), (turns, 1 << 20)]) {
        let selector = Selector::new(pair.to_a, 1);
        let receive = pair.b.receive(selector, vec![0; len]).unwrap();
        let send = pair.a.send(Message::new(pair.to_b, 1), pattern(1, len)).unwrap();
        let arrived = pair.b.peer(pair.to_a).unwrap().messages_received;
        (0..turns).for_each(|_| pair.b.poll());
        pair.until(|pair| turns < 5 || pair.b.peer(pair.to_a).unwrap().messages_received > arrived);
        let cancelled = pair.b.cancel(&receive);
        let mut received = pair.finish_b(receive);
        if cancelled {
            assert!(
                received.result == Err(RequestError::Cancelled) && received.buffer == vec![0; len]
            );
            let again = pair.b.receive(selector, received.buffer).unwrap();
            received = pair.finish_b(again);
        }
        assert!(received.bytes() == pattern(1, len) && pair.finish_a(send).result.is_ok());
        outcomes[usize::from(cancelled)] += 1;
    }
    assert!(
        outcomes[0] > 0 && outcomes[1] > 0 && pair.b.probe(Selector::any_source(1)) == Ok(None)
    );
}

#[test]
fn m8_a_send_is_cancelled_only_before_it_leaves() {
    let mut pair = Pair::new();
    let [first, second, third] = [1, 2, 3]
        .map(|seed| pair.a.send(Message::new(pair.to_b, 1), pattern(seed, 99_999)).unwrap());
    assert!(pair.a.cancel(&second) && !pair.a.cancel(&second));
    assert_eq!(pair.a.wait(second).result, Err(RequestError::Cancelled));
    pair.until(|pair| pair.b.usage().messages == 2);
    assert!(!pair.a.cancel(&third));
    for send in [first, third] {
        let receive = pair.b.receive(Selector::any_source(1), vec![0; 99_999]).unwrap();
        assert!(pair.finish_b(receive).buffer == pair.finish_a(send).buffer);
    }
}

#[test]
fn m9_messages_wait_for_their_context_in_order() {
    let mut pair = Pair::connected();
    let (message, selector) = (
        Message::new(pair.to_b, 1).context(7).flags(SendFlags::READY),
        Selector::any_source(1).context(7),
    );
    assert_eq!(pair.a.send_copy(message, &[0]), Err(CallError::UnknownContext));
    pair.a.add_context(7).unwrap();
    (1..=3).for_each(|byte| pair.a.send_copy(message, &[byte]).unwrap());
    pair.pass(1, 100);
    assert_eq!(pair.b.probe(selector), Err(CallError::UnknownContext));
    for byte in 1..=3 {
        pair.b.add_context(7).unwrap();
        let receive = pair.b.receive(selector, vec![0]).unwrap();
        assert_eq!(
            (pair.b.remove_context(7), pair.b.remove_context(7)),
            (Ok(()), Err(CallError::UnknownContext))
        );
        assert_eq!(pair.finish_b(receive).buffer, [byte]);
    }
}

#[test]
fn m10_an_endpoint_sends_to_itself() {
    let mut endpoint = Endpoint::open(config(TWO_RAILS)).unwrap();
    let own = endpoint.add_peer(&endpoint.card()).unwrap();
    let (message, selector) = (Message::new(own, 1), Selector::new(own, 1));
    for len in [0, 8, 1 << 20] {
        let early = endpoint.receive(selector, vec![0; len]).unwrap();
        let column = Strided::new(pattern(1, 2 * len), 0, 1, 2, len).unwrap();
        let first = endpoint.send(message, column).unwrap();
        let second =
            endpoint.send(message.flags(SendFlags::SYNCHRONOUS), pattern(2, len + 1)).unwrap();
        assert!(
            endpoint.wait(early).buffer.into_iter().eq(pattern(1, 2 * len).into_iter().step_by(2))
        );
        assert!(endpoint.wait(first).result.is_ok() && !endpoint.is_complete(&second));
        let late = endpoint.receive(selector, vec![0; len]).unwrap();
        let late = endpoint.wait(late);
        assert!(
            matches!(late.result, Err(RequestError::Truncated(_)))
                && late.buffer == pattern(2, len)
        );
        assert_eq!(endpoint.wait(second).result, Ok(()));
    }
    assert_eq!(
        (endpoint.usage().messages, endpoint.buffers_held(), endpoint.links(own).count()),
        (0, 0, 0)
    );
    assert_eq!(endpoint.close(PATIENCE), Ok(()));
}

#[test]
fn p3_a_flood_stays_within_the_limit_and_p5_its_last_message_can_still_be_had() {
    let mut small = config(TWO_RAILS);
    (small.settings.unmatched_messages, small.settings.unmatched_bytes) = (40_000, 100_000);
    let mut pair = Pair::with(config(TWO_RAILS), small);
    (0..30_000).for_each(|tag| {
        pair.a.send_copy(Message::new(pair.to_b, tag), &tag.to_le_bytes()).unwrap()
    });
    pair.until(|pair| pair.b.usage().messages >= 20_000);
    pair.until(|pair| {
        pair.a.links(pair.to_b).all(|link| link.frames_sent - link.frames_counted < 9)
    });
    let stored = pair.b.peer(pair.to_a).unwrap().stored;
    assert!(stored.envelopes == 20_000 && stored.bytes <= 50_000, "{stored:?}");
    for tag in (0..30_000).rev() {
        let receive = pair.b.receive(Selector::new(pair.to_a, tag), vec![0; 8]).unwrap();
        assert_eq!(pair.finish_b(receive).buffer, tag.to_le_bytes());
    }
}

#[test]
fn p5_a_receive_that_a_full_table_blocks_says_so() {
    let mut tiny = config(TWO_RAILS);
    (tiny.settings.unmatched_messages, tiny.settings.idle_timeout) =
        (8, std::time::Duration::from_millis(5));
    let mut pair = Pair::with(config(TWO_RAILS), tiny);
    (0..9).for_each(|tag| pair.a.send_copy(Message::new(pair.to_b, tag), &[]).unwrap());
    let last = pair.b.receive(Selector::any_source(8), Vec::new()).unwrap();
    pair.until(|pair| pair.b.explain(&last) == Some(Waiting::Exhausted));
    assert!(pair.b.peer(pair.to_a).unwrap().exhausted);
    drop(pair.b.receive(Selector::any_source(0), Vec::new()).unwrap());
    assert!(pair.finish_b(last).result.is_ok() && !pair.b.peer(pair.to_a).unwrap().exhausted);
}

#[test]
fn m10_an_unreceived_message_to_oneself_ends_with_the_close() {
    let mut endpoint = Endpoint::open(config(TWO_RAILS)).unwrap();
    let own = endpoint.add_peer(&endpoint.card()).unwrap();
    (0..2).for_each(|_| endpoint.send_copy(Message::new(own, 1), b"late").unwrap());
    assert_eq!(endpoint.close(std::time::Duration::ZERO), Err(PeerEnd::CloseTimedOut));
    let receive = endpoint.receive(Selector::new(own, 1), vec![0; 4]).unwrap();
    assert_eq!(endpoint.wait(receive).result, Err(RequestError::PeerEnded(PeerEnd::CloseTimedOut)));
    endpoint.remove_peer(own, PATIENCE).unwrap();
    while endpoint.usage().messages > 0 {
        endpoint.sleep(None);
    }
}

#[test]
fn m6_a_send_in_place_completes_at_the_count_and_needs_no_match() {
    let mut pair = Pair::connected();
    let message = Message::new(pair.to_b, 1).flags(rerail_drivers::SendFlags::IN_PLACE);
    let send = pair.a.send(message, vec![7]).unwrap();
    pair.a.poll();
    assert!(!pair.a.is_complete(&send));
    assert!(pair.finish_a(send).result.is_ok());
    assert!(pair.b.probe(Selector::new(pair.to_a, 1)).unwrap().is_some());
}
