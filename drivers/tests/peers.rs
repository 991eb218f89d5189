//! How peers meet and part, over real sockets.

mod common;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use common::{PATIENCE, Pair, TWO_RAILS, config, pattern};
use rerail_drivers::{
    CallError, Config, Endpoint, Error, JobKey, Message, PeerEnd, RequestError, Selector, SendFlags,
};

fn named(id: u64) -> Config {
    let mut config = config(TWO_RAILS);
    config.id = Some(id);
    config.settings.refusal_timeout = Duration::from_millis(100);
    config
}

/// Why a synchronous send from `a` fails.
fn fate_of_a_send(pair: &mut Pair) -> Result<(), RequestError> {
    let send =
        pair.a.send(Message::new(pair.to_b, 9).flags(SendFlags::SYNCHRONOUS), vec![0]).unwrap();
    pair.finish_a(send).result
}

#[test]
fn r7_either_end_can_begin_with_a_peer_that_has_no_card() {
    for (first, second) in [(1, 2), (2, 1)] {
        let (mut a, b) =
            (Endpoint::open(named(first)).unwrap(), Endpoint::open(named(second)).unwrap());
        let to_b = a.add_peer(&b.card()).unwrap();
        let mut pair = Pair { a, b, to_b, to_a: to_b };
        pair.a.send_copy(Message::new(to_b, 1), b"first").unwrap();
        let receive = pair.b.receive(Selector::any_source(1), vec![0; 5]).unwrap();
        let source = pair.finish_b(receive).result.unwrap().source;
        assert_eq!(pair.b.add_peer(&pair.a.card()).unwrap(), source);
    }
}

#[test]
fn the_hello_brings_the_rails_that_a_card_has_no_room_for() {
    let rails: Vec<_> = (1..=7).map(|host| format!("tcp:127.0.0.{host}")).collect();
    let rails: Vec<_> = rails.iter().map(String::as_str).collect();
    let mut pair = Pair::with(config(&rails), config(&rails));
    pair.pass(1, 1);
    pair.until_all_links_carry();
    assert!((0..7).all(|rail| pair.a.links(pair.to_b).any(|link| link.remote.0 == rail)));
}

#[test]
fn only_the_same_key_and_job_connect() {
    let keyed = |id, key: &[u8], job| {
        let mut config = named(id);
        (config.key, config.settings.job) = (Some(JobKey::new(key)), job);
        config
    };
    Pair::with(keyed(1, b"one", 7), keyed(2, b"one", 7)).pass(1, 1);
    for (other, end) in
        [(keyed(2, b"two", 7), PeerEnd::WrongKey), (keyed(2, b"one", 8), PeerEnd::Refused)]
    {
        let mut pair = Pair::with(keyed(1, b"one", 7), other);
        assert_eq!(fate_of_a_send(&mut pair), Err(RequestError::PeerEnded(end)));
        assert_eq!(pair.b.usage().messages, 0);
    }
}

#[test]
fn c2_a_restarted_peer_ends_its_old_requests() {
    let mut pair = Pair::with(config(TWO_RAILS), named(2));
    pair.pass(1, 1);
    let old = (
        pair.to_b,
        pair.b.card(),
        pair.a.send(Message::new(pair.to_b, 9), pattern(9, 1 << 20)).unwrap(),
    );
    let mut restarted = Endpoint::open(named(2)).unwrap();
    (pair.to_a, pair.to_b) =
        (restarted.add_peer(&pair.a.card()).unwrap(), pair.a.add_peer(&restarted.card()).unwrap());
    let _unaware = std::mem::replace(&mut pair.b, restarted);
    assert_eq!(pair.finish_a(old.2).result, Err(RequestError::PeerEnded(PeerEnd::Replaced)));
    assert_eq!(
        pair.a.send_copy(Message::new(old.0, 1), &[]),
        Err(CallError::PeerEnded(PeerEnd::Replaced))
    );
    assert!(matches!(
        pair.a.add_peer(&old.1),
        Err(Error::Call(CallError::PeerEnded(PeerEnd::Replaced)))
    ));
    pair.pass(9, 10);
}

#[test]
fn e1_close_delivers_and_the_other_end_learns_why() {
    let Pair { mut a, mut b, to_b, to_a } = Pair::new();
    let closing = std::thread::spawn(move || {
        a.send_copy(Message::new(to_b, 1), &pattern(1, 8 << 20)).unwrap();
        a.send_copy(Message::new(to_b, 2), b"last").unwrap();
        a.close(PATIENCE)
    });
    let (large, never) = (Selector::new(to_a, 1), Selector::new(to_a, 3));
    let (large, never) =
        (b.receive(large, vec![0; 8 << 20]).unwrap(), b.receive(never, Vec::new()).unwrap());
    assert_eq!(b.wait(never).result, Err(RequestError::PeerEnded(PeerEnd::Closed)));
    assert!(b.wait(large).buffer == pattern(1, 8 << 20));
    let last = b.receive(Selector::new(to_a, 2), vec![0; 4]).unwrap();
    assert_eq!(b.wait(last).bytes(), b"last");
    assert_eq!(closing.join().unwrap(), Ok(()));
    assert!(b.detours().all(|(path, count)| count == 0 || path != "restart_on_fault"));
}

#[test]
fn e1_close_reports_what_it_could_not_deliver() {
    let mut pair = Pair::connected();
    pair.a.send_copy(Message::new(pair.to_b, 1), &[0; 1 << 20]).unwrap();
    assert_eq!(pair.a.close(Duration::from_millis(50)), Err(PeerEnd::CloseTimedOut));
}

#[test]
fn e3_a_dropped_endpoint_says_so() {
    let Pair { mut a, b, to_b, .. } = Pair::connected();
    let receive = a.receive(Selector::new(to_b, 1), Vec::new()).unwrap();
    drop(b);
    assert_eq!(a.wait(receive).result, Err(RequestError::PeerEnded(PeerEnd::Closed)));
}

#[test]
fn h5_a_busy_peer_keeps_its_links() {
    let mut impatient = config(TWO_RAILS);
    impatient.settings.silence_timeout = Duration::from_millis(400);
    impatient.settings.probe_interval = Duration::from_millis(100);
    let mut pair = Pair::with(impatient, config(TWO_RAILS));
    pair.pass(1, 1);
    pair.until_all_links_carry();
    let receive = pair.b.receive(Selector::new(pair.to_a, 1), vec![0; 64 << 20]).unwrap();
    let send = pair.a.send(Message::new(pair.to_b, 1), vec![1; 64 << 20]).unwrap();
    pair.until(|pair| pair.b.links(pair.to_a).any(|link| link.counters.bytes_received > 16 << 20));
    let count = |pair: &Pair, name| pair.a.detours().find(|path| path.0 == name).unwrap().1;
    while count(&pair, "silence_excused") < 3 {
        assert_eq!(count(&pair, "restart_on_silence"), 0);
        pair.a.sleep(None);
    }
    assert!(pair.finish_a(send).result.is_ok() && pair.finish_b(receive).result.is_ok());
}

#[test]
fn strangers_cost_only_their_own_connections() {
    let mut pair = Pair::with(named(1), named(2));
    let port = common::first_port(&pair.b);
    let challenge =
        [&b"\x18\0\0\0rerail\0\x02"[..], &[0; 16], b"\x77\x32\x44\x0e\x08\0\0\0", &[0; 8]].concat();
    let bad_proof = [challenge, common::checked(&[7; 64])].concat();
    let mut strangers = Vec::new();
    for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\0\0\0\0", b"\x03\0\0\0abc", &bad_proof] {
        strangers.push(TcpStream::connect(port).unwrap());
        strangers.last().unwrap().write_all(junk).unwrap();
    }
    let silent: Vec<_> = (0..200).map(|_| TcpStream::connect(port).unwrap()).collect();
    pair.pass(1, 1 << 20);
    pair.until_all_links_carry();
    for mut stranger in strangers.iter().chain(&silent[..1]) {
        stranger.set_nonblocking(true).unwrap();
        let is_open = |read: std::io::Result<usize>| {
            read.map_or_else(|error| error.kind() == std::io::ErrorKind::WouldBlock, |len| len > 0)
        };
        pair.until(|_| !is_open(stranger.read(&mut [0; 64])));
    }
}

#[test]
fn e1_close_ends_receives_for_any_source() {
    let mut pair = Pair::connected();
    let receive = pair.a.receive(Selector::any_source(1), Vec::new()).unwrap();
    pair.until(|pair| pair.a.usage().sends == 0);
    assert_eq!(pair.a.close(Duration::ZERO), Ok(()));
    assert_eq!(
        pair.a.wait_timeout(receive, Duration::ZERO).unwrap().result,
        Err(RequestError::PeerEnded(PeerEnd::ClosedHere))
    );
    assert_eq!(
        pair.a.probe(Selector::any_source(1)),
        Err(CallError::PeerEnded(PeerEnd::ClosedHere))
    );
}

#[test]
fn an_acceptor_that_seldom_polls_still_connects() {
    let mut slow = named(2);
    slow.settings.patience = Duration::from_millis(1);
    let Pair { mut a, mut b, to_b, to_a } = Pair::with(named(1), slow);
    let sending = std::thread::spawn(move || {
        a.send_copy(Message::new(to_b, 1), &[]).unwrap();
        a.drain(Some(PATIENCE))
    });
    while !sending.is_finished() {
        // This is its work, not a wait for anything.
        std::thread::sleep(Duration::from_millis(20));
        b.poll();
    }
    assert!(sending.join().unwrap() && b.probe(Selector::new(to_a, 1)).unwrap().is_some());
}
