//! Sleeping, nesting in another loop, and what the steady state costs.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use common::{PATIENCE, Pair, pattern};
use rerail_drivers::{Card, Endpoint, Message, Selector, SendFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });
thread_local!(static BYTES: Cell<isize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it only passes calls on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size() as isize);
        // SAFETY: our caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: our caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_steady_state_allocates_nothing() {
    allocates_nothing(Pair::connected());
    allocates_nothing(Pair::with(common::config(&["shm"]), common::config(&["shm"])));
}

fn allocates_nothing(mut pair: Pair) {
    let mut buffers = [8, 4096, 30_000, 1 << 20].map(|len| [vec![1; len], vec![0; len]]);
    let mut round = |pair: &mut Pair| {
        let before = ALLOCATIONS.get();
        for (unexpected, size) in (0..400).map(|turn| (turn % 8 < 4, turn % 4)) {
            let send = pair
                .a
                .send(Message::new(pair.to_b, 1), std::mem::take(&mut buffers[size][0]))
                .unwrap();
            pair.until(|pair| !unexpected || pair.b.usage().messages > 0);
            let receive = pair
                .b
                .receive(Selector::new(pair.to_a, 1), std::mem::take(&mut buffers[size][1]))
                .unwrap();
            buffers[size] = [pair.finish_a(send).buffer, pair.finish_b(receive).buffer];
        }
        ALLOCATIONS.get() - before
    };
    // Tables grow until they have seen the load's peak, which timing can put off for a few rounds.
    assert!(round(&mut pair) > 0);
    assert!((0..10).any(|_| round(&mut pair) == 0));
}

#[test]
fn an_idle_link_gives_back_the_buffers_of_a_burst() {
    const LEN: usize = 1000;

    // The first burst fits in one block of the link's log, and the second does not.
    for messages in [25, 100] {
        let mut pair = Pair::connected();
        let from_a = Selector::new(pair.to_a, 1);
        let receives: Vec<_> =
            (0..messages).map(|_| pair.b.receive(from_a, vec![0; LEN]).unwrap()).collect();
        let message = Message::new(pair.to_b, 1).flags(SendFlags::MORE);
        (0..messages).for_each(|_| pair.a.send_copy(message, &[1; LEN]).unwrap());
        receives.into_iter().for_each(|receive| _ = pair.finish_b(receive).result.unwrap());

        let peak = BYTES.get();
        pair.until(|_| peak - BYTES.get() >= (messages * LEN) as isize);
    }
}

#[test]
fn a_peer_that_was_never_used_takes_at_most_256_bytes() {
    const PEERS: u64 = 100_000;
    /// The most that glibc's allocator adds to a small block.
    const OVERHEAD: u64 = 24;

    let mut endpoint = Endpoint::open(common::config(common::TWO_RAILS)).unwrap();
    let mut card = endpoint.card().to_bytes();
    let before = BYTES.get();
    for other in 1..=PEERS {
        // The identity follows from the secret.
        card[2..10].copy_from_slice(&other.to_le_bytes());
        endpoint.add_peer(&Card::from_bytes(&card).unwrap()).unwrap();
    }
    endpoint.poll();
    assert_eq!(endpoint.peers().count() as u64, PEERS);
    // Each has one block of its own, for its ways in.
    let each = (BYTES.get() - before) as u64 / PEERS + OVERHEAD;
    assert!(each <= 256, "{each} bytes");
}

#[test]
fn descriptors_alone_drive_a_transfer() {
    let Pair { mut a, mut b, to_b, to_a } = Pair::new();
    let receive = b.receive(Selector::new(to_a, 1), vec![0; 16 << 20]).unwrap();
    let send = a.send(Message::new(to_b, 1), pattern(1, 16 << 20)).unwrap();
    while !(a.is_complete(&send) && b.is_complete(&receive)) {
        let mut sources = [PollFd::new(&a, PollFlags::IN), PollFd::new(&b, PollFlags::IN)];
        assert!(poll(&mut sources, Some(&Timespec::try_from(PATIENCE).unwrap())).unwrap() > 0);
        let readable = sources.map(|source| !source.revents().is_empty());
        [&mut a, &mut b].into_iter().zip(readable).filter(|end| end.1).for_each(|end| end.0.poll());
    }
    assert!(b.wait(receive).buffer == a.wait(send).buffer);
}

#[test]
fn a_waker_ends_a_sleep_even_if_a_poll_came_between() {
    let mut endpoint = Endpoint::open(common::config(common::TWO_RAILS)).unwrap();
    let waker = endpoint.waker();
    let (done, ended) = std::sync::mpsc::channel();
    waker.wake();
    std::thread::spawn(move || {
        endpoint.poll();
        for _ in 0..2 {
            endpoint.sleep(None);
            done.send(()).unwrap();
        }
    });
    ended.recv_timeout(PATIENCE).unwrap();
    // With no peer it has no timer, so only the waker can end the second.
    assert!(ended.recv_timeout(std::time::Duration::from_millis(50)).is_err());
    waker.wake();
    ended.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn probing_a_peer_that_has_no_link_lets_the_endpoint_sleep() {
    let Pair { mut a, b, to_b, .. } = Pair::new();
    drop(b);
    let dials =
        |endpoint: &Endpoint| endpoint.links(to_b).map(|link| link.counters.dials).sum::<u64>();
    let mut turns = 0;
    while dials(&a) < 14 {
        assert_eq!(a.probe(Selector::new(to_b, 1)), Ok(None));
        a.sleep(None);
        turns += 1;
    }
    assert!(turns < 200, "{turns}");
}
