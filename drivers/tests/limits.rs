//! Each limit of an endpoint or an engine is taken, and one more is refused by the call that asks for it.
//!
//! Those of copies, unmatched messages, callers and descriptors are in `messages.rs`, `matching.rs`,
//! `peers.rs` and `descriptors.rs`.

mod common;

use std::time::{Duration, Instant};

use common::{PATIENCE, Pair, TWO_RAILS, config};
use rerail_core::{
    Buffer, Engine, Fixed, Growable, Identity, MAX_LINKS, MAX_MESSAGE, Rail, Storage,
};
use rerail_drivers::{
    CallError, Config, Endpoint, Layout, Limit, LinkState, Message, PeerId, RailId, RequestError,
    Selector, SendFlags, Settings,
};

/// So many loopback rails, from `127.0.0.first` on.
fn loopback(first: usize, count: usize) -> Config {
    let rails: Vec<_> = (first..first + count).map(|last| format!("tcp:127.0.0.{last}")).collect();
    config(&rails.iter().map(String::as_str).collect::<Vec<_>>())
}

fn refusal(config: Config) -> String {
    let error = Endpoint::open(config).unwrap_err();
    assert!(error.is_usage(), "{error}");
    error.to_string()
}

#[test]
fn an_endpoint_has_from_1_to_32_rails() {
    assert_eq!(Endpoint::open(loopback(1, 32)).unwrap().rails().count(), 32);
    for count in [33, 40] {
        assert!(refusal(loopback(1, count)).starts_with("more than 32 usable rails are selected"));
    }
    assert!(refusal(config(&["shm", "^shm"])).starts_with("no usable rails are selected"));
}

#[test]
fn ends_with_more_pairs_of_rails_than_links_agree_on_16() {
    for (ours, theirs) in [(16, 16), (17, 17), (32, 32), (32, 1), (1, 32), (20, 9)] {
        for ids in [[1, 2], [2, 1]] {
            let (mut a, mut b) = (loopback(1, ours), loopback(101, theirs));
            (a.id, b.id) = (Some(ids[0]), Some(ids[1]));
            let mut pair = Pair::with(a, b);
            println!("{ours} rails and {theirs}, identities {ids:?}");
            pair.pass(0, 1 << 20);
            pair.until(|pair| pair.a.links(pair.to_b).count() == MAX_LINKS);
            pair.until_all_links_carry();
            let carrying = pair.a.links(pair.to_b).filter(|link| link.state == LinkState::Carrying);
            assert_eq!(carrying.count(), MAX_LINKS);
        }
    }
}

#[test]
fn the_second_8_pairs_of_rails_are_tried_when_the_first_8_fail() {
    for ids in [[1, 2], [2, 1]] {
        let open = || {
            let (mut a, mut b) = (loopback(1, 16), loopback(101, 1));
            (a.id, b.id) = (Some(ids[0]), Some(ids[1]));
            Pair::with(a, b)
        };
        let Pair { mut a, b, to_b, .. } = open();
        a.send_copy(Message::new(to_b, 1), &[]).unwrap();
        let first: Vec<_> = a.links(to_b).map(|link| link.local).collect();
        assert_eq!(first.len(), 8);
        drop(b);
        let began = Instant::now();
        while a.links(to_b).count() < MAX_LINKS {
            assert!(began.elapsed() < PATIENCE, "{}", a.dump());
            a.poll();
        }

        let mut pair = open();
        first.into_iter().for_each(|rail| pair.a.map_out(rail, None).unwrap());
        let send = pair.a.send(Message::new(pair.to_b, 1).flags(SendFlags::IN_PLACE), vec![0]);
        assert_eq!(pair.finish_a(send.unwrap()).result, Ok(()));
    }
}

/// A message that takes no memory.
struct Zeros(usize);

impl Layout for Zeros {
    fn packed_len(&self) -> usize {
        self.0
    }

    fn pack(&self, _: usize, out: &mut [u8]) {
        out.fill(0);
    }

    fn unpack(&mut self, _: usize, _: &[u8]) {}
}

#[test]
fn a_message_has_at_most_256_tib() {
    let mut pair = Pair::connected();
    let (message, most) = (Message::new(pair.to_b, 1), MAX_MESSAGE as usize);
    for len in [most + 1, usize::MAX] {
        let refused = pair.a.send(message, Zeros(len)).map(drop).unwrap_err();
        assert_eq!(refused.error, CallError::TooLong);
    }
    let send = pair.a.send(message, Zeros(most)).unwrap();
    let receive = pair.b.receive(Selector::new(pair.to_a, 1), vec![1; 1 << 20]).unwrap();
    let done = pair.finish_b(receive);
    assert!(matches!(done.result, Err(RequestError::Truncated(whole)) if whole.len == 256 << 40));
    assert!(done.buffer == [0; 1 << 20] && pair.finish_a(send).result.is_ok());

    // A buffer may be longer than any message.
    let receive = pair.b.receive(Selector::new(pair.to_a, 1), Zeros(usize::MAX)).unwrap();
    pair.a.send_copy(message, &[0; 100_000]).unwrap();
    assert_eq!(pair.finish_b(receive).result.map(|envelope| envelope.len), Ok(100_000));
}

/// How many calls succeed before one meets this limit.
fn room<T>(limit: Limit, mut call: impl FnMut(u32) -> Result<T, CallError>) -> u32 {
    let refused = (0..1 << 21).find_map(|number| Some((number, call(number).err()?)));
    let (count, error) = refused.expect("no call is refused");
    assert_eq!(error, CallError::Full(limit));
    count
}

fn with_8_requests() -> Pair {
    let mut small = config(TWO_RAILS);
    small.settings.max_requests = 8;
    Pair::with(small, config(TWO_RAILS))
}

/// Sends that stay under way, as nobody receives them.
fn room_for_sends(endpoint: &mut Endpoint, peer: PeerId, limit: Limit) -> u32 {
    let message = Message::new(peer, 1).flags(SendFlags::SYNCHRONOUS);
    room(limit, |_| endpoint.send(message, vec![0]).map_err(|refused| refused.error))
}

#[test]
fn sends_stop_at_max_requests_and_go_on_after_progress() {
    let mut pair = with_8_requests();
    assert_eq!(room_for_sends(&mut pair.a, pair.to_b, Limit::Sends), 8);
    drop(pair.b.receive(Selector::any_source(1), vec![0]).unwrap());
    pair.until(|pair| pair.a.usage().sends == 7);
    assert_eq!(room_for_sends(&mut pair.a, pair.to_b, Limit::Sends), 1);
}

#[test]
fn among_several_peers_each_takes_half_of_the_sends_that_are_left() {
    let (mut pair, other) = (with_8_requests(), Endpoint::open(config(TWO_RAILS)).unwrap());
    let other = pair.a.add_peer(&other.card()).unwrap();
    assert_eq!(
        [pair.to_b, other].map(|peer| room_for_sends(&mut pair.a, peer, Limit::SendsToPeer)),
        [4, 2]
    );
}

#[test]
fn receives_and_contexts_stop_at_max_requests() {
    let mut endpoint = with_8_requests().a;
    let mut receive = |_| endpoint.receive(Selector::any_source(1), vec![0]);
    assert_eq!(room(Limit::Receives, |number| receive(number).map_err(|refused| refused.error)), 8);
    assert_eq!(room(Limit::Contexts, |number| endpoint.add_context(u32::MAX - number)), 8);
    endpoint.remove_context(u32::MAX).unwrap();
    assert_eq!(endpoint.add_context(1), Ok(()));
}

#[test]
fn messages_to_oneself_stop_at_half_of_unmatched_messages() {
    let mut small = config(TWO_RAILS);
    small.settings.unmatched_messages = 8;
    let mut endpoint = Endpoint::open(small).unwrap();
    let own = endpoint.add_peer(&endpoint.card()).unwrap();
    assert_eq!(room_for_sends(&mut endpoint, own, Limit::MessagesToSelf), 4);
}

fn identity(id: u32) -> Identity {
    Identity { id: id.into(), incarnation: 1 }
}

fn engine<S: Storage>() -> Engine<S> {
    let mut engine = Engine::new(identity(u32::MAX), Settings::default()).unwrap();
    engine.set_rail(RailId(0), Rail::default()).unwrap();
    engine
}

#[test]
fn an_engine_has_16_links_to_a_peer_and_by_default_a_million_receives() {
    let mut engine = engine::<Growable>();
    let peer = engine.add_peer(identity(0), true).unwrap();
    assert_eq!(room(Limit::Links, |far| engine.add_link(peer, RailId(0), RailId(far as u8))), 16);
    assert_eq!(
        room(Limit::Receives, |_| engine.receive(Selector::any_source(0), Buffer(0), 0)),
        1 << 20
    );
}

#[test]
fn fixed_tables_hold_what_their_type_says() {
    let mut engine = engine::<Fixed<3, 5, 7, 9>>();
    let peer = engine.add_peer(identity(0), true).unwrap();
    assert_eq!(room(Limit::Sends, |_| engine.send(Message::new(peer, 0), Buffer(0), 0)), 7);
    assert_eq!(room(Limit::Receives, |_| engine.receive(Selector::any_source(0), Buffer(0), 0)), 7);
    assert_eq!(room(Limit::Links, |far| engine.add_link(peer, RailId(0), RailId(far as u8))), 5);
    assert_eq!(room(Limit::Peers, |id| engine.add_peer(identity(id), true)), 3);
}

#[test]
fn observations_beyond_65536_are_counted_as_lost() {
    let mut engine = engine::<Growable>();
    engine.set_observing(true);
    // Each is started, and posted.
    for _ in 0..=1 << 15 {
        engine.receive(Selector::any_source(0), Buffer(0), 0).unwrap();
    }
    assert_eq!(engine.usage().observations_lost, 2);
    assert_eq!(std::iter::from_fn(|| engine.poll_observation()).count(), 1 << 16);
}

#[test]
fn a_rails_terms_are_taken_to_their_limits_and_refused_by_name_past_them() {
    type Set = fn(&mut Rail, u32);
    let least_frame = Settings::default().eager_limit + rerail_core::MAX_HEADER as u32;
    let cases: [(&str, Set, u32, u32); _] = [
        ("window", |rail, value| rail.window = value as u16, 4, 3),
        ("window", |rail, value| rail.window = value as u16, 16_384, 16_385),
        ("max_frame", |rail, value| rail.max_frame = value, least_frame, least_frame - 1),
        ("max_rdma", |rail, value| rail.max_rdma = value, 1, 0),
        ("weight", |rail, value| rail.weight = value as u8, 1, 0),
    ];
    let mut engine = engine::<Growable>();
    for (name, set, limit, past) in cases {
        let outcomes = [limit, past].map(|value| {
            let mut rail = Rail::default();
            set(&mut rail, value);
            engine.set_rail(RailId(31), rail).map_err(|error| error.name)
        });
        assert_eq!(outcomes, [Ok(()), Err(name)]);
    }
    assert_eq!(engine.set_rail(RailId(32), Rail::default()).unwrap_err().name, "rail");
}

type Set = fn(&mut Config, u64);

fn config_with(set: Set, value: u64) -> Config {
    let mut config = config(TWO_RAILS);
    set(&mut config, value);
    config
}

/// For a setting: its name, and how to give it a value.
macro_rules! setting {
    ($name:ident) => {
        setting!($name, |value| value as _)
    };
    ($name:ident, $convert:expr) => {
        (stringify!($name), |config, value| config.settings.$name = $convert(value))
    };
}

#[test]
fn each_size_works_at_its_limit_and_is_refused_by_name_past_it() {
    let long_chunks: Set = |config, value| {
        (config.settings.chunk_size, config.settings.flight_limit) = (value as u32, u32::MAX)
    };
    let cases: [((&str, Set), u64, u64); _] = [
        (setting!(eager_limit), 1 << 20, (1 << 20) + 1),
        (setting!(chunk_size), 1, 0),
        (("chunk_size", long_chunks), 1 << 30, (1 << 30) + 1),
        (setting!(flight_limit), 1 << 20, (1 << 20) - 1),
        (setting!(pipeline_depth), 1, 0),
        (setting!(max_requests), 2, 1),
        (setting!(unmatched_messages), 1, 0),
        (setting!(unmatched_bytes), 1 << 48, (1 << 48) + 1),
        (("service_level", |config, value| config.rdma.service_level = value as u8), 15, 16),
    ];
    for ((name, set), limit, past) in cases {
        Pair::with(config_with(set, limit), config_with(set, limit)).pass(1, 40_000);
        let refusal = refusal(config_with(set, past));
        assert!(refusal.contains(&format!("`{name}`")), "{refusal}");
    }
}

#[test]
fn each_timeout_is_at_least_100_microseconds() {
    let cases: [(&str, Set); _] = [
        setting!(stall_timeout, Duration::from_nanos),
        setting!(probe_interval, Duration::from_nanos),
        setting!(dial_timeout, Duration::from_nanos),
        setting!(silence_timeout, Duration::from_nanos),
        setting!(patience, Duration::from_nanos),
        setting!(idle_timeout, Duration::from_nanos),
        setting!(refusal_timeout, Duration::from_nanos),
        setting!(peer_timeout, |value| Some(Duration::from_nanos(value))),
    ];
    for (name, set) in cases {
        Endpoint::open(config_with(set, 100_000)).unwrap();
        let expected = format!("the setting `{name}` must be at least 100 µs");
        assert_eq!(refusal(config_with(set, 99_999)), expected);
    }
}

#[test]
fn settings_with_no_limit_work_at_the_ends_of_their_types() {
    for rails in [TWO_RAILS, &["shm"]] {
        let (mut least, mut most) = (config(rails), config(rails));
        let settings = &mut least.settings;
        (settings.eager_limit, settings.leading_bytes, settings.unmatched_bytes) = (0, 0, 0);
        (least.copy_limit, most.copy_limit) = (0, usize::MAX);
        let settings = &mut most.settings;
        [settings.leading_bytes, settings.flight_limit, settings.pipeline_depth] = [u32::MAX; _];
        [settings.max_requests, settings.unmatched_messages] = [u32::MAX; _];
        [settings.stall_timeout, settings.probe_interval] = [Duration::MAX; _];
        [settings.dial_timeout, settings.silence_timeout, settings.patience] = [Duration::MAX; _];
        [settings.idle_timeout, settings.refusal_timeout] = [Duration::MAX; _];
        settings.peer_timeout = Some(Duration::MAX);
        for config in [least, most] {
            let mut pair = Pair::with(config.clone(), config);
            [0, 100, 4 << 20].into_iter().for_each(|len| pair.pass(1, len));
        }
    }
}
