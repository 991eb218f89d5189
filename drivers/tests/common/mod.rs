//! Two endpoints on loopback, polled in turn by one thread.

#![allow(dead_code, reason = "each test file uses a part")]

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rerail_drivers::{
    Completed, Config, Endpoint, Layout, LinkState, Message, PeerId, Request, Selector,
};

pub const TWO_RAILS: &[&str] = &["tcp:127.0.0.1", "tcp:127.0.0.2"];

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn config(rails: &[&str]) -> Config {
    let mut config = Config::default();
    config.rails = rails.iter().map(|rail| rail.parse().unwrap()).collect();
    config
}

/// Bytes that differ with `seed` and show any shift.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    (0..len as u64)
        .map(|at| ((at ^ seed << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}

/// Where an endpoint listens on its first rail, which must be 127.0.0.1.
pub fn first_port(endpoint: &Endpoint) -> SocketAddr {
    let card = endpoint.card().to_bytes();
    let at = card.windows(6).rposition(|it| it == [1, 6, 127, 0, 0, 1]).unwrap() + 6;
    SocketAddr::from(([127, 0, 0, 1], u16::from_le_bytes([card[at], card[at + 1]])))
}

/// Returns a message in the framing that has checksums, as a proof is sent.
pub fn checked(message: &[u8]) -> Vec<u8> {
    let (len, (head, rest)) = (message.len() as u32, message.split_at(message.len().min(328)));
    let head = [&(!len.wrapping_mul(0x9e37_79b1)).to_le_bytes(), &len.to_le_bytes(), head].concat();
    let crc = |bytes: &[u8]| crc32fast::hash(bytes).to_le_bytes().to_vec();
    [crc(&head), head, rest.to_vec(), if rest.is_empty() { Vec::new() } else { crc(rest) }].concat()
}

pub struct Pair {
    pub a: Endpoint,
    pub b: Endpoint,
    /// What `a` calls `b`, and what `b` calls `a`.
    pub to_b: PeerId,
    pub to_a: PeerId,
}

impl Pair {
    pub fn new() -> Self {
        Self::with(config(TWO_RAILS), config(TWO_RAILS))
    }

    pub fn with(a: Config, b: Config) -> Self {
        let (mut a, mut b) = (Endpoint::open(a).unwrap(), Endpoint::open(b).unwrap());
        let (to_b, to_a) = (a.add_peer(&b.card()).unwrap(), b.add_peer(&a.card()).unwrap());
        Self { a, b, to_b, to_a }
    }

    /// With every link up at both ends.
    pub fn connected() -> Self {
        let mut pair = Self::new();
        pair.pass(0, 1);
        pair.until_all_links_carry();
        pair
    }

    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert!(
                began.elapsed() < PATIENCE,
                "stuck: {:#?}",
                self.a.links(self.to_b).collect::<Vec<_>>()
            );
            self.a.poll();
            self.b.poll();
        }
    }

    #[track_caller]
    pub fn until_all_links_carry(&mut self) {
        self.until(|pair| {
            pair.a
                .links(pair.to_b)
                .chain(pair.b.links(pair.to_a))
                .all(|link| link.state == LinkState::Carrying)
        });
    }

    #[track_caller]
    pub fn finish_a<T: 'static, B: Layout>(&mut self, request: Request<T, B>) -> Completed<T, B> {
        self.until(|pair| pair.a.is_complete(&request));
        self.a.wait(request)
    }

    #[track_caller]
    pub fn finish_b<T: 'static, B: Layout>(&mut self, request: Request<T, B>) -> Completed<T, B> {
        self.until(|pair| pair.b.is_complete(&request));
        self.b.wait(request)
    }

    /// Passes one message from `a` to `b`, and checks it.
    #[track_caller]
    pub fn pass(&mut self, tag: u64, len: usize) {
        let receive = self.b.receive(Selector::new(self.to_a, tag), vec![0; len]).unwrap();
        let send = self.a.send(Message::new(self.to_b, tag), pattern(tag, len)).unwrap();
        let (sent, received) = (self.finish_a(send), self.finish_b(receive));
        assert_eq!(
            (sent.result, received.result.map(|envelope| envelope.len)),
            (Ok(()), Ok(len as u64))
        );
        assert!(received.buffer == sent.buffer, "{len} bytes arrived changed");
    }
}
