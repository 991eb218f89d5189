//! The kinds of buffer and of request, over real sockets.

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use common::{PATIENCE, Pair, pattern};
use rerail_drivers::{
    CallError, Layout, Limit, Message, Persistent, Scattered, Selector, SendFlags, Strided,
};

/// Reverses each 8 bytes on the way, as a change of byte order does.
struct Swapped(Vec<u8>);

impl Layout for Swapped {
    fn packed_len(&self) -> usize {
        self.0.len()
    }

    fn pack(&self, offset: usize, out: &mut [u8]) {
        (offset..).zip(out).for_each(|(at, byte)| *byte = self.0[at ^ 7]);
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        (offset..).zip(bytes).for_each(|(at, byte)| self.0[at ^ 7] = *byte);
    }
}

fn strided(len: usize, block: usize) -> Strided {
    Strided::new(vec![0xee; 2 * len + 8], 3, block, 2 * block - 1, len / block).unwrap()
}

fn scattered(mut len: usize) -> Scattered {
    let sizes = [0, 1, 5000, 17, 70_000, 2048].into_iter().cycle();
    let mut piece = |size: usize| (len > 0).then(|| size.min(len)).inspect(|size| len -= size);
    Scattered::new(sizes.map_while(&mut piece).map(|size| vec![0; size]).collect())
}

fn packed(layout: &impl Layout) -> Vec<u8> {
    let mut bytes = vec![0; layout.packed_len()];
    layout.pack(0, &mut bytes);
    bytes
}

fn pass<B: Layout>(pair: &mut Pair, mut from: impl Layout, to: B) -> B {
    let bytes = pattern(3, from.packed_len());
    from.unpack(0, &bytes);
    let send = pair.a.send(Message::new(pair.to_b, 1), from).unwrap();
    let receive = pair.b.receive(Selector::new(pair.to_a, 1), to).unwrap();
    assert_eq!(pair.finish_a(send).result, Ok(()));
    let received = pair.finish_b(receive);
    assert!(received.result.is_ok() && packed(&received.buffer) == bytes, "{} bytes", bytes.len());
    received.buffer
}

fn pass_to_every_layout<B: Layout>(pair: &mut Pair, len: usize, from: impl Fn() -> B) {
    pass(pair, from(), vec![0; len]);
    pass(pair, from(), scattered(len));
    pass(pair, from(), Swapped(vec![0; len]));
    for block in [8, len / 8] {
        let bytes = pass(pair, from(), strided(len, block)).into_inner();
        let mut gaps =
            bytes[3..].chunks(2 * block - 1).flat_map(|stride| stride.iter().skip(block));
        assert!(gaps.all(|&byte| byte == 0xee));
    }
}

#[test]
fn any_layout_can_send_to_any_other() {
    let mut pair = Pair::connected();
    for len in [64, 24_000, 3_000_000] {
        pass_to_every_layout(&mut pair, len, || vec![0; len]);
        pass_to_every_layout(&mut pair, len, || strided(len, 4));
        pass_to_every_layout(&mut pair, len, || strided(len, len / 4));
        pass_to_every_layout(&mut pair, len, || scattered(len));
        pass_to_every_layout(&mut pair, len, || Swapped(vec![0; len]));
    }
}

#[test]
fn buffered_sends_live_in_the_attached_buffer() {
    let mut pair = Pair::connected();
    let (message, len) = (Message::new(pair.to_b, 1), 400_000);
    assert_eq!(pair.a.send_buffered(message, &vec![0]), Err(CallError::TooLong));
    assert_eq!(pair.a.attach(vec![0; 1_000_000]), Ok(()));
    assert_eq!(pair.a.attach(vec![1]), Err(vec![1]));
    let sent = [1, 2, 3].map(|seed| pair.a.send_buffered(message, &pattern(seed, len)));
    assert_eq!(sent, [Ok(()), Ok(()), Err(CallError::Full(Limit::AttachedBuffer))]);
    assert_eq!(pair.a.detach(Some(Duration::ZERO)), None);
    for seed in [1, 2, 3] {
        let receive = pair.b.receive(Selector::new(pair.to_a, 1), vec![0; len]).unwrap();
        assert!(pair.finish_b(receive).buffer == pattern(seed, len));
        pair.until(|pair| seed > 1 || pair.a.send_buffered(message, &pattern(3, len)).is_ok());
    }
    let mut again = Persistent::send_buffered(message, vec![7]);
    assert_eq!((again.start(&mut pair.a), again.wait(&mut pair.a)), (Ok(()), Some(Ok(()))));
    pair.until(|pair| pair.a.usage().sends == 0);
    assert_eq!(pair.a.detach(Some(PATIENCE)).map(|buffer| buffer.len()), Some(1_000_000));
}

#[test]
fn persistent_requests_start_again_and_again() {
    let mut pair = Pair::connected();
    let mut send = Persistent::send(Message::new(pair.to_b, 1), vec![0; 100_000]);
    let mut receive = Persistent::receive(Selector::new(pair.to_a, 1), vec![0; 100_000]);
    assert_eq!(send.wait(&mut pair.a), None);
    for round in 1..4 {
        send.buffer().unwrap().fill(round);
        assert_eq!((send.start(&mut pair.a), receive.start(&mut pair.b)), (Ok(()), Ok(())));
        assert_eq!((send.start(&mut pair.a), send.buffer()), (Err(CallError::Busy), None));
        pair.until(|pair| pair.a.is_complete(send.request().unwrap()));
        assert!(
            send.wait(&mut pair.a).unwrap().is_ok() && receive.wait(&mut pair.b).unwrap().is_ok()
        );
        assert!(receive.buffer().unwrap().iter().all(|&byte| byte == round));
    }
}

#[test]
fn watched_requests_yield_their_tokens_as_they_complete() {
    let mut pair = Pair::connected();
    let receives =
        [0, 1, 2].map(|tag| pair.b.receive(Selector::new(pair.to_a, tag), Vec::new()).unwrap());
    (10..).zip(&receives).for_each(|(token, receive)| pair.b.watch(receive, token));
    for tag in [2, 0] {
        pair.a.send_copy(Message::new(pair.to_b, tag), &[]).unwrap();
        pair.until(|pair| pair.b.is_complete(&receives[tag as usize]));
    }
    assert_eq!([(); 3].map(|()| pair.b.next_completed()), [Some(12), Some(10), None]);
    let [_, unmatched, _] = receives;
    assert!(pair.b.wait_timeout(unmatched, Duration::from_millis(1)).is_err());
}

struct Broken(usize);

impl Layout for Broken {
    fn packed_len(&self) -> usize {
        self.0
    }

    fn pack(&self, _: usize, _: &mut [u8]) {
        panic!("cannot pack");
    }

    fn unpack(&mut self, _: usize, _: &[u8]) {}
}

#[test]
fn a_layout_that_panics_spoils_no_other_message() {
    let panics = |call: &mut dyn FnMut()| catch_unwind(AssertUnwindSafe(call)).is_err();
    let mut pair = Pair::connected();
    let message = Message::new(pair.to_b, 1);
    // While it is copied, the engine knows nothing of it.
    assert!(panics(&mut || drop(pair.a.send(message, Broken(8)))));
    pair.pass(1, 8);
    // Later, a frame is half written, so the endpoint stops.
    assert!(panics(&mut || {
        drop(pair.a.send(message.flags(SendFlags::SYNCHRONOUS), Broken(8)));
        pair.a.flush();
    }));
    assert!(panics(&mut || pair.a.poll()));
}
