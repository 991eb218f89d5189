//! Matching beside a model that keeps plain lists (rules M2, M3, M7 and M8).
//!
//! Messages come from the engine itself and from two peers, over links that never fail.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rerail_core::*;

type Small = Engine<Fixed<4, 4, 256, 1024>>;

/// Messages are known by their numbers, which travel as envelope data, and receives by their buffers.
#[derive(Clone, Debug)]
enum Call {
    Send { source: usize, context: u32, tag: u64 },
    Receive(Wish),
    Probe(Wish),
    Claim(Wish),
    ReceiveClaimed(prop::sample::Index),
    Cancel(prop::sample::Index),
}

#[derive(Clone, Copy, Debug)]
struct Wish {
    source: Option<usize>,
    context: u32,
    tag: u64,
    ignore: u64,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    number: u64,
    source: usize,
    context: u32,
    tag: u64,
}

impl Wish {
    fn fits(&self, sent: &Sent) -> bool {
        self.source.is_none_or(|source| source == sent.source)
            && self.context == sent.context
            && (self.tag ^ sent.tag) & !self.ignore == 0
    }
}

fn call() -> impl Strategy<Value = Call> {
    // More masks than the unmatched queue has views.
    let ignore = prop_oneof![3 => Just(0), 1 => Just(u64::MAX), 2 => 0..8u64];
    let wish = (prop::option::of(0..3usize), 0..2u32, 0..8u64, ignore)
        .prop_map(|(source, context, tag, ignore)| Wish { source, context, tag, ignore });
    prop_oneof![
        8 => (0..3usize, 0..2u32, 0..8u64).prop_map(|(source, context, tag)| Call::Send { source, context, tag }),
        6 => wish.clone().prop_map(Call::Receive),
        2 => wish.clone().prop_map(Call::Probe),
        1 => wish.prop_map(Call::Claim),
        1 => any::<prop::sample::Index>().prop_map(Call::ReceiveClaimed),
        1 => any::<prop::sample::Index>().prop_map(Call::Cancel),
    ]
}

/// Engine 0 receives. It dials the others.
struct Job {
    engines: Vec<Small>,
    /// What engine 0 calls each engine, and what each calls it.
    sources: Vec<PeerId>,
    targets: Vec<PeerId>,
    far_ends: HashMap<(usize, Connection), (usize, Connection)>,
    /// Each ended receive, and its message unless it was cancelled.
    ended: HashMap<u64, Option<u64>>,
}

impl Job {
    fn new() -> Self {
        let identity = |id| Identity { id, incarnation: 1 };
        let mut engines: Vec<_> =
            (0..3).map(|id| Small::new(identity(id), Settings::default()).unwrap()).collect();
        let mut targets = Vec::new();
        for engine in &mut engines {
            engine.set_rail(RailId(0), Rail::default()).unwrap();
            engine.add_context(1).unwrap();
            targets.push(engine.add_peer(identity(0), true).unwrap());
        }
        let sources: Vec<_> =
            (0..3).map(|id| engines[0].add_peer(identity(id), true).unwrap()).collect();
        for &source in &sources[1..] {
            engines[0].add_link(source, RailId(0), RailId(0)).unwrap();
            engines[0].probe(Selector::new(source, 0)).unwrap();
        }
        engines[0].tick();
        let mut job =
            Self { engines, sources, targets, far_ends: HashMap::new(), ended: HashMap::new() };
        job.settle();
        job
    }

    fn connect(&mut self, near: Connection, peer: PeerId) {
        let index = self.sources.iter().position(|&source| source == peer).unwrap();
        let (mut hello, mut reply) = ([0; MAX_HELLO], [0; MAX_HELLO]);
        let len = self.engines[0].hello(near, &mut hello).unwrap();
        let accepted = self.engines[index].accept(RailId(0), &hello[..len], &mut reply);
        assert!(self.engines[0].answered(near, &reply[..accepted.reply]));
        let ends = [(0, near), (index, accepted.connection.unwrap())];
        self.far_ends.extend([(ends[0], ends[1]), (ends[1], ends[0])]);
    }

    /// Runs until nothing is left to do. The messages have no payload.
    fn settle(&mut self) {
        while (0..3).any(|index| self.step(index)) {}
    }

    fn step(&mut self, index: usize) -> bool {
        match self.engines[index].poll() {
            Some(Action::Connect { connection, peer, .. }) => self.connect(connection, peer),
            Some(Action::Received(done)) => {
                assert!(matches!(done.result, Ok(_) | Err(RequestError::Cancelled)));
                let earlier = self
                    .ended
                    .insert(done.buffer.0, done.result.ok().and_then(|envelope| envelope.data));
                assert_eq!(earlier, None);
            }
            Some(_) => {}
            None => {
                let Some(near) = self.engines[index].poll_ready() else { return false };
                let ((other, far), mut frame) = (self.far_ends[&(index, near)], [0; MAX_HEADER]);
                while let Some(Post::Send { number, header, .. }) =
                    self.engines[index].pull(near, &mut frame)
                {
                    self.engines[index].handle(Event::Sent(near, number));
                    assert_ne!(
                        self.engines[other].arrive(far, &frame[..header], header),
                        Arrival::Dead
                    );
                }
            }
        }
        true
    }

    fn selector(&self, wish: Wish) -> Selector {
        let mut selector = Selector::any_source(wish.tag).context(wish.context).ignore(wish.ignore);
        selector.source = wish.source.map(|source| self.sources[source]);
        selector
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn matching_agrees_with_plain_lists(calls in prop::collection::vec(call(), 0..200)) {
        let mut job = Job::new();
        let (mut posted, mut unmatched) = (Vec::<(u64, Wish)>::new(), Vec::<Sent>::new());
        let (mut receives, mut claims, mut ended) = (Vec::new(), Vec::new(), HashMap::new());
        for (number, call) in (0..).zip(calls) {
            let oldest = |wish: Wish| unmatched.iter().position(|sent| wish.fits(sent));
            match call {
                Call::Send { source, context, tag } => {
                    let message = Message::new(job.targets[source], tag).context(context).data(number);
                    job.engines[source].send(message, Buffer(0), 0).unwrap();
                    let sent = Sent { number, source, context, tag };
                    match posted.iter().position(|(_, wish)| wish.fits(&sent)) {
                        Some(place) => _ = ended.insert(posted.remove(place).0, Some(number)),
                        None => unmatched.push(sent),
                    }
                }
                Call::Receive(wish) => {
                    let selector = job.selector(wish);
                    receives.push((number, job.engines[0].receive(selector, Buffer(number), 0).unwrap()));
                    match oldest(wish) {
                        Some(place) => _ = ended.insert(number, Some(unmatched.remove(place).number)),
                        None => posted.push((number, wish)),
                    }
                }
                Call::Probe(wish) => {
                    let selector = job.selector(wish);
                    let found = job.engines[0].probe(selector).unwrap().and_then(|envelope| envelope.data);
                    prop_assert_eq!(found, oldest(wish).map(|place| unmatched[place].number));
                }
                Call::Claim(wish) => {
                    let selector = job.selector(wish);
                    let found = job.engines[0].claim(selector).unwrap();
                    let expected = oldest(wish).map(|place| unmatched.remove(place).number);
                    prop_assert_eq!(found.and_then(|(_, envelope)| envelope.data), expected);
                    claims.extend(found.map(|(claim, _)| (claim, expected)));
                }
                Call::ReceiveClaimed(which) if !claims.is_empty() => {
                    let (claim, message) = claims.swap_remove(which.index(claims.len()));
                    receives.push((number, job.engines[0].receive_claimed(claim, Buffer(number), 0).unwrap()));
                    ended.insert(number, message);
                }
                Call::Cancel(which) if !receives.is_empty() => {
                    let (receive, id) = *which.get(&receives);
                    let place = posted.iter().position(|&(other, _)| other == receive);
                    prop_assert_eq!(job.engines[0].cancel_receive(id), place.is_some());
                    ended.extend(place.map(|place| (posted.remove(place).0, None)));
                }
                Call::ReceiveClaimed(_) | Call::Cancel(_) => {}
            }
            job.settle();
            prop_assert_eq!(&job.ended, &ended);
        }
        prop_assert_eq!(job.engines[0].usage().messages as usize, unmatched.len() + claims.len());
    }
}
