//! The short cuts that polls take for a caller that spins must lose it nothing.

mod common;

use std::time::{Duration, Instant};

use common::{PATIENCE, Pair, config};
use rerail_drivers::{Endpoint, Message, PeerEnd, RequestError, Selector};

const TCP: &[&str] = &["tcp:127.0.0.1"];

fn polls_a_socket(endpoint: &Endpoint) -> bool {
    endpoint.driver_counters().any(|counter| counter == ("tcp", "sockets_polled", 1))
}

/// Until `b` reads the socket from `a` without asking the poller.
fn heat(pair: &mut Pair) {
    let began = Instant::now();
    while !polls_a_socket(&pair.b) {
        assert!(began.elapsed() < PATIENCE, "the socket never became hot");
        pair.pass(1, 8);
    }
}

fn hot_pair() -> Pair {
    let mut pair = Pair::with(config(TCP), config(TCP));
    heat(&mut pair);
    pair
}

#[test]
fn a_hot_socket_still_ends_a_sleep() {
    let mut patient = config(TCP);
    let settings = &mut patient.settings;
    // No timer must wake it in the message's stead.
    for timeout in [
        &mut settings.stall_timeout,
        &mut settings.probe_interval,
        &mut settings.idle_timeout,
        &mut settings.silence_timeout,
    ] {
        *timeout = 100 * PATIENCE;
    }
    let mut pair = Pair::with(patient.clone(), patient);
    heat(&mut pair);
    let receive = pair.b.receive(Selector::new(pair.to_a, 2), vec![0; 4]).unwrap();
    pair.a.send_copy(Message::new(pair.to_b, 2), b"wake").unwrap();
    pair.a.flush();
    let began = Instant::now();
    while !pair.b.is_complete(&receive) {
        pair.b.sleep(Some(PATIENCE));
    }
    assert!(began.elapsed() < PATIENCE && !polls_a_socket(&pair.b));
}

#[test]
fn a_hot_socket_cools_when_it_is_quiet_and_carries_on() {
    let mut pair = hot_pair();
    pair.until(|pair| !polls_a_socket(&pair.b));
    pair.pass(2, 8);
}

#[test]
fn a_hot_socket_can_fill_up_in_both_directions() {
    let mut pair = hot_pair();
    let receive = pair.a.receive(Selector::new(pair.to_b, 2), vec![0; 32 << 20]).unwrap();
    let send = pair.b.send(Message::new(pair.to_a, 2), common::pattern(2, 32 << 20)).unwrap();
    pair.pass(3, 32 << 20);
    assert!(pair.finish_a(receive).buffer == pair.finish_b(send).buffer);
}

#[test]
fn another_peer_is_heard_beside_a_hot_socket() {
    let mut pair = hot_pair();
    let mut other = Endpoint::open(config(TCP)).unwrap();
    let to_b = other.add_peer(&pair.b.card()).unwrap();
    let receive = pair.b.receive(Selector::any_source(2), vec![0; 5]).unwrap();
    other.send_copy(Message::new(to_b, 2), b"other").unwrap();
    let began = Instant::now();
    while !pair.b.is_complete(&receive) {
        assert!(began.elapsed() < PATIENCE);
        heat(&mut pair);
        pair.pass(1, 8);
        other.poll();
    }
    assert_eq!(pair.b.wait(receive).bytes(), b"other");
}

#[test]
fn the_end_of_a_hot_socket_is_noticed() {
    let Pair { a, mut b, to_a, .. } = hot_pair();
    let receive = b.receive(Selector::new(to_a, 2), Vec::new()).unwrap();
    drop(a);
    let began = Instant::now();
    while !b.is_complete(&receive) {
        assert!(began.elapsed() < PATIENCE);
        b.poll();
    }
    assert_eq!(b.wait(receive).result, Err(RequestError::PeerEnded(PeerEnd::Closed)));
    assert!(!polls_a_socket(&b));
}

#[test]
fn a_timeout_is_not_cut_short_after_a_spin() {
    let mut pair = Pair::with(config(&["shm"]), config(&["shm"]));
    pair.pass(1, 8);
    let mut receive = pair.b.receive(Selector::new(pair.to_a, 2), Vec::new()).unwrap();
    let timeout = Duration::from_micros(150);
    for _ in 0..200 {
        (0..50).for_each(|_| pair.b.poll());
        std::thread::sleep(timeout);
        let began = Instant::now();
        receive = pair.b.wait_timeout(receive, timeout).expect_err("nothing is sent");
        assert!(began.elapsed() >= timeout);
    }
}
