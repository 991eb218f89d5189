//! What `Endpoint` does with messages, over real sockets.

mod common;

use common::{Pair, TWO_RAILS, config, pattern};
use rerail_drivers::{CallError, Limit, Message, RequestError, Selector, SendFlags};

/// Zero, and each side of every length at which the core or the driver changes its ways.
fn lengths() -> impl Iterator<Item = usize> {
    [1, 1024, 4096, 4584, 32 << 10, 64 << 10, (64 + 4) << 10, 1 << 20, 5 << 20]
        .into_iter()
        .flat_map(|len| len - 1..=len + 1)
}

#[test]
fn every_length_arrives_over_ipv4_and_ipv6() {
    for rails in [TWO_RAILS, &["tcp:::1"], &["tcp:127.0.0.1", "tcp:::1"]] {
        let mut pair = Pair::with(config(rails), config(rails));
        lengths().for_each(|len| pair.pass(len as u64, len));
        assert_eq!(pair.a.links(pair.to_b).count(), rails.len());
    }
}

#[test]
fn m1_messages_that_wait_for_their_receives_keep_their_order() {
    let mut pair = Pair::new();
    let sends: Vec<_> = lengths()
        .map(|len| pair.a.send(Message::new(pair.to_b, 1), pattern(2, len)).unwrap())
        .collect();
    pair.until(|pair| pair.b.usage().messages as usize == sends.len());
    for len in lengths() {
        let receive =
            pair.b.receive(Selector::any_source(0).ignore(u64::MAX), vec![0; 6 << 20]).unwrap();
        assert!(pair.finish_b(receive).bytes() == pattern(2, len), "{len} bytes");
    }
    assert!(sends.into_iter().all(|send| pair.finish_a(send).result.is_ok()));
}

#[test]
fn m5_a_short_buffer_is_filled_and_the_next_message_is_whole() {
    let mut pair = Pair::new();
    for (len, room) in [(100, 0), (100, 99), (1 << 20, 10), (1 << 20, 500_000)] {
        let mut buffer = vec![0xee; room + 16];
        // SAFETY: the buffer is left alone until the receive is complete.
        let receive =
            unsafe { pair.b.receive_raw(Selector::new(pair.to_a, 1), buffer.as_mut_ptr(), room) }
                .unwrap();
        let send = pair.a.send(Message::new(pair.to_b, 1), pattern(1, len)).unwrap();
        assert!(
            matches!(pair.finish_b(receive).result, Err(RequestError::Truncated(envelope)) if envelope.len == len as u64)
        );
        assert!(buffer[..room] == pattern(1, room) && buffer[room..] == [0xee; 16]);
        assert_eq!(pair.finish_a(send).result, Ok(()));
        pair.pass(1, len);
    }
}

#[test]
fn m6_a_synchronous_send_waits_for_its_match() {
    let mut pair = Pair::connected();
    pair.a.add_context(3).and(pair.b.add_context(3)).unwrap();
    let message = Message::new(pair.to_b, 5).context(3).data(99).flags(SendFlags::SYNCHRONOUS);
    let send = pair.a.send(message, vec![1]).unwrap();
    pair.pass(6, 1);
    assert!(!pair.a.is_complete(&send));
    let receive = pair.b.receive(Selector::new(pair.to_a, 5).context(3), vec![0]).unwrap();
    let envelope = pair.finish_b(receive).result.unwrap();
    assert_eq!(
        (envelope.source, envelope.context, envelope.tag, envelope.data),
        (pair.to_a, 3, 5, Some(99))
    );
    // The receiver polls no more: its Done left before its receive was reported.
    assert_eq!(pair.a.wait(send).result, Ok(()));
}

#[test]
fn s3_a_large_message_uses_both_rails() {
    let mut pair = Pair::connected();
    pair.pass(1, 32 << 20);
    assert!(pair.b.links(pair.to_a).all(|link| link.counters.bytes_received > 1 << 20));
}

#[test]
fn a_send_outlives_its_handle() {
    let mut pair = Pair::new();
    drop(pair.a.send(Message::new(pair.to_b, 1), pattern(1, 1 << 20)).unwrap());
    std::mem::forget(pair.a.send(Message::new(pair.to_b, 1), pattern(2, 1 << 20)).unwrap());
    for seed in [1, 2] {
        let receive = pair.b.receive(Selector::new(pair.to_a, 1), vec![0; 1 << 20]).unwrap();
        assert!(pair.finish_b(receive).buffer == pattern(seed, 1 << 20));
    }
    // Only the forgotten handle's buffer is left.
    pair.until(|pair| pair.a.usage().sends == 0 && pair.a.buffers_held() == 1);
}

#[test]
fn copies_stay_within_their_limit() {
    let mut small = config(TWO_RAILS);
    small.copy_limit = 1000;
    let mut pair = Pair::with(small, config(TWO_RAILS));
    let message = Message::new(pair.to_b, 1);
    assert_eq!(pair.a.send_copy(message, &[0; 600]), Ok(()));
    assert_eq!(pair.a.send_copy(message, &[0; 600]), Err(CallError::Full(Limit::Copies)));
    let uncopied = pair.a.send(message, vec![0; 600]).unwrap();
    assert!(!pair.a.is_complete(&uncopied));
    assert_eq!(pair.finish_a(uncopied).result, Ok(()));
    assert_eq!(pair.a.send_copy(message, &[0; 600]), Ok(()));
}

#[test]
fn c4_ends_with_different_settings_and_rails_interoperate() {
    let mut small = config(&["tcp:127.0.0.3"]);
    (small.settings.eager_limit, small.settings.chunk_size) = (100, 3000);
    let mut large = config(TWO_RAILS);
    large.settings.eager_limit = 1 << 20;
    for (a, b) in [(small.clone(), large.clone()), (large.clone(), small), (large.clone(), large)] {
        let mut pair = Pair::with(a, b);
        lengths().for_each(|len| pair.pass(1, len));
    }
}
