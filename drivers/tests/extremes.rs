//! Very long messages, very many, and both ends short of credit, over real sockets.

mod common;

use std::cell::Cell;

use common::{Pair, TWO_RAILS, config, pattern};
use rerail_drivers::{Layout, Message, RailId, Selector};

/// No power of two, so that a truncated offset shows.
const PERIOD: usize = 1_000_003;

/// A message that repeats one block, and so can be longer than memory. As a receive, it checks what comes.
struct Repeated {
    len: usize,
    block: Vec<u8>,
    checked: usize,
}

impl Layout for Repeated {
    fn packed_len(&self) -> usize {
        self.len
    }

    fn pack(&self, offset: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.run(offset)[..out.len()]);
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        assert!(bytes == &self.run(offset)[..bytes.len()], "wrong bytes at {offset}");
        self.checked += bytes.len();
    }

    fn run(&self, offset: usize) -> &[u8] {
        &self.block[offset % PERIOD..]
    }
}

#[test]
fn a_message_above_4_gib_arrives_through_a_cut() {
    let mut pair = Pair::connected();
    let len = (4 << 30) + 12_345;
    let [from, to] =
        [(); 2].map(|()| Repeated { len, block: pattern(1, PERIOD).repeat(2), checked: 0 });
    let receive = pair.b.receive(Selector::new(pair.to_a, 1), to).unwrap();
    let send = pair.a.send(Message::new(pair.to_b, 1), from).unwrap();
    for gib in 1..=3 {
        pair.until(|pair| {
            pair.b.links(pair.to_a).map(|link| link.counters.bytes_received).sum::<u64>()
                > gib << 30
        });
    }
    pair.b.map_out(RailId(1), None).unwrap();
    assert_eq!(pair.finish_a(send).result, Ok(()));
    let received = pair.finish_b(receive);
    assert_eq!(received.result.map(|envelope| envelope.len), Ok(len as u64));
    assert!(received.buffer.checked >= len);
    let resent: u64 = pair.a.links(pair.to_b).map(|link| link.counters.bytes_resent).sum();
    assert!(resent < 64 << 20, "{resent}");
}

/// Counts the bytes that pass through `pack` and `unpack`, and not straight to or from the socket.
struct Watched(Vec<u8>, Cell<usize>);

impl Layout for Watched {
    fn packed_len(&self) -> usize {
        self.0.len()
    }

    fn pack(&self, offset: usize, out: &mut [u8]) {
        self.1.set(self.1.get() + out.len());
        self.0.pack(offset, out);
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        *self.1.get_mut() += bytes.len();
        self.0.unpack(offset, bytes);
    }

    fn run(&self, offset: usize) -> &[u8] {
        self.0.run(offset)
    }

    fn run_mut(&mut self, offset: usize) -> &mut [u8] {
        self.0.run_mut(offset)
    }
}

#[test]
fn bulk_payload_is_not_copied() {
    let mut pair = Pair::connected();
    let len = 64 << 20;
    let receive =
        pair.b.receive(Selector::new(pair.to_a, 1), Watched(vec![0; len], Cell::new(0))).unwrap();
    let send =
        pair.a.send(Message::new(pair.to_b, 1), Watched(pattern(1, len), Cell::new(0))).unwrap();
    let (sent, received) = (pair.finish_a(send).buffer, pair.finish_b(receive).buffer);
    assert!(sent.0 == received.0);
    // Only a short last chunk is copied out, and what a read took in before it met a chunk's header.
    assert!(sent.1.get() <= 1024 && received.1.get() < len / 10, "{:?}, {:?}", sent.1, received.1);
}

#[test]
fn w3_order_holds_past_the_wrap_while_both_ends_run_out_of_credit() {
    let mut tight = config(TWO_RAILS);
    (tight.settings.unmatched_messages, tight.settings.unmatched_bytes) = (64, 256);
    let mut pair = Pair::with(tight.clone(), tight);
    for number in 0..70_000_u32 {
        pair.a.send_copy(Message::new(pair.to_b, 1), &number.to_le_bytes()).unwrap();
        pair.b.send_copy(Message::new(pair.to_a, 1), &number.to_le_bytes()).unwrap();
    }
    for number in 0..70_000_u32 {
        match number % 10_000 {
            1000 => pair.a.map_out(RailId(0), None).unwrap(),
            2000 => pair.a.map_in(RailId(0), None).unwrap(),
            _ => {}
        }
        let at_a = pair.a.receive(Selector::new(pair.to_b, 1), vec![0; 4]).unwrap();
        let at_b = pair.b.receive(Selector::new(pair.to_a, 1), vec![0; 4]).unwrap();
        assert_eq!(
            [pair.finish_a(at_a).buffer, pair.finish_b(at_b).buffer],
            [number.to_le_bytes(); 2]
        );
    }
    for end in [&pair.a, &pair.b] {
        assert!(end.detours().any(|(path, count)| path == "no_envelope_credit" && count > 0));
    }
}
